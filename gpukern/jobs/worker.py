"""Computing any part of a matrix on one device, in tiles that fit its memory."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from queue import SimpleQueue

from gpukern.devices import Array, CpuDevice, Device
from gpukern.errors import LimitError
from gpukern.jobs.grid import Grid
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.storing import store_tile
from gpukern.jobs.tiles import Tile
from gpukern.report import logger, progress, size_text

_TILE_VALUES = {"cpu": 1 << 22, "cuda": 1 << 27}


class Worker:
    """A matrix on a device, for one thread at a time. `advance` is told how many values each tile finished."""

    def __init__(
        self, matrix: TiledMatrix, device: Device, advance: Callable[[int], object] = lambda values: None
    ) -> None:
        self.matrix, self.device, self.advance = matrix, device, advance
        with device.active():
            self._maker = matrix.on(device)
        self.strip_axis, self.seconds = self._maker.strip_axis, self._maker.seconds
        self.strip_width = min(self._maker.strip_width, matrix.shape[self.strip_axis])
        self._tile_values = max(_TILE_VALUES[device.kind], self._maker.least_length * self.strip_width)
        if math.prod(matrix.shape) > _TILE_VALUES["cpu"]:  # A small job is spared the question.
            self._tile_values = min(self._tile_values, device.free_memory() // 64)

    def scan(
        self,
        block: Tile,
        lower: bool,
        use: Callable[[Tile, Array], object],
        release: Callable[[], object] = lambda: None,
    ) -> None:
        """Call `use(tile, sums)` for tiles that cover a block, or with `lower` its part of the lower triangle.

        If memory runs out, here or in `use`, `release` is called and that tile is done again in smaller ones.
        """
        self._each_tile(block, lower, lambda tile: use(tile, self._maker.sums(*tile, lower)), release)

    def _each_tile(
        self, block: Tile, lower: bool, work: Callable[[Tile], object], release: Callable[[], object]
    ) -> None:
        axis, todo = self.strip_axis, [block]
        with self.device.active():
            while todo:
                tile = todo.pop()
                if lower:
                    tile = Tile(slice(max(tile.rows.start, tile.columns.start), tile.rows.stop), tile.columns)
                length = max(1, self._tile_values // tile.shape[axis])
                if tile.shape[0] <= 0:
                    continue
                if tile.shape[axis] > self.strip_width:
                    todo += reversed(tile.cut(axis, self.strip_width))
                elif tile.shape[1 - axis] > length:
                    todo += reversed(tile.cut(1 - axis, length))
                elif self._fits(tile, work):
                    self.advance(tile.lower_size if lower else tile.size)
                else:
                    release()
                    self._shrink(tile)
                    todo.append(tile)

    def _fits(self, tile: Tile, work: Callable[[Tile], object]) -> bool:
        try:
            work(tile)
        except MemoryError:  # CuPy's OutOfMemoryError is one.
            return False
        return True

    def _shrink(self, tile: Tile) -> None:
        self._maker = self.matrix.on(self.device)  # Frees the index, and plans for the memory that is left.
        if tile.size == 1:
            raise LimitError(
                f"{self.device!r} has too little memory for these sequences, {size_text(self.device.free_memory())}; "
                "free some, or use another device"
            )
        self._tile_values = tile.size // 2
        if tile.shape[self.strip_axis] >= tile.shape[1 - self.strip_axis]:
            self.strip_width = tile.shape[self.strip_axis] // 2
        logger.debug("%s is out of memory; tiles now have %d values", self.device.name, self._tile_values)

    def fill(self, block: Tile, straight: Array | None, mirrored: Array | None = None) -> None:
        """Write a block's values to `straight` and their transpose to `mirrored`, on the device or the host.

        If both are given, only the part in the lower triangle is computed.
        """
        writer = self.device if self.device.owns(mirrored if straight is None else straight) else self.device.host
        arriving: list[tuple[Tile, Callable[[], Array]]] = []

        def store(tile: Tile, sums: Array) -> None:
            place = tile.within(block)
            mirror = None if mirrored is None else mirrored[place[::-1]]
            store_tile(writer, self.matrix, tile, sums, None if straight is None else straight[place], mirror, lower)

        def store_arrived(leave: int = 0) -> None:
            while len(arriving) > leave:
                store(arriving[0][0], arriving[0][1]())
                del arriving[0]

        def download(tile: Tile, sums: Array) -> None:  # Each tile is stored while the next is computed.
            arriving.append((tile, self.device.start_download(sums)))
            store_arrived(leave=1)

        def store_in_place(tile: Tile) -> None:
            if straight is None or not self._maker.sums_are_values:
                return store(tile, self._maker.sums(*tile, lower))
            place = tile.within(block)
            self._maker.write(*tile, lower, straight[place])
            if mirrored is not None:  # What was written above the diagonal is mirrored over, now or by a later tile.
                store_tile(writer, self.matrix, tile, straight[place], None, mirrored[place[::-1]], lower)

        lower = straight is not None and mirrored is not None
        if writer is self.device and writer.kind == "cuda":  # The CPU is quicker through a tile in its cache.
            self._each_tile(block, lower, store_in_place, lambda: None)
        else:
            self.scan(block, lower, store if writer is self.device else download, store_arrived)
        store_arrived()


@contextmanager
def working(matrix: TiledMatrix, devices: list[Device], n_values: int) -> Iterator[list[Worker]]:
    """A worker on each device, under one progress bar."""
    with progress(n_values, "matrix", " values") as bar:
        yield [Worker(matrix, device, bar.update) for device in devices]


def shares(workers: list[Worker], grid: Grid) -> list[Tile]:
    """A grid as blocks for workers that need no buffer."""
    if len(workers) == 1:
        return [Tile.whole(grid.shape)]
    strips = workers[0].strip_axis, workers[0].strip_width
    return grid.blocks(grid.needed(), *strips, len(workers), most_values=math.prod(grid.shape))


def share(workers: Sequence[Worker], blocks: Sequence[Tile], work: Callable[[Worker, Tile], object]) -> None:
    """Call `work` on every block, with whichever worker is free. Each worker gets its blocks in their order."""
    idle, waiting = SimpleQueue[Worker](), deque(blocks)
    for worker in workers:
        idle.put(worker)

    def do_next(_: object) -> None:
        worker = idle.get()
        try:
            work(worker, waiting.popleft())
        finally:
            idle.put(worker)

    CpuDevice(len(workers)).each(do_next, blocks)
