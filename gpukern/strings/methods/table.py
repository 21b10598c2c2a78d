"""The table method: expand each column into its score against every possible window, then look the rows up.

The tables of a group of columns are interleaved, so a row window is one vector load and add for the whole
group. No method has a cheaper pair of sequences, once the tables are paid for.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Launch, Operation, ceil_div, every, jit, simd
from gpukern.strings.bounds import window_bounds
from gpukern.strings.methods.base import WindowMethod, by_size
from gpukern.strings.methods.expansion import (
    CUDA_SUFFIX,
    ENTRY_TYPES,
    GROUP_BYTES,
    LEAST_KEY_BITS,
    TABLE_EXPAND,
    cell_weights,
)
from gpukern.strings.methods.expansion_loops import BLOCK_LETTERS, WILD_LETTERS
from gpukern.strings.methods.table_costs import COSTS
from gpukern.strings.methods.table_pairs import pair_entries, paired_windows
from gpukern.strings.problem import SUM_TYPES
from gpukern.strings.windows import Windows, letter_masks

_MAX_KEY_BITS = 26
_ROWS_PER_ITEM = 32
_SMALL_ENTRY = 2**11  # A tighter bound than this saves less than finding it costs.
_PAIRED_BYTES = 1 << 19
_PREFETCHED = 32  # Windows ahead.
_NEAR_BYTES = 1 << 21  # A larger table is not in the core's own cache, and is prefetched.


@functools.cache
def _dot_loop(lanes: int, counted: bool, far: bool) -> Any:
    @jit
    def dot(
        first: int, last: int, keys: Array, counts: Array, starts: Array, ends: Array, limits: Array,
        table: Array, runs: Array, first_column: int, sums: Array,
    ) -> None:  # fmt: skip
        """An item is one group for _ROWS_PER_ITEM rows. `runs[group]` entries can be added without widening them."""
        batches = (len(starts) + _ROWS_PER_ITEM - 1) // _ROWS_PER_ITEM
        spare = np.empty(lanes, sums.dtype)
        for item in range(first, last):
            group, batch = divmod(item, batches)
            entries, run, column = table[group], runs[group], first_column + group * lanes
            for row in range(batch * _ROWS_PER_ITEM, min(batch * _ROWS_PER_ITEM + _ROWS_PER_ITEM, len(starts))):
                if limits[row] <= group * lanes:
                    continue
                for lane in range(0, lanes + 1, 64 // sums.itemsize):
                    simd.prefetch(sums, (row + 4, column + lane))
                total = simd.full(lanes, 0, sums)
                if counted:
                    for i in range(np.uint64(starts[row]), np.uint64(ends[row])):
                        total += simd.convert(simd.load(entries, (keys[i], 0), lanes), sums) * counts[i]
                else:
                    for begin in range(starts[row], ends[row], run):
                        part = simd.full(lanes, 0, table)
                        for i in range(np.uint64(begin), np.uint64(min(begin + run, ends[row]))):
                            if far:
                                simd.prefetch(entries, (keys[i + np.uint64(_PREFETCHED)], 0))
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


class TableMethod(WindowMethod):
    name = "table"

    def _plan(self) -> None:
        problem, device, costs = self.problem, self.device, COSTS[self.device.kind]
        self._line = GROUP_BYTES[device.kind]
        self._group_bytes = self._line << max(problem.window * problem.x.bits, LEAST_KEY_BITS[device.kind])
        fitting = device.free_memory() // 3 // self._group_bytes
        if problem.window * problem.x.bits > _MAX_KEY_BITS or not fitting:
            return
        # Entries are as narrow as each block allows, so that one repetitive record slows only its own block.
        sizes = self._entry_sizes(window_bounds(problem.y, problem.weights, problem.strands, enough=2**16 - 1))
        self.lanes = self._line // int(sizes.min())
        group_windows = problem.strands * problem.y.n_distinct / ceil_div(len(problem.y), self.lanes)
        expanding, self.sparse = costs.expanding(problem, group_windows, self.lanes)
        # Workers share a sparse expansion. Otherwise they want a group each, within 64 MB a worker or 512 MB in all.
        affordable = max(512 << 20, device.workers << 26) // self._group_bytes
        at_once = 1 if self.sparse else max(1, min(device.workers, fitting, affordable))
        rounds = (
            min(costs.block_groups, max(2, device.workers * costs.block_bytes // self._group_bytes), fitting) // at_once
        )
        self._groups = at_once * max(1, rounds)
        self.width = self._groups * self.lanes
        firsts = np.arange(0, len(problem.y), self.width)
        block_bytes = np.maximum.reduceat(sizes, firsts) * np.diff(firsts, append=len(problem.y))
        all_groups = int(ceil_div(block_bytes, self._line).sum())
        self._groups = min(self._groups, all_groups)

        self.merges_rows = problem.x.is_repetitive
        expanding /= device.workers if self.sparse else min(at_once, all_groups)
        lookups = problem.x.n_distinct * 2 if self.merges_rows else int(problem.x.totals.sum())
        looking = lookups * problem.share * by_size(self._group_bytes, costs.lookup)
        paired_bytes = self._group_bytes * (1 + (1 << problem.x.bits))
        in_pairs = lookups * problem.share * by_size(paired_bytes, costs.lookup) / 2 + paired_bytes * costs.paired_byte
        self.paired = paired_bytes <= _PAIRED_BYTES and in_pairs + lookups / all_groups < looking and self._can_pair()
        looking = (in_pairs if self.paired else looking) / device.workers
        allocating = self._groups * self._group_bytes * costs.fresh_byte
        self.seconds = (all_groups * (expanding + looking) + allocating) * 1e-9

    def _can_pair(self) -> bool:
        problem = self.problem
        bound = window_bounds(problem.y, problem.weights, problem.strands, enough=2**15 - 1).max()
        return bound < 2**15 and min(problem.weights) >= 0 and not self.merges_rows

    def _entry_sizes(self, bounds: np.ndarray) -> np.ndarray:
        """The bytes that an entry needs, for each of these bounds."""
        narrowest = 2 if min(self.problem.weights) >= 0 else 4
        return np.where(bounds < 2**16, narrowest, np.where(bounds < 2**31, 4, self.problem.sum_type.itemsize))

    @cached_property
    def _bounds(self) -> np.ndarray:
        enough = 2**15 - 1 if self.paired else _SMALL_ENTRY
        return window_bounds(self.problem.y, self.problem.weights, self.problem.strands, enough)

    def _entry_type(self, columns: slice) -> np.dtype:
        size = self._entry_sizes(self._bounds[columns]).max()
        return next(dtype for dtype in ENTRY_TYPES if dtype.itemsize == size)

    def _blocks(self, columns: slice) -> Iterator[slice]:
        for block in super()._blocks(columns):
            step = self._groups * self._line // self._entry_type(block).itemsize
            yield from (slice(at, min(at + step, block.stop)) for at in range(block.start, block.stop, step))

    def _row_windows(self) -> tuple[Windows, np.ndarray]:
        return (pairs := paired_windows(self.problem.x), pairs.sizes) if self.paired else super()._row_windows()

    @cached_property
    def _memory(self) -> list[Array]:
        """The room that all blocks use in turn: for their tables, and for those with pairs."""
        keys = self._group_bytes // self._line
        sizes = keys, self.paired * (keys + (keys << self.problem.x.bits))
        return [self.device.aligned_empty((self._groups, size, self._line), np.uint8) for size in sizes]

    def _index(self, columns: slice) -> tuple[Array, Array]:
        problem, device, entry_type = self.problem, self.device, self._entry_type(columns)
        window, bits, lanes, counted = (
            problem.window,
            problem.x.bits,
            self._line // entry_type.itemsize,
            problem.y.is_repetitive,
        )
        windows = (problem.columns.distinct_on(device) if counted else problem.columns.listed_on(device))[columns]
        table, paired = (room[: ceil_div(len(windows), lanes)].view(entry_type) for room in self._memory)
        wild = CUDA_SUFFIX[bits] if device.kind == "cuda" else WILD_LETTERS if self.sparse else window
        weights = device.upload(cell_weights(wild, tuple(problem.weights)))
        items = len(table) * 4 ** max(window - BLOCK_LETTERS, 0) if self.sparse else len(table)
        shape = {"lanes": lanes, "bits": bits, "sparse": self.sparse, "counted": counted, "suffix": wild}
        device.run(TABLE_EXPAND, items, *windows.arrays, window, *letter_masks(window, bits), weights, table, **shape)
        if self.paired:
            return paired, pair_entries(table, bits, paired, device.host)
        largest = np.maximum.reduceat(self._bounds[columns], np.arange(0, len(windows), lanes)).clip(min=1)
        return table, device.upload((np.iinfo(entry_type).max / largest).clip(1, 1 << 30).astype(np.int64))

    def _dot(self, rows: Windows, limits: Array, index: Any, first_column: int, sums: Array, fresh: bool) -> None:
        table, runs = index
        items = len(table) * ceil_div(len(rows), _ROWS_PER_ITEM)
        shape = {"lanes": table.shape[2], "counted": self.merges_rows, "far": self._group_bytes > _NEAR_BYTES}
        self.device.run(TABLE_DOT, items, *rows.arrays, limits, table, runs, first_column, sums, **shape)
