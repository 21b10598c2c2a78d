"""The folder in which an unfinished matrix waits, and the record of which of its cells are safely on disk."""

import contextlib
import errno
import hashlib
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from gpukern.jobs.grid import Grid
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.tiles import Tile
from gpukern.process import Background, cleaning_up

SAVE_SECONDS = 1.5
_NAME_LENGTH = 32
_VERSION = 1  # It is part of the fingerprint, so what another version left is never read.


def fingerprint(matrix: TiledMatrix, side: int) -> str:
    """A name for everything that settles the values and their cells."""
    job = _VERSION, matrix.parameters(), matrix.dtype.str, matrix.shape, matrix.symmetric, side
    digest = hashlib.sha256(json.dumps(job, default=str).encode())
    for batch in dict.fromkeys(matrix.inputs()):
        digest.update(np.ascontiguousarray(batch.offsets, np.int64).data)
        digest.update(np.ascontiguousarray(batch.codes).data)
    return digest.hexdigest()[:_NAME_LENGTH]


def partial_folder(target: Path) -> Path:
    """It holds the claim, and a folder for each unfinished job, named by its fingerprint."""
    return target.with_name(target.name + ".partial")


def jobs_in(folder: Path) -> list[Path]:
    return list(folder.glob("[0-9a-f]" * _NAME_LENGTH))


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    if sys.platform == "win32" and path.is_dir():  # Windows opens no folder, and flushes only writable files.
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems cannot flush a folder.
            raise
    finally:
        os.close(descriptor)


class Journal:
    """A byte for each cell, set once its values would outlast a power cut.

    It is rewritten in place, so neither a torn write nor a full disk can spoil the file.
    """

    def __init__(self, path: Path, grid: Grid, check_claim: Callable[[], None]) -> None:
        self.path, self.grid, self._check_claim = path, grid, check_claim
        self.done = np.zeros_like(grid.needed())  # Written, but not always saved yet.
        if path.is_file() and path.stat().st_size == self.done.size:
            self.done = np.fromfile(path, np.uint8).reshape(self.done.shape) == 1
        self._missing = grid.areas(Tile.whole(grid.shape))  # Values are counted, as a tile may be thinner than a cell.
        self._stop, self._saving, self._next_save = threading.Event(), threading.Lock(), 0.0

    def save(self, done: np.ndarray) -> None:
        self._check_claim()
        with open(self.path, "r+b" if self.path.exists() else "wb") as file:
            file.write(done.tobytes())
            file.truncate()
        flush(self.path)

    @contextlib.contextmanager
    def recording(self, flush_values: Callable[[], None]) -> Iterator[None]:
        """Meanwhile `record` may be called. Every few seconds, and at the end, values are flushed and cells saved."""
        self._next_save = time.monotonic() + SAVE_SECONDS
        self._saver = Background(self._keep_saving, flush_values, self.done.copy())
        with cleaning_up(self._finish):
            yield
        self._saver.result()

    def record(self, tiles: Iterable[Tile]) -> None:
        """Note that these tiles have been written."""
        for tile in tiles:
            cells = self.grid.cells(tile)
            self._missing[cells] -= self.grid.areas(tile)
            self.done[cells] |= self._missing[cells] == 0
        # Wait for a save that is overdue. If writing ran far ahead of a slow disk, a kill would lose all of that.
        with self._saving if time.monotonic() > self._next_save else contextlib.nullcontext():
            if self._saver.error:
                raise self._saver.error

    def _keep_saving(self, flush_values: Callable[[], None], saved: np.ndarray) -> None:
        stopping = False
        while not stopping:
            stopping = self._stop.wait(self._next_save - time.monotonic())
            with self._saving:
                self._next_save, written = time.monotonic() + SAVE_SECONDS, self.done.copy()
                if (written != saved).any():
                    flush_values()
                    self.save(saved := written)

    def _finish(self) -> None:
        self._stop.set()
        self._saver.run()
