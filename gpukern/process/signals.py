"""Answering Ctrl-C, SIGTERM and SIGHUP.

Python handles a signal only in the main thread, and only between bytecodes. So a compiled loop delays the answer,
and an exception that is raised inside the compiler's callbacks is lost. A command therefore raises none: a thread
waits for the signal, runs the clean-ups that are due, and ends the process.
"""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

from gpukern.process.threads import Background

_CLEANUP_SECONDS = 1.5  # A disk that hangs must not keep the process.

_cleanups: list[Callable[[], object]] = []
_ending = False


def _halt_if_ending() -> None:
    """Once a signal has come, block this thread until the process dies."""
    if _ending:
        threading.Event().wait()


@contextlib.contextmanager
def cleaning_up(cleanup: Callable[[], object]) -> Iterator[None]:
    """Call `cleanup` when the block is left, or when a signal ends the command inside it.

    On a signal it is called from another thread, while the block still runs, and may be called twice.
    From then on, no thread gets into such a block, or out of one.
    """
    _cleanups.append(cleanup)
    try:
        _halt_if_ending()
        yield
    finally:
        try:
            cleanup()
        finally:
            _cleanups.remove(cleanup)
            _halt_if_ending()


def _die(number: int, delay: float = 0) -> None:
    """Die of the signal, and not by an exit, because only then does a shell stop its script."""
    time.sleep(delay)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)
    os._exit(128 + number)  # A container's first process is immune to the signal.


def _end_on(signals: set[signal.Signals]) -> None:
    global _ending
    number = signal.sigwait(signals)
    _ending = True
    Background(_die, number, _CLEANUP_SECONDS)
    for cleanup in _cleanups[::-1]:
        with contextlib.suppress(Exception):
            cleanup()
    _die(number)


def end_on_signals() -> None:
    """For a program's entry point, before any other thread starts. What nohup or a shell ignores stays ignored."""
    if not hasattr(signal, "sigwait"):
        return
    signals = {s for s in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) != signal.SIG_IGN}
    for number in signals:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        threading.Thread(target=_end_on, args=[signals], daemon=True).start()
    except RuntimeError:  # No thread is to be had. A signal then kills at once, and the next run cleans up.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
