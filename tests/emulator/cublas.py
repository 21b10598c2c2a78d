"""cuBLAS's int8 product, under the rules that its manual gives for the tensor cores."""

import ctypes

import numpy as np

from tests.emulator.storage import KernelFault, bytes_from, current
from tests.emulator.streams import current_stream

CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
CUBLAS_POINTER_MODE_HOST = 0
CUBLAS_COMPUTE_32I = 72
CUBLAS_GEMM_DEFAULT = -1
_INT8, _INT32 = 3, 10


def get_handle():
    return current.index


def setPointerMode(handle, mode):
    assert mode == CUBLAS_POINTER_MODE_HOST


def _columns(address, dtype, count, length, pitch):
    """A matrix of `count` columns, each as a row."""
    assert address % 4 == pitch % 4 == length % 4 == 0 and 0 < length <= pitch < 2**31 and 0 < count < 2**31
    block, size = bytes_from(address), np.dtype(dtype).itemsize
    if ((count - 1) * pitch + length) * size > len(block):
        raise KernelFault("gemmEx: a matrix ends outside its allocation")
    return np.ndarray((count, length), dtype, block, strides=(pitch * size, size))


def gemmEx(handle, transa, transb, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, compute, algo):
    assert (handle, transa, transb) == (current.index, CUBLAS_OP_T, CUBLAS_OP_N)
    assert (a_type, b_type, c_type, compute, algo) == (_INT8, _INT8, _INT32, CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT)
    alpha, beta = (ctypes.c_int32.from_address(address).value for address in (alpha, beta))
    assert alpha == 1 and beta in (0, 1)
    current_stream().start_work()
    a, b, c = _columns(a, np.int8, m, k, lda), _columns(b, np.int8, n, k, ldb), _columns(c, np.int32, n, m, ldc)
    product = (b.astype(float) @ a.astype(float).T).astype(np.int64) + beta * c  # Exact: the sums are below 2^45.
    if (product.astype(np.int32) != product).any():
        raise KernelFault("gemmEx: a sum does not fit in int32")
    c[...] = product
