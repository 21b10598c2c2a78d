"""A pool of threads whose work gets done even if the system allows no further thread."""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

_Result = TypeVar("_Result")
_Inbox = SimpleQueue["Background[Any]"]

_idle: list[_Inbox] = []  # The inboxes of the threads that have nothing to do.

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _serve(inbox: _Inbox) -> None:
    while True:
        inbox.get().run()


def _free_thread() -> _Inbox | None:
    try:
        return _idle.pop()
    except IndexError:
        inbox = _Inbox()
    try:
        threading.Thread(target=_serve, args=[inbox], name="gpukern", daemon=True).start()
    except RuntimeError:  # A limit on processes, or on address space.
        return None
    return inbox


class Background(Generic[_Result]):
    """A call on a thread of its own. If none has begun it when its result is asked for, the asker makes the call."""

    def __init__(self, function: Callable[..., _Result], *arguments: Any) -> None:
        self._call: tuple[Callable[..., _Result], tuple[Any, ...]] | None = function, arguments
        self._running, self._inbox = threading.Lock(), _free_thread()
        self.error: BaseException | None = None
        if self._inbox:
            self._inbox.put(self)

    def run(self) -> None:
        """Make the call, or wait for the thread that is making it."""
        with self._running:
            if self._call is None:
                return
            (function, arguments), self._call = self._call, None
            try:
                self._result = function(*arguments)
            except BaseException as error:
                self.error = error
            if self._inbox:
                _idle.append(self._inbox)

    def result(self) -> _Result:
        self.run()
        if self.error:
            raise self.error
        return self._result
