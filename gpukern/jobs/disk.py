"""Computing a matrix into a file in bounded memory, so that an interrupted job can carry on."""

import math
import os
import shutil
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import CpuDevice, Device
from gpukern.errors import InputError, LimitError, warn
from gpukern.files import FilePath
from gpukern.jobs.blocks import BlockBuffer, Piece, block_values
from gpukern.jobs.grid import Grid
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.output import Output, check_disk, describe
from gpukern.jobs.resume import Journal, Record, claimed, fingerprint, flush, jobs_in, partial_folder
from gpukern.jobs.tiles import Tile
from gpukern.jobs.worker import Worker, share
from gpukern.report import log, progress, size_text

_WORTH_ANNOUNCING = 10**9


class Plan(NamedTuple):
    blocks: list[Tile]
    n_values: int
    compute: Callable[[BlockBuffer, Worker, Tile], list[Piece]]


def buffer_values(workers: list[Worker], grid: Grid) -> int:
    first = workers[0]
    return block_values(grid, first.matrix.dtype, first.device.host.free_memory(), len(workers) + 1)


def plan_blocks(workers: list[Worker], done: np.ndarray, least_width: int = 0) -> Plan:
    first = workers[0]
    grid = Grid(first.matrix.shape, first.matrix.symmetric)
    pending, most = grid.pending(done), buffer_values(workers, grid)
    blocks = grid.blocks(pending, first.strip_axis, first.strip_width, len(workers), most, least_width)
    return Plan(blocks, grid.size(pending), BlockBuffer.compute)


class DiskOutput(Output):
    """The matrix grows at a draft's path in the partial folder, and gets its name when it is whole."""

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
    def _write(self, draft: Path, matrix: TiledMatrix, pieces: list[Piece]) -> None: ...

    @abstractmethod
    def _publish(self, draft: Path, matrix: TiledMatrix) -> Any:
        """Move the whole draft to the target, and open it."""

    def check(self, shape: tuple[int, int], dtype: np.dtype, host: CpuDevice) -> None:
        if not self.target.parent.is_dir() or not os.access(self.target.parent, os.W_OK):
            raise InputError(f"cannot write {self.name}: its folder is missing or read-only")
        if self.target.exists():
            self._check_replaceable()
        block_values(Grid(shape, lower=False), dtype, host.free_memory(), 2)
        if not partial_folder(self.target).exists():
            check_disk(self.target, shape, dtype, self._least_bytes(math.prod(shape) * dtype.itemsize))

    def compute(self, matrix: TiledMatrix, devices: list[Device]) -> Any:
        grid = Grid(matrix.shape, lower=False)
        with claimed(self.target) as folder:
            job = folder / fingerprint(matrix, grid.side)
            draft = job / f"matrix{self.target.suffix}"
            journal = Journal(job / "done", grid)
            kept = f"the same job carries on from what is kept in {folder}"
            try:
                self._open(draft, matrix, journal, devices[0])
                with journal.recording(lambda: flush(draft)) as record:
                    if not journal.done.all():
                        self._fill(draft, matrix, devices, journal.done.copy(), record)
                result = self._publish(draft, matrix)
            except OSError as error:
                more = f". Once that is fixed, {kept}" if journal.done.any() else ""
                raise LimitError(f"cannot write {self.name}: {error.strerror or error}{more}") from error
            except KeyboardInterrupt:
                if journal.done.any():
                    log.info("interrupted; %s", kept)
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

    def _plan(self, workers: list[Worker], done: np.ndarray) -> Plan:
        return plan_blocks(workers, done)

    def _fill(self, draft: Path, matrix: TiledMatrix, devices: list[Device], done: np.ndarray, record: Record) -> None:
        """Compute and write the cells that are not done. Each block is written while the next is computed."""
        buffers = SimpleQueue[tuple[BlockBuffer, Future[None] | None]]()
        for _ in range(len(devices) + 1):
            buffers.put((BlockBuffer(), None))

        def write(pieces: list[Piece]) -> None:
            self._write(draft, matrix, pieces)
            record(tile for tile, _ in pieces)

        def compute(worker: Worker, block: Tile) -> None:
            buffer, writing = buffers.get()
            if writing:
                writing.result()
            buffers.put((buffer, writer.submit(write, plan.compute(buffer, worker, block))))

        with progress(None, "matrix", " values") as bar, ThreadPoolExecutor(1) as writer:
            workers = [Worker(matrix, device, bar.update) for device in devices]
            plan = self._plan(workers, done)
            bar.total = plan.n_values
            share(workers, plan.blocks, compute)
        while not buffers.empty():
            if writing := buffers.get()[1]:
                writing.result()
