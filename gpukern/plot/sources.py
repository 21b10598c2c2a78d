"""What to draw from: a stored matrix, or one record of a file."""

from pathlib import Path
from typing import Any

import numpy as np

from gpukern.errors import InputError
from gpukern.formats import MATRIX_FORMAT, FilePath, read_labels
from gpukern.sequences import DNA, Sequences


def read_matrix(path: FilePath, labels: FilePath | None = None) -> tuple[Any, np.ndarray | None]:
    """A .npy or .zarr matrix, which stays on the disk, and its rows' labels if a file of them is given."""
    import zarr

    try:
        is_npy = Path(path).suffix.lower() == ".npy"
        matrix: Any = np.load(path, mmap_mode="r") if is_npy else zarr.open_array(str(path), mode="r")
        n, attributes = matrix.shape[0], getattr(matrix, "attrs", {})
    except (OSError, ValueError, EOFError, IndexError, AttributeError) as error:
        raise InputError(f"{path} is not a matrix that can be read: {error}") from None
    if about := attributes.get("gpukern"):
        MATRIX_FORMAT.upgraded(about)  # It refuses a newer version.
    # Labels are matched to records, so the rows become records with names and no letters.
    rows = Sequences(np.empty(0, np.uint8), np.zeros(n + 1, np.int64), DNA, attributes.get("row_names"))
    return matrix, None if labels is None else read_labels(labels, rows)


def choose_record(batch: Any, name: str) -> Any:
    """Of sequences or tracks, the record with this name or, if no record alone has it, with this number from 1."""
    named = batch.names.count(name)
    if named == 1:
        return batch[[batch.names.index(name)]]
    if name.isdecimal() and 1 <= int(name) <= len(batch):
        return batch[[int(name) - 1]]
    raise InputError(f"{named} records are named {name!r}; give one's name, or a number up to {len(batch):,}")
