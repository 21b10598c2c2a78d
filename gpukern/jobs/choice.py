"""Turning `out=` into an output."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from gpukern.errors import InputError
from gpukern.jobs.memory import GivenArray, NewArray
from gpukern.jobs.output import Output

_TEXT_SUFFIXES = ".tsv", ".csv", ".libsvm", ".txt"


def choose_output(out: Any, labels: Any = None, client: Any = None) -> Output:
    """The output for None, an array, a path whose suffix names the format, or "-" for standard output."""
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
        from gpukern.jobs.npy import NpyFile

        return NpyFile(out)
    if client is not None:
        from gpukern.jobs.cluster import ClusterArray

        return ClusterArray(out, client)
    if suffix == ".zarr":
        from gpukern.jobs.chunks import ZarrArray

        return ZarrArray(out)
    from gpukern.jobs.text import Libsvm, PlainText, Table

    if suffix == ".libsvm":
        return Libsvm(out, labels)
    return PlainText(out) if suffix == ".txt" else Table(out, "," if suffix == ".csv" else "\t")


def _format_of(path: str, labels: Any) -> str:
    suffix = Path(path.removesuffix(".gz")).suffix.lower()
    if suffix in _TEXT_SUFFIXES or (suffix in (".npy", ".zarr") and not path.endswith(".gz")):
        return suffix
    if path == "-" or Path(path).is_fifo() or Path(path).is_char_device():
        return ".txt" if labels is None else ".libsvm"
    raise InputError(
        f"cannot tell the format of {path!r}: end the name in .npy or .zarr, or for text in "
        f"{', '.join(_TEXT_SUFFIXES)}, with or without .gz"
    )
