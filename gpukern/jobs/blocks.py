"""Computing a block on the host, as the rectangles that a file receives."""

import numpy as np

from gpukern.jobs.tiles import Tile
from gpukern.jobs.worker import Worker

Piece = tuple[Tile, np.ndarray]


def rectangles(block: Tile, lower: bool) -> list[Tile]:
    """What a block adds to the matrix: itself, or with `lower` its lower cells and then their mirror images."""
    (top, bottom), (left, right) = ((span.start, span.stop) for span in block)
    if not lower:
        return [block]
    if right <= top:
        return [block, block.mirror]
    crossed = slice(top, min(right, bottom))  # By the diagonal. This square is part of the first rectangle.
    mirrors = Tile(slice(left, top), block.rows), Tile(crossed, slice(crossed.stop, bottom))
    return [Tile(block.rows, slice(left, crossed.stop)), *(tile for tile in mirrors if tile.size)]


class BlockBuffer:
    """Memory that is used for one block after another."""

    def __init__(self) -> None:
        self._memory = [np.empty(0), np.empty(0)]

    def _array(self, which: int, block: Tile, dtype: np.dtype) -> np.ndarray:
        if self._memory[which].size < block.size:
            self._memory[which] = np.empty(block.size, dtype)
        return self._memory[which][: block.size].reshape(block.shape)

    def whole(self, worker: Worker, block: Tile, turned: bool = False) -> list[Piece]:
        """With `turned`, a block of a symmetric matrix is made from its mirror image."""
        values = self._array(0, block, worker.matrix.dtype)
        if turned:
            worker.fill(block.mirror, None, values)
        else:
            worker.fill(block, values)
        return [(block, values)]

    def lower(self, worker: Worker, block: Tile) -> list[Piece]:
        straight = self._array(0, block, worker.matrix.dtype)
        mirrored = self._array(1, block.mirror, worker.matrix.dtype)
        worker.fill(block, straight, mirrored)
        top, left = block.rows.start, block.columns.start
        own, *mirrors = rectangles(block, lower=True)
        for i in range(top, own.columns.stop):  # Where the diagonal crosses, each array has half of a square.
            straight[i - top, i - left : own.shape[1]] = mirrored[i - left, i - top : own.columns.stop - top]
        return [(own, straight[own.within(block)]), *((t, mirrored[t.within(block.mirror)]) for t in mirrors)]
