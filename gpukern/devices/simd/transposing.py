"""Turning rows into columns, eight at a time."""

from itertools import chain
from typing import Any

from numba import types
from numba.core import cgutils

from gpukern.devices.simd.vector import Vector, lane_indices, literal_intrinsic


def _mixed(builder: Any, a: Any, b: Any, run: int, half: int) -> Any:
    """Runs of lanes from two vectors in turn, chosen so that a processor takes one instruction for each register."""
    if (lanes := a.type.count) == 8:  # Every other run.
        firsts = list(range(run * half, lanes, 2 * run))
    else:  # Those in one half of each eight lanes.
        firsts = [eight + 4 * half + at for eight in range(0, lanes, 8) for at in range(0, 4, run)]
    indices = [first + other + i for first in firsts for other in (0, lanes) for i in range(run)]
    return builder.shuffle_vector(a, b, lane_indices(indices))


def _rows(context: Any, builder: Any, array: Any, value: Any, corner: Any, vector: Any, count: int) -> list[Any]:
    """Pointers to a vector in each of `count` rows of a 2-D array, from a corner on."""
    given, (top, left) = context.make_array(array)(context, builder, value), cgutils.unpack_tuple(builder, corner)
    places = ([builder.add(top, top.type(i)), left] for i in range(count))
    pointer = context.get_value_type(vector).as_pointer()
    return [builder.bitcast(cgutils.get_item_pointer(context, builder, array, given, at), pointer) for at in places]


@literal_intrinsic
def transpose(typing: Any, source: Any, start: Any, target: Any, to: Any, lanes: Any) -> Any:
    """Copy eight rows of 8 or 16 `lanes` from `source[start]` on, as eight columns from `target[to]` on."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    wide, narrow, corner = (
        Vector(source.dtype, lanes.literal_value),
        Vector(source.dtype, 8),
        types.UniTuple(types.intp, 2),
    )

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = _rows(context, builder, source, values[0], values[1], wide, 8)
        rows = [builder.load(pointer, align=1, typ=context.get_value_type(wide)) for pointer in pointers]
        for run in 1, 2, 4:
            pairs = [(first, first + run) for first in range(8) if not first & run]
            mixed = [_mixed(builder, rows[a], rows[b], run, half) for a, b in pairs for half in (0, 1)]
            rows = [mixed[[*chain(*pairs)].index(i)] for i in range(8)] if wide == narrow else mixed
        for i, pointer in enumerate(_rows(context, builder, target, values[2], values[3], narrow, wide.lanes)):
            eight = lane_indices(range(i // 8 * 8, i // 8 * 8 + 8))
            builder.store(builder.shuffle_vector(rows[i % 8], rows[i % 8], eight), pointer, align=1)

    return types.void(source, corner, target, corner, lanes), emit
