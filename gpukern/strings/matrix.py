"""kernel_matrix: checking its arguments, and choosing the devices."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, CpuDevice, Device, DeviceLike
from gpukern.errors import InputError
from gpukern.jobs import VALUE_TYPES, Output, choose_output
from gpukern.sequences import AlphabetLike, SequencesLike
from gpukern.strings.diagonal import checked_gamma, normalized
from gpukern.strings.kernels import DEFAULT_KERNEL, Kernel
from gpukern.strings.problem import Problem
from gpukern.strings.tiled import KernelMatrix


def _value_type(problem: Problem, normalize: bool, dtype: Any) -> np.dtype:
    whole = problem.is_whole and not normalize
    if dtype is None:
        return np.dtype(np.int64 if whole else np.float64)
    allowed = VALUE_TYPES if whole else VALUE_TYPES[2:]
    try:
        return allowed[allowed.index(np.dtype(dtype))]
    except (TypeError, ValueError):
        reason = "" if whole else ", as the values are not whole numbers"
        raise InputError(f"dtype must be one of {', '.join(map(str, allowed))}{reason}; not {dtype}") from None


class MatrixJob(NamedTuple):
    """A string-kernel matrix whose arguments have been checked, with its devices and its output."""

    matrix: KernelMatrix
    devices: list[Device]
    output: Output

    @classmethod
    def prepare(
        cls, x: SequencesLike, y: SequencesLike | None, output: Output, kernel: Kernel, *,
        alphabet: AlphabetLike | None = None, normalize: bool = False, dtype: Any = None,
        device: DeviceLike = "auto", threads: int | None = None, method: str = "auto", gamma: float | None = None,
    ) -> "MatrixJob":  # fmt: skip
        normalize = checked_gamma(gamma) is not None or normalize
        problem = Problem.from_user(kernel, x, y, alphabet, CpuDevice(threads))
        dtype = _value_type(problem, normalize, output.dtype if dtype is None else dtype)
        output.check(problem.shape, dtype, problem.host)
        matrix = KernelMatrix(problem, dtype, method)
        devices = output.choose_devices(device, threads, matrix.seconds)
        if normalize:
            matrix = KernelMatrix(normalized(problem, devices[0], gamma), dtype, method)
        return cls(matrix, devices, output)

    def run(self) -> Any:
        return self.output.compute(self.matrix, self.devices)

    def summary(self) -> str:
        problem = self.matrix.problem
        inputs = " against ".join(side.batch.summary() for side in problem.sides)
        devices = self.output.where(self.devices)
        return f"by {problem} for {inputs}, on {devices}"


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
    labels: Any = None,
    client: Any = None,
    gamma: float | None = None,
) -> Array:
    """The string kernel's value for each record of x with each of y, or of x if y is None.

    The result is exact int64, or float64 when it is normalised or the weights are not whole numbers.
    `normalize` divides K(a, b) by sqrt(K(a, a) K(b, b)). `gamma` normalises too, and turns each quotient q into
    the RBF exp(gamma (q − 1)). `method` forces "trie", "table", "dense" or "planes"; all give the same values.

    `out` is a NumPy array to fill, a CuPy array, which keeps the result on the GPU, or a path. A .npy or .zarr
    path may be larger than the memory, resumes if it was interrupted, and is returned opened for reading. For
    .tsv, .csv, .txt and .libsvm, which needs `labels`, None is returned. With `client`, a Dask client or a
    scheduler's address, the cluster's workers compute a .zarr output, each on its own `device`.
    """
    output = choose_output(out, labels, client)
    job = MatrixJob.prepare(
        x, y, output, kernel, alphabet=alphabet, normalize=normalize, dtype=dtype, device=device, threads=threads,
        method=method, gamma=gamma,
    )  # fmt: skip
    return job.run()
