"""The CPU as a device: NumPy arrays, and serial Numba loops under a pool of threads.

Numba's own threading layers are not used: OpenMP aborts after a fork, and workqueue under concurrent callers.
"""

import contextlib
import functools
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import psutil

from gpukern.devices.device import Array, Device, Operation, ceil_div
from gpukern.errors import whole_number

MAX_THREADS = 1024
_CACHE_LINE = 64
_BRIEF_SECONDS = 2e-4
_CHUNKS_PER_THREAD = 16  # Enough to even out items of unequal cost.

_Task = TypeVar("_Task")


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="gpukern")  # Threads start only when needed.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _control_group_room() -> Iterable[int]:
    """The memory left under each limit that a container or a batch scheduler has set on this process."""
    with contextlib.suppress(OSError, IndexError):
        group = Path(Path("/proc/self/cgroup").read_text().split("0::/")[1].strip())
        for folder in (Path("/sys/fs/cgroup") / part for part in (group, *group.parents)):
            with contextlib.suppress(OSError, ValueError):
                limit = int((folder / "memory.max").read_text())
                yield limit - int((folder / "memory.stat").read_text().split()[1])


@functools.lru_cache(maxsize=1)
def _free_memory(moment: int) -> int:
    """Read once for each `moment`: planning asks often, and a reading takes a small job's whole time."""
    return min([psutil.virtual_memory().available, *_control_group_room()])


class CpuDevice(Device):
    kind = "cpu"
    name = "cpu"
    xp = np

    def __init__(self, threads: int | None = None) -> None:
        self.workers = usable_cores() if threads is None else whole_number("threads", threads, 1, MAX_THREADS)
        self.description = f"{self.workers} thread{'s' * (self.workers > 1)}"
        self.host = self

    def active(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def aligned_empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.empty(n_bytes + _CACHE_LINE, np.uint8)
        return memory[-memory.ctypes.data % _CACHE_LINE :][:n_bytes].view(dtype).reshape(shape)

    def upload(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def download(self, array: Array) -> np.ndarray:
        return array

    def start_download(self, array: Array) -> Callable[[], np.ndarray]:
        return lambda: array

    def owns(self, array: object) -> bool:
        return isinstance(array, np.ndarray)

    def free_memory(self) -> int:
        return _free_memory(int(time.monotonic() * 20))

    def synchronize(self) -> None:
        pass

    def run(self, operation: Operation, items: int, *arguments: Any, **constants: int) -> None:
        loop = operation.loop if hasattr(operation.loop, "py_func") else operation.loop(**constants)
        self.split(loop, items, *arguments)

    def split(self, loop: Callable[..., Any], items: int, *arguments: Any) -> None:
        """Call `loop(first, last, *arguments)` on all threads, over ranges that cover the items."""
        items, taken, lock = int(items), 0, threading.Lock()
        least = ceil_div(items, self.workers * _CHUNKS_PER_THREAD)

        def chunks() -> Iterator[tuple[int, int]]:
            """For one thread. They grow while they are too brief to be worth a turn at the GIL."""
            nonlocal taken
            size = least
            while True:
                with lock:
                    first, taken = (taken, min(items, taken + min(size, max(least, (items - taken) // self.workers))))
                    last = taken
                if first == last:
                    return
                began = time.perf_counter()
                yield first, last
                size *= 1 + 2 * (time.perf_counter() - began < _BRIEF_SECONDS)

        def work(_: int) -> None:
            nonlocal taken
            try:
                for first, last in chunks():
                    loop(first, last, *arguments)
            finally:
                with lock:
                    taken = items  # An error or Ctrl-C in one thread stops the others.

        self.each(work, range(min(items, self.workers)))

    def each(self, work: Callable[[_Task], object], tasks: Iterable[_Task]) -> None:
        """Call `work` on every task, in order of starting, on all threads. The caller is one of them."""
        waiting = deque(tasks)

        def drain() -> None:
            try:
                while True:
                    try:
                        task = waiting.popleft()
                    except IndexError:
                        return
                    work(task)
            finally:
                waiting.clear()  # An error or Ctrl-C in one thread stops the others.

        helpers = [_pool().submit(drain) for _ in range(min(self.workers, len(waiting)) - 1)]
        try:
            drain()
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
