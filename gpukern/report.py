"""What a running job tells its user. The CLI shows INFO always and DEBUG with --verbose."""

import logging

from tqdm import tqdm

from gpukern.process import ProcessLock

logger = logging.getLogger("gpukern")


class _Bar(tqdm):
    """Without tqdm's monitor thread and its lock between processes, which a killed child would hold for ever."""

    monitor_interval = 0
    _lock = ProcessLock()


def progress(total: float | None, description: str, unit: str) -> tqdm:
    """A progress bar on stderr, which appears on a terminal once the work has taken a second."""
    return _Bar(total=total, desc=description, unit=unit, unit_scale=True, delay=1, leave=False, disable=None)


def size_text(n_bytes: float) -> str:
    return tqdm.format_sizeof(n_bytes, "B")


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
