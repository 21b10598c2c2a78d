"""A matrix as text, computed in bands of rows and formatted on all threads."""

import math
from collections.abc import Iterator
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
from gpukern.jobs.outputs.array import fill_arrays
from gpukern.jobs.outputs.base import Output, check_disk
from gpukern.jobs.tiles import Tile, spans
from gpukern.jobs.worker import Worker
from gpukern.report import progress

BAND_BYTES = 1 << 29


class PlainText(Output):
    """A line of values for each row."""

    separator = "\t"
    numbered = False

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
        with (
            writing(self.path, ".txt", ".tsv", ".csv", ".libsvm") as stream,
            progress(math.prod(matrix.shape), "matrix", " values") as bar,
        ):
            self._write_header(stream, matrix)
            # Half of the bar is for computing, of which one band of a symmetric matrix needs only a triangle.
            height = _band_height(matrix, devices)
            share = 1 if matrix.symmetric and height == matrix.shape[0] else 0.5
            workers = [Worker(matrix, device, lambda n: bar.update(n * share)) for device in devices]
            for rows, band in _bands(workers, height):
                write_rows(
                    stream, *self._heads(matrix, rows), band, separator=self.separator, numbered=self.numbered,
                    threads=devices[0].host.workers,
                )  # fmt: skip
                bar.update(band.size / 2)


def _band_height(matrix: TiledMatrix, devices: list[Device]) -> int:
    room = min(BAND_BYTES, devices[0].host.free_memory() // 4)
    return min(matrix.shape[0], max(1, room // (matrix.shape[1] * matrix.dtype.itemsize)))


def _bands(workers: list[Worker], height: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Each band's rows and their values, which the next band overwrites."""
    matrix = workers[0].matrix
    memory = np.empty(height * matrix.shape[1], matrix.dtype)
    for rows in spans(0, matrix.shape[0], height):
        band = Tile(rows, slice(0, matrix.shape[1]))
        values = memory[: band.size].reshape(band.shape)
        if matrix.symmetric and height < matrix.shape[0]:
            fill_arrays(workers, band.mirror, None, values)  # As columns, the band is indexed only once.
        else:
            fill_arrays(workers, band, values, values if matrix.symmetric else None)
        yield rows, values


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
