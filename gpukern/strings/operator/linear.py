"""kernel_operator."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from gpukern.checks import whole_number
from gpukern.devices import CpuDevice, DeviceLike
from gpukern.errors import InputError
from gpukern.process import ProcessLock
from gpukern.sequences import AlphabetLike, Sequences, SequencesLike
from gpukern.strings.diagonal import normalized
from gpukern.strings.kernels import Kernel
from gpukern.strings.matrix import DEFAULT_KERNEL
from gpukern.strings.operator.base import Product
from gpukern.strings.operator.planner import device_for, make_product
from gpukern.strings.problem import Problem


class KernelOperator(LinearOperator):
    """A string kernel's matrix, as `kernel_operator` gives it. A pickle holds the sequences, not the index."""

    def __init__(
        self, x: Sequences, y: Sequences | None, kernel: Kernel, scales: tuple[np.ndarray, np.ndarray],
        device: DeviceLike, threads: int | None, method: str, products: int, ready: Product | None = None,
    ) -> None:  # fmt: skip
        super().__init__(np.dtype(np.float64), (len(x), len(x if y is None else y)))
        self.x, self.y, self.kernel = x, y, kernel
        self._scales, self._options = scales, (device, threads, method, products)
        self._product, self._lock = ready, ProcessLock()
        self._transposed: KernelOperator | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.x, self.y, self.kernel, self._scales, *self._options)

    def __repr__(self) -> str:
        return f"<KernelOperator: {self.shape[0]:,} × {self.shape[1]:,}, {self.kernel!r}>"

    def _prepared(self) -> Product:
        if self._product is None:
            device, threads, method, products = self._options
            problem = Problem.of(self.kernel, self.x, self.y, CpuDevice(threads))
            chosen = device_for(problem, device, products)
            with chosen.active():
                self._product = make_product(problem, chosen, products, method)
        return self._product

    def _matmat(self, vectors: Any) -> np.ndarray:
        vectors = vectors.toarray() if hasattr(vectors, "toarray") else np.asarray(vectors)
        if np.iscomplexobj(vectors):
            return self._matmat(vectors.real) + 1j * self._matmat(vectors.imag)
        if not np.isfinite(vectors).all():
            raise InputError("the vector holds a value that is infinite or NaN")
        if vectors.size == 0:
            return np.zeros((self.shape[0], 0))
        with self._lock:
            product = self._prepared()
            with product.device.active():
                sums = product.times_columns(product.device.upload(vectors * self._scales[1][:, None]))
                return product.device.download(sums) * self._scales[0][:, None]

    def _adjoint(self) -> "KernelOperator":
        if self.y is None:
            return self
        if self._transposed is None:
            self._transposed = KernelOperator(self.y, self.x, self.kernel, self._scales[::-1], *self._options)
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
) -> KernelOperator:
    """The matrix that `kernel_matrix` would give, as a float64 SciPy `LinearOperator`.

    A product mostly takes time and memory linear in the number of letters. `products` is about how many vectors
    will be multiplied, which tells the planner how much preparing is worth. `method` forces "table", "masks",
    "matrix" or "tiles".
    """
    products = whole_number("products", products, 1)
    problem = Problem.from_user(kernel, x, y, alphabet, CpuDevice(threads))
    chosen = device_for(problem, device, products)
    scales = (normalized(problem, chosen) if normalize else problem).scales
    with chosen.active():
        ready = make_product(problem, chosen, products, method)
    rows, columns = problem.x.batch, None if problem.symmetric else problem.y.batch
    return KernelOperator(rows, columns, problem.kernel, scales, device, threads, method, products, ready)
