"""Software prefetching for compiled code."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from stream_occ.jit.decorators import jit_internal

_CACHE_LINE_BYTES = 64
_MAX_PREFETCH_BYTES = 32 << 10  # more would evict the data in use
_PREFETCH_OPTIONS = (0, 2, 1)  # of `llvm.prefetch`: for reading, into the L2 cache, as data


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch_line(_: Any, address: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        operands = [pointer, *map(cgutils.int32_t, _PREFETCH_OPTIONS)]
        signature = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature), operands)

    return types.none(types.int64), generate


@jit_internal
def prefetch_bytes(address: int, byte_count: int) -> None:
    """Hint that `byte_count` bytes from `address` will be read soon. Any address is safe."""
    for line in range(address, address + min(byte_count, _MAX_PREFETCH_BYTES), _CACHE_LINE_BYTES):
        _prefetch_line(line)
