"""The emulator refuses what CuPy would refuse, or get wrong."""

import numpy as np
import pytest

from tests.emulator import cupy
from tests.emulator.storage import CUDARuntimeError, KernelFault, memory


@pytest.mark.parametrize("scan", [cupy.cumsum, np.add.accumulate, lambda array, axis: array.cumsum(axis)])
def test_a_scan_past_32_bits(scan):
    assert scan(cupy.ones((3, 2), int), 0).get().tolist() == [[1, 1], [2, 2], [3, 3]]
    with pytest.raises(KernelFault, match="32-bit"):
        scan(cupy.broadcast_to(cupy.ones(1), (2**18, 16_000)), 0)


def test_what_only_numpy_has():
    ones = cupy.ones(3)
    with pytest.raises(NotImplementedError):
        np.maximum.accumulate(ones)
    with pytest.raises(TypeError, match="initial"):
        ones.max(initial=0)
    with pytest.raises(TypeError):
        np.add.at(ones, (cupy.arange(2),), 1)
    with pytest.raises(AttributeError):
        cupy.insert(ones, 0, 2)
    with pytest.raises(KernelFault, match="one place"):
        ones[np.array([1, 1])] = cupy.arange(2)


def test_allocations_fail(monkeypatch):
    monkeypatch.setattr(memory, "capacity", memory.used[0] + 10**6)
    monkeypatch.setattr(memory, "pinned_capacity", memory.pinned + 10**6)
    with pytest.raises(MemoryError):
        cupy.zeros(10**6) + 1
    with pytest.raises(CUDARuntimeError):
        cupy.cuda.alloc_pinned_memory(600_000)  # The pool rounds it up to a power of two.


def test_a_buffer_must_outlast_its_copy():
    there, stream = cupy.zeros(512, np.uint8), cupy.cuda.Stream(non_blocking=True)
    there.get(stream=stream, out=np.frombuffer(cupy.cuda.alloc_pinned_memory(512), np.uint8), blocking=False)
    with pytest.raises(KernelFault, match="before its download"):
        stream.synchronize()
    there.set(np.frombuffer(cupy.cuda.alloc_pinned_memory(512), np.uint8))
    with pytest.raises(KernelFault, match="before its upload"):
        there.get()
