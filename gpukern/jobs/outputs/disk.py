"""Computing a matrix into a file in bounded memory, so that an interrupted job can carry on."""

import math
import os
import shutil
import sys
import threading
from abc import abstractmethod
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from gpukern.devices import CpuDevice, Device
from gpukern.errors import InputError, LimitError, warn
from gpukern.formats import FilePath, check_writable, copy_permissions
from gpukern.jobs.grid import Grid
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.outputs.base import Output, check_disk, describe
from gpukern.jobs.outputs.blocks import BlockBuffer, Rectangle, block_values
from gpukern.jobs.outputs.claim import Claim
from gpukern.jobs.outputs.resume import Journal, fingerprint, flush, jobs_in, partial_folder
from gpukern.jobs.team import Team
from gpukern.jobs.tiles import Tile
from gpukern.jobs.worker import Worker
from gpukern.process import Background, cleaning_up
from gpukern.report import logger, size_text

_ANNOUNCED_BYTES = 10**9  # The size of a matrix this large is logged.


def buffer_values(team: Team, grid: Grid) -> int:
    return block_values(grid, team.matrix.dtype, team.workers[0].device.host.free_memory(), len(team.workers) + 1)


def _bytes_on_disk(file: os.stat_result) -> int:
    return file.st_blocks * 512 if hasattr(file, "st_blocks") else file.st_size


class DiskOutput(Output):
    """The matrix is written as a *draft* in the partial folder, and moved to the target when it is whole.

    With `reopen`, `compute` returns the target, open for reading.
    """

    best_compression = 1  # No matrix shrinks by more than this factor on disk.

    def __init__(self, path: FilePath, reopen: bool) -> None:
        self.name, self.target, self.reopen = os.fspath(path), Path(path).resolve(), reopen

    @abstractmethod
    def _check_replaceable(self) -> None:
        """Refuse to take the place of what is at the target."""

    def _likely_bytes(self, matrix: TiledMatrix, device: Device) -> int:
        """What this matrix will take on disk."""
        return math.prod(matrix.shape) * matrix.dtype.itemsize

    @abstractmethod
    def _create(self, draft: Path, matrix: TiledMatrix, grid: Grid) -> None: ...

    @abstractmethod
    def _intact(self, draft: Path, matrix: TiledMatrix, grid: Grid) -> np.ndarray:
        """For each cell, whether the draft still holds it. A scratch disk may have lost files since the last run."""

    def _row_offset(self, matrix: TiledMatrix, row: int) -> int:
        """Where a row begins in the file, if the format has such a place."""
        return 0

    @abstractmethod
    def _write(self, draft: Path, matrix: TiledMatrix, rectangles: list[Rectangle]) -> None: ...

    @abstractmethod
    def _publish(self, draft: Path, matrix: TiledMatrix) -> None:
        """Move the whole draft to the target."""

    @abstractmethod
    def _result(self) -> Any:
        """The target, open for reading."""

    def check(self, shape: tuple[int, int], dtype: np.dtype, host: CpuDevice) -> None:
        if not self.target.parent.is_dir() or not os.access(self.target.parent, os.W_OK):
            raise InputError(f"cannot write {self.name}: its folder is missing or read-only")
        if self.target.exists():
            self._check_replaceable()
            check_writable(self.name)
        block_values(Grid(shape, lower=False), dtype, host.free_memory(), 2)  # Refuses if two buffers do not fit.
        if not partial_folder(self.target).exists():
            check_disk(self.target, shape, dtype, math.prod(shape) * dtype.itemsize // self.best_compression)

    def compute(self, matrix: TiledMatrix, devices: list[Device]) -> Any:
        grid, claim = Grid(matrix.shape, lower=False), Claim(partial_folder(self.target), self.target)
        with claim.held():
            job = claim.folder / fingerprint(matrix, grid.side)
            draft = job / f"matrix{self.target.suffix}"
            journal = Journal(job / "done", grid, claim.check)
            kept = f"the same job carries on from what is kept in {claim.folder}"

            def leave() -> None:
                if not journal.done.any() and claim.is_held():  # The draft would only hold the disk's space.
                    shutil.rmtree(job, ignore_errors=True)
                elif draft.exists() and not isinstance(sys.exception(), Exception):
                    logger.info("interrupted; %s", kept)

            with cleaning_up(leave):
                try:
                    self._open(draft, matrix, journal, devices[0])
                    with journal.recording(lambda: flush(draft)):
                        if not journal.done.all():
                            self._fill(draft, matrix, devices, journal)
                    claim.check()
                    self._publish(draft, matrix)
                except (OSError, RuntimeError) as error:
                    # Zarr starts threads of its own, and fails in this way if the system allows none.
                    if isinstance(error, RuntimeError) and str(error) != "can't start new thread":
                        raise
                    more = f". Once that is fixed, {kept}" if journal.done.any() else ""
                    reason = getattr(error, "strerror", None) or error
                    raise LimitError(f"cannot write {self.name}: {reason}{more}") from error
                flush(self.target.parent)
                for finished in jobs_in(claim.folder):
                    shutil.rmtree(finished, ignore_errors=True)
        return self._result() if self.reopen else None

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
        held = sum(_bytes_on_disk(file.stat()) for file in job.rglob("*"))
        if n_bytes - held > shutil.disk_usage(job.parent).free:
            check_disk(self.target, matrix.shape, matrix.dtype, self._likely_bytes(matrix, device), held)
        if n_bytes >= _ANNOUNCED_BYTES:
            logger.info("the %s has %s", describe(matrix.shape, matrix.dtype), size_text(n_bytes))
        if kept.any():
            logger.info("resuming %s, of which %d%% is done", self.name, 100 * kept.mean())
        else:
            job.mkdir()
            self._create(draft, matrix, journal.grid)
            copy_permissions(self.target, draft)
        journal.save(kept)

    def _schedule(self, team: Team, done: np.ndarray, least_width: int = 0) -> tuple[list[Tile], bool]:
        """The blocks that remain, and whether each is computed only in the lower triangle and also mirrored."""
        grid, strips = Grid(team.matrix.shape, team.matrix.symmetric), team.workers[0].strips
        blocks = grid.blocks(grid.pending(done), strips, len(team.workers), buffer_values(team, grid), least_width)
        return blocks, grid.lower

    def _fill(self, draft: Path, matrix: TiledMatrix, devices: list[Device], journal: Journal) -> None:
        """Compute and write the cells that are not done. Each block is written while the next is computed."""
        buffers = SimpleQueue[tuple[BlockBuffer, Background[None] | None]]()  # Each with the write that still uses it.
        queueing, writes = threading.Lock(), list[Background[None]]()
        for _ in range(len(devices) + 1):
            buffers.put((BlockBuffer(), None))

        def write(rectangles: list[Rectangle], previous: Background[None] | None) -> None:
            if previous:  # One write at a time, in order.
                previous.run()
            self._write(draft, matrix, rectangles)
            journal.record(tile for tile, _ in rectangles)

        def compute(worker: Worker, block: Tile) -> None:
            buffer, writing = buffers.get()
            if writing:
                writing.result()
            rectangles = buffer.compute(worker, block, lower, self._row_offset(matrix, block.rows.start))
            with queueing:
                writes.append(writing := Background(write, rectangles, writes[-1] if writes else None))
            buffers.put((buffer, writing))

        try:
            with Team(matrix, devices) as team:
                blocks, lower = self._schedule(team, journal.done)
                team.bar.total = sum(block.n_computed(lower) for block in blocks)
                team.share(blocks, compute)
        finally:
            for writing in writes:  # Even after Ctrl-C, what was computed is written.
                writing.run()
        for writing in writes:
            writing.result()
