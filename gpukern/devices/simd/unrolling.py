"""Telling LLVM which loops to unroll, so that vectors stay in registers and the code stays small."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpukern.devices.simd.vector import literal_intrinsic


@literal_intrinsic
def repeat(typing: Any, vector: Any, count: Any) -> Any:
    """A tuple of `count` copies of a vector, which stay in registers if all indices into it are constants."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    result = types.UniTuple(vector, count.literal_value)
    return result(vector, count), lambda c, builder, _, v: c.make_tuple(builder, result, [v[0]] * len(result))


def unrolled(function: Any) -> Any:
    """A function of (n, arguments) that gives the tuple of `function(i, *arguments)` for i in range(n).

    LLVM gives up unrolling a long loop, and its vectors then go through memory. This leaves it no choice.
    """

    @literal_intrinsic
    def each(typing: Any, count: Any, arguments: Any) -> Any:
        if not isinstance(count, types.IntegerLiteral):
            return None
        callee = types.Dispatcher(function)
        call = callee.get_call_type(typing, (types.int64, *map(types.unliteral, arguments)), {})
        result = types.UniTuple(call.return_type, count.literal_value)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            given, run = cgutils.unpack_tuple(builder, values[1]), context.get_function(callee, call)
            items = [run(builder, [ir.IntType(64)(i), *given]) for i in range(len(result))]
            return context.make_tuple(builder, result, items)

        return result(count, arguments), emit

    return each


@intrinsic
def keep_loops(typing: Any) -> Any:
    """Stop LLVM from unrolling the caller's loops. Where they are short, unrolling slows both compiling and running."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.function.attributes.add("optsize")

    return types.void(), emit
