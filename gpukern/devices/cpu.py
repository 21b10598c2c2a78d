"""The CPU as a device: NumPy arrays, and serial Numba loops under a pool of threads.

Numba's own threading layers are not used: OpenMP aborts after a fork, and workqueue under concurrent callers.
"""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from gpukern.checks import whole_number
from gpukern.devices.device import Array, Device, Operation, ceil_div
from gpukern.devices.simd import CACHE_LINE
from gpukern.process import Background, free_memory, spare_address_space, threads_that_fit, usable_cores

MAX_THREADS = 1024
_BRIEF_SECONDS, _LONG_SECONDS = 2e-4, 0.25
_CHUNKS_PER_THREAD = 16  # Enough to even out items of unequal cost.

_Task = TypeVar("_Task")

# For each call of `each` that this thread is working for, the errors that it has met.
_failures: ContextVar[tuple[list[BaseException], ...]] = ContextVar("failures", default=())

spare_address_space()


class _Abandoned(BaseException):
    """Another thread of the same job has failed, or got Ctrl-C."""


def _stop_if_abandoned() -> None:
    if any(_failures.get()):
        raise _Abandoned


class CpuDevice(Device):
    kind = "cpu"
    name = "cpu"
    xp = np

    def __init__(self, threads: int | None = None) -> None:
        wanted = usable_cores() if threads is None else whole_number("threads", threads, 1, MAX_THREADS)
        self.workers = threads_that_fit(wanted)
        self.description = f"{self.workers} thread{'s' * (self.workers > 1)}"
        self.host = self

    def active(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def aligned_empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.empty(n_bytes + CACHE_LINE, np.uint8)
        return memory[-memory.ctypes.data % CACHE_LINE :][:n_bytes].view(dtype).reshape(shape)

    def upload(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def download(self, array: Array) -> np.ndarray:
        return array

    def start_download(self, array: Array) -> Callable[[], np.ndarray]:
        return lambda: array

    def owns(self, array: object) -> bool:
        return isinstance(array, np.ndarray)

    def free_memory(self) -> int:
        return free_memory()

    def synchronize(self) -> None:
        pass

    def run(self, operation: Operation, items: int, *arguments: Any, **keywords: int) -> None:
        loop = operation.loop if hasattr(operation.loop, "py_func") else operation.loop(**keywords)
        self.split(loop, items, *arguments)

    def split(self, loop: Callable[..., Any], items: int, *arguments: Any) -> None:
        """Call `loop(first, last, *arguments)` on all threads, over ranges that cover the items."""
        items, taken, lock = int(items), 0, threading.Lock()
        usual = ceil_div(items, self.workers * _CHUNKS_PER_THREAD)
        least = ceil_div(usual, _CHUNKS_PER_THREAD)

        def chunks() -> Iterator[tuple[int, int]]:
            """For one thread. They grow if too brief to be worth a turn at the GIL, and shrink to let Ctrl-C in."""
            nonlocal taken
            size = least
            while True:
                with lock:
                    first, taken = (taken, min(items, taken + min(size, max(usual, (items - taken) // self.workers))))
                    last = taken
                if first == last:
                    return
                began = time.perf_counter()
                yield first, last
                seconds = time.perf_counter() - began
                if seconds < _BRIEF_SECONDS:
                    size = max(3 * size, usual)
                else:
                    size = max(least, min(max(size, usual), int(size * _LONG_SECONDS / seconds)))

        def work(_: int) -> None:
            for first, last in chunks():
                _stop_if_abandoned()
                loop(first, last, *arguments)

        self.each(work, range(min(items, self.workers)))

    def each(self, work: Callable[[_Task], object], tasks: Iterable[_Task]) -> None:
        """Call `work` on every task, in order of starting, on all threads. The caller is one of them.

        An error or Ctrl-C in one thread stops the others at their next task or range, in nested calls too.
        It is raised once they have stopped, so nothing is written afterwards.
        """
        waiting, errors = deque(tasks), list[BaseException]()
        failures = *_failures.get(), errors

        def drain() -> None:
            outer = _failures.set(failures)
            try:
                while waiting:
                    _stop_if_abandoned()
                    try:
                        task = waiting.popleft()
                    except IndexError:
                        return
                    work(task)
            except BaseException as error:
                errors.append(error)
            finally:
                _failures.reset(outer)

        helpers = []
        try:
            for _ in range(min(self.workers, len(waiting)) - 1):
                helpers.append(Background(drain))
            drain()
            for helper in helpers:
                helper.result()
        except BaseException as error:  # Ctrl-C, while this thread was starting the others or waiting for them.
            errors.append(error)
            for helper in helpers:
                helper.run()
        try:
            if errors:
                raise next((error for error in errors if isinstance(error, KeyboardInterrupt)), errors[0])
        finally:
            errors.clear()  # A cycle through its traceback would hold the job's memory.
