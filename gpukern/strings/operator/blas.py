"""How many threads BLAS has. Its idle ones spin, and would take the cores from ours."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from gpukern.process import ProcessLock

_lock = ProcessLock()
_asked: dict[object, int] = {}  # By those who are inside `blas_threads`, from the first to the latest.
_original = contextlib.ExitStack()


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController  # It searches the loaded libraries, which is slow.

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def blas_threads(threads: int) -> Iterator[None]:
    """The number is the whole process's, so the latest request holds, and the last to leave restores the user's."""
    ticket = object()
    try:
        with _lock:
            limit = _thread_pools().limit(limits=threads)
            if not _asked:
                _original.enter_context(limit)
            _asked[ticket] = threads
        yield
    finally:
        with _lock:
            _asked.pop(ticket, None)
            if _asked:
                _thread_pools().limit(limits=next(reversed(_asked.values())))
            else:
                _original.close()
