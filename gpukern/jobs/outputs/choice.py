"""Turning `out=` into an output."""

import importlib
import os
import sys
from typing import Any

import numpy as np

from gpukern.errors import InputError
from gpukern.formats import COMPRESSIONS, is_stream, output_format, separator_of, split_suffix
from gpukern.jobs.outputs.array import GivenArray, NewArray
from gpukern.jobs.outputs.base import Output

_FORMATS = ".npy", ".zarr", ".tsv", ".csv", ".libsvm", ".txt"


def choose_output(out: Any, labels: Any = None, client: Any = None, reopen: bool = True) -> Output:
    """The output for None, an array, a path whose suffix names the format, or "-" for standard output.

    With `reopen`, a finished .npy or .zarr file is returned, open for reading.
    """
    is_path = isinstance(out, str | os.PathLike)
    suffix = _format_of(os.fspath(out), labels) if is_path else None
    if labels is not None and suffix != ".libsvm":
        raise InputError("labels are written only in LIBSVM's format; name the output .libsvm")
    if client is not None and suffix != ".zarr":
        raise InputError("a cluster writes only Zarr, whose chunks are safe from many machines; name the output .zarr")
    if out is None:
        return NewArray()
    if isinstance(out, np.ndarray) or (hasattr(type(out), "__cuda_array_interface__") and hasattr(out, "get")):
        return GivenArray(out)
    if not is_path:
        raise InputError(f"out must be a NumPy array, a CuPy array or a path, not {type(out).__name__}")

    # A matrix in memory is spared these imports.
    if suffix == ".npy":
        from gpukern.jobs.outputs.npy import NpyFile

        return NpyFile(out, reopen)
    if suffix == ".zarr" and not reopen:
        _import_zarr_alone()
    if client is not None:
        from gpukern.jobs.outputs.dask import ClusterArray

        return ClusterArray(out, reopen, client)
    if suffix == ".zarr":
        from gpukern.jobs.outputs.zarr import ZarrArray

        return ZarrArray(out, reopen)
    from gpukern.jobs.outputs.text import Libsvm, PlainText, Table

    if suffix == ".libsvm":
        return Libsvm(out, labels)
    return PlainText(out) if suffix == ".txt" else Table(out, separator_of(out))


def _import_zarr_alone() -> None:
    """Zarr imports CuPy, which takes longer than a small job, for GPU buffers that only a reader could want."""
    if "cupy" not in sys.modules:
        sys.modules["cupy"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("zarr")
        finally:
            del sys.modules["cupy"]


def _format_of(path: str, labels: Any) -> str:
    suffix = split_suffix(path)[0]
    if suffix in _FORMATS:
        return output_format(path, suffix)
    if is_stream(path):
        return output_format(path, ".txt" if labels is None else ".libsvm")
    raise InputError(
        f"cannot tell the format of {path!r}: end the name in one of {', '.join(_FORMATS)}. "
        f"Text may be compressed as {', '.join(COMPRESSIONS)}"
    )
