"""What the CPU loops need beyond `simd`: scalar access whose indices do not wrap, and a table in a register."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpukern.devices.simd import Vector


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    index = context.cast(builder, values[1], index_type, types.intp)
    return cgutils.get_item_pointer(context, builder, array_type, array, [index])


@intrinsic
def get(typing: Any, array: Any, index: Any) -> Any:
    """`array[index]`, of a one-dimensional array."""
    return array.dtype(array, index), lambda c, builder, s, v: builder.load(_address(c, builder, s, v))


@intrinsic
def put(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        stored = context.cast(builder, values[2], value, array.dtype)
        builder.store(stored, _address(context, builder, signature, values))

    return types.void(array, index, value), emit


@intrinsic
def permute(typing: Any, table: Any, indices: Any) -> Any:
    """For each lane of `indices`, that lane of `table`. LLVM makes it one shuffle where it can."""
    result = Vector(table.dtype, indices.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        picked = ir.Constant(context.get_value_type(result), ir.Undefined)
        for lane in map(ir.IntType(32), range(indices.lanes)):
            element = builder.extract_element(values[0], builder.extract_element(values[1], lane))
            picked = builder.insert_element(picked, element, lane)
        return picked

    return result(table, indices), emit
