"""A CUDA GPU as a device: CuPy arrays, and the one launcher of the CUDA kernels."""

import functools
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import cuda_source, cuda_transfers
from gpukern.devices.cuda_source import DTYPES, Parameter
from gpukern.devices.device import Array, CpuDevice, Device
from gpukern.devices.operation import Operation

_DEFAULT_SHARED_BYTES = 48 * 1024
_CUDA_R_8I, _CUDA_R_32I = 3, 10  # Values of cudaDataType. CuPy has no name for the second.
_ZERO_AND_ONE = np.array([0, 1], np.int32)  # cuBLAS takes its factors by address.


@functools.cache
def _compiled(cupy: Any, index: int, operation: Operation, variant: tuple[tuple[str, Any], ...]) -> Any:
    """A variant's CUDA kernel for GPU `index`, which must be the current one."""
    for declared in operation.variants:
        # Only absent arrays leave a type unsettled, and then any will do.
        if {key: value for key, value in declared.items() if key[0].isupper()} | dict(variant) == declared:
            return cupy.RawKernel(cuda_source.source(operation, declared), operation.name, options=cuda_source.OPTIONS)
    raise TypeError(f"{operation.name} does not declare the variant {dict(variant)}")


class CudaDevice(Device):
    kind = "cuda"

    def __init__(self, cupy: Any, index: int, host: CpuDevice) -> None:
        self.xp, self.index, self.host = cupy, index, host
        self.name = f"cuda:{index}"
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.description = properties["name"].decode()
        self.capability = (properties["major"], properties["minor"])
        self.workers = properties["multiProcessorCount"]
        self.shared_bytes = properties["sharedMemPerBlockOptin"]

    def active(self) -> AbstractContextManager[Any]:
        return self.xp.cuda.Device(self.index)

    def upload(self, array: Array) -> Array:
        with self.active():
            if isinstance(array, np.ndarray):
                return cuda_transfers.upload(self.xp, array, self.host)
            return self.xp.asarray(array, order="C")

    def download(self, array: Array) -> np.ndarray:
        with self.active():
            return array.get()

    @cached_property
    def _copy_stream(self) -> Any:
        return self.xp.cuda.Stream(non_blocking=True)

    def start_download(self, array: Array) -> Callable[[], np.ndarray]:
        with self.active():
            return cuda_transfers.start_download(self.xp, array, self._copy_stream)

    def owns(self, array: object) -> bool:
        return isinstance(array, self.xp.ndarray) and array.device.id == self.index

    def free_memory(self) -> int:
        with self.active():
            pool = self.xp.get_default_memory_pool()
            free = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
            return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def synchronize(self) -> None:
        self.xp.cuda.Device(self.index).synchronize()

    def run(self, operation: Operation, items: int, *arguments: Any, **keywords: int) -> None:
        """Check the arguments against the CUDA signature, which CuPy does not, and launch."""
        if items == 0:
            return
        parameters = cuda_source.parameters(operation.name)
        if len(arguments) + 1 != len(parameters):
            raise TypeError(f"{operation.name} takes {len(parameters) - 1} arguments, not {len(arguments)}")
        named = {p.name: value for p, value in zip(parameters, (int(items), *arguments), strict=True)}
        variant: dict[str, Any] = {k: v for k, v in keywords.items() if k in operation.variants[0]}
        packed = tuple(self._pack(operation, p, named[p.name], variant) for p in parameters)
        blocks, threads, shared_bytes = operation.launch(SimpleNamespace(gpu=self, **named, **keywords))
        grid = tuple(map(int, blocks if isinstance(blocks, tuple) else (blocks,)))
        if 0 in grid:  # CuPy would run one block.
            return
        with self.active():
            kernel = _compiled(self.xp, self.index, operation, tuple(sorted(variant.items())))
            if shared_bytes > _DEFAULT_SHARED_BYTES // 2:  # Static shared memory counts towards the default.
                kernel.max_dynamic_shared_size_bytes = self.shared_bytes - kernel.shared_size_bytes
            kernel(grid, (int(threads),), packed, shared_mem=int(shared_bytes))

    def _pack(self, operation: Operation, parameter: Parameter, value: Any, variant: dict[str, Any]) -> Any:
        """An argument as its CUDA kernel takes it. CuPy passes a NumPy array of one element by value."""
        checked = self._checked(f"{operation.name}'s argument {parameter.name}", parameter, value, variant)
        return np.array([checked], parameter.layout) if parameter.layout.names else checked

    def _checked(self, where: str, parameter: Parameter, value: Any, variant: dict[str, Any]) -> Any:
        """The numbers that fill the parameter's layout. A type that `value` settles is added to `variant`."""
        if parameter.fields:
            names = tuple(field.name for field in parameter.fields)
            if getattr(value, "_fields", None) != names:
                raise TypeError(f"{where} must be a NamedTuple with the fields {names}")
            pairs = zip(parameter.fields, value, strict=True)
            return tuple(self._checked(f"{where}.{field.name}", field, item, variant) for field, item in pairs)
        if parameter.dimensions == 0:
            return parameter.layout.type(operator.index(value) if parameter.layout.kind in "iu" else float(value))
        if value is None:
            return (0,)
        if parameter.element in DTYPES:
            dtype = DTYPES[parameter.element]
        else:
            dtype = variant.setdefault(parameter.element, getattr(value, "dtype", None))
        self._check_array(where, value, dtype, parameter.dimensions)
        return ([value.data.ptr, *value.shape, *(stride // dtype.itemsize for stride in value.strides[:-1]), 1],)

    def _check_array(self, where: str, value: Any, dtype: np.dtype, dimensions: int) -> None:
        if not self.owns(value):
            raise TypeError(f"{where} is not an array on {self.name}")
        if value.dtype != dtype or value.ndim != dimensions:
            raise TypeError(f"{where} must be {dimensions}-D {dtype}, not {value.ndim}-D {value.dtype}")
        if value.size and value.shape[-1] > 1 and value.strides[-1] != dtype.itemsize:
            raise TypeError(f"{where} must be contiguous along its last axis")

    def int8_product(self, a: Array, b: Array, out: Array, add: bool = False) -> None:
        """Set `out` to `a @ b.T`, or add that to it, on the tensor cores. `a` and `b` are int8, and `out` is int32.

        Each may be a view of a larger array. The features, the rows of `b` and every row pitch must be multiples
        of 4, and each array must start on a multiple of 4 bytes. cuBLAS is quickest if all these are multiples of 16.
        """
        operands = {"a": (a, DTYPES["i8"]), "b": (b, DTYPES["i8"]), "out": (out, DTYPES["i32"])}
        for name, (array, dtype) in operands.items():
            self._check_array(f"int8_product's argument {name}", array, dtype, 2)
        (rows, features), columns = a.shape, len(b)
        if b.shape[1] != features or out.shape != (rows, columns):
            raise TypeError(f"int8_product cannot make {out.shape} from {a.shape} and {b.shape}")
        if not out.size:
            return
        if not features or features % 4 or columns % 4:
            raise TypeError(f"int8_product's argument b must have sides that are multiples of 4, not {b.shape}")
        pitches = [x.strides[0] // x.itemsize if len(x) > 1 else x.shape[1] for x in (a, b, out)]
        for (name, (array, _)), pitch in zip(operands.items(), pitches, strict=True):
            if array.data.ptr % 4 or pitch % 4 or not array.shape[1] <= pitch < 2**31:
                raise TypeError(f"int8_product's argument {name} must have a start and a pitch that are multiples of 4")
        cublas, (zero, one) = self.xp.cuda.cublas, (_ZERO_AND_ONE[i:].ctypes.data for i in (0, 1))
        with self.active():
            handle = self.xp.cuda.get_cublas_handle()  # CuPy puts each call on the current stream.
            cublas.setPointerMode(handle, cublas.CUBLAS_POINTER_MODE_HOST)
            # cuBLAS reads by columns, so it is asked for the transpose, b @ a.T.
            cublas.gemmEx(
                *(handle, cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N, columns, rows, features),
                *(one, b.data.ptr, _CUDA_R_8I, pitches[1], a.data.ptr, _CUDA_R_8I, pitches[0]),
                *(one if add else zero, out.data.ptr, _CUDA_R_32I, pitches[2]),
                *(cublas.CUBLAS_COMPUTE_32I, cublas.CUBLAS_GEMM_DEFAULT),
            )
