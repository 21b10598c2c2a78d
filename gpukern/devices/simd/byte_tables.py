"""Looking bytes up in a table that fits a register, and adding them up. These need AVX2, and 32, 64 or 128 lanes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpukern.devices.simd.vector import Vector, call_llvm, lane_indices

_REGISTER = 32  # Bytes.


def _lanes(builder: Any, a: Any, b: Any, first: int, count: int) -> Any:
    """A run of the lanes of two vectors laid end to end."""
    return builder.shuffle_vector(a, b, lane_indices(range(first, first + count)))


def _by_register(builder: Any, name: str, result: Any, other: Any, vector: Any) -> Any:
    """The results of an instruction on `other` and each register of a vector, end to end."""
    registers = (_lanes(builder, vector, vector, at, _REGISTER) for at in range(0, vector.type.count, _REGISTER))
    parts = [call_llvm(builder, f"x86.avx2.{name}", result, None, other, register) for register in registers]
    while len(parts) > 1:
        parts = [_lanes(builder, a, b, 0, 2 * a.type.count) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


@intrinsic
def look_up(typing: Any, table: Any, indices: Any) -> Any:
    """For each index, that lane of a table of 16 bytes. An index from 128 on gives 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        twice = _lanes(builder, values[0], values[0], 0, _REGISTER)
        return _by_register(builder, "pshuf.b", twice.type, twice, values[1])

    return indices(table, indices), emit


@intrinsic
def sums_of_eight(typing: Any, vector: Any) -> Any:
    """The sum of each eight bytes in turn, as int64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zeros = ir.VectorType(ir.IntType(8), _REGISTER)(None)
        return _by_register(builder, "psad.bw", ir.VectorType(ir.IntType(64), 4), zeros, values[0])

    return Vector(types.int64, vector.lanes // 8)(vector), emit
