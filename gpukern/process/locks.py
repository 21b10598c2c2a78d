"""Locks on files, which the system releases when their process dies."""

import sys
from typing import IO, Any


def try_lock(file: IO[Any]) -> bool | None:
    """Lock a file until it is closed. False if it is locked already, and None where there are no locks."""
    if sys.platform == "win32":
        return None
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # NFS without its lock service, or Lustre without the flock option.
        return None
    return True
