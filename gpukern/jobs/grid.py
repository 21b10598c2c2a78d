"""The cells in which a job's progress is counted, and the blocks of cells that workers take."""

import math
from dataclasses import dataclass

import numpy as np

from gpukern.devices import ceil_div
from gpukern.jobs.tiles import Strips, Tile
from gpukern.sequences import slices

# A cell's side, in records. A small matrix is cut finely, since its records may be genomes that must be shared out.
# A large one is cut coarsely, since each cell may become a file.
_LEAST_SIDE, _USUAL_SIDE, _MOST_SIDE = 16, 1024, 4096
_FEW_ACROSS, _MANY_ACROSS = 12, 128  # Cells across a small matrix, and across a large one.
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
        """A power of two."""
        if_small = max(max(self.shape) // _FEW_ACROSS, _LEAST_SIDE)
        if_large = max(math.isqrt(math.prod(self.shape)) // _MANY_ACROSS, _USUAL_SIDE)
        return 1 << min(if_small, if_large, _MOST_SIDE).bit_length() - 1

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

    def blocks(
        self, pending: np.ndarray, strips: Strips, n_workers: int, most_values: int, least_width: int = 0
    ) -> list[Tile]:
        """Blocks that cover the pending cells, and lie along the strips. They are `least_width` wide if that fits."""
        lines = pending.T if strips.axis else pending
        # A block's area, width and length are counted in cells.
        area = max(1, min(most_values // self.side**2, int(pending.sum()) // (_BLOCKS_PER_WORKER * n_workers)))
        widened = min(least_width // self.side, math.isqrt(area))
        width = max(1, min(max(strips.width // self.side, widened), area, len(lines)))
        blocks = []
        for strip in slices(0, len(lines), width):
            for run in runs(lines[strip].T):
                # The lengths are equal, since a short last block would still pay for a whole index.
                length = ceil_div(run.stop - run.start, ceil_div(run.stop - run.start, area // width))
                for span in slices(run.start, run.stop, length):
                    rows, columns = (span, strip) if strips.axis else (strip, span)
                    blocks.append(Tile(self.values(rows, 0), self.values(columns, 1)))
        return blocks

    def values(self, cells: slice, axis: int) -> slice:
        """The rows or columns in a run of cells."""
        return slice(cells.start * self.side, min(cells.stop * self.side, self.shape[axis]))
