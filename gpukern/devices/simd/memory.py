"""Reading and writing arrays, and aligning them. Nothing checks bounds, and negative indices do not wrap."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpukern.devices.compiling import jit
from gpukern.devices.simd.features import CACHE_LINE, HAS_AVX512
from gpukern.devices.simd.vector import I32, Vector, call_llvm, converted, lane_indices, literal_intrinsic


@jit
def aligned(array: Any) -> Any:
    """`array` from its first cache line on. A vector that straddles two lines costs twice as much."""
    return array[(-np.int64(array.ctypes.data) % CACHE_LINE) // array.itemsize :]


@jit
def scratch(size: int, dtype: Any) -> Any:
    """An uninitialised array that starts on a cache line."""
    return aligned(np.empty(size + CACHE_LINE, dtype))[:size]


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The address of `array[index]`, which are the first two arguments."""
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True))
    else:
        parts = [(values[1], index_type)]
    index = [context.cast(builder, value, given, types.intp) for value, given in parts]
    assert len(index) == array_type.ndim, "an index is needed for each axis"
    array = context.make_array(array_type)(context, builder, values[0])
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


def _pointer(context: Any, builder: Any, signature: Any, values: Any, vector: Vector) -> Any:
    """The same address, as a pointer to a vector."""
    return builder.bitcast(_address(context, builder, signature, values), context.get_value_type(vector).as_pointer())


@intrinsic
def get(typing: Any, array: Any, index: Any) -> Any:
    """`array[index]`, without Numba's test for a negative index."""
    return array.dtype(array, index), lambda c, builder, s, v: builder.load(_address(c, builder, s, v))


@intrinsic
def put(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`, without Numba's test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        stored = context.cast(builder, values[2], value, array.dtype)
        builder.store(stored, _address(context, builder, signature, values))

    return types.void(array, index, value), emit


@literal_intrinsic
def load(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`lanes` elements along the last axis, from `array[index]` on. A vector as `lanes` gives its own number."""
    if not isinstance(lanes, types.IntegerLiteral | Vector):
        return None
    vector = Vector(array.dtype, lanes.lanes if isinstance(lanes, Vector) else lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _pointer(context, builder, signature, values, vector)
        return builder.load(pointer, align=1, typ=context.get_value_type(vector))

    return vector(array, index, lanes), emit


@intrinsic
def gather(typing: Any, array: Any, first: Any, indices: Any, spare: Any) -> Any:
    """For each lane, the element that lies so many after `array[first]`. LLVM's own gather is often slower.

    The indices go through the start of the array `spare`, which is quicker than extracting them.
    """
    vector = Vector(array.dtype, indices.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, found = _address(context, builder, signature, values), context.get_value_type(vector)(ir.Undefined)
        memory, wide = context.make_array(spare)(context, builder, values[3]).data, values[2].type
        builder.store(values[2], builder.bitcast(memory, wide.as_pointer()), align=1)
        for i in map(I32, range(vector.lanes)):  # LLVM would turn plain loads back into extractions.
            place = builder.gep(builder.bitcast(memory, wide.element.as_pointer()), [i])
            index = builder.load_atomic(place, "monotonic", indices.dtype.bitwidth // 8)
            found = builder.insert_element(found, builder.load(builder.gep(start, [index])), i)
        return found

    return vector(array, first, indices, spare), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the lanes along the last axis, from `array[index]` on, converted to the array's dtype."""
    stored = Vector(array.dtype, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        value = converted(context, builder, values[2], vector, stored)
        builder.store(value, _pointer(context, builder, signature, values, stored), align=1)

    return types.void(array, index, vector), emit


@intrinsic
def stream(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """As `store`, but past the cache, which saves reading the line first. The address must be aligned to the vector."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _pointer(context, builder, signature, values, vector)
        written = builder.store(values[2], pointer, align=vector.lanes * vector.dtype.bitwidth // 8)
        written.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))

    return (types.void(array, index, vector), emit) if vector.dtype == array.dtype else None


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start bringing `array[index]` into the cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        # For reading, into all levels, as data.
        call_llvm(builder, "prefetch.p0", ir.VoidType(), None, pointer, I32(0), I32(3), I32(1))

    return types.void(array, index), emit


def _compressed(context: Any, builder: Any, mask: Any, vector: Any) -> Any:
    """The lanes where `mask` holds, moved to the front. Without AVX-512, eight at a time by a lookup."""
    wide = vector.type
    result = ir.Constant(wide, ir.Undefined)
    if HAS_AVX512:
        return call_llvm(builder, "experimental.vector.compress", wide, wide, vector, mask, result)
    permutations = bytes(lane for chosen in range(256) for lane in sorted(range(8), key=lambda i: ~chosen >> i & 1))
    table = context.insert_unique_const(builder.module, "lane_permutations", cgutils.make_bytearray(permutations))
    row, row_type = builder.zext(builder.bitcast(mask, ir.IntType(8)), I32), ir.VectorType(ir.IntType(8), 8)
    sources = builder.load(builder.gep(builder.bitcast(table, row_type.as_pointer()), [row]), align=1)
    sources = builder.zext(sources, ir.VectorType(I32, 8))
    for i in map(I32, range(8)):  # LLVM makes one permutation of these.
        result = builder.insert_element(result, builder.extract_element(vector, builder.extract_element(sources, i)), i)
    return result


@intrinsic
def append(typing: Any, array: Any, end: Any, mask: Any, vector: Any) -> Any:
    """Write the lanes where `mask` holds from `array[end]` on, and give the new end.

    The lanes are a multiple of 16, and the array needs room for all of them.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        step, at = 16 if HAS_AVX512 else 8, values[1]
        for first in range(0, vector.lanes, step):
            chosen, part = (builder.shuffle_vector(v, v, lane_indices(range(first, first + step))) for v in values[2:])
            pointer = _pointer(context, builder, signature, [values[0], at], Vector(array.dtype, step))
            builder.store(_compressed(context, builder, chosen, part), pointer, align=1)
            at = builder.add(at, builder.ctpop(builder.zext(builder.bitcast(chosen, ir.IntType(step)), at.type)))
        return at

    return (types.uint64(array, types.uint64, mask, vector), emit) if vector.dtype == array.dtype else None
