"""The only uses of Numba's internals: decorators, cache, compiler, state buffer and array types."""
