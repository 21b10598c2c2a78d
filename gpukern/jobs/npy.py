"""A matrix as a .npy file.

It is written with system calls and not mapped: a mapping turns a full disk into a crash, and is slower.
"""

import errno
import io
import math
import os
from pathlib import Path

import numpy as np
import psutil

from gpukern.errors import InputError
from gpukern.jobs.blocks import Piece
from gpukern.jobs.disk import DiskOutput
from gpukern.jobs.grid import Grid
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.resume import flush

# A mirror image lands in short runs all over the file. This is what a byte then costs more than in whole rows.
_SCATTER_SECONDS = 0.5e-9


def _header(matrix: TiledMatrix) -> bytes:
    stream = io.BytesIO()
    fields = {"descr": matrix.dtype.str, "fortran_order": False, "shape": matrix.shape}
    np.lib.format.write_array_header_1_0(stream, fields)
    return stream.getvalue()


def _file_size(matrix: TiledMatrix) -> int:
    return len(_header(matrix)) + math.prod(matrix.shape) * matrix.dtype.itemsize


class NpyFile(DiskOutput):
    least_width = 2048  # Each row of a block is one system call.

    def _check_replaceable(self) -> None:
        if not self.target.is_file():
            raise InputError(f"cannot write {self.name}: it is a folder, a pipe or a device")

    def _least_bytes(self, n_bytes: int) -> int:
        return n_bytes

    def _create(self, draft: Path, matrix: TiledMatrix, grid: Grid) -> None:
        # In append mode, the C library does not imitate reserving space by writing the whole file.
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

    def _write(self, draft: Path, pieces: list[Piece]) -> None:
        with open(draft, "r+b", buffering=0) as file:
            np.lib.format.read_magic(file)
            (_, n_columns), _, dtype = np.lib.format.read_array_header_1_0(file)
            start, descriptor, step = file.tell(), file.fileno(), n_columns * dtype.itemsize
            for tile, values in pieces:
                first = start + tile.rows.start * step + tile.columns.start * dtype.itemsize
                if tile.shape[1] == n_columns:
                    values = values.reshape(1, -1)
                for i, row in enumerate(values.view(np.uint8)):
                    written = os.pwrite(descriptor, row, first + i * step)
                    while written < len(row):
                        written += os.pwrite(descriptor, row[written:], first + i * step + written)

    def _flush(self, draft: Path, matrix: TiledMatrix, written: np.ndarray) -> None:
        flush(draft)
        # The cache cannot keep a file this large. Reusing its pages is faster, and spares other programs' files.
        if _file_size(matrix) > psutil.virtual_memory().total // 4 and hasattr(os, "posix_fadvise"):
            n_rows = int(np.argmin(np.append(written.all(axis=1), False))) * Grid(matrix.shape, False).side
            with open(draft, "rb") as file:
                n_bytes = 1 + n_rows * matrix.shape[1] * matrix.dtype.itemsize
                os.posix_fadvise(file.fileno(), 0, n_bytes, os.POSIX_FADV_DONTNEED)

    def _mirroring_pays(self, matrix: TiledMatrix, seconds: float) -> bool:
        return seconds > _file_size(matrix) * _SCATTER_SECONDS

    def _publish(self, draft: Path, matrix: TiledMatrix) -> np.ndarray:
        if self.target.exists():
            draft.chmod(self.target.stat().st_mode)
        draft.replace(self.target)
        return np.load(self.target, mmap_mode="r")
