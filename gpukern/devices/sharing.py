"""Sharing work among the CPU's threads, so that an error or Ctrl-C stops them all.

Numba's own threading layers are not used: OpenMP aborts after a fork, and workqueue under concurrent callers.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from gpukern.devices.operation import ceil_div
from gpukern.process import Background

_RANGES_PER_THREAD = 16  # Enough to even out items of unequal cost.
_BRIEF_SECONDS = 2e-4  # A shorter range is not worth its turn at the GIL.
_LONG_SECONDS = 0.25  # A longer range keeps Ctrl-C waiting.

# For each call of `each` that this thread is working for, the errors that it has met.
_failures: ContextVar[tuple[list[BaseException], ...]] = ContextVar("failures", default=())


class _Abandoned(BaseException):
    """Another thread of the same job has failed, or got Ctrl-C."""


def _stop_if_abandoned() -> None:
    if any(_failures.get()):
        raise _Abandoned


def split(threads: int, loop: Callable[..., Any], items: int, arguments: tuple[Any, ...]) -> None:
    """Each thread takes one range of items after another, and sizes the next by how long the last one took."""
    taken, lock = 0, threading.Lock()
    usual = ceil_div(items, threads * _RANGES_PER_THREAD)
    least = ceil_div(usual, _RANGES_PER_THREAD)

    def take(size: int) -> tuple[int, int]:
        nonlocal taken
        with lock:
            fair_share = max(usual, (items - taken) // threads)
            first, taken = taken, min(items, taken + min(size, fair_share))
            return first, taken

    def work(_: int) -> None:
        first, last = take(size := least)
        while first < last:
            _stop_if_abandoned()
            began = time.perf_counter()
            loop(first, last, *arguments)
            seconds = time.perf_counter() - began
            if seconds < _BRIEF_SECONDS:
                size = max(3 * size, usual)
            else:
                size = max(least, min(max(size, usual), int(size * _LONG_SECONDS / seconds)))
            first, last = take(size)

    each(threads, work, range(min(items, threads)))


def each(threads: int, work: Callable[[Any], object], tasks: Iterable[Any]) -> None:
    """The threads, of which the caller is one, take the tasks in order."""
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
        for _ in range(min(threads, len(waiting)) - 1):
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
