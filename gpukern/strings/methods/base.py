"""What the methods share: each indexes a block of columns, and runs the rows' windows against the index."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device, simd
from gpukern.strings.problem import Problem
from gpukern.strings.windows import Windows, cut_spans

WIDE_VECTORS = simd.HAS_AVX512  # AVX-512 also has three-input logic and counts bits, which the costs heed.
_PIECE = {"cpu": 1 << 16, "cuda": 1 << 12}  # Longer rows are cut up, so that a few genomes fill the device.
_PIECE_VALUES = 1 << 24  # The most sums of pieces that are held at once.


def by_size(size: float, costs: dict[int, float]) -> float:
    """A cost that depends on which cache something fits, from its values at some powers of two."""
    return float(np.interp(math.log2(max(size, 1)), list(costs), list(costs.values())))


class Method(ABC):
    """A way to do a problem on a device. Making one is cheap, and settles its cost and the shape of its tiles."""

    name: ClassVar[str]
    problem: Problem
    device: Device
    seconds: float = math.inf  # The estimate for the whole problem; infinite if the method cannot do it.
    width: int  # The most columns in a block.
    lanes: int = 1  # A block of fewer columns than this costs as much as one of this many.
    height: int = 1  # A tile of fewer rows than this repeats too much work.

    def __str__(self) -> str:
        return self.name

    def sums(self, rows: slice, columns: slice, lower: bool = False, out: Array | None = None) -> Array:
        """A tile of sums, in `out` if that is given. With `lower`, those above the matrix's diagonal are not valid."""
        if out is None:
            out = self.device.xp.empty((rows.stop - rows.start, columns.stop - columns.start), self.problem.sum_type)
        self.write(rows, columns, lower, out, fresh=True)
        return out

    @abstractmethod
    def write(self, rows: slice, columns: slice, lower: bool, sums: Array, fresh: bool) -> None:
        """Write a tile to `sums` if that is `fresh`. Otherwise add to it, as only a term's method must."""

    @abstractmethod
    def redone(self, problem: Problem) -> "Method":
        """The same choice of method, planned for another problem with the same weights."""


class IndexMethod(Method):
    """Indexes a block of columns at a time, and keeps the latest index."""

    block_windows: float = math.inf  # The most windows in a block, unless one column alone has more.

    def __init__(self, problem: Problem, device: Device, rival: float = math.inf, ignored: int | None = None) -> None:
        """It does the whole kernel, or just the term with this many `ignored` positions.

        A method that can tell early that it takes longer than `rival` seconds may give up.
        """
        self.problem, self.device, self.rival, self.ignored = problem, device, rival, ignored
        self._last_index: tuple[slice, Any] | None = None
        self._plan()

    def redone(self, problem: Problem) -> Self:
        return type(self)(problem, self.device, ignored=self.ignored)

    @abstractmethod
    def _plan(self) -> None: ...

    @abstractmethod
    def _index(self, columns: slice) -> Any:
        """The index of a block of columns, on the device."""

    @abstractmethod
    def _write_block(self, rows: slice, block: slice, lower: bool, first_column: int, sums: Array, fresh: bool) -> None:
        """As `write`, for one block, whose sums go from `first_column` on."""

    def _column_sizes(self) -> np.ndarray:
        """How many windows each column puts into an index."""
        return self.problem.y.totals * self.problem.strands

    def _blocks(self, columns: slice) -> Iterator[slice]:
        ends = np.cumsum(self._column_sizes()[columns])
        first = 0
        while first < len(ends):
            fitting = np.searchsorted(ends, (ends[first - 1] if first else 0) + self.block_windows, side="right")
            last = min(max(int(fitting), first + 1), first + self.width)
            yield slice(columns.start + first, columns.start + last)
            first = last

    def _index_of(self, block: slice) -> Any:
        if self._last_index is None or self._last_index[0] != block:
            self._last_index = None  # Frees it before the next is built.
            self._last_index = block, self._index(block)
        return self._last_index[1]

    def _limits(self, numbers: Array, block: slice, lower: bool) -> Array:
        """How many of a block's columns the rows with these numbers need."""
        width = block.stop - block.start
        return (numbers + (1 - block.start if lower else width)).clip(0, width)

    def write(self, rows: slice, columns: slice, lower: bool, sums: Array, fresh: bool) -> None:
        for block in self._blocks(columns):
            if not lower or block.start < rows.stop:
                self._write_block(rows, block, lower, block.start - columns.start, sums, fresh)


class WindowMethod(IndexMethod):
    """Runs each row's windows against the index. The pieces of a long row are run apart, and added up."""

    merges_rows = False  # Whether a row's repeated windows are run once, with their counts.

    @abstractmethod
    def _dot(self, rows: Windows, limits: Array, index: Any, first_column: int, sums: Array, fresh: bool) -> None:
        """Row i needs the block's first `limits[i]` columns."""

    def _row_windows(self) -> tuple[Windows, np.ndarray]:
        """The rows' windows on the device, and how many each row has."""
        x = self.problem.x
        return (
            (x.distinct_on(self.device), x.distinct.sizes) if self.merges_rows else (x.listed_on(self.device), x.totals)
        )

    @cached_property
    def _rows(self) -> tuple[Windows, Array, Windows, np.ndarray, Array]:
        """Each row's first piece and its number; then all further pieces and their rows' numbers, here and there."""
        device, (windows, sizes) = self.device, self._row_windows()
        owners, starts, ends = cut_spans(np.zeros_like(sizes), sizes, _PIECE[device.kind])
        owners, starts, ends = (part[starts > 0] for part in (owners, starts, ends))
        numbers = device.upload(owners)
        bases = windows.starts[numbers]
        further = replace(windows, starts=bases + device.upload(starts), ends=bases + device.upload(ends))
        firsts = replace(windows, ends=device.xp.minimum(windows.ends, windows.starts + _PIECE[device.kind]))
        return firsts, device.xp.arange(len(sizes)), further, owners, numbers

    def _write_block(self, rows: slice, block: slice, lower: bool, first_column: int, sums: Array, fresh: bool) -> None:
        device, index, width = self.device, self._index_of(block), block.stop - block.start
        firsts, first_numbers, further, owners, numbers = self._rows
        self._dot(firsts[rows], self._limits(first_numbers[rows], block, lower), index, first_column, sums, fresh)
        begin, end = np.searchsorted(owners, [rows.start, rows.stop]).tolist()
        for start in range(begin, end, step := max(1, _PIECE_VALUES // width)):
            pieces = slice(start, min(start + step, end))
            parts = device.xp.empty((pieces.stop - start, width), sums.dtype)
            self._dot(further[pieces], self._limits(numbers[pieces], block, lower), index, 0, parts, fresh=True)
            lasts = np.flatnonzero(np.diff(owners[pieces], append=-1))
            totals = parts.cumsum(axis=0, dtype=sums.dtype)[device.upload(lasts)]
            totals[1:] -= totals[:-1].copy()  # Exact even if the running total wrapped around.
            sums[device.upload(owners[pieces][lasts] - rows.start), first_column : first_column + width] += totals
