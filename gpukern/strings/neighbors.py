"""nearest_neighbors: each row's best matches, as an output that never holds the matrix."""

from typing import BinaryIO

import numpy as np

from gpukern.checks import check_room, whole_number
from gpukern.devices import CpuDevice, Device, DeviceLike
from gpukern.errors import InputError, warn
from gpukern.formats import TABLES, FilePath, Texts, name_cells, separator_of, write_header, write_rows, writing
from gpukern.jobs import Output, TiledMatrix, best_of_rows
from gpukern.report import counted, logger
from gpukern.sequences import AlphabetLike, SequencesLike
from gpukern.strings.kernels import DEFAULT_KERNEL, Kernel
from gpukern.strings.matrix import MatrixJob

_BYTES_PER_MATCH = 56  # In a heap, and in the copies that sorting makes.


class _Neighbors(Output):
    """Keeps only each row's n best."""

    def __init__(self, n: int) -> None:
        self.n = whole_number("n", n, 1)

    def check(self, shape: tuple[int, int], dtype: np.dtype, host: CpuDevice) -> None:
        n, each = min(self.n, shape[1]), shape[0] * _BYTES_PER_MATCH
        what = f"{n:,} neighbours for each of {shape[0]:,} records"
        check_room(host, n * each, what, lambda free: f"n={free // each:,} would fit")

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
    out: FilePath | None = None,
    gamma: float | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """For each record of x, the indices and values of its n best matches in y, or among the others of x.

    Both arrays are len(x) × n, best first, and ties go to the lowest index. The values are those of
    `kernel_matrix`, but the matrix is never held. With `out`, a .tsv or .csv path or "-" for standard output,
    the matches are also written there. `gamma` changes the values, and keeps the normalised order.
    """
    job = MatrixJob.prepare(
        x, y, _Neighbors(n), kernel, alphabet=alphabet, normalize=normalize, device=device, threads=threads,
        method=method, gamma=gamma,
    )  # fmt: skip
    if out is None:
        return job.run()
    with writing(out, *TABLES) as stream:
        index, value = job.run()
        _write_table(stream, job.matrix, index, value, separator_of(out))
    logger.info("found %s each %s", counted(index.shape[1], "neighbour"), job.summary())
    return index, value


def _write_table(stream: BinaryIO, matrix: TiledMatrix, index: np.ndarray, value: np.ndarray, separator: str) -> None:
    """A line for each match. Names may repeat, so records are also numbered, from 1."""
    row_names, column_names = (name_cells(batch.names, separator) for batch in matrix.inputs())
    records, ranks = np.indices(index.shape).reshape(2, -1)
    write_header(stream, "record", "name", "rank", "neighbor_record", "neighbor_name", "value", separator=separator)
    matches = index.ravel() + 1, Texts(column_names, index.ravel()), value.ravel()
    write_rows(stream, records + 1, Texts(row_names, records), ranks + 1, *matches, separator=separator)
