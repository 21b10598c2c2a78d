"""Having x86 processors round denormal floats to zero. Many take a hundred times as long to compute with them."""

import contextlib
import platform
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpukern.devices.compiling import jit
from gpukern.devices.simd.vector import I32, call_llvm

_FLUSH_TO_ZERO = 0x8000  # A bit of the control register MXCSR.


@intrinsic
def _swap(typing: Any, flag: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        register = cgutils.alloca_once(builder, I32)
        call_llvm(builder, "x86.sse.stmxcsr", ir.VoidType(), None, register)
        old = builder.load(register)
        builder.store(builder.or_(builder.and_(old, I32(~_FLUSH_TO_ZERO)), values[0]), register)
        call_llvm(builder, "x86.sse.ldmxcsr", ir.VoidType(), None, register)
        return builder.and_(old, I32(_FLUSH_TO_ZERO))

    return types.int32(types.int32), emit


@jit
def _set_flag(flag: int) -> int:
    """Gives the flag as it was."""
    return _swap(flag)


@contextlib.contextmanager
def without_denormals() -> Iterator[None]:
    """For the calling thread, and any library that it calls in the block."""
    with contextlib.ExitStack() as undoing:
        if platform.machine().lower() in ("x86_64", "amd64"):
            undoing.callback(_set_flag, _set_flag(_FLUSH_TO_ZERO))
        yield
