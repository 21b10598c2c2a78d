"""The table method: expand each column into its score against every possible window, then look the rows up.

The tables of a group of columns are interleaved, so a row window is one vector load and add for the whole
group. No method has a cheaper pair of sequences, once the tables are paid for.
"""

import copy
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, CpuDevice, Device, ceil_div
from gpukern.sequences import grouped, offsets_of, slices
from gpukern.strings.bounds import window_bounds
from gpukern.strings.methods.base import Target, WindowMethod, by_size
from gpukern.strings.methods.expansion import ENTRY_TYPES, GROUP_BYTES, LEAST_KEY_BITS, expand
from gpukern.strings.methods.table_costs import COSTS
from gpukern.strings.methods.table_dot import ROWS, TABLE_DOT, Table
from gpukern.strings.methods.table_pairs import paired_table, paired_windows
from gpukern.strings.side import Side
from gpukern.strings.windows import Windows

_MAX_KEY_BITS = 26
_SMALL_ENTRY = 2**11  # A tighter bound than this saves less than finding it costs.
_PAIRED_BYTES = 1 << 19  # The largest table of pairs.
_NEAR_BYTES = 1 << 21  # A larger table is not in the core's own cache, and is prefetched.
_OWNED_BYTES = range(1 << 20, 1 << 23)  # Such a table is best made and read by one thread, which has it in its cache.
_OWNED_HEIGHT, _OWNED_LENGTH = 1 << 15, 1 << 14  # Rows in a tile; longer ones would keep Ctrl-C waiting.
_GPU_CACHE_BYTES, _GPU_ROWS = 1 << 24, 3 * ROWS  # The largest table that stays there; the rows of a multiprocessor.
_SORTED_AT_ONCE = 1 << 24


class _OwnThread(CpuDevice):
    """Runs all items in one call, since threads that often come back for the GIL wait for one another."""

    def split(self, loop: Callable[..., Any], items: int, *arguments: Any) -> None:
        loop(0, items, *arguments)


def _sorted_rows(side: Side, device: Device) -> Windows:
    """Each record's windows in ascending order, so that rows which run together go through a table side by side."""
    xp, offsets, listed = device.xp, offsets_of(side.totals), side.listed_on(device)
    keys = listed.keys.copy()
    for records in grouped(offsets, _SORTED_AT_ONCE):
        start, stop = offsets[[records.start, records.stop]].tolist()
        if records.stop - records.start > 1:
            owners = xp.searchsorted(listed.ends[records], xp.arange(start, stop), side="right")
            keys[start:stop] = xp.sort(owners << 32 | keys[start:stop]) & 0xFFFFFFFF
    return listed._replace(keys=keys)


class TableMethod(WindowMethod):
    name = "table"
    _by_thread: dict[int, "TableMethod"] | None = None  # Copies of this method, if threads own their tables.

    def _plan(self) -> None:
        problem, device, costs = self.problem, self.device, COSTS[self.device.kind]
        x, y, key_bits = problem.x, problem.y, problem.window * problem.x.bits
        self._line = GROUP_BYTES[device.kind]
        self._group_bytes = self._line << max(key_bits, LEAST_KEY_BITS[device.kind])
        if key_bits > _MAX_KEY_BITS or not (fitting := device.free_memory() // 3 // self._group_bytes):
            return
        if 2 * len(y) * 2**key_bits * costs.fresh_byte / device.workers * 1e-9 > self.rival:  # Just to write them.
            return
        # Entries are as narrow as each block allows, so that one repetitive record slows only its own block.
        sizes = self._entry_sizes(self._bounds_above(2**16 - 1))
        self.lanes = self._line // int(sizes.min())
        group_windows = problem.strands * y.n_distinct / ceil_div(len(y), self.lanes)
        expanding, self.sparse = costs.expanding(problem, group_windows, self.lanes)
        # Workers share a sparse expansion. Otherwise they want a group each, within 64 MB a worker or 512 MB in all.
        affordable = max(512 << 20, device.workers << 26) // self._group_bytes
        at_once = 1 if self.sparse else max(1, min(device.workers, fitting, affordable))
        wanted = min(costs.block_groups, max(2, device.workers * costs.block_bytes // self._group_bytes), fitting)
        self._groups = at_once * max(1, wanted // at_once)
        self.width = self._groups * self.lanes
        firsts = np.arange(0, len(y), self.width)
        block_bytes = np.maximum.reduceat(sizes, firsts) * np.diff(firsts, append=len(y))
        all_groups = int(ceil_div(block_bytes, self._line).sum())
        self._groups = min(self._groups, all_groups)
        may_own = device.kind == "cpu" and self._group_bytes in _OWNED_BYTES and x.totals.max() <= _OWNED_LENGTH
        if may_own and 2 < 2 * device.workers <= self._groups:
            self._by_thread, self.height = {}, _OWNED_HEIGHT

        # The nanoseconds for one group.
        self.merges_rows = x.is_repetitive or x.is_weighted
        expanding /= device.workers if self.sparse else min(at_once, all_groups)
        lookups = x.n_distinct * 2 if self.merges_rows else x.n_windows
        self.sorts_rows = device.kind == "cuda" and self._group_bytes > _GPU_CACHE_BYTES and not self.merges_rows
        lookup = by_size(self._group_bytes, costs.lookup)
        if self.sorts_rows:  # The rows that run together then read each line from memory only once.
            reads = max(lookups * min(1, device.workers * _GPU_ROWS / len(x)), 1) / 2**key_bits
            lookup = max(lookup * -math.expm1(-reads) / reads, by_size(_GPU_CACHE_BYTES, costs.lookup))
        looking = lookups * problem.share * lookup
        paired_bytes = self._group_bytes * (1 + (1 << x.bits))
        in_pairs = lookups * problem.share * by_size(paired_bytes, costs.lookup) / 2 + paired_bytes * costs.paired_byte
        self.paired = paired_bytes <= _PAIRED_BYTES and in_pairs + lookups / all_groups < looking and self._can_pair()
        looking = (in_pairs if self.paired else looking) / device.workers
        self.seconds = (all_groups * (expanding + looking) + self._groups * self._group_bytes * costs.fresh_byte) * 1e-9

    def _bounds_above(self, enough: int) -> np.ndarray:
        """The most that each column's entries can be: roughly, if none can pass `enough`."""
        return window_bounds(self.problem.y, self.problem.weights, self.problem.strands, enough)

    def _can_pair(self) -> bool:
        return min(self.problem.weights) >= 0 and not self.merges_rows and self._bounds_above(2**15 - 1).max() < 2**15

    def _entry_sizes(self, bounds: np.ndarray) -> np.ndarray:
        """The bytes that an entry needs, for each of these bounds."""
        narrowest = 2 if min(self.problem.weights) >= 0 else 4
        return np.where(bounds < 2**16, narrowest, np.where(bounds < 2**31, 4, self.problem.sum_type.itemsize))

    @cached_property
    def _bounds(self) -> np.ndarray:
        return self._bounds_above(2**15 - 1 if self.paired or self.device.kind == "cuda" else _SMALL_ENTRY)

    def _entry_type(self, columns: slice) -> np.dtype:
        size = self._entry_sizes(self._bounds[columns]).max()
        return next(dtype for dtype in ENTRY_TYPES if dtype.itemsize == size)

    def _blocks(self, columns: slice) -> Iterator[slice]:
        for block in super()._blocks(columns):
            yield from slices(block.start, block.stop, self._groups * self._line // self._entry_type(block).itemsize)

    def _row_windows(self) -> tuple[Windows, np.ndarray]:
        if self.sorts_rows:
            return _sorted_rows(self.problem.x, self.device), self.problem.x.totals
        return (pairs := paired_windows(self.problem.x), pairs.sizes) if self.paired else super()._row_windows()

    @cached_property
    def _memory(self) -> list[Array]:
        """The room that all blocks use in turn: for their tables, and for those with pairs."""
        keys = self._group_bytes // self._line
        sizes = keys, self.paired * (keys + (keys << self.problem.x.bits))
        return [self.device.aligned_empty((self._groups, size, self._line), np.uint8) for size in sizes]

    def _index(self, columns: slice) -> Table:
        device, side, entry_type = self.device, self.problem.columns, self._entry_type(columns)
        windows = (side.distinct_on(device) if self.problem.y.is_repetitive else side.listed_on(device)).of(columns)
        firsts = np.arange(0, windows.n_records, self._line // entry_type.itemsize)
        entries, paired = (room[: len(firsts)].view(entry_type) for room in self._memory)
        expand(device, windows, side.form, self.problem.weights, self.sparse, entries)
        if self.paired:
            return paired_table(entries, side.bits, paired, device.host)
        if device.kind == "cuda":
            return Table(entries, None)
        largest = np.maximum.reduceat(self._bounds[columns], firsts).clip(min=1)
        return Table(entries, (np.iinfo(entry_type).max / largest).clip(1, 1 << 30).astype(np.int64))

    def write(self, rows: slice, columns: slice, lower: bool, sums: Array, fresh: bool) -> None:
        if (copies := self._by_thread) is None:
            return super().write(rows, columns, lower, sums, fresh)
        shared = {"_chunks": self._chunks, "_bounds": self._bounds, "device": _OwnThread(1), "_groups": 1}

        def write_group(group: slice) -> None:
            if (own := copies.get(threading.get_ident())) is None:
                own = copies[threading.get_ident()] = copy.copy(self)
                vars(own).update(shared, _by_thread=None)
            own.write_columns(rows, group, lower, sums, columns.start, fresh)

        groups = slices(columns.start, columns.stop, self.lanes)
        self.device.host.each(write_group, groups[::2] + groups[1::2])  # Neighbours' sums share cache lines.

    def _dot(self, rows: Windows, index: Any, target: Target) -> None:
        groups, _, lanes = index.entries.shape
        form = {"lanes": lanes, "counted": self.merges_rows, "far": self._group_bytes > _NEAR_BYTES}
        self.device.run(TABLE_DOT, groups * ceil_div(rows.n_records, ROWS), rows, index, target, **form)
