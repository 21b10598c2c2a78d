"""The cells in which a job's progress is counted, and the blocks of cells that workers take."""

import math
from dataclasses import dataclass

import numpy as np

from gpukern.devices import ceil_div
from gpukern.jobs.tiles import Tile, spans

BLOCK_VALUES = 1 << 24
_BLOCKS_PER_WORKER = 8  # So that no worker is left alone with much at the end.
_SIDES = 16, 1024


@dataclass(frozen=True)
class Grid:
    """Square cells over a matrix. They depend on its shape alone, so any devices can finish what others began."""

    shape: tuple[int, int]
    lower: bool  # Only the lower triangle is computed.

    @property
    def side(self) -> int:
        """A power of two that gives a thousand cells or more, as even a small matrix of genomes takes long."""
        side = 1 << (math.isqrt(math.prod(self.shape)) // 32 or 1).bit_length() - 1
        return min(max(side, _SIDES[0]), _SIDES[1])

    def needed(self) -> np.ndarray:
        """For each cell, whether it is computed."""
        cells = np.ones([ceil_div(length, self.side) for length in self.shape], bool)
        return np.tril(cells) if self.lower else cells

    def cells(self, block: Tile) -> tuple[slice, ...]:
        return tuple(slice(span.start // self.side, ceil_div(span.stop, self.side)) for span in block)

    def size(self, block: Tile) -> int:
        """How many of a block's values are computed."""
        return block.lower_size if self.lower else block.size

    def blocks(self, pending: np.ndarray, strip_axis: int, strip_width: int, n_workers: int) -> list[Tile]:
        """Blocks that cover the pending cells, strip after strip, as a `TileMaker` likes them."""
        side = self.side
        cells = max(1, min(BLOCK_VALUES // side**2, int(pending.sum()) // (_BLOCKS_PER_WORKER * n_workers)))
        lines = pending.T if strip_axis else pending
        width = max(1, min(ceil_div(strip_width, side), cells, len(lines)))
        blocks = []
        for strip in spans(0, len(lines), width):
            runs = np.flatnonzero(np.diff(lines[strip].any(axis=0), prepend=False, append=False))
            for start, stop in runs.reshape(-1, 2).tolist():
                for span in spans(start, stop, cells // width):
                    rows, columns = (span, strip) if strip_axis else (strip, span)
                    blocks.append(Tile(self._values(rows, 0), self._values(columns, 1)))
        return blocks

    def _values(self, cells: slice, axis: int) -> slice:
        return slice(cells.start * self.side, min(cells.stop * self.side, self.shape[axis]))
