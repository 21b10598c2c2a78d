"""Computing a matrix into a file in bounded memory, so that an interrupted job can carry on."""

import math
import os
import shutil
from abc import abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from gpukern.devices import CpuDevice, Device
from gpukern.errors import InputError, LimitError, warn
from gpukern.files import FilePath
from gpukern.jobs.blocks import BlockBuffer, Piece
from gpukern.jobs.grid import Grid
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.output import Output, check_disk, describe
from gpukern.jobs.resume import Journal, Record, claimed, fingerprint, flush, jobs_in, partial_folder
from gpukern.jobs.tiles import Tile
from gpukern.jobs.worker import Worker, share
from gpukern.report import log, progress, size_text

_BUFFER_BYTES = 1 << 29
_WORTH_ANNOUNCING = 10**9


class DiskOutput(Output):
    """The matrix grows at a draft's path in the partial folder, and gets its name when it is whole."""

    least_width = 0  # Of a block that is written at full speed.

    def __init__(self, path: FilePath) -> None:
        self.name, self.target = os.fspath(path), Path(path).resolve()

    @abstractmethod
    def _check_replaceable(self) -> None:
        """Refuse to take the place of what is at the target."""

    @abstractmethod
    def _least_bytes(self, n_bytes: int) -> int:
        """What any matrix of this size takes on disk."""

    def _likely_bytes(self, matrix: TiledMatrix, device: Device) -> int:
        return math.prod(matrix.shape) * matrix.dtype.itemsize

    @abstractmethod
    def _create(self, draft: Path, matrix: TiledMatrix, grid: Grid) -> None: ...

    @abstractmethod
    def _intact(self, draft: Path, matrix: TiledMatrix, grid: Grid) -> np.ndarray:
        """For each cell, whether the draft still has its place. Scratch disks lose files."""

    @abstractmethod
    def _write(self, draft: Path, pieces: list[Piece]) -> None: ...

    def _flush(self, draft: Path, matrix: TiledMatrix, written: np.ndarray) -> None:
        flush(draft)

    def _mirroring_pays(self, matrix: TiledMatrix, seconds: float) -> bool:
        """Whether to write each block of a symmetric matrix twice, if that saves `seconds` of computing."""
        return True

    @abstractmethod
    def _publish(self, draft: Path, matrix: TiledMatrix) -> Any:
        """Move the whole draft to the target, and open it."""

    def check(self, shape: tuple[int, int], dtype: np.dtype, host: CpuDevice) -> None:
        if not self.target.parent.is_dir() or not os.access(self.target.parent, os.W_OK):
            raise InputError(f"cannot write {self.name}: its folder is missing or read-only")
        if self.target.exists():
            self._check_replaceable()
        block_values(Grid(shape, lower=False), dtype, host, 2)
        if not partial_folder(self.target).exists():
            check_disk(self.target, shape, dtype, self._least_bytes(math.prod(shape) * dtype.itemsize))

    def compute(self, matrix: TiledMatrix, devices: list[Device]) -> Any:
        grid = Grid(matrix.shape, lower=False)
        with claimed(self.target) as folder:
            job = folder / fingerprint(matrix, grid.side)
            draft = job / f"matrix{self.target.suffix}"
            journal = Journal(job / "done", grid)
            try:
                self._open(draft, matrix, journal, devices[0])
                with journal.recording(lambda cells: self._flush(draft, matrix, cells)) as record:
                    if not journal.done.all():
                        self._fill(draft, matrix, devices, journal.done.copy(), record)
                result = self._publish(draft, matrix)
            except OSError as error:
                raise LimitError(
                    f"cannot write {self.name}: {error.strerror or error}. What is finished is kept in {folder}; "
                    "once the cause is fixed, the same job carries on from there"
                ) from error
            except KeyboardInterrupt:
                log.info("what is finished is kept in %s; the same job carries on from there", folder)
                raise
            finally:
                if not journal.done.any():  # The draft would only hold the disk's space.
                    shutil.rmtree(job, ignore_errors=True)
            flush(self.target.parent)
            return result

    def _open(self, draft: Path, matrix: TiledMatrix, journal: Journal, device: Device) -> None:
        """Take up what an earlier run of this job left, or make a new draft."""
        job, n_bytes = draft.parent, math.prod(matrix.shape) * matrix.dtype.itemsize
        kept = journal.done
        kept &= self._intact(draft, matrix, journal.grid)
        if not kept.any() and job.exists():
            shutil.rmtree(job)
        if any(other != job for other in jobs_in(job.parent)):
            warn(
                f"{job.parent} holds an unfinished matrix of other sequences or parameters; "
                "it is not used, and is removed once this one is whole"
            )
        held = sum(file.stat().st_blocks * 512 for file in job.rglob("*"))
        if n_bytes - held > shutil.disk_usage(job.parent).free:
            check_disk(self.target, matrix.shape, matrix.dtype, self._likely_bytes(matrix, device), held)
        if n_bytes >= _WORTH_ANNOUNCING:
            log.info("the %s has %s", describe(matrix.shape, matrix.dtype), size_text(n_bytes))
        if kept.any():
            log.info("resuming %s, of which %d%% is done", self.name, 100 * kept.mean())
        else:
            job.mkdir()
            self._create(draft, matrix, journal.grid)
        journal.write(kept)

    def _fill(
        self, draft: Path, matrix: TiledMatrix, devices: list[Device], done: np.ndarray, record: Record
    ) -> None:
        """Compute and write the cells that are not done. Each block is written while the next is computed."""
        buffers = SimpleQueue[tuple[BlockBuffer, Future[None] | None]]()
        for _ in range(len(devices) + 1):
            buffers.put((BlockBuffer(), None))

        def write(pieces: list[Piece]) -> None:
            self._write(draft, pieces)
            record(tile for tile, _ in pieces)

        def compute(worker: Worker, block: Tile) -> None:
            buffer, writing = buffers.get()
            if writing:
                writing.result()
            pieces = buffer.lower(worker, block) if grid.lower else buffer.whole(worker, block, turned)
            buffers.put((buffer, writer.submit(write, pieces)))

        with progress(None, "matrix", " values") as bar, ThreadPoolExecutor(1) as writer:
            workers = [Worker(matrix, device, bar.update) for device in devices]
            axis, width, seconds = workers[0].strip_axis, workers[0].strip_width, workers[0].seconds
            grid = Grid(
                matrix.shape, matrix.symmetric and self._mirroring_pays(matrix, seconds / len(workers))
            )
            most = block_values(grid, matrix.dtype, devices[0].host, len(devices) + 1)
            turned = matrix.symmetric and not grid.lower and width**2 < most  # That gives longer rows.
            least_width = 0 if turned else self.least_width
            pending = grid.pending(done)
            bar.total = grid.size(pending)
            share(
                workers,
                grid.blocks(pending, 0 if turned else axis, width, len(workers), most, least_width),
                compute,
            )
        while not buffers.empty():
            if writing := buffers.get()[1]:
                writing.result()


def block_values(grid: Grid, dtype: np.dtype, host: CpuDevice, n_buffers: int) -> int:
    """The most values in a block, if the buffers are to leave half of the free memory."""
    free, least = host.free_memory(), 4 * n_buffers * grid.side**2 * dtype.itemsize
    if free < least:
        raise LimitError(
            f"writing this matrix takes {size_text(least)} of memory, and {size_text(free)} is free"
        )
    return min(_BUFFER_BYTES, free // (2 * n_buffers)) // (dtype.itemsize * (1 + grid.lower))
