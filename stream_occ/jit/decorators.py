"""Decorators that compile functions with Numba."""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba import types
from numba.core.types.misc import unliteral

from stream_occ.jit.cache import EntryCache
from stream_occ.jit.compiler import InternalCompiler

# Fast-math flags that let sums vectorize, and still preserve NaN and infinity.
_REASSOCIATION_FLAGS = {"reassoc", "contract", "nsz"}


def jit_entry[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from Python. It releases the GIL and is cached on disk.

    It may call compiled code in its own directory and in `core`, whose sources the cache tracks.
    """
    dispatcher = numba.njit(error_model="numpy", nogil=True, no_cfunc_wrapper=True)(function)
    dispatcher._cache = EntryCache(function)
    return cast(Function, dispatcher)


def jit_internal[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from compiled code only. It cannot allocate or return arrays."""
    return _compile_internal(function, fastmath=False)


def jit_vectorized[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jit_internal`, for a `function` whose floating-point sums may be reordered."""
    return _compile_internal(function, fastmath=_REASSOCIATION_FLAGS)


def _compile_internal[Function: Callable[..., Any]](
    function: Function, fastmath: bool | set[str]
) -> Function:
    dispatcher = numba.njit(
        _nrt=False,  # no reference counting to compile
        error_model="numpy",
        fastmath=fastmath,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        pipeline_class=InternalCompiler,
    )(function)
    get_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: get_template(tuple(map(_widen, args)), kws)
    return cast(Function, dispatcher)


def _widen(argument_type: Any) -> Any:
    """Numba would compile one specialization for each literal, and each integer width, passed."""
    is_signed = isinstance(argument_type, types.Integer) and argument_type.signed
    return types.int64 if is_signed else unliteral(argument_type)
