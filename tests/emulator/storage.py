"""The emulated GPUs' memory and the host's pinned memory, either of which can run out."""

import threading
import weakref

import numpy as np

ALIGNMENT = 512
RUBBISH = 0x7B


class KernelFault(Exception):
    """What a GPU would answer with a wrong result, a hang or an illegal access."""


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class Memory:
    """Tests lower any of the limits, or raise `reported` above `capacity`."""

    capacity = 1 << 30
    reported = None
    pinned_capacity = 1 << 30
    longest_scan = 2**31 - 1  # CuPy's scans pad to as much as twice their length, and index that in 32 bits.

    def __init__(self):
        self.used, self.pinned = [0, 0], 0


class Current(threading.local):
    index = 0


class Pinned(bytearray):
    def __del__(self):
        memory.pinned -= len(self)


memory, current = Memory(), Current()
_blocks = weakref.WeakValueDictionary()  # Each allocation, by its GPU and address.


def _release(index, n_bytes):
    memory.used[index] -= n_bytes


def device_block(n_bytes):
    """Aligned like CuPy's memory, and full of rubbish like it."""
    if memory.used[current.index] + n_bytes > memory.capacity:
        raise OutOfMemoryError(f"Out of memory allocating {n_bytes:,} bytes")
    block = np.full(n_bytes + ALIGNMENT, RUBBISH, np.uint8)
    memory.used[current.index] += n_bytes
    weakref.finalize(block, _release, current.index, n_bytes)
    start = -block.ctypes.data % ALIGNMENT
    _blocks[current.index, block.ctypes.data + start] = block
    return block[start : start + n_bytes]


def bytes_from(address):
    """The rest of the current GPU's allocation that holds `address`."""
    for (index, start), block in list(_blocks.items()):
        if index == current.index and start <= address < (end := start + len(block) - ALIGNMENT):
            return block[address - block.ctypes.data : end - block.ctypes.data]
    raise KernelFault(f"{address:#x} is not in the memory of GPU {current.index}")


def pinned_block(n_bytes):
    n_bytes = 1 << (max(n_bytes, ALIGNMENT) - 1).bit_length()  # As CuPy's pool rounds it.
    if memory.pinned + n_bytes > memory.pinned_capacity:
        raise CUDARuntimeError("cudaErrorMemoryAllocation: out of memory")
    memory.pinned += n_bytes
    return Pinned(bytes([RUBBISH]) * n_bytes)


def allocation_of(array):
    """The object that goes back to a pool when its last view is dropped."""
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return array.obj if isinstance(array, memoryview) else array
