"""kernel_matrix."""

from typing import Any

import numpy as np

from gpukern.devices import Array, CpuDevice, DeviceLike, choose_device
from gpukern.errors import InputError
from gpukern.jobs import compute_in_memory
from gpukern.jobs.memory import check_fits_memory
from gpukern.jobs.storing import VALUE_TYPES
from gpukern.sequences import Alphabet, AlphabetLike, SequencesLike, as_batches
from gpukern.strings.kernels import Kernel, Mismatch, as_kernel
from gpukern.strings.tiled import KernelMatrix

DEFAULT_KERNEL = Mismatch(5, 1)


def value_type(kernel: Kernel, alphabet: Alphabet, normalize: bool, dtype: Any) -> np.dtype:
    whole = not normalize and all(weight.denominator == 1 for weight in kernel.distance_weights(alphabet))
    if dtype is None:
        return np.dtype(np.int64 if whole else np.float64)
    allowed = VALUE_TYPES if whole else VALUE_TYPES[2:]
    try:
        return allowed[allowed.index(np.dtype(dtype))]
    except (TypeError, ValueError):
        reason = "" if whole else ", as the values are not whole numbers"
        raise InputError(
            f"dtype must be one of {', '.join(map(str, allowed))}{reason}; not {dtype}"
        ) from None


def kernel_matrix(
    x: SequencesLike,
    y: SequencesLike | None = None,
    kernel: Kernel = DEFAULT_KERNEL,
    alphabet: AlphabetLike | None = None,
    normalize: bool = False,
    dtype: Any = None,
    out: Any = None,
    device: DeviceLike = "auto",
    threads: int | None = None,
    method: str = "auto",
) -> Array:
    """The string kernel's value for each record of x with each of y, or of x if y is None.

    The result is exact int64, or float64 when it is normalised or the weights are not whole numbers.
    `normalize` divides K(a, b) by sqrt(K(a, a) K(b, b)). `out` is a NumPy array to fill, or a CuPy array, which
    keeps the result on the GPU. `method` forces "trie", "table" or "planes"; all give the same values.
    """
    kernel, host = as_kernel(kernel), CpuDevice(threads)
    rows, *others = as_batches(*([x] if y is None or y is x else [x, y]), alphabet=alphabet)
    columns = others[0] if others else None
    shape = len(rows), len(rows if columns is None else columns)
    dtype = value_type(
        kernel, rows.alphabet, normalize, getattr(out, "dtype", None) if dtype is None else dtype
    )
    if 0 in shape:
        raise InputError("there are no sequences")
    if out is None:
        check_fits_memory(shape, dtype, host)
    matrix = KernelMatrix(rows, columns, kernel, dtype, method, host)
    chosen = choose_device(device, threads, matrix.cpu_seconds() if device == "auto" else 0)
    if normalize:
        matrix.normalize(chosen)
    return compute_in_memory(matrix, chosen, out)
