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

Record = Callable[[Iterable[Tile]], None]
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
    if sys.platform == "win32" and path.is_dir():  # It opens no folder, and flushes only what is open for writing.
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
        self.done = np.zeros_like(grid.needed())
        if path.is_file() and path.stat().st_size == self.done.size:
            self.done = np.fromfile(path, np.uint8).reshape(self.done.shape) == 1

    def write(self, done: np.ndarray) -> None:
        self._check_claim()
        with open(self.path, "r+b" if self.path.exists() else "wb") as file:
            file.write(done.tobytes())
            file.truncate()
        flush(self.path)

    @contextlib.contextmanager
    def recording(self, flush_values: Callable[[], None]) -> Iterator[Record]:
        """Takes written tiles. Every few seconds, and at the end, their cells are flushed and then recorded."""
        stop, saving, began = threading.Event(), threading.Lock(), time.monotonic()
        missing = self.grid.areas(Tile.whole(self.grid.shape))  # A band may be thinner than a cell.

        def keep_saving(saved: np.ndarray) -> None:
            nonlocal began
            stopping = False
            while not stopping:
                stopping = stop.wait(began + SAVE_SECONDS - time.monotonic())
                with saving:
                    began, written = time.monotonic(), self.done.copy()
                    if (written != saved).any():
                        flush_values()
                        self.write(saved := written)

        def record(tiles: Iterable[Tile]) -> None:
            for tile in tiles:
                cells = self.grid.cells(tile)
                missing[cells] -= self.grid.areas(tile)
                self.done[cells] |= missing[cells] == 0
            # Writing must not run far ahead of a slow disk, or a kill would lose all that is in the cache.
            with saving if time.monotonic() > began + SAVE_SECONDS else contextlib.nullcontext():
                if saver.error:
                    raise saver.error

        def finish() -> None:
            stop.set()
            saver.run()

        saver = Background(keep_saving, self.done.copy())
        with cleaning_up(finish):
            yield record
        saver.result()
