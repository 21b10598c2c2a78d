"""The files that `gpukern plot` draws from."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gpukern.errors import InputError
from gpukern.formats import MATRIX_FORMAT, read_labels
from gpukern.sequences import DNA, Sequences
from gpukern.strings import Kernel


def read_source(
    path: str, kernel: Kernel | None, read: Callable[[str], Sequences], labels: str | None
) -> tuple[Any, Any]:
    """The sequences that `read` gives or a stored matrix, and the records' labels if there is a file of them."""
    suffix = Path(path).suffix.lower()
    if (kernel is None) != (suffix in (".npy", ".zarr")):
        raise InputError("give a sequence file with a kernel's options, such as -k 8 -m 1, or a .npy or .zarr without")
    if kernel is not None:
        batch = read(path)
        return batch, labels and read_labels(labels, batch)
    import zarr

    try:
        matrix: Any = np.load(path, mmap_mode="r") if suffix == ".npy" else zarr.open_array(path, mode="r")
        n, names = matrix.shape[0], getattr(matrix, "attrs", {}).get("row_names")
    except (OSError, ValueError, EOFError, IndexError, AttributeError) as error:
        raise InputError(f"{path} is not a matrix that can be read: {error}") from None
    if about := getattr(matrix, "attrs", {}).get("gpukern"):
        MATRIX_FORMAT.upgraded(about)  # It refuses a newer version.
    records = Sequences(np.empty(0, np.uint8), np.zeros(n + 1, np.int64), DNA, names)
    return matrix, labels and read_labels(labels, records)


def choose_record(batch: Sequences, wanted: str | None, path: str) -> Sequences:
    """The record with this name or, if no record alone has it, this number from 1."""
    if not wanted:
        return batch[:1]
    named = batch.names.count(wanted)
    if named == 1:
        return batch[[batch.names.index(wanted)]]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(batch):
        return batch[[int(wanted) - 1]]
    raise InputError(f"{path}: {named} records are named {wanted!r}; give one's name, or a number up to {len(batch):,}")
