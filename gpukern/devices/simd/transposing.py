"""Turning rows into columns on the CPU, eight at a time."""

from itertools import chain
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpukern.devices.simd.vector import lane_indices, literal_intrinsic


def _mixed(builder: Any, a: Any, b: Any, run: int, half: int) -> Any:
    """Runs of lanes from two vectors in turn, chosen so that a processor takes one instruction for each register."""
    if (lanes := a.type.count) == 8:  # Every other run.
        firsts = list(range(run * half, lanes, 2 * run))
    else:  # Those in one half of each eight lanes.
        firsts = [eight + 4 * half + at for eight in range(0, lanes, 8) for at in range(0, 4, run)]
    picked = [first + other + i for first in firsts for other in (0, lanes) for i in range(run)]
    return builder.shuffle_vector(a, b, lane_indices(picked))


def _rows(context: Any, builder: Any, array: Any, value: Any, corner: Any, count: int) -> list[Any]:
    """The addresses of a corner of a 2-D array, and of the places below it."""
    given, (top, left) = context.make_array(array)(context, builder, value), cgutils.unpack_tuple(builder, corner)
    places = ([builder.add(top, top.type(i)), left] for i in range(count))
    return [cgutils.get_item_pointer(context, builder, array, given, place) for place in places]


@literal_intrinsic
def transpose(typing: Any, source: Any, start: Any, target: Any, to: Any, lanes: Any) -> Any:
    """Copy eight rows of 8 or 16 `lanes` from `source[start]` on, as eight columns from `target[to]` on."""
    if not isinstance(lanes, types.IntegerLiteral) or source.dtype != target.dtype:
        return None
    count, corner = lanes.literal_value, types.UniTuple(types.intp, 2)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        wide = ir.VectorType(context.get_value_type(source.dtype), count)
        places = _rows(context, builder, source, values[0], values[1], 8)
        rows = [builder.load(builder.bitcast(place, wide.as_pointer()), align=1, typ=wide) for place in places]
        for run in 1, 2, 4:
            pairs = [(first, first + run) for first in range(8) if not first & run]
            mixed = [_mixed(builder, rows[a], rows[b], run, half) for a, b in pairs for half in (0, 1)]
            rows = [mixed[[*chain(*pairs)].index(i)] for i in range(8)] if count == 8 else mixed
        for i, place in enumerate(_rows(context, builder, target, values[2], values[3], count)):
            column = builder.shuffle_vector(rows[i % 8], rows[i % 8], lane_indices(range(i // 8 * 8, i // 8 * 8 + 8)))
            builder.store(column, builder.bitcast(place, column.type.as_pointer()), align=1)

    return types.void(source, corner, target, corner, lanes), emit
