"""A matrix as text, computed in bands of rows and formatted on all threads."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from gpukern.devices import CpuDevice, Device
from gpukern.errors import InputError
from gpukern.files import FilePath, table_cell, writing
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.memory import fill_arrays
from gpukern.jobs.output import Output, check_disk
from gpukern.jobs.tiles import Tile, spans
from gpukern.jobs.worker import Worker
from gpukern.report import progress
from gpukern.sequences import offsets_of
from gpukern.tables.digits import rows_as_text

BAND_BYTES = 1 << 29
_PIECE_VALUES = 1 << 17  # Formatted at once, by one thread.


class PlainText(Output):
    """A line of values for each row."""

    separator = "\t"
    numbered = False

    def __init__(self, path: FilePath) -> None:
        self.path = path

    def check(self, shape: tuple[int, int], dtype: np.dtype, host: CpuDevice) -> None:
        path = Path(self.path)
        is_file = self.path != "-" and path.parent.is_dir() and (path.is_file() or not path.exists())
        if is_file and path.suffix != ".gz":
            shortest = len("0.0 " if dtype.kind == "f" else "0 ") + self.numbered * len(str(shape[1]))
            check_disk(path, shape, dtype, math.prod(shape) * shortest)

    def _header(self, matrix: TiledMatrix) -> str:
        return ""

    def _heads(self, matrix: TiledMatrix) -> Sequence[str]:
        """What precedes each row's values."""
        return [""] * matrix.shape[0]

    def compute(self, matrix: TiledMatrix, devices: list[Device]) -> None:
        heads = [head.encode() for head in self._heads(matrix)]
        joined, offsets = np.frombuffer(b"".join(heads), np.uint8), offsets_of(map(len, heads))

        def as_text(values: np.ndarray, first_row: int) -> tuple[np.ndarray, int]:
            own = offsets[first_row : first_row + len(values) + 1]
            text = rows_as_text(values, joined, own, self.separator, self.numbered)
            return text, values.size

        def write(leave: int) -> None:
            while len(pieces) > leave:
                text, n_values = pieces.popleft().result()
                stream.write(text.data)
                bar.update(n_values / 2)

        threads, pieces = devices[0].host.workers, deque[Future[tuple[np.ndarray, int]]]()
        with (
            writing(self.path) as stream,
            progress(math.prod(matrix.shape), "matrix", " values") as bar,
            ThreadPoolExecutor(threads) as pool,
        ):
            stream.write(self._header(matrix).encode())
            # Half of the bar is for computing, of which one band of a symmetric matrix needs only a triangle.
            height = _band_height(matrix, devices)
            share = 1 if matrix.symmetric and height == matrix.shape[0] else 0.5
            workers = [Worker(matrix, device, lambda n: bar.update(n * share)) for device in devices]
            for first_row, band in _bands(workers, height):
                for rows in spans(0, len(band), max(1, _PIECE_VALUES // matrix.shape[1])):
                    pieces.append(pool.submit(as_text, band[rows], first_row + rows.start))
                    write(leave=2 * threads)
                write(leave=0)


def _band_height(matrix: TiledMatrix, devices: list[Device]) -> int:
    room = min(BAND_BYTES, devices[0].host.free_memory() // 4)
    return min(matrix.shape[0], max(1, room // (matrix.shape[1] * matrix.dtype.itemsize)))


def _bands(workers: list[Worker], height: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each band's first row and its values, which the next band overwrites."""
    matrix = workers[0].matrix
    memory = np.empty(height * matrix.shape[1], matrix.dtype)
    for rows in spans(0, matrix.shape[0], height):
        band = Tile(rows, slice(0, matrix.shape[1]))
        values = memory[: band.size].reshape(band.shape)
        if matrix.symmetric and height < matrix.shape[0]:
            fill_arrays(workers, band.mirror, None, values)  # As columns, the band is indexed only once.
        else:
            fill_arrays(workers, band, values, values if matrix.symmetric else None)
        yield rows.start, values


class Table(PlainText):
    """TSV or CSV, with the records' names above and beside the values."""

    def __init__(self, path: FilePath, separator: str) -> None:
        self.path, self.separator = path, separator

    def _header(self, matrix: TiledMatrix) -> str:
        names = matrix.inputs()[1].names
        return self.separator.join(["name", *(table_cell(name, self.separator) for name in names)]) + "\n"

    def _heads(self, matrix: TiledMatrix) -> list[str]:
        return [table_cell(name, self.separator) + self.separator for name in matrix.inputs()[0].names]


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
            raise InputError(
                f"LIBSVM's labels must be finite numbers, such as 1 and -1; these are {examples}"
            )

    def check(self, shape: tuple[int, int], dtype: np.dtype, host: CpuDevice) -> None:
        if self.labels.shape != shape[:1]:
            raise InputError(
                f"the labels have the shape {self.labels.shape}, but there are {shape[0]:,} rows"
            )
        super().check(shape, dtype, host)

    def _heads(self, matrix: TiledMatrix) -> list[str]:
        return [f"{label} 0:{serial} " for serial, label in enumerate(self.labels.tolist(), 1)]
