"""The part of CuPy that gpukern uses, over two emulated GPUs."""

from types import SimpleNamespace

import numpy as np

from tests.emulator import cublas, streams
from tests.emulator.arrays import allocate, copy_in, ndarray, on_device
from tests.emulator.kernels import SHARED_BYTES, RawKernel
from tests.emulator.storage import CUDARuntimeError, current, memory, pinned_block

__all__ = ["RawKernel", "ndarray"]

_NOT_IN_CUPY = {"block", "geomspace", "insert", "matvec", "nanquantile", "spacing", "unstack", "vecdot", "vecmat"}


def __getattr__(name):
    if name in _NOT_IN_CUPY:
        raise AttributeError(f"CuPy has no {name}")
    found = getattr(np, name)
    return on_device(found) if callable(found) and not isinstance(found, type) else found


def empty(shape, dtype=float):
    return allocate(shape, dtype)


def empty_like(array, dtype=None):
    return allocate(array.shape, dtype or array.dtype)


def asarray(array, dtype=None, order=None):
    if isinstance(array, ndarray) and array.device.id == current.index:
        return on_device(np.asarray)(array, dtype, order)
    return copy_in(np.asarray(array.get() if isinstance(array, ndarray) else array, dtype))


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0, get_limit=lambda: 0, free_all_blocks=lambda: None)


class _Device:
    def __init__(self, index):
        self.id = index

    def __enter__(self):
        self.previous, current.index = current.index, self.id

    def __exit__(self, *error):
        current.index = self.previous

    def synchronize(self):
        streams.synchronize(self.id)


def _properties(index):
    return {
        "name": b"emulated GPU",
        "major": 7,
        "minor": 5,
        "multiProcessorCount": 132,
        "sharedMemPerBlockOptin": SHARED_BYTES,
    }


cuda = SimpleNamespace(
    Device=_Device,
    Stream=streams.Stream,
    get_current_stream=streams.current_stream,
    alloc_pinned_memory=pinned_block,
    cublas=cublas,
    get_cublas_handle=cublas.get_handle,
    nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        getDeviceCount=lambda: len(memory.used),
        getDeviceProperties=_properties,
        memGetInfo=lambda: ((memory.reported or memory.capacity) - memory.used[current.index], memory.capacity),
    ),
)
