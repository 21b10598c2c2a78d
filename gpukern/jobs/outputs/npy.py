"""A matrix as a .npy file.

It is written with system calls and not mapped: a mapping turns a full disk into a crash, and is slower.
"""

import contextlib
import errno
import io
import math
import os
from pathlib import Path

import numpy as np

from gpukern.errors import InputError, warn
from gpukern.formats import copy_permissions
from gpukern.jobs.grid import Grid, runs
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.outputs.blocks import PAGE, Rectangle
from gpukern.jobs.outputs.disk import DiskOutput, buffer_values
from gpukern.jobs.team import Team
from gpukern.jobs.tiles import Tile
from gpukern.process import total_memory
from gpukern.sequences import slices

# A mirror image lands in short runs all over the file. Each byte then takes this much longer than in whole rows:
# in a file that the system's cache can hold, and in one that it cannot.
_SCATTER_SECONDS = {"cached": 0.5e-9, "uncached": 1e-9}
_LEAST_BAND_VALUES = 1 << 22
_FAST_WIDTH = 4096  # Each row of a block is a write of its own, so narrower blocks are slow to write.


def _header(matrix: TiledMatrix) -> bytes:
    stream = io.BytesIO()
    fields = {"descr": matrix.dtype.str, "fortran_order": False, "shape": matrix.shape}
    np.lib.format.write_array_header_1_0(stream, fields)
    return stream.getvalue()


def _offset(matrix: TiledMatrix, row: int, column: int = 0) -> int:
    return len(_header(matrix)) + (row * matrix.shape[1] + column) * matrix.dtype.itemsize


def _file_size(matrix: TiledMatrix) -> int:
    return _offset(matrix, matrix.shape[0])


def _outgrows_cache(matrix: TiledMatrix) -> bool:
    return _file_size(matrix) > total_memory() // 4


def _write_past_cache(path: Path, data: np.ndarray, offset: int) -> slice:
    """Write the whole pages with O_DIRECT, and return the part of `data` that they are.

    That spares the system finding memory for its cache and copying into it, which can take longer than the computing.
    """
    first = -offset % PAGE
    pages = slice(first, first + max(0, len(data) - first) // PAGE * PAGE)
    if hasattr(os, "O_DIRECT") and (data.ctypes.data - offset) % PAGE == 0:
        with contextlib.suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_DIRECT), "wb", 0) as file:
            file.seek(offset + first)
            return slice(first, first + file.write(data[pages].data))
    return slice(0, 0)  # Not every file system can. A real fault shows again in the ordinary write.


class NpyFile(DiskOutput):
    def _check_replaceable(self) -> None:
        if not self.target.is_file():
            raise InputError(f"cannot write {self.name}: it is a folder, a pipe or a device")

    def _create(self, draft: Path, matrix: TiledMatrix, grid: Grid) -> None:
        # Where space cannot be reserved, glibc would write the whole file instead, but not in append mode.
        with open(draft, "ab") as file:
            file.write(_header(matrix))
            file.truncate(_file_size(matrix))
            try:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, _file_size(matrix))
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise

    def _intact(self, draft: Path, matrix: TiledMatrix, grid: Grid) -> np.ndarray:
        return grid.needed() & (draft.is_file() and draft.stat().st_size == _file_size(matrix))

    def _schedule(self, team: Team, done: np.ndarray, least_width: int = 0) -> tuple[list[Tile], bool]:
        """Bands of whole rows, or else wide blocks, if the computing that they add takes less time than they save."""
        matrix, width = team.matrix, team.workers[0].strips.width
        grid, n = Grid(matrix.shape, lower=False), matrix.shape[1]
        computing = team.workers[0].maker.seconds / len(team.workers)
        scattering = _file_size(matrix) * _SCATTER_SECONDS["uncached" if _outgrows_cache(matrix) else "cached"]
        height = min(buffer_values(team, grid) // n, math.ceil(_LEAST_BAND_VALUES / n / width) * width)
        if not matrix.symmetric or height == 0 or computing * max(1, width / height) > scattering:
            return super()._schedule(team, done, _FAST_WIDTH if computing < scattering else least_width)
        pending = (grid.values(run, 0) for run in runs(~done))
        bands = [Tile(rows, slice(0, n)) for run in pending for rows in slices(run.start, run.stop, height)]
        return bands, False

    def _row_offset(self, matrix: TiledMatrix, row: int) -> int:
        return _offset(matrix, row)

    def _write(self, draft: Path, matrix: TiledMatrix, rectangles: list[Rectangle]) -> None:
        step = matrix.shape[1] * matrix.dtype.itemsize
        with open(draft, "r+b") as file:
            for (rows, columns), values in rectangles:
                offset = _offset(matrix, rows.start, columns.start)
                if values.shape[1] < matrix.shape[1]:
                    parts = [(offset + i * step, row) for i, row in enumerate(values)]
                else:
                    data = values.ravel().view(np.uint8)
                    taken = _write_past_cache(draft, data, offset) if _outgrows_cache(matrix) else slice(0, 0)
                    parts = [(offset, data[: taken.start]), (offset + taken.stop, data[taken.stop :])]
                for place, part in parts:
                    file.seek(place)
                    file.write(part.data)

    def _publish(self, draft: Path, matrix: TiledMatrix) -> None:
        copy_permissions(self.target, draft)
        draft.replace(self.target)

    def _result(self) -> np.ndarray | None:
        try:
            return np.load(self.target, mmap_mode="r")
        except OSError as error:  # It is larger than ulimit -v allows, or the file system maps no files.
            warn(f"{self.name} is whole, but None is returned, since it cannot be mapped into memory: {error.strerror}")
            return None
