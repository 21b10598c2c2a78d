"""The table method: expand each column into its score against every possible window, then look the rows up.

The tables of a group of columns are interleaved, so a row window is one vector load and add for the whole
group. No method has a cheaper pair of sequences, once the tables are paid for.
"""

import functools
import math
from typing import Any

import numpy as np

from gpukern.devices import Array, Launch, Operation, ceil_div, every, jit, simd
from gpukern.strings.bounds import window_bounds
from gpukern.strings.methods.base import SUM_TYPES, Method
from gpukern.strings.methods.expansion import (
    ENTRY_TYPES,
    GROUP_BYTES,
    SUFFIX_BITS,
    TABLE_EXPAND,
    describe_expansion,
)
from gpukern.strings.windows import Windows

_MAX_KEY_BITS = 26
_ROWS_PER_ITEM = 32
_WIDEST = {"cpu": 512, "cuda": 4096}
_BLOCK_BYTES = {"cpu": 128 << 20, "cuda": 8 << 30}


@functools.cache
def _dot_loop(lanes: int, counted: bool) -> Any:
    @jit
    def dot(
        first: int, last: int, keys: Array, counts: Array, starts: Array, ends: Array, limits: Array,
        table: Array, run: int, first_column: int, sums: Array,
    ) -> None:  # fmt: skip
        """An item is one group for _ROWS_PER_ITEM rows. `run` entries can be added without widening them."""
        batches = (len(starts) + _ROWS_PER_ITEM - 1) // _ROWS_PER_ITEM
        spare = np.empty(lanes, sums.dtype)
        for item in range(first, last):
            group, batch = divmod(item, batches)
            entries, column = table[group], first_column + group * lanes
            for row in range(
                batch * _ROWS_PER_ITEM, min(batch * _ROWS_PER_ITEM + _ROWS_PER_ITEM, len(starts))
            ):
                if limits[row] <= group * lanes:
                    continue
                total = simd.full(lanes, 0, sums)
                if counted:
                    for i in range(np.uint64(starts[row]), np.uint64(ends[row])):
                        total += simd.convert(simd.load(entries, (keys[i], 0), lanes), sums) * counts[i]
                else:
                    for begin in range(starts[row], ends[row], run):
                        part = simd.full(lanes, 0, table)
                        for i in range(np.uint64(begin), np.uint64(min(begin + run, ends[row]))):
                            part += simd.load(entries, (keys[i], 0), lanes)
                        total += simd.convert(part, sums)
                if group * lanes + lanes <= limits[row]:
                    simd.store(sums, (row, column), total)
                else:
                    simd.store(spare, 0, total)
                    for lane in range(limits[row] - group * lanes):
                        sums[row, column + lane] = spare[lane]

    return dot


TABLE_DOT = Operation(
    "table_dot",
    _dot_loop,
    lambda call: Launch((ceil_div(len(call.starts), _ROWS_PER_ITEM), len(call.table)), 8 * _ROWS_PER_ITEM),
    [
        variant
        for entry in ENTRY_TYPES
        for variant in every(
            Entry=[entry],
            Sum=[dtype for dtype in SUM_TYPES if dtype.itemsize >= entry.itemsize],
            lanes=[GROUP_BYTES["cuda"] // entry.itemsize],
            counted=[False, True],
        )
    ],
)


def _by_size(n_bytes: int, costs: dict[int, float]) -> float:
    """A cost that depends on which cache a table fits."""
    return float(np.interp(math.log2(n_bytes), list(costs), list(costs.values())))


def _cpu_costs(table: "TableMethod") -> tuple[float, float]:
    """Nanoseconds on one thread: to expand a group, and for one lookup."""
    window, radix = table.job.x.window, 1 << table.job.x.bits
    features = sum(math.comb(window, j) * radix ** (window - j) for j in range(table.job.radius + 1))
    expand = features * _by_size(table.group_bytes, {19: 4.5, 22: 7.0, 26: 8.0})
    return expand, _by_size(table.group_bytes, {15: 0.55, 16: 0.65, 19: 1.0, 22: 2.8, 24: 3.5, 26: 5.0})


def _cuda_costs(table: "TableMethod") -> tuple[float, float]:
    """As `_cpu_costs`, on one multiprocessor, from counts of operations."""
    job, radix = table.job, 1 << table.job.x.bits
    neighbours = sum(math.comb(job.x.window, h) * (radix - 1) ** h for h in range(job.radius + 1))
    prefixes = max(1, table.n_keys >> SUFFIX_BITS)
    windows = table.lanes * job.strands * job.y.n_distinct / len(job.y)
    expand = table.n_keys * 7 + windows * (0.2 * neighbours + 0.1 * prefixes)
    return expand, _by_size(table.group_bytes, {17: 1.2, 19: 3.5, 24: 3.5, 26: 7.0})


class TableMethod(Method):
    name = "table"

    def __str__(self) -> str:
        return f"table ({self.entry_type} entries)"

    def _plan(self) -> None:
        job, device = self.job, self.device
        if job.x.window * job.x.bits > _MAX_KEY_BITS:
            return
        self.n_keys = 1 << job.x.window * job.x.bits
        self.group_bytes = self.n_keys * GROUP_BYTES[device.kind]
        self.entry_type = self._entry_type(
            window_bounds(job.y, job.weights, job.strands, enough=2**16 - 1).max()
        )
        self.lanes = GROUP_BYTES[device.kind] // self.entry_type.itemsize
        fitting = device.free_memory() // 3 // self.group_bytes
        if not fitting:
            return
        # A thread expands a whole group, so the CPU wants one for each, within 64 MB a thread or 512 MB in all.
        parallel = min(device.workers, max(512 << 20, device.workers << 26) // self.group_bytes)
        groups = max(
            1, min(_WIDEST[device.kind] // self.lanes, _BLOCK_BYTES[device.kind] // self.group_bytes)
        )
        if device.kind == "cpu":
            groups = max(1, parallel * max(1, groups // max(parallel, 1)))
        groups, all_groups = min(groups, fitting), ceil_div(len(job.y), self.lanes)
        self.width = groups * self.lanes
        self._counted = job.x.totals.sum() > 2 * job.x.n_distinct
        lookups = job.x.n_distinct * 2 if self._counted else int(job.x.totals.sum())
        expand, lookup = {"cpu": _cpu_costs, "cuda": _cuda_costs}[device.kind](self)
        expanders = min(device.workers, groups, all_groups) if device.kind == "cpu" else device.workers
        self.seconds = (
            all_groups * (expand / expanders + lookups * job.share * lookup / device.workers) * 1e-9
        )

    def _entry_type(self, bound: float) -> np.dtype:
        if bound <= np.iinfo(np.uint16).max and min(self.job.weights) >= 0:
            return ENTRY_TYPES[0]
        return ENTRY_TYPES[1] if bound <= np.iinfo(np.int32).max else self.job.sum_type

    def _row_windows(self) -> Windows:
        return self.job.x.distinct if self._counted else self.job.x.listed

    def _column_sizes(self) -> np.ndarray:
        return self.job.y.totals

    @functools.cached_property
    def _expansion(self) -> list[Any]:
        parts = describe_expansion(self.job.x.window, self.job.x.bits, self.job.weights, self.entry_type)
        return [self.device.upload(part) if isinstance(part, np.ndarray) else part for part in parts]

    @functools.cached_property
    def _bounds(self) -> np.ndarray:
        return window_bounds(self.job.y, self.job.weights, self.job.strands)

    @functools.cached_property
    def _table(self) -> Array:
        """The one table that all blocks use in turn, with its groups aligned to cache lines."""
        shape = ceil_div(min(self.width, len(self.job.y)), self.lanes), self.n_keys, self.lanes
        return self.device.aligned_empty(shape, self.entry_type)

    def _index(self, columns: slice) -> tuple[Array, int]:
        windows = self.job.columns.distinct[columns].on(self.device)
        table = self._table[: ceil_div(len(windows), self.lanes)]
        arguments = *windows.arrays, *self._expansion, table
        self.device.run(TABLE_EXPAND, len(table), *arguments, lanes=self.lanes, bits=self.job.x.bits)
        return table, int(min(np.iinfo(self.entry_type).max // max(self._bounds[columns].max(), 1), 1 << 30))

    def _add(
        self, rows: Windows, limits: Array, index: tuple[Array, int], first_column: int, sums: Array
    ) -> None:
        table, run = index
        items = len(table) * ceil_div(len(rows), _ROWS_PER_ITEM)
        arguments = *rows.arrays, limits, table, max(run, 1), first_column, sums
        self.device.run(TABLE_DOT, items, *arguments, lanes=self.lanes, counted=bool(self._counted))
