"""The operation that looks the rows' windows up in the columns' tables."""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Launch, Operation, ceil_div, every, jit, simd
from gpukern.strings.methods.base import Target
from gpukern.strings.methods.expansion import ENTRY_TYPES, GROUP_BYTES
from gpukern.strings.problem import SUM_TYPES

ROWS = 32  # An item is one group of columns for this many rows.
_TEAM = 8  # CUDA threads to a row.
_PREFETCHED = 32  # Windows ahead.


class Table(NamedTuple):
    entries: Array  # By group, key and column.
    runs: Array | None  # How many of each group's entries add up without overflow. A GPU widens every one.


@functools.cache
def _loop(lanes: int, counted: bool, far: bool) -> Any:
    @jit
    def dot(first: int, last: int, rows: Any, table: Any, target: Target) -> None:
        keys, starts, ends, sums, limits = rows.keys, rows.starts, rows.ends, target.sums, target.limits
        batches, spare = (len(starts) + ROWS - 1) // ROWS, np.empty(lanes, sums.dtype)
        for item in range(first, last):
            group, batch = divmod(item, batches)
            entries, run, column = table.entries[group], table.runs[group], target.first_column + group * lanes
            for row in range(batch * ROWS, min(batch * ROWS + ROWS, len(starts))):
                if limits[row] <= group * lanes:
                    continue
                for lane in range(0, lanes + 1, simd.CACHE_LINE // sums.itemsize):
                    simd.prefetch(sums, (row + 4, column + lane))
                total = simd.full(lanes, 0, sums)
                if counted:
                    for i in range(np.uint64(starts[row]), np.uint64(ends[row])):
                        total += (
                            simd.convert(simd.load(entries, (0, keys[i] * np.uint64(lanes)), lanes), sums)
                            * rows.counts[i]
                        )
                else:
                    for begin in range(starts[row], ends[row], run):
                        part = simd.full(lanes, 0, entries)
                        for i in range(np.uint64(begin), np.uint64(min(begin + run, ends[row]))):
                            if far:
                                simd.prefetch(entries, (0, keys[i + np.uint64(_PREFETCHED)] * np.uint64(lanes)))
                            part += simd.load(entries, (0, keys[i] * np.uint64(lanes)), lanes)
                        total += simd.convert(part, sums)
                if group * lanes + lanes <= limits[row]:
                    simd.store(sums, (row, column), total)
                else:
                    simd.store(spare, 0, total)
                    for lane in range(limits[row] - group * lanes):
                        sums[row, column + lane] = spare[lane]

    return dot


def _launch(call: Any) -> Launch:
    return Launch((ceil_div(call.rows.n_records, ROWS), len(call.table.entries)), _TEAM * ROWS)


_VARIANTS = [
    variant | {"lanes": GROUP_BYTES["cuda"] // variant["Entry"].itemsize}
    for variant in every(Key=[np.uint32], Entry=ENTRY_TYPES, Sum=SUM_TYPES, counted=[False, True])
    if variant["Sum"].itemsize >= variant["Entry"].itemsize
]
TABLE_DOT = Operation("table_dot", _loop, _launch, _VARIANTS, constants={"ROWS": ROWS, "TEAM": _TEAM})
