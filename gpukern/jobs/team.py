"""Sharing a matrix among the devices of this process."""

from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Self

from gpukern.devices import CpuDevice, Device
from gpukern.jobs.grid import Grid
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.tiles import Tile
from gpukern.jobs.worker import Sink, Worker
from gpukern.report import progress


class Team:
    """A worker on each device, under a progress bar that lasts for a `with` block.

    The bar counts to `n_values`: by default, all that the matrix needs.
    """

    def __init__(self, matrix: TiledMatrix, devices: list[Device], n_values: int | None = None) -> None:
        self.matrix = matrix
        self.bar = progress(n_values or matrix.whole.n_computed(matrix.symmetric), "matrix", " values")
        self.workers = [Worker(matrix, device, self.bar.update) for device in devices]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.bar.close()

    def scan(self, part: Tile, sink: Sink) -> None:
        """Hand the sink all the tiles of a part of the matrix."""
        if len(self.workers) == 1:
            self.workers[0].scan(part, sink)
        else:
            grid = Grid(part.shape, sink.lower)
            blocks = grid.blocks(grid.needed(), self.workers[0].strips, len(self.workers), most_values=part.size)
            self.share(blocks, lambda worker, block: worker.scan(block.moved_into(part), sink))

    def share(self, blocks: list[Tile], work: Callable[[Worker, Tile], object]) -> None:
        """Call `work` on every block, with whichever worker is free. Each worker gets its blocks in their order."""
        idle, waiting = SimpleQueue[Worker](), deque(blocks)
        for worker in self.workers:
            idle.put(worker)

        def do_next(_: object) -> None:
            worker = idle.get()
            try:
                work(worker, waiting.popleft())
            finally:
                idle.put(worker)

        CpuDevice(len(self.workers)).each(do_next, blocks)
