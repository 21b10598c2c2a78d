"""Working on bits: counting those of a word, and bit-sliced arithmetic.

In bit-sliced arithmetic every bit position of a vector of 32-bit words holds a number of its own, and each binary
digit of those numbers is one vector. LLVM finds few of AVX-512's three-input logic instructions by itself, so they
are named here.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpukern.devices.simd.features import HAS_AVX512
from gpukern.devices.simd.vector import I32, call_llvm, lane_indices

_REGISTER_LANES = 16
_XOR, _MAJORITY = 0x96, 0xE8  # Truth tables of three inputs.


@intrinsic
def popcount(typing: Any, value: Any) -> Any:
    """The number of set bits of an integer, or of each lane."""
    return value(value), lambda _, builder, __, v: call_llvm(builder, "ctpop", v[0].type, v[0].type, v[0])


@intrinsic
def lowest_bit(typing: Any, value: Any) -> Any:
    """The index of an integer's lowest set bit."""
    return value(value), lambda _, builder, __, v: builder.cttz(v[0], cgutils.false_bit)


@intrinsic
def high_word(typing: Any, a: Any, b: Any) -> Any:
    """The upper 64 bits of the 128-bit product of two uint64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(value, wide) for value in values))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), emit


def _logic(builder: Any, table: int, plain: Callable[[], Any], *inputs: Any) -> Any:
    """The function of three vectors with this truth table, which `plain` builds from two-input steps."""
    count = inputs[0].type.count
    if not HAS_AVX512 or count not in (16, 32):
        return plain()
    parts = []
    for at in range(0, count, _REGISTER_LANES):
        a, b, c = (builder.shuffle_vector(v, v, lane_indices(range(at, at + _REGISTER_LANES))) for v in inputs)
        parts.append(call_llvm(builder, "x86.avx512.pternlog.d.512", a.type, None, a, b, c, I32(table)))
    return builder.shuffle_vector(parts[0], parts[-1], lane_indices(range(count)))


def _full_adder(builder: Any, a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """The sum digit and the carry of three digits."""

    def majority() -> Any:
        return builder.or_(builder.and_(a, b), builder.and_(builder.xor(a, b), c))

    total = _logic(builder, _XOR, lambda: builder.xor(builder.xor(a, b), c), a, b, c)
    return total, _logic(builder, _MAJORITY, majority, a, b, c)


def _spells(builder: Any, digits: list[Any], number: int) -> Any:
    """Where the digits, lowest first, are those of `number`."""
    if len(digits) > 3:
        upper = _spells(builder, digits[2:], number >> 2)
        return _spells(builder, [*digits[:2], upper], number & 3 | 4)

    def plain() -> Any:
        first, *rest = (digit if number >> i & 1 else builder.not_(digit) for i, digit in enumerate(digits))
        for other in rest:
            first = builder.and_(first, other)
        return first

    return _logic(builder, 1 << number, plain, *digits[::-1]) if len(digits) == 3 else plain()


@intrinsic
def bit_sum(typing: Any, vectors: Any) -> Any:
    """For each bit, how many vectors of a tuple have it set: a tuple of binary digits, lowest first."""
    result = types.UniTuple(vectors.dtype, len(vectors).bit_length())

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        column, digits = cgutils.unpack_tuple(builder, values[0]), []
        while column:
            carries: list[Any] = []
            while len(column) > 1:
                a, b, *c = column[:3]
                total, carry = _full_adder(builder, a, b, *c) if c else (builder.xor(a, b), builder.and_(a, b))
                column, carries = [*column[3:], total], [*carries, carry]
            digits.append(column[0])
            column = carries
        return context.make_tuple(builder, result, digits)

    return result(vectors), emit


@intrinsic
def equalities(typing: Any, digits: Any, like: Any) -> Any:
    """For each index of the tuple `like`, the bits whose digits spell it. Those that are not used cost nothing."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = cgutils.unpack_tuple(builder, values[0])
        return context.make_tuple(builder, like, [_spells(builder, given, n) for n in range(len(like))])

    return like(digits, like), emit
