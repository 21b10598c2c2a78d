"""Looking bytes up in a table that fits a register, and adding them up. These need AVX2, and 32, 64 or 128 lanes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpukern.devices.simd.vector import Vector, call_llvm, lane_indices

_REGISTER = 32  # Bytes.


def _by_register(builder: Any, vector: Any, step: Any) -> Any:
    """The results of `step` on each register of a vector, end to end."""
    spans = (range(at, at + _REGISTER) for at in range(0, vector.type.count, _REGISTER))
    parts = [step(builder.shuffle_vector(vector, vector, lane_indices(span))) for span in spans]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [builder.shuffle_vector(a, b, lane_indices(range(2 * a.type.count))) for a, b in pairs]
    return parts[0]


@intrinsic
def look_up(typing: Any, table: Any, indices: Any) -> Any:
    """For each index, that lane of a table of 16 bytes. An index from 128 on gives 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        twice = builder.shuffle_vector(values[0], values[0], lane_indices(range(_REGISTER)))
        return _by_register(
            builder, values[1], lambda v: call_llvm(builder, "x86.avx2.pshuf.b", v.type, None, twice, v)
        )

    return indices(table, indices), emit


@intrinsic
def sums_of_eight(typing: Any, vector: Any) -> Any:
    """The sum of each eight bytes in turn, as int64."""
    four = ir.VectorType(ir.IntType(64), 4)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _by_register(
            builder, values[0], lambda v: call_llvm(builder, "x86.avx2.psad.bw", four, None, v, v.type(None))
        )

    return Vector(types.int64, vector.lanes // 8)(vector), emit
