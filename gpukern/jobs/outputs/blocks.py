"""Computing a block on the host, as the rectangles that a file receives."""

import numpy as np

from gpukern.errors import LimitError
from gpukern.jobs.grid import Grid
from gpukern.jobs.storing import ArrayWriter, rows_writer
from gpukern.jobs.tiles import Tile
from gpukern.jobs.worker import Worker
from gpukern.report import size_text

Rectangle = tuple[Tile, np.ndarray]  # A place in the matrix, and its values.
PAGE = 4096
_BUFFER_BYTES = 1 << 29


def covered_by(block: Tile, lower: bool) -> list[Tile]:
    """What a block adds to the matrix: itself, or with `lower` its lower cells and then their mirror images."""
    (top, bottom), (left, right) = ((span.start, span.stop) for span in block)
    if not lower:
        return [block]
    if right <= top:
        return [block, block.mirror]
    crossed = slice(top, min(right, bottom))  # The square that the diagonal crosses goes whole into the first tile.
    mirrors = Tile(slice(left, top), block.rows), Tile(crossed, slice(crossed.stop, bottom))
    return [Tile(block.rows, slice(left, crossed.stop)), *(tile for tile in mirrors if tile.size)]


def block_values(grid: Grid, dtype: np.dtype, free: int, n_buffers: int) -> int:
    """The most values in a block, if the buffers are to leave half of the free memory."""
    least = 4 * n_buffers * grid.side**2 * dtype.itemsize  # Twice a cell and its mirror image, for each buffer.
    if free < least:
        raise LimitError(f"writing this matrix takes {size_text(least)} of memory, and {size_text(free)} is free")
    return min(_BUFFER_BYTES, free // (2 * n_buffers)) // (dtype.itemsize * (1 + grid.lower))


class BlockBuffer:
    """Memory that is used for one block after another."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)

    def compute(self, worker: Worker, block: Tile, lower: bool, offset: int = 0) -> list[Rectangle]:
        """The values of the tiles that the block covers, which are valid until the next block.

        They start at the same place within a page as a file's byte `offset` does, which writing past the cache needs.
        """
        matrix, top, left = worker.matrix, block.rows.start, block.columns.start
        n_bytes = block.size * (1 + lower) * matrix.dtype.itemsize
        if len(self._memory) < n_bytes + PAGE:
            self._memory = np.empty(n_bytes + PAGE, np.uint8)
        values = self._memory[(offset - self._memory.ctypes.data) % PAGE :][:n_bytes].view(matrix.dtype)
        straight = values[: block.size].reshape(block.shape)
        if not lower:
            writer = rows_writer(matrix, block, straight)
            worker.scan(writer.part, writer)
            return [(block, straight)]
        mirrored = values[block.size :].reshape(block.mirror.shape)
        worker.scan(block, ArrayWriter(block, straight, mirrored))
        own, *mirrors = covered_by(block, lower=True)
        for i in range(top, own.columns.stop):  # Where the diagonal crosses, each array has half of a square.
            straight[i - top, i - left : own.shape[1]] = mirrored[i - left, i - top : own.columns.stop - top]
        return [(own, straight[own.within(block)]), *((t, mirrored[t.within(block.mirror)]) for t in mirrors)]
