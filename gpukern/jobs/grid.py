"""The cells in which a job's progress is counted, and the blocks of cells that workers take."""

import math
from dataclasses import dataclass

import numpy as np

from gpukern.devices import ceil_div
from gpukern.jobs.tiles import Tile, spans

_BLOCKS_PER_WORKER = 4  # Fewer would leave one worker alone at the end; more would repeat more indexing.


def runs(cells: np.ndarray) -> list[slice]:
    """The runs of rows that hold any true cell."""
    edges = np.flatnonzero(np.diff(cells.any(axis=1), prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


@dataclass(frozen=True)
class Grid:
    """Square cells over a matrix. They depend on its shape alone, so any devices can finish what others began."""

    shape: tuple[int, int]
    lower: bool  # Only the lower triangle is computed.

    @property
    def side(self) -> int:
        """A power of two. Even a small matrix of genomes must be shared out, but each cell may become a file."""
        length = math.isqrt(math.prod(self.shape))
        wanted = min(max(max(self.shape) // 12, 16), max(length // 128, 1024), 4096)
        return 1 << wanted.bit_length() - 1

    def needed(self) -> np.ndarray:
        """For each cell, whether it is computed."""
        cells = np.ones([ceil_div(length, self.side) for length in self.shape], bool)
        return np.tril(cells) if self.lower else cells

    def pending(self, done: np.ndarray) -> np.ndarray:
        """The cells to compute, given those that have been written."""
        return np.tril(~(done & done.T)) if self.lower else ~done

    def cells(self, block: Tile) -> tuple[slice, ...]:
        return tuple(slice(span.start // self.side, ceil_div(span.stop, self.side)) for span in block)

    def areas(self, block: Tile) -> np.ndarray:
        """How many values of each of its cells a block holds."""
        edges = (np.arange(cells.start, cells.stop + 1) * self.side for cells in self.cells(block))
        return np.outer(*(np.diff(at.clip(span.start, span.stop)) for at, span in zip(edges, block, strict=True)))

    def size(self, cells: np.ndarray) -> int:
        """How many values are computed for these cells."""
        areas = self.areas(Tile.whole(self.shape)) * cells
        above = (areas.trace() - np.sqrt(areas.diagonal()).sum()) / 2 if self.lower else 0
        return int(areas.sum() - above)

    def blocks(
        self, pending: np.ndarray, strip_axis: int, strip_width: int, n_workers: int,
        most_values: int, least_width: int = 0,
    ) -> list[Tile]:  # fmt: skip
        """Blocks that cover the pending cells, and lie along the strips that a `TileMaker` indexes."""
        side = self.side
        cells = max(1, min(most_values // side**2, int(pending.sum()) // (_BLOCKS_PER_WORKER * n_workers)))
        lines = pending.T if strip_axis else pending
        widened = min(least_width // side, math.isqrt(cells))
        width = max(1, min(max(strip_width // side, widened), cells, len(lines)))
        blocks = []
        for strip in spans(0, len(lines), width):
            for run in runs(lines[strip].T):
                start, stop = run.start, run.stop
                # Equal lengths: a short last block would pay for a whole index.
                length = ceil_div(stop - start, ceil_div(stop - start, cells // width))
                for span in spans(start, stop, length):
                    rows, columns = (span, strip) if strip_axis else (strip, span)
                    blocks.append(Tile(self.values(rows, 0), self.values(columns, 1)))
        return blocks

    def values(self, cells: slice, axis: int) -> slice:
        return slice(cells.start * self.side, min(cells.stop * self.side, self.shape[axis]))
