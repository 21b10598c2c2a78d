"""What a device offers, and the CPU as one: NumPy arrays, and serial Numba loops under a pool of threads."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from gpukern.checks import whole_number
from gpukern.devices import sharing
from gpukern.devices.operation import Operation
from gpukern.devices.simd import CACHE_LINE
from gpukern.process import free_memory, spare_address_space, threads_that_fit, usable_cores

MAX_THREADS = 1024

Array: TypeAlias = Any  # An array of a device's own module: NumPy's or CuPy's.
_Task = TypeVar("_Task")

spare_address_space()


class Device(ABC):
    """Somewhere to keep arrays and run operations. Use its arrays inside `with device.active():`.

    The methods here are those of arrays in the host's memory. A GPU replaces them.
    """

    kind: Literal["cpu", "cuda"]  # The key of tuning tables, which stand beside their operations.
    name: str  # As users write it: "cpu", "cuda:0".
    description: str
    xp: Any  # The array module.
    workers: int  # Threads, or multiprocessors.
    shared_bytes: float = math.inf  # The most shared memory that one CUDA block can have.
    host: "CpuDevice"  # The CPU, for the work around the operations.

    def __repr__(self) -> str:
        return f"{self.name} ({self.description})"

    def active(self) -> AbstractContextManager[Any]:
        """Make this the device on which the calling thread's arrays are made."""
        return contextlib.nullcontext()

    def aligned_empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """An uninitialised array that starts on a cache line, as CuPy's always do."""
        return self.xp.empty(shape, dtype)

    def upload(self, array: Array) -> Array:
        """`array` on this device and contiguous. It may be `array` itself, so do not write to it."""
        return np.ascontiguousarray(array)

    def download(self, array: Array) -> np.ndarray:
        """`array` on the host. It may be `array` itself."""
        return array

    def start_download(self, array: Array) -> Callable[[], np.ndarray]:
        """Copy `array` to the host while later operations run. The returned function waits for the copy."""
        return lambda: array

    def owns(self, array: object) -> bool:
        """Whether operations can write straight into `array`."""
        return isinstance(array, np.ndarray)

    def free_memory(self) -> int:
        """How many bytes can still be allocated."""
        return free_memory()

    def synchronize(self) -> None:  # noqa: B027
        """Wait for the operations that have been started."""

    @abstractmethod
    def run(self, operation: Operation, items: int, *arguments: Any, **keywords: int) -> None:
        """Run `operation` on `items` items."""


class CpuDevice(Device):
    kind = "cpu"
    name = "cpu"
    xp = np

    def __init__(self, threads: int | None = None) -> None:
        wanted = usable_cores() if threads is None else whole_number("threads", threads, 1, MAX_THREADS)
        self.workers = threads_that_fit(wanted)
        self.description = f"{self.workers} thread{'s' * (self.workers > 1)}"
        self.host = self

    def aligned_empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.empty(n_bytes + CACHE_LINE, np.uint8)
        return memory[-memory.ctypes.data % CACHE_LINE :][:n_bytes].view(dtype).reshape(shape)

    def run(self, operation: Operation, items: int, *arguments: Any, **keywords: int) -> None:
        loop = operation.loop if hasattr(operation.loop, "py_func") else operation.loop(**keywords)
        self.split(loop, items, *arguments)

    def split(self, loop: Callable[..., Any], items: int, *arguments: Any) -> None:
        """Call `loop(first, last, *arguments)` on all threads, over ranges that cover the items."""
        sharing.split(self.workers, loop, int(items), arguments)

    def each(self, work: Callable[[_Task], object], tasks: Iterable[_Task]) -> None:
        """Call `work` on every task, on all threads. They start in order.

        An error or Ctrl-C in one thread stops the others at their next task or range, in nested calls too.
        It is raised once they have stopped, so nothing is written afterwards.
        """
        sharing.each(self.workers, work, tasks)
