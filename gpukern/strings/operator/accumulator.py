"""Sums that many threads add into. They are kept in fixed point, so that the order of adding cannot change a result."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, jit, simd
from gpukern.errors import InputError
from gpukern.strings.operator.lists import Lists

_MOST_COPIES, _MOST_COPIES_BYTES = 64, 1 << 30
_FEW_ENTRIES = 1 << 18  # Copies with this many entries in all are quick to clear and to sum.
_ITEM, _THREADS = 4096, 256
_END_LETTERS = 3
_PITCH = 4**_END_LETTERS + 1  # Of a tile's rows. It is odd, so that a column spreads over the cache or the banks.


class _Copies(NamedTuple):
    """How many copies of a table a device wants: some for each worker, and as many as make up `entries`."""

    per_worker: int
    entries: int


# A CPU thread needs a copy of its own. A GPU needs copies only of a small table, where its atomics would queue.
_COPIES = {"cpu": _Copies(per_worker=1, entries=0), "cuda": _Copies(per_worker=0, entries=_FEW_ENTRIES)}


class _Reverses(NamedTuple):
    """A DNA window is a first end, a middle and a last end. These are the places of their reverse complements."""

    ends: Array
    middles: Array


@jit
def _total(first: int, last: int, counts: Array, unit: float, table: Array) -> None:
    """`table` may be the memory of the first row of `counts`, and the other rows are added to that one."""
    for item in range(first, last):
        start, end = item * _ITEM, min((item + 1) * _ITEM, len(table))
        for copy in range(1, len(counts)):
            for place in range(start, end):
                simd.put(counts, (0, place), simd.get(counts, (0, place)) + simd.get(counts, (copy, place)))
        for place in range(start, end):
            simd.put(table, place, simd.get(counts, (0, place)) * unit)


@jit
def _total_strands(first: int, last: int, counts: Array, unit: float, reverses: _Reverses, table: Array) -> None:
    """As `_total`, with each window's count added to its reverse complement's.

    An item is a middle, whose windows are a tile of first ends × last ends. The lesser of two middles does both.
    """
    ends, middles = reverses
    side, row_step = len(ends), len(ends) * len(middles)
    tiles = np.empty((2, side, _PITCH), np.int64)
    for middle in range(first, last):
        starts = middle * side, middles[middle] * side
        if starts[0] > starts[1]:
            continue
        for strand in range(2):
            for copy in range(len(counts)):
                for a in range(side):
                    for b in range(side):
                        so_far = simd.get(tiles, (strand, a, b)) if copy else 0
                        count = simd.get(counts, (copy, starts[strand] + a * row_step + b))
                        simd.put(tiles, (strand, a, b), so_far + count)
        for strand in range(2):
            for a in range(side):
                reverse_a = ends[a]
                for b in range(side):
                    reverse = simd.get(tiles, (1 - strand, simd.get(ends, b), reverse_a))
                    simd.put(
                        table, starts[strand] + a * row_step + b, (simd.get(tiles, (strand, a, b)) + reverse) * unit
                    )


def _launch(call: Any) -> Launch:
    return Launch(call.items, _THREADS)


TOTAL = Operation("operator_total", _total, _launch, constants={"ITEM": _ITEM, "THREADS": _THREADS})
TOTAL_STRANDS = Operation(
    "operator_total_strands", _total_strands, _launch, constants={"PITCH": _PITCH, "THREADS": _THREADS}
)


def reverse_complements(window: int) -> np.ndarray:
    """For each place in a table of DNA windows, the place of the reverse complement."""
    if window < 2:
        return np.arange(4**window, dtype=np.uint32)[::-1].copy()
    front, back = reverse_complements(window // 2), reverse_complements(window - window // 2)
    return (front[:, None] + back * len(front)).ravel()  # The halves change places.


def finest_unit(bound: float) -> float:
    """The finest unit in which `bound` fits 62 bits. It is a power of two, which keeps integers exact."""
    if not math.isfinite(bound):
        raise InputError("the vector holds a value that is infinite, NaN or too large to sum")
    return math.ldexp(1, max(math.frexp(bound)[1] - 62, -1022))


class Amounts(NamedTuple):
    """A value for each record, and what adding them up has to know of them."""

    values: Array
    unit: float
    additions: int  # Those of values other than zero.

    @classmethod
    def of(cls, values: Array, lists: Sequence[Lists]) -> "Amounts":
        """For lists of the same records."""
        device, sizes = lists[0].device, sum(each.sizes for each in lists)
        sums = device.xp.stack([(abs(values) * sizes).sum(), ((values != 0) * sizes).sum()])
        bound, additions = device.download(sums).tolist()
        return cls(values, finest_unit(bound * max(each.heaviest for each in lists)), int(additions))


class Accumulator:
    """A table of `size` sums, which at most `additions` are added into, and a last entry that is always 0 when read.

    With `strands_of`, it is a table of the DNA windows of that length, and each counts for its reverse complement too.
    """

    def __init__(self, size: int, additions: int, device: Device, strands_of: int | None = None) -> None:
        self.size, self.device, self._reverses = size, device, None
        wanted = _COPIES[device.kind].per_worker * device.workers + _COPIES[device.kind].entries // size
        copies = max(1, min(wanted, _MOST_COPIES, additions // size, _MOST_COPIES_BYTES // (8 * size)))
        self._memory = device.aligned_empty((copies, ceil_div(size + 1, 8) * 8), np.int64)
        if strands_of is not None:
            end = min(_END_LETTERS, strands_of // 2)
            self._reverses = _Reverses(*(device.upload(reverse_complements(n)) for n in (end, strands_of - 2 * end)))

    def cleared(self, additions: int) -> Array:
        """Rows of zeros to add into: all the copies, if this many additions repay clearing and summing them."""
        counts = self._memory if self._memory.size <= max(_FEW_ENTRIES, 2 * additions) else self._memory[:1]
        counts.view(np.uint8).fill(0)  # Bytes are cleared by memset, which is several times faster.
        return counts

    def total(self, counts: Array, unit: float) -> Array:
        """The sum of the rows times `unit`. It takes the place of the first row, so it lasts until that is cleared."""
        table = counts[0].view(np.float64)[: self.size + 1]
        if self._reverses is None:
            self.device.run(TOTAL, ceil_div(self.size, _ITEM), counts, unit, table)
        else:
            self.device.run(TOTAL_STRANDS, len(self._reverses.middles), counts, unit, self._reverses, table)
        table[-1:] = 0
        return table

    def add_up(self, lists: Sequence[Lists], amounts: Amounts, factor: float = 1.0) -> Array:
        """The total of each record's value times `factor`, added at its places in all the lists."""
        counts = self.cleared(amounts.additions)
        for each in lists:
            each.scatter(amounts.values, 1 / amounts.unit, counts)
        return self.total(counts, amounts.unit * factor)
