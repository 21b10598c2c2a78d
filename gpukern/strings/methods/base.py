"""What the methods share: each indexes a block of columns, and runs the rows against the index."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device
from gpukern.sequences import grouped, offsets_of, slices, spread
from gpukern.strings.problem import Problem
from gpukern.strings.windows import Windows

_CHUNK = {"cpu": 1 << 16, "cuda": 1 << 12}  # Longer rows are cut up, so that a few genomes fill the device.
_CHUNK_SUMS = 1 << 24  # The most sums of chunks that are held at once.


def by_size(n_bytes: float, costs: dict[int, float]) -> float:
    """A cost that depends on which cache something fits. The keys of `costs` are sizes, as powers of two."""
    return float(np.interp(math.log2(max(n_bytes, 1)), list(costs), list(costs.values())))


class Target(NamedTuple):
    """Where the sums of some rows with a block of columns go."""

    sums: Array
    first_column: int  # Of `sums`, for the block's first.
    limits: Array  # Row i needs only the block's first limits[i] columns.
    fresh: bool  # Whether to set the sums. Otherwise they are added to, as only a term's method is asked to do.


class Method(ABC):
    """A way to sum a problem with integer weights. Making one is cheap, and settles its cost and its tiles' shape."""

    name: ClassVar[str]
    problem: Problem
    device: Device
    seconds: float = math.inf  # The estimate for the whole problem; infinite if the method cannot do it.
    building: float = 0  # The part of that which the host spends on the index.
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
        """Set `sums` to a tile if it is `fresh`, and otherwise add the tile to it."""

    @abstractmethod
    def redone(self, problem: Problem) -> "Method":
        """The same choice of method, planned for another problem with the same weights."""


class IndexMethod(Method):
    """Indexes a block of columns at a time, and keeps the latest index."""

    block_windows: int = 1 << 62  # The most windows in a block, unless one column alone has more.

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
    def _write_block(self, rows: slice, block: slice, lower: bool, index: Any, target: Target) -> None: ...

    def _column_sizes(self) -> np.ndarray:
        """How many windows each column puts into an index."""
        return self.problem.columns.totals

    def _blocks(self, columns: slice) -> Iterator[slice]:
        for run in grouped(offsets_of(self._column_sizes()[columns]), self.block_windows, self.width):
            yield slice(columns.start + run.start, columns.start + run.stop)

    def _index_of(self, block: slice) -> Any:
        if self._last_index is None or self._last_index[0] != block:
            self._last_index = None  # Frees it before the next is built.
            self._last_index = block, self._index(block)
        return self._last_index[1]

    def write(self, rows: slice, columns: slice, lower: bool, sums: Array, fresh: bool) -> None:
        self.write_columns(rows, columns, lower, sums, columns.start, fresh)

    def write_columns(self, rows: slice, columns: slice, lower: bool, sums: Array, left: int, fresh: bool) -> None:
        """As `write`, for some columns of a tile that begins at the column `left`."""
        for block in self._blocks(columns):
            if not lower or block.start < rows.stop:
                width = block.stop - block.start
                first = rows.start - block.start + 1 if lower else width
                limits = self.device.xp.arange(first, first + rows.stop - rows.start).clip(0, width)
                target = Target(sums, block.start - left, limits, fresh)
                self._write_block(rows, block, lower, self._index_of(block), target)


class _Chunks(NamedTuple):
    """The rows' windows on the device, in chunks."""

    firsts: Windows  # Each row's first.
    others: Windows
    owners: np.ndarray  # The row of each of the others.


class WindowMethod(IndexMethod):
    """Runs each row's windows against the index. The chunks of a long row are run apart, and added up."""

    merges_rows = False  # Whether a row's repeated windows are run once, with their counts.

    @abstractmethod
    def _dot(self, rows: Windows, index: Any, target: Target) -> None: ...

    def _row_windows(self) -> tuple[Windows, np.ndarray]:
        """The rows' windows on the device, and how many each row has."""
        x = self.problem.x
        if self.merges_rows:
            return x.distinct_on(self.device), x.distinct.sizes
        return x.listed_on(self.device), x.totals

    @cached_property
    def _chunks(self) -> _Chunks:
        device, most, (windows, sizes) = self.device, _CHUNK[self.device.kind], self._row_windows()
        owners, ranks = spread(np.maximum(sizes - 1, 0) // most)
        others = windows.of(device.upload(owners))
        others = others._replace(starts=others.starts + device.upload(most * (ranks + 1)))
        firsts, others = (w._replace(ends=device.xp.minimum(w.ends, w.starts + most)) for w in (windows, others))
        return _Chunks(firsts, others, owners)

    def _write_block(self, rows: slice, block: slice, lower: bool, index: Any, target: Target) -> None:
        (firsts, others, owners), upload, width = self._chunks, self.device.upload, block.stop - block.start
        self._dot(firsts.of(rows), index, target)
        begin, end = np.searchsorted(owners, [rows.start, rows.stop]).tolist()
        for chunks in slices(begin, end, max(1, _CHUNK_SUMS // width)):
            own_rows = owners[chunks] - rows.start
            sums = self.device.xp.empty((len(own_rows), width), target.sums.dtype)
            self._dot(others.of(chunks), index, Target(sums, 0, target.limits[upload(own_rows)], fresh=True))
            lasts = np.flatnonzero(np.diff(own_rows, append=-1))
            totals = sums.cumsum(axis=0, dtype=sums.dtype)[upload(lasts)]
            totals[1:] -= totals[:-1].copy()  # Exact even if the running total wrapped around.
            target.sums[upload(own_rows[lasts]), target.first_column : target.first_column + width] += totals
