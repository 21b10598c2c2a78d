"""nearest_neighbors."""

from typing import BinaryIO

import numpy as np

from gpukern.checks import whole_number
from gpukern.devices import CpuDevice, Device, DeviceLike
from gpukern.errors import InputError, LimitError, warn
from gpukern.formats import Texts, name_cells, write_header, write_rows
from gpukern.jobs import TiledMatrix, best_of_rows
from gpukern.jobs.outputs import Output
from gpukern.report import counted, size_text
from gpukern.sequences import AlphabetLike, Sequences, SequencesLike
from gpukern.strings.kernels import Kernel
from gpukern.strings.matrix import DEFAULT_KERNEL, MatrixJob

_BYTES_PER_MATCH = 56  # In a heap, and in the copies that sorting makes.


class Neighbors(Output):
    """Keeps only each row's n best."""

    def __init__(self, n: int) -> None:
        self.n = whole_number("n", n, 1)

    def check(self, shape: tuple[int, int], dtype: np.dtype, host: CpuDevice) -> None:
        each, free = shape[0] * _BYTES_PER_MATCH, host.free_memory()
        if (n := min(self.n, shape[1])) * each > free:
            raise LimitError(
                f"{n:,} neighbours for each of {shape[0]:,} records take {size_text(n * each)}, and "
                f"{size_text(free)} of memory is free: n={free // each:,} would fit"
            )

    def compute(self, matrix: TiledMatrix, devices: list[Device]) -> tuple[np.ndarray, np.ndarray]:
        candidates = matrix.shape[1] - matrix.symmetric
        if candidates == 0:
            raise InputError("a single record has no neighbours; give more, or others to search")
        if candidates < self.n:
            warn(f"each record has only {counted(candidates, 'neighbour')}, not {self.n:,}")
        return best_of_rows(matrix, devices, min(self.n, candidates))


def nearest_neighbors(
    x: SequencesLike,
    y: SequencesLike | None = None,
    kernel: Kernel = DEFAULT_KERNEL,
    n: int = 10,
    normalize: bool = True,
    alphabet: AlphabetLike | None = None,
    device: DeviceLike = "auto",
    threads: int | None = None,
    method: str = "auto",
) -> tuple[np.ndarray, np.ndarray]:
    """For each record of x, the indices and values of its n best matches in y, or among the others of x.

    Both arrays are len(x) × n, best first, and ties go to the lowest index. The values are those of
    `kernel_matrix`, but the matrix is never held.
    """
    return MatrixJob.prepare(x, y, Neighbors(n), kernel, alphabet, normalize, None, device, threads, method).run()


def write_neighbors(
    stream: BinaryIO, x: Sequences, y: Sequences, index: np.ndarray, value: np.ndarray, separator: str = "\t"
) -> None:
    """A table with a line for each match. Names may repeat, so records are also numbered, from 1."""
    row_names, column_names = (name_cells(batch.names, separator) for batch in (x, y))
    records, ranks = np.indices(index.shape).reshape(2, -1)
    write_header(stream, "record", "name", "rank", "neighbor_record", "neighbor_name", "value", separator=separator)
    matches = index.ravel() + 1, Texts(column_names, index.ravel()), value.ravel()
    write_rows(stream, records + 1, Texts(row_names, records), ranks + 1, *matches, separator=separator)
