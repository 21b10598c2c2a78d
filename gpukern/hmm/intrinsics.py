"""What the CPU loops need beyond `simd`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from gpukern.devices import Vector

HAS_AVX512 = "+avx512f" in (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES)
_I32 = ir.IntType(32)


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
    """For each of 16 int64 indices, that lane, modulo 8, of a table of 8 float64: two shuffles with AVX-512."""
    result = Vector(table.dtype, indices.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        entries, wanted = values
        if HAS_AVX512:
            low, high, both = (
                ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes))
                for lanes in (range(8), range(8, 16), range(16))
            )
            halves = [builder.shuffle_vector(wanted, wanted, lanes) for lanes in (low, high)]
            kind = ir.FunctionType(entries.type, [entries.type, halves[0].type])
            shuffle = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512.permvar.df.512")
            return builder.shuffle_vector(*(builder.call(shuffle, [entries, half]) for half in halves), both)
        picked = ir.Constant(context.get_value_type(result), ir.Undefined)
        for lane in map(_I32, range(indices.lanes)):
            index = builder.and_(builder.extract_element(wanted, lane), ir.IntType(64)(7))
            picked = builder.insert_element(picked, builder.extract_element(entries, index), lane)
        return picked

    return result(table, indices), emit


@intrinsic
def keep_loops(typing: Any) -> Any:
    """Stop LLVM from unrolling the caller's loops. They are short, so that costs time, to compile and to run."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.function.attributes.add("optsize")

    return types.void(), emit
