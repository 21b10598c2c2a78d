"""Keeping Ctrl-C and forks out of the middle of a compilation."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from llvmlite.binding import ffi
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from gpukern.process import awaited_locks

awaited_locks += [global_compiler_lock, ffi.lib._lock]


class _HeldSignals(event.Listener):
    """Python's handlers of signals, put off until the compiler is between two passes.

    Inside a pass, their exception could land in a callback from LLVM, where it is lost or leaves a lock held.
    """

    def __init__(self) -> None:
        self._handlers: dict[Any, Any] = {}
        self._arrived: list[tuple[int, FrameType | None]] = []

    def _handle_arrived(self) -> None:
        while self._arrived and threading.current_thread() is threading.main_thread():
            number, frame = self._arrived.pop(0)
            self._handlers[number](number, frame)

    def on_start(self, started: Any) -> None:
        self._handle_arrived()

    def on_end(self, ended: Any) -> None:
        pass

    def during(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        if self._handlers or threading.current_thread() is not threading.main_thread():
            return function(*arguments, **named)
        try:
            for number in signal.SIGINT, signal.SIGTERM:
                if callable(handler := signal.getsignal(number)):
                    self._handlers[number] = handler
                    signal.signal(number, lambda number, frame: self._arrived.append((number, frame)))
            return function(*arguments, **named)
        finally:
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
            try:
                self._handle_arrived()
            finally:
                self._handlers, self._arrived = {}, []


held_signals = _HeldSignals()
event.register("numba:run_pass", held_signals)
