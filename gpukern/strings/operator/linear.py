"""kernel_operator: a string kernel's matrix as a SciPy LinearOperator."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from gpukern.checks import whole_number
from gpukern.devices import CpuDevice, DeviceLike
from gpukern.errors import InputError
from gpukern.process import ProcessLock
from gpukern.sequences import AlphabetLike, SequencesLike
from gpukern.strings.kernels import DEFAULT_KERNEL, Kernel
from gpukern.strings.operator.base import Product
from gpukern.strings.operator.planner import Choice, prepare_product
from gpukern.strings.problem import Problem


class KernelOperator(LinearOperator):
    """A string kernel's matrix, as `kernel_operator` gives it. A pickle holds the sequences, not the index."""

    def __init__(self, problem: Problem, choice: Choice, product: Product | None = None) -> None:
        super().__init__(np.dtype(np.float64), problem.shape)
        self._problem, self._choice, self._product = problem, choice, product
        self._lock = ProcessLock()
        self._transposed: KernelOperator | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._problem, self._choice)

    def __repr__(self) -> str:
        return f"<KernelOperator: {self.shape[0]:,} × {self.shape[1]:,}, {self._problem}>"

    def _matmat(self, vectors: Any) -> np.ndarray:
        vectors = vectors.toarray() if hasattr(vectors, "toarray") else np.asarray(vectors)
        if np.iscomplexobj(vectors):
            return self._matmat(vectors.real) + 1j * self._matmat(vectors.imag)
        if not np.isfinite(vectors).all():
            raise InputError("the vector holds a value that is infinite or NaN")
        if vectors.size == 0:
            return np.zeros((self.shape[0], 0))
        with self._lock:
            self._product = self._product or prepare_product(self._problem, self._choice)
            device = self._product.device
            with device.active():
                return device.download(self._product.times(device.upload(vectors.astype(np.float64, copy=False))))

    def _adjoint(self) -> "KernelOperator":
        if self._problem.symmetric:
            return self
        if self._transposed is None:
            self._transposed = KernelOperator(self._problem.transposed(), self._choice)
        return self._transposed

    _transpose = _adjoint


def kernel_operator(
    x: SequencesLike,
    y: SequencesLike | None = None,
    kernel: Kernel = DEFAULT_KERNEL,
    normalize: bool = False,
    alphabet: AlphabetLike | None = None,
    device: DeviceLike = "auto",
    threads: int | None = None,
    method: str = "auto",
    products: int = 100,
    gamma: float | None = None,
) -> KernelOperator:
    """The matrix that `kernel_matrix` would give, as a float64 SciPy `LinearOperator`.

    A product mostly takes time and memory linear in the number of letters. `products` is about how many vectors
    will be multiplied, which tells the planner how much preparing is worth. `method` forces "table", "cover",
    "masks", "matrix" or "tiles". With `gamma` only the last two can be used, and the time grows as records squared.
    """
    choice = Choice(device, whole_number("products", products, 1), method)
    product = prepare_product(Problem.from_user(kernel, x, y, alphabet, CpuDevice(threads)), choice, normalize, gamma)
    return KernelOperator(product.problem, choice, product)
