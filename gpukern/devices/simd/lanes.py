"""Making vectors, computing with their lanes, and reducing them to scalars."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpukern.devices.simd.features import HAS_AVX2, HAS_AVX512
from gpukern.devices.simd.vector import (
    I32,
    Vector,
    as_vectors,
    broadcast,
    call_llvm,
    common_type,
    compare,
    converted,
    lane_indices,
    literal_intrinsic,
)

_UNPACKED = 0, 1, 4, 5, 2, 3, 6, 7


def _dtype(like: Any) -> Any:
    return like.instance_type if isinstance(like, types.NumberClass) else like.dtype


@literal_intrinsic
def full(typing: Any, lanes: Any, value: Any, dtype: Any) -> Any:
    """`value` in every lane. `dtype` is a NumPy scalar type, or an array or vector whose dtype to take."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(_dtype(dtype), lanes.literal_value)
    return vector(lanes, value, dtype), lambda c, builder, _, values: broadcast(c, builder, values[1], value, vector)


@intrinsic
def convert(typing: Any, vector: Any, dtype: Any) -> Any:
    """Each lane's value in another dtype, as `astype` gives it."""
    wanted = Vector(_dtype(dtype), vector.lanes)
    return wanted(vector, dtype), lambda c, builder, _, values: converted(c, builder, values[0], vector, wanted)


@intrinsic
def reinterpret(typing: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of another dtype. A mask has one bit a lane."""
    bits = getattr(vector.dtype, "bitwidth", 1) * vector.lanes
    wanted = Vector(_dtype(dtype), bits // _dtype(dtype).bitwidth)
    return wanted(vector, dtype), lambda c, builder, _, values: builder.bitcast(values[0], c.get_value_type(wanted))


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes where the comparison `mask` holds, and `b` elsewhere."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *as_vectors(context, builder, (a, b), values[1:])[1])

    vector = common_type(a, b)
    return vector and (vector(mask, a, b), emit)


def _chooser(symbol: str) -> Any:
    """A function that gives `a` in the lanes where `a symbol b` holds, and `b` elsewhere."""

    @intrinsic
    def choose(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vector, operands = as_vectors(context, builder, (a, b), values)
            return builder.select(compare(builder, vector, symbol, *operands), *operands)

        vector = common_type(a, b)
        return vector and (vector(a, b), emit)

    return choose


maximum, minimum = _chooser(">"), _chooser("<")


@intrinsic
def saturating_add(typing: Any, a: Any, b: Any) -> Any:
    """a + b on signed integers, which stops at the dtype's least or largest value."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = as_vectors(context, builder, (a, b), values)[1]
        return call_llvm(builder, "sadd.sat", operands[0].type, operands[0].type, *operands)

    vector = common_type(a, b)
    return vector and (vector(a, b), emit)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c on floats, fused where the processor can."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = as_vectors(context, builder, (a, b, c), values)[1]
        return call_llvm(builder, "fmuladd", operands[0].type, operands[0].type, *operands)

    vector = common_type(a, b, c)
    return vector and (vector(a, b, c), emit)


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """A comparison of up to 64 lanes as a uint64, with lane i in bit i."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.uint64(mask), emit


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Any:
    """One lane, as a scalar."""
    return vector.dtype(vector, index), lambda _, builder, __, values: builder.extract_element(*values)


def _reducer(floating: str, signed: str, unsigned: str) -> Any:
    """A function that reduces the lanes to one value of their dtype. No lane may be NaN."""

    @intrinsic
    def reduce(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            name = floating if vector.is_float else signed if vector.is_signed else unsigned
            wide = values[0].type
            start = [ir.Constant(wide.element, -0.0)] if name == "fadd" else []
            flags = ("reassoc", "nnan") if vector.is_float else ()
            return call_llvm(builder, f"vector.reduce.{name}", wide.element, wide, *start, *values, fastmath=flags)

        return vector.dtype(vector), emit

    return reduce


total = _reducer(floating="fadd", signed="add", unsigned="add")
largest = _reducer(floating="fmax", signed="smax", unsigned="umax")


def shuffler(*indices: int) -> Any:
    """A function of two like vectors that gives these lanes of the two laid end to end."""

    @intrinsic
    def shuffle(typing: Any, a: Any, b: Any) -> Any:
        result = Vector(a.dtype, len(indices))
        return result(a, b), lambda _, builder, __, values: builder.shuffle_vector(*values, lane_indices(indices))

    return shuffle


@intrinsic
def permute(typing: Any, table: Any, indices: Any) -> Any:
    """For each of 16 indices, that lane, modulo 8, of a table of 8 float64. It is a few shuffles from AVX2 on."""
    result = Vector(table.dtype, indices.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        entries, wanted = values[0], converted(context, builder, values[1], indices, Vector(types.int32, 16))
        if HAS_AVX512:
            wanted = builder.zext(wanted, ir.VectorType(ir.IntType(64), 16))
            low, high, both = map(lane_indices, (range(8), range(8, 16), range(16)))
            halves = [builder.shuffle_vector(wanted, wanted, lanes) for lanes in (low, high)]
            parts = (call_llvm(builder, "x86.avx512.permvar.df.512", entries.type, None, entries, h) for h in halves)
            return builder.shuffle_vector(*parts, both)
        if HAS_AVX2:  # It shuffles 32-bit words, so the low and the high ones go apart.
            words, eight = builder.bitcast(entries, ir.VectorType(I32, 16)), ir.VectorType(I32, 8)
            tables = [builder.shuffle_vector(words, words, lane_indices(range(first, 16, 2))) for first in (0, 1)]
            halves = []
            for first in 0, 8:  # In this order, putting the words together again stays within each 128 bits.
                some = builder.shuffle_vector(wanted, wanted, lane_indices([first + i for i in _UNPACKED]))
                low, high = (call_llvm(builder, "x86.avx2.permd", eight, None, table, some) for table in tables)
                halves.append(
                    builder.shuffle_vector(low, high, lane_indices([i + j for i in _UNPACKED for j in (0, 8)]))
                )
            return builder.bitcast(
                builder.shuffle_vector(*halves, lane_indices(range(32))), context.get_value_type(result)
            )
        picked = ir.Constant(context.get_value_type(result), ir.Undefined)
        for i in map(I32, range(indices.lanes)):
            index = builder.and_(builder.extract_element(wanted, i), I32(7))
            picked = builder.insert_element(picked, builder.extract_element(entries, index), i)
        return picked

    return result(table, indices), emit
