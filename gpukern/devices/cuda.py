"""A CUDA GPU as a device: CuPy arrays, and the one launcher of the CUDA kernels."""

import functools
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import cuda_source
from gpukern.devices.cpu import CpuDevice
from gpukern.devices.cuda_source import DTYPES, Parameter
from gpukern.devices.device import Array, Device, Operation

_DEFAULT_SHARED_BYTES = 48 * 1024


@functools.cache
def _compiled(cupy: Any, index: int, operation: Operation, variant: tuple[tuple[str, Any], ...]) -> Any:
    """A variant's CUDA kernel for GPU `index`, which must be the current one."""
    if dict(variant) not in operation.variants:
        raise TypeError(f"{operation.name} does not declare the variant {dict(variant)}")
    text = cuda_source.source(operation.name, dict(variant))
    return cupy.RawKernel(text, operation.name, options=cuda_source.OPTIONS)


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
            return self.xp.asarray(array, order="C")

    def download(self, array: Array) -> np.ndarray:
        with self.active():
            return array.get()

    @cached_property
    def _copy_stream(self) -> Any:
        return self.xp.cuda.Stream(non_blocking=True)

    def start_download(self, array: Array) -> Callable[[], np.ndarray]:
        if not array.size:
            return lambda: np.empty(array.shape, array.dtype)
        with self.active():
            array = self.xp.ascontiguousarray(array)
            pinned = self.xp.cuda.alloc_pinned_memory(array.nbytes)
            host = np.frombuffer(pinned, array.dtype, array.size).reshape(array.shape)
            self._copy_stream.wait_event(self.xp.cuda.get_current_stream().record())
            array.get(stream=self._copy_stream, out=host, blocking=False)
            copied = self._copy_stream.record()

        def wait(source: Array = array) -> np.ndarray:  # Holding `source` keeps the pool from reusing it.
            copied.synchronize()
            return host

        return wait

    def owns(self, array: object) -> bool:
        return isinstance(array, self.xp.ndarray) and array.device.id == self.index

    def free_memory(self) -> int:
        with self.active():
            pool = self.xp.get_default_memory_pool()
            free = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
            return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def synchronize(self) -> None:
        self.xp.cuda.Device(self.index).synchronize()

    def run(self, operation: Operation, items: int, *arguments: Any, **constants: int) -> None:
        """Check the arguments against the CUDA signature, which CuPy does not, and launch."""
        if items == 0:
            return
        parameters = cuda_source.parameters(operation.name)
        if len(arguments) + 1 != len(parameters):
            raise TypeError(f"{operation.name} takes {len(parameters) - 1} arguments, not {len(arguments)}")
        named = {p.name: value for p, value in zip(parameters, (int(items), *arguments), strict=True)}
        variant: dict[str, Any] = {k: v for k, v in constants.items() if k in operation.variants[0]}
        packed = tuple(self._pack(operation, p, named[p.name], variant) for p in parameters)
        blocks, threads, shared_bytes = operation.launch(SimpleNamespace(gpu=self, **named, **constants))
        grid = tuple(map(int, blocks if isinstance(blocks, tuple) else (blocks,)))
        if 0 in grid:  # CuPy would run one block.
            return
        with self.active():
            kernel = _compiled(self.xp, self.index, operation, tuple(sorted(variant.items())))
            if shared_bytes > _DEFAULT_SHARED_BYTES // 2:  # Static shared memory counts towards the default.
                kernel.max_dynamic_shared_size_bytes = self.shared_bytes - kernel.shared_size_bytes
            kernel(grid, (int(threads),), packed, shared_mem=int(shared_bytes))

    def _pack(self, operation: Operation, parameter: Parameter, value: Any, variant: dict[str, Any]) -> Any:
        """An argument as its CUDA kernel takes it. A type that it settles is added to `variant`."""
        if parameter.dimensions == 0:
            dtype = DTYPES[parameter.element]
            return dtype.type(operator.index(value) if dtype.kind in "iu" else value)
        where = f"{operation.name}'s argument {parameter.name}"
        if not self.owns(value):
            raise TypeError(f"{where} is not an array on {self.name}")
        if parameter.element in DTYPES:
            dtype = DTYPES[parameter.element]
        else:
            dtype = variant.setdefault(parameter.element, value.dtype)
        if value.dtype != dtype or value.ndim != parameter.dimensions:
            raise TypeError(f"{where} must be {parameter.dimensions}-D {dtype}, not {value.ndim}-D {value.dtype}")
        if value.size and value.shape[-1] > 1 and value.strides[-1] != dtype.itemsize:
            raise TypeError(f"{where} must be contiguous along its last axis")
        # The fields of Array in common.cuh. CuPy passes a one-element NumPy array by value.
        fields = np.array([value.data.ptr, *value.shape, *(s // dtype.itemsize for s in value.strides)], np.int64)
        return fields.view([("fields", np.int64, len(fields))])
