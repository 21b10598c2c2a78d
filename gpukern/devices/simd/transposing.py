"""Turning rows into columns, eight at a time."""

from typing import Any

from numba import types
from numba.core import cgutils

from gpukern.devices.simd.vector import Vector, lane_indices, literal_intrinsic


def _interleaved(builder: Any, a: Any, b: Any, run: int, half: int) -> Any:
    """Runs of lanes from two vectors in turn, out of one half of each eight lanes, which is what processors can do."""
    lanes = a.type.count
    firsts = [eight + 4 * half + at for eight in range(0, lanes, 8) for at in range(0, 4, run)]
    return builder.shuffle_vector(
        a, b, lane_indices([f + other + i for f in firsts for other in (0, lanes) for i in range(run)])
    )


@literal_intrinsic
def load_columns(typing: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    """A tuple of `lanes` vectors, a multiple of 8, with the eight rows from `array[row, column]` on. No bounds are checked."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    count = lanes.literal_value
    result = types.UniTuple(Vector(array.dtype, 8), count)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given, wide = (
            context.make_array(array)(context, builder, values[0]),
            context.get_value_type(Vector(array.dtype, count)),
        )
        top, left = values[1:3]
        places = (
            cgutils.get_item_pointer(context, builder, array, given, [builder.add(top, top.type(i)), left])
            for i in range(8)
        )
        rows = [builder.load(builder.bitcast(place, wide.as_pointer()), align=1, typ=wide) for place in places]
        for run in 1, 2, 4:
            firsts = [i // (2 * run) * 2 * run + i % (2 * run) // 2 for i in range(8)]
            rows = [_interleaved(builder, rows[first], rows[first + run], run, i % 2) for i, first in enumerate(firsts)]
        eights = [lane_indices(range(at, at + 8)) for at in range(0, count, 8)]
        return context.make_tuple(
            builder, result, [builder.shuffle_vector(v, v, eight) for eight in eights for v in rows]
        )

    return result(array, types.intp, types.intp, lanes), emit
