"""A matrix as text, computed in bands of rows and formatted on all threads."""

import math
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gpukern.devices import CpuDevice, Device
from gpukern.errors import InputError
from gpukern.formats import (
    Column,
    FilePath,
    Texts,
    is_stream,
    name_cells,
    split_suffix,
    write_header,
    write_rows,
    writing,
)
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.outputs.base import Output, check_disk
from gpukern.jobs.storing import ArrayWriter, rows_writer
from gpukern.jobs.team import Team
from gpukern.jobs.tiles import Tile
from gpukern.sequences import slices

BAND_BYTES = 1 << 29


class PlainText(Output):
    """A line of values for each row."""

    separator = "\t"
    numbered = False  # Each value follows its column's number and a colon.

    def __init__(self, path: FilePath) -> None:
        self.path = path

    def check(self, shape: tuple[int, int], dtype: np.dtype, host: CpuDevice) -> None:
        path = Path(self.path)
        if not is_stream(self.path) and path.parent.is_dir() and not split_suffix(path)[1]:
            shortest = len("0.0 " if dtype.kind == "f" else "0 ") + self.numbered * len(str(shape[1]))
            check_disk(path, shape, dtype, math.prod(shape) * shortest)

    def _write_header(self, stream: BinaryIO, matrix: TiledMatrix) -> None:
        pass

    def _heads(self, matrix: TiledMatrix, rows: slice) -> list[Column]:
        """What precedes these rows' values."""
        return []

    def compute(self, matrix: TiledMatrix, devices: list[Device]) -> None:
        (n_rows, n_columns), host = matrix.shape, devices[0].host
        room = min(BAND_BYTES, host.free_memory() // 4)
        height = min(n_rows, max(1, room // (n_columns * matrix.dtype.itemsize)))
        memory = np.empty((height, n_columns), matrix.dtype)
        lower = matrix.symmetric and height == n_rows
        steps = matrix.whole.n_computed(lower) + matrix.whole.size  # The bar counts the computing and the writing.
        with writing(self.path, ".txt", ".tsv", ".csv", ".libsvm") as stream, Team(matrix, devices, steps) as team:
            self._write_header(stream, matrix)
            for rows in slices(0, n_rows, height):
                band, values = Tile(rows, slice(0, n_columns)), memory[: rows.stop - rows.start]
                writer = ArrayWriter(band, values, values) if lower else rows_writer(matrix, band, values)
                team.scan(writer.part, writer)
                columns = *self._heads(matrix, rows), values
                write_rows(stream, *columns, separator=self.separator, numbered=self.numbered, threads=host.workers)
                team.bar.update(band.size)


class Table(PlainText):
    """TSV or CSV, with the records' names above and beside the values."""

    def __init__(self, path: FilePath, separator: str) -> None:
        self.path, self.separator = path, separator

    def _write_header(self, stream: BinaryIO, matrix: TiledMatrix) -> None:
        write_header(stream, "name", *matrix.inputs()[1].names, separator=self.separator)

    def _heads(self, matrix: TiledMatrix, rows: slice) -> list[Column]:
        names = name_cells(matrix.inputs()[0].names[rows], self.separator)
        return [Texts(names, np.arange(len(names)))]


class Libsvm(PlainText):
    """LIBSVM's precomputed format: a label, the row's serial number as column 0, and every value."""

    separator = " "
    numbered = True

    def __init__(self, path: FilePath, labels: Any) -> None:
        if labels is None:
            raise InputError("LIBSVM's format needs a label for each row; give labels (--labels FILE)")
        self.path, self.labels = path, np.asarray(labels)
        if self.labels.dtype == bool:
            self.labels = self.labels.astype(int)
        if self.labels.dtype.kind not in "iuf" or not np.isfinite(self.labels).all():
            examples = ", ".join(map(repr, list(dict.fromkeys(self.labels.ravel().tolist()))[:3]))
            raise InputError(f"LIBSVM's labels must be finite numbers, such as 1 and -1; these are {examples}")

    def check(self, shape: tuple[int, int], dtype: np.dtype, host: CpuDevice) -> None:
        if self.labels.shape != shape[:1]:
            raise InputError(f"the labels have the shape {self.labels.shape}, but there are {shape[0]:,} rows")
        super().check(shape, dtype, host)

    def _heads(self, matrix: TiledMatrix, rows: slice) -> list[Column]:
        labels = list(map(str, self.labels[rows].tolist()))
        return [Texts(labels, np.arange(len(labels))), np.arange(rows.start, rows.stop) + 1]
