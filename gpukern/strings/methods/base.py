"""What the methods share: each indexes a block of columns, and runs the rows' windows against the index."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device, ceil_div
from gpukern.sequences import offsets_of
from gpukern.strings.bounds import value_bound
from gpukern.strings.windows import Side, Windows

SUM_TYPES = (np.dtype(np.int32), np.dtype(np.int64))
_SAMPLE = 2048
_PIECE = {"cpu": 1 << 16, "cuda": 1 << 12}  # Longer rows are cut up, so that a few genomes fill the device.


@dataclass(frozen=True)
class Job:
    """Sums of integer weights between the windows of x, as rows, and those of y, as columns."""

    x: Side
    y: Side  # x itself when only the lower triangle is needed,
    weights: Sequence[int]
    strands: int
    diagonal: bool = False  # or only the diagonal.

    @property
    def columns(self) -> Side:
        return self.y.with_reverse if self.strands == 2 else self.y

    @property
    def radius(self) -> int:
        return len(self.weights) - 1

    @property
    def share(self) -> float:
        """The part of the matrix that is computed."""
        if self.diagonal:
            return 1 / len(self.x)
        return 0.5 + 0.5 / len(self.x) if self.x is self.y else 1.0

    @cached_property
    def bound(self) -> float:
        return value_bound(self.x, self.y, self.weights, self.strands, enough=2**31 - 1)

    @property
    def sum_type(self) -> np.dtype:
        return SUM_TYPES[int(max(self.bound, *map(abs, self.weights)) >= 2**31)]

    def chance_within(self, radius: int) -> float:
        """That a row's window and a column's differ in at most `radius` letters."""
        window, same = self.x.window, self.agreement[1]
        unrelated = sum(math.comb(window, h) * (1 - same) ** h * same ** (window - h) for h in range(radius + 1))
        return unrelated + self.agreement[window]

    @cached_property
    def agreement(self) -> list[float]:
        """For each n, the chance that a row's window and a column's agree in n given letters, from a sample."""
        rng = np.random.default_rng(0)
        samples = []
        for parity, side in enumerate((self.x.sample, self.y.sample)):  # So that no window meets itself.
            ends = np.cumsum(side.distinct.sizes)
            if ends[-1] == 0:
                return [0.0] * (side.window + 1)
            picks = np.sort(rng.integers(0, ends[-1], _SAMPLE) & ~1 | parity).clip(max=ends[-1] - 1)
            records = np.searchsorted(ends, picks, side="right")
            samples.append(side.distinct.keys[side.distinct.ends[records] - (ends[records] - picks)])
        # In sorted order, the keys that share a beginning are one run.
        order = np.argsort(np.concatenate(samples))
        keys, of_x = np.concatenate(samples)[order], offsets_of(order < _SAMPLE)
        differences = keys[1:] ^ keys[:-1]
        chances = [1.0]
        for n in range(1, self.x.window + 1):
            breaks = np.flatnonzero(differences >> self.x.bits * (self.x.window - n)) + 1
            edges = np.concatenate(([0], breaks, [len(keys)]))
            in_x = np.diff(of_x[edges])
            seen = int(in_x @ (np.diff(edges) - in_x))
            chances.append(seen / _SAMPLE**2 if seen >= 8 or n == 1 else chances[-1] * chances[1])
        return chances


def by_size(size: float, costs: dict[int, float]) -> float:
    """A cost that depends on which cache something fits, from its values at some powers of two."""
    return float(np.interp(math.log2(max(size, 1)), list(costs), list(costs.values())))


class Method(ABC):
    """A way to do a job on a device. Making one is cheap, and settles its cost and the size of its blocks."""

    name: ClassVar[str]
    seconds: float = math.inf  # The estimate for the whole job; infinite if the method cannot do it.
    width: int  # The most columns in a block,
    block_windows: float = math.inf  # and the most windows, unless one column alone has more.
    lanes: int = 1  # A block of fewer columns than this costs as much as one of this many.

    def __init__(self, job: Job, device: Device, rival: float = math.inf) -> None:
        """A method that can tell early that it takes longer than `rival` seconds may give up."""
        self.job, self.device, self.rival = job, device, rival
        self._last_index: tuple[slice, Any] | None = None
        self._plan()

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def _plan(self) -> None: ...

    @abstractmethod
    def _row_windows(self) -> Windows: ...

    @abstractmethod
    def _column_sizes(self) -> np.ndarray:
        """How many windows each column puts into an index."""

    @abstractmethod
    def _index(self, columns: slice) -> Any:
        """The index of a block of columns, on the device."""

    @abstractmethod
    def _add(self, rows: Windows, limits: Array, index: Any, first_column: int, sums: Array) -> None:
        """Write the block's sums, from `first_column` on. Row i needs the first `limits[i]` columns."""

    @cached_property
    def _rows(self) -> tuple[Windows, Windows]:
        """The rows' windows on the host, and the same with their keys on the device."""
        rows = self._row_windows()
        return rows, replace(rows, keys=self.device.upload(rows.keys), counts=self.device.upload(rows.counts))

    def _blocks(self, columns: slice) -> Iterator[slice]:
        ends = np.cumsum(self._column_sizes()[columns])
        first = 0
        while first < len(ends):
            fitting = np.searchsorted(ends, (ends[first - 1] if first else 0) + self.block_windows, side="right")
            last = min(max(int(fitting), first + 1), first + self.width)
            yield slice(columns.start + first, columns.start + last)
            first = last

    def sums(self, rows: slice, columns: slice, lower: bool = False) -> Array:
        """A tile of sums. With `lower`, those above the matrix's diagonal are not valid."""
        device, piece = self.device, _PIECE[self.device.kind]
        windows = self._rows[1][rows]
        numbers, starts, ends = np.arange(rows.start, rows.stop), windows.starts, windows.ends
        pieces = np.maximum(ceil_div(windows.sizes, piece), 1)
        if cut := pieces.max() > 1:
            firsts = offsets_of(pieces)
            owners = np.repeat(np.arange(len(pieces)), pieces)
            starts = starts[owners] + piece * (np.arange(len(owners)) - firsts[owners])
            numbers, ends = numbers[owners], np.minimum(starts + piece, ends[owners])
        windows = replace(windows, starts=device.upload(starts), ends=device.upload(ends))
        sums = device.xp.empty((len(numbers), columns.stop - columns.start), self.job.sum_type)
        for block in self._blocks(columns):
            if lower and block.start >= rows.stop:
                break
            if self._last_index is None or self._last_index[0] != block:
                self._last_index = None  # Frees it before the next is built.
                self._last_index = block, self._index(block)
            limits = np.clip(numbers + 1 if lower else numbers + block.stop, block.start, block.stop) - block.start
            self._add(windows, device.upload(limits), self._last_index[1], block.start - columns.start, sums)
        if not cut:
            return sums
        running = device.xp.cumsum(sums, axis=0, dtype=sums.dtype)[device.upload(firsts[1:] - 1)]
        running[1:] -= running[:-1].copy()  # Exact even if the running total wrapped around.
        return running
