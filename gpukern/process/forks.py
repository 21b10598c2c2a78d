"""Forking while another thread is inside gpukern. The child lacks that thread, so it must hold no lock by then."""

# These two modules lock before a fork and unlock after it. If another thread first imported them while our fork
# waits, they would unlock what they never locked.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import sys
import threading
import time
from collections import defaultdict
from contextlib import AbstractContextManager, ExitStack
from types import FrameType
from typing import Any

# Locks around work that a child could not take over halfway. A fork waits for them, in this order.
awaited_locks: list[AbstractContextManager[Any]] = []
_forking = threading.local()


class ProcessLock:
    """A re-entrant lock among the threads of one process. In a forked child it is free."""

    def __init__(self) -> None:
        self._locks = defaultdict[int, Any](threading.RLock)

    def acquire(self) -> None:
        self._locks[os.getpid()].acquire()

    def release(self, *_: object) -> None:
        self._locks[os.getpid()].release()

    __enter__, __exit__ = acquire, release


def _imports_for_us(frame: FrameType | None) -> bool:
    """Whether a thread is importing one of our modules, or one that our code asked for."""
    importing = False
    while frame:
        loading = frame.f_code.co_name == "_find_and_load"
        module = frame.f_locals.get("name") if loading else frame.f_globals.get("__name__")
        importing |= loading
        if importing and str(module).partition(".")[0] == "gpukern":
            return True
        frame = frame.f_back
    return False


def _before_fork() -> None:
    """Wait until no other thread is compiling or importing for us, and keep the compiler's locks."""
    _forking.held = ExitStack()
    while True:
        for lock in awaited_locks:
            _forking.held.enter_context(lock)
        others = (frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident())
        if not any(map(_imports_for_us, others)):
            return
        _forking.held.close()  # The import may need them.
        time.sleep(0.01)


def _after_fork() -> None:
    if hasattr(_forking, "held"):
        _forking.held.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
