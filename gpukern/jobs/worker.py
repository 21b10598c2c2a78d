"""Computing any part of a matrix on one device, in tiles that fit its memory."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

from gpukern.devices import Device
from gpukern.errors import LimitError
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.tiles import Strips, Tile
from gpukern.report import logger, size_text

_TILE_VALUES = {"cpu": 1 << 22, "cuda": 1 << 27}
_FREE_BYTES_PER_VALUE = 64  # A tile leaves most of the free memory to the index and to copies of its sums.


class Sink(ABC):
    """What is done with the tiles of a matrix. Several workers may share one."""

    lower: bool  # It needs only the lower triangle.

    @abstractmethod
    def add(self, worker: "Worker", tile: Tile) -> None:
        """Get the tile's sums from `worker.maker`, and use them. After a MemoryError, it comes again in parts."""

    def flush(self, worker: "Worker") -> None:  # noqa: B027
        """Finish with any tile of this worker's that is still held."""


class Worker:
    """A matrix on a device, for one thread at a time. `advance` is told how many values each tile finished."""

    def __init__(
        self, matrix: TiledMatrix, device: Device, advance: Callable[[int], object] = lambda values: None
    ) -> None:
        self.matrix, self.device, self.advance = matrix, device, advance
        with device.active():
            self.maker = matrix.on(device)
        axis = self.maker.strip_axis
        self.strips = Strips(axis, width=min(self.maker.strip_width, matrix.shape[axis]))
        self._tile_values = max(_TILE_VALUES[device.kind], self.maker.least_length * self.strips.width)
        if math.prod(matrix.shape) > _TILE_VALUES["cpu"]:  # Asking for the free memory would slow a small job.
            self._tile_values = min(self._tile_values, device.free_memory() // _FREE_BYTES_PER_VALUE)

    def scan(self, block: Tile, sink: Sink) -> None:
        """Cut a block into strips and each strip into tiles, and hand those to the sink in order."""
        axis, todo = self.strips.axis, [block]
        with self.device.active():
            while todo:
                tile = todo.pop().from_diagonal() if sink.lower else todo.pop()
                if tile.shape[0] <= 0:
                    continue
                length = max(1, self._tile_values // tile.shape[axis])
                if tile.shape[axis] > self.strips.width:
                    todo += reversed(tile.split(axis, self.strips.width))
                elif tile.shape[1 - axis] > length:
                    todo += reversed(tile.split(1 - axis, length))
                else:
                    try:
                        sink.add(self, tile)
                        self.advance(tile.n_computed(sink.lower))
                        continue
                    except MemoryError:  # CuPy's OutOfMemoryError is one.
                        todo.append(tile)
                    # Not in the except clause, where the traceback still holds the failed tile's memory.
                    sink.flush(self)
                    self._shrink(tile)
            sink.flush(self)

    def _shrink(self, tile: Tile) -> None:
        self.maker = self.matrix.on(self.device)  # Frees the index, and plans for the memory that is left.
        if tile.size == 1:
            raise LimitError(
                f"{self.device!r} has too little memory for these sequences, {size_text(self.device.free_memory())}; "
                "free some, or use another device"
            )
        self._tile_values = tile.size // 2
        axis = self.strips.axis
        if tile.shape[axis] >= tile.shape[1 - axis]:
            self.strips = Strips(axis, width=tile.shape[axis] // 2)
        logger.debug("%s is out of memory; tiles now have %d values", self.device.name, self._tile_values)
