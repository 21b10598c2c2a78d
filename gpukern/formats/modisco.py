"""The files that TF-MoDISco takes: a NumPy archive of one array, arr_0, of records × letters × positions."""

import contextlib
import zipfile
from collections.abc import Callable, Iterator

import numpy as np

from gpukern.formats.saving import writing
from gpukern.formats.text import FilePath


@contextlib.contextmanager
def writing_modisco(
    path: FilePath, shape: tuple[int, int, int], dtype: type
) -> Iterator[Callable[[np.ndarray], object]]:
    """A function that appends records, given as letters of the batch × the alphabet. None need be kept in memory."""
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    with (
        writing(path, ".npz") as stream,
        zipfile.ZipFile(stream, "w") as archive,
        archive.open("arr_0.npy", "w", force_zip64=True) as member,
    ):
        np.lib.format.write_array_header_1_0(member, header)
        yield lambda rows: member.write(
            np.ascontiguousarray(rows.reshape(-1, shape[2], shape[1]).mT, dtype).data.cast("B")
        )
