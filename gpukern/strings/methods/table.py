"""The table method: expand each column into its score against every possible window, then look the rows up.

The tables of a group of columns are interleaved, so a row window is one vector load and add for the whole
group. No method has a cheaper pair of sequences, once the tables are paid for.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukern.devices import Array, Launch, Operation, ceil_div, every, jit, simd
from gpukern.strings.bounds import window_bounds
from gpukern.strings.methods.base import SUM_TYPES, Job, Method, by_size
from gpukern.strings.methods.expansion import (
    ENTRY_TYPES,
    GROUP_BYTES,
    SUFFIX_BITS,
    TABLE_EXPAND,
    describe_expansion,
)
from gpukern.strings.windows import PADDING, Windows

_MAX_KEY_BITS = 26
_ROWS_PER_ITEM = 32
_SMALL_ENTRY = 2**11  # A tighter bound than this saves less than finding it costs.
_NEAR_BYTES = 1 << 21  # A larger table is not in the core's own cache, and is prefetched.
_WIDEST = {"cpu": 1024, "cuda": 4096}
_BLOCK_BYTES = {"cpu": 128 << 20, "cuda": 8 << 30}


@functools.cache
def _dot_loop(lanes: int, counted: bool, far: bool) -> Any:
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
                            if far:
                                simd.prefetch(entries, (keys[i + np.uint64(PADDING)], 0))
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


def _ball(letters: int, radius: int, radix: int) -> int:
    return sum(math.comb(letters, h) * (radix - 1) ** h for h in range(radius + 1))


def _cpu_expanding(job: Job, windows: float) -> tuple[float, int]:
    """The nanoseconds to expand a group with this many windows, and the suffix to scatter: 0 for dense."""
    window, bits, radix = job.x.window, job.x.bits, 1 << job.x.bits
    group_bytes = GROUP_BYTES["cpu"] << window * bits

    def blocks(letters: int) -> int:
        return sum(
            math.comb(letters, j) * radix ** (letters - j) for j in range(min(job.radius, letters) + 1)
        )

    choices = [(blocks(window) * by_size(group_bytes, {19: 5.5, 22: 6.5, 26: 4.5}) + windows * 3, 0)]
    for suffix in range(1, min(window, SUFFIX_BITS // bits) + 1 if job.radius and windows < 1 << 20 else 0):
        masks = [math.comb(window - suffix, j) for j in range(job.radius + 1)]
        scattered = sum(n * (_ball(suffix, job.radius - j, radix) * 0.5 + 2) for j, n in enumerate(masks))
        leaves = blocks(window - suffix) * (
            40 + radix**suffix * by_size(group_bytes, {19: 1.5, 22: 2.0, 26: 3.5, 28: 6.0})
        )
        choices.append((windows * scattered + leaves, suffix))
    return min(choices)


def _cuda_expanding(job: Job, windows: float) -> tuple[float, int]:
    """As `_cpu_expanding`, on one multiprocessor, from counts of operations."""
    window, bits = job.x.window, job.x.bits
    suffix = min(window, SUFFIX_BITS // bits)
    each = 0.2 * _ball(window, job.radius, 1 << bits) + 0.1 * (1 << (window - suffix) * bits)
    return 7 * (1 << window * bits) + windows * each, suffix


_FRESH_BYTE_SECONDS = {"cpu": 1.5e-10, "cuda": 1e-12}
_EXPANDING = {"cpu": _cpu_expanding, "cuda": _cuda_expanding}
_LOOKUP_NANOSECONDS = {
    "cpu": {15: 0.55, 16: 0.65, 20: 0.8, 22: 1.3, 24: 2.0, 26: 4.3},
    "cuda": {17: 1.2, 19: 3.5, 24: 3.5, 26: 7.0},
}


class TableMethod(Method):
    name = "table"

    def _plan(self) -> None:
        job, device = self.job, self.device
        if job.x.window * job.x.bits > _MAX_KEY_BITS:
            return
        self._line = GROUP_BYTES[device.kind]
        self._group_bytes = self._line << job.x.window * job.x.bits
        fitting = device.free_memory() // 3 // self._group_bytes
        if not fitting:
            return
        groups = max(
            1, min(2 * _WIDEST[device.kind] // self._line, _BLOCK_BYTES[device.kind] // self._group_bytes)
        )
        expanders = device.workers
        if (
            device.kind == "cpu"
        ):  # A thread expands a group, so each wants one: within 64 MB each or 512 MB in all.
            expanders = max(1, min(expanders, fitting, max(512 << 20, expanders << 26) // self._group_bytes))
            groups = expanders * max(1, groups // expanders)
        self._groups = min(groups, fitting)

        # Entries are as narrow as each block allows, so that one repetitive record slows only its own block.
        sizes = self._entry_sizes(window_bounds(job.y, job.weights, job.strands, enough=2**16 - 1))
        self.lanes = self._line // int(sizes.min())
        self.width = self._groups * self.lanes
        firsts = np.arange(0, len(job.y), self.width)
        block_bytes = np.maximum.reduceat(sizes, firsts) * np.diff(firsts, append=len(job.y))
        all_groups = int(ceil_div(block_bytes, self._line).sum())
        self._groups = min(self._groups, all_groups)

        self._counted = job.x.is_repetitive
        lookups = job.x.n_distinct * 2 if self._counted else int(job.x.totals.sum())
        expand, self.suffix = _EXPANDING[device.kind](job, job.strands * job.y.n_distinct / all_groups)
        lookup = by_size(self._group_bytes, _LOOKUP_NANOSECONDS[device.kind])
        expand /= min(expanders, all_groups) if device.kind == "cpu" else expanders
        self.seconds = all_groups * (expand + lookups * job.share * lookup / device.workers) * 1e-9
        self.seconds += self._groups * self._group_bytes * _FRESH_BYTE_SECONDS[device.kind]

    def _entry_sizes(self, bounds: np.ndarray) -> np.ndarray:
        """The bytes that an entry needs, for each of these bounds."""
        narrowest = 2 if min(self.job.weights) >= 0 else 4
        return np.where(bounds < 2**16, narrowest, np.where(bounds < 2**31, 4, self.job.sum_type.itemsize))

    @functools.cached_property
    def _bounds(self) -> np.ndarray:
        return window_bounds(self.job.y, self.job.weights, self.job.strands, enough=_SMALL_ENTRY)

    def _entry_type(self, columns: slice) -> np.dtype:
        size = self._entry_sizes(self._bounds[columns]).max()
        return next(dtype for dtype in ENTRY_TYPES if dtype.itemsize == size)

    def _blocks(self, columns: slice) -> Iterator[slice]:
        for block in super()._blocks(columns):
            step = self._groups * self._line // self._entry_type(block).itemsize
            yield from (slice(at, min(at + step, block.stop)) for at in range(block.start, block.stop, step))

    def _row_windows(self) -> Windows:
        return self.job.x.distinct if self._counted else self.job.x.listed

    def _column_sizes(self) -> np.ndarray:
        return self.job.y.totals

    @functools.cached_property
    def _memory(self) -> Array:
        """The room that all blocks' tables use in turn."""
        return self.device.aligned_empty(
            (self._groups, self._group_bytes // self._line, self._line), np.uint8
        )

    def _index(self, columns: slice) -> tuple[Array, int]:
        job, entry_type = self.job, self._entry_type(columns)
        lanes = self._line // entry_type.itemsize
        windows = (job.columns.distinct if job.y.is_repetitive else job.columns.listed)[columns].on(
            self.device
        )
        table = self._memory[: ceil_div(len(windows), lanes)].view(entry_type)
        expansion = describe_expansion(job.x.window, job.x.bits, self.suffix, tuple(job.weights), entry_type)
        parts = [self.device.upload(part) if isinstance(part, np.ndarray) else part for part in expansion]
        shape = {"lanes": lanes, "bits": job.x.bits, "sparse": self.suffix > 0}
        self.device.run(TABLE_EXPAND, len(table), *windows.arrays, *parts, table, **shape)
        return table, int(
            np.clip(np.iinfo(entry_type).max // max(self._bounds[columns].max(), 1), 1, 1 << 30)
        )

    def _add(
        self, rows: Windows, limits: Array, index: tuple[Array, int], first_column: int, sums: Array
    ) -> None:
        table, run = index
        items = len(table) * ceil_div(len(rows), _ROWS_PER_ITEM)
        shape = {"lanes": table.shape[2], "counted": self._counted, "far": self._group_bytes > _NEAR_BYTES}
        self.device.run(TABLE_DOT, items, *rows.arrays, limits, table, run, first_column, sums, **shape)
