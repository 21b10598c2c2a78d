"""The cores and memory that this process may use, under the limits of a container, a batch scheduler or ulimit."""

import contextlib
import functools
import math
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")
# For each version of control groups: the file with the memory's limit, and the name of the memory that is in use.
_MEMORY_FILES = {"memory.max": "anon", "memory.limit_in_bytes": "total_rss"}
_SPACE_PER_THREAD = 1 << 27  # A thread's stack and BLAS buffers take a third of this.
_SPARE_SPACE = 1 << 28  # For the compiler, and the libraries and threads that are still to come.
_M_ARENA_MAX = -8  # The option of mallopt that limits the number of heaps.
_READINGS_PER_SECOND = 20


@functools.cache
def _control_groups(controller: str) -> list[Path]:
    """The folders of this process's group and of those above it, whose limits all apply."""
    folders = []
    with contextlib.suppress(OSError):
        for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # Version 2 has one tree for all.
                tree, group = _ROOT / "sys/fs/cgroup" / (controller if controllers else ""), Path(path.lstrip("/"))
                folders += [tree / part for part in (group, *group.parents)]
    return folders


def _group_memory() -> Iterator[tuple[int, int]]:
    """Each group's limit, and what it uses apart from the cache of files."""
    for folder in _control_groups("memory"):
        for limit_file, used in _MEMORY_FILES.items():
            with contextlib.suppress(OSError, ValueError):  # Without a limit, the file is absent or says "max".
                limit, words = int((folder / limit_file).read_text()), (folder / "memory.stat").read_text().split()
                yield limit, int(words[words.index(used) + 1]) if used in words else 0


@functools.cache
def _cpu_quota() -> float:
    quotas = [math.inf]
    for folder in _control_groups("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # Without a quota, it is "max" or -1.
                quota, period = (int(word) for name in files for word in (folder / name).read_text().split())
                quotas += [math.ceil(quota / period)] * (quota > 0)
    return min(quotas)


def _space_limits() -> dict[str, int]:
    """The limits of ulimit -v and -d in bytes, under psutil's names for what they count."""
    if sys.platform != "linux":
        return {}
    import resource

    limits = {"vms": resource.getrlimit(resource.RLIMIT_AS)[0], "data": resource.getrlimit(resource.RLIMIT_DATA)[0]}
    return {name: limit for name, limit in limits.items() if limit != resource.RLIM_INFINITY}


def threads_that_fit(wanted: int) -> int:
    return max(1, min([wanted, *(limit // _SPACE_PER_THREAD for limit in _space_limits().values())]))


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return threads_that_fit(int(min(cores, _cpu_quota())))


def total_memory() -> int:
    import psutil

    return min([psutil.virtual_memory().total, *(limit for limit, _ in _group_memory())])


@functools.lru_cache(maxsize=1)
def _free_memory(moment: int) -> int:
    """Read once for each `moment`: planning asks often, and a reading takes a small job's whole time."""
    import psutil

    rooms = [psutil.virtual_memory().available, *(limit - used for limit, used in _group_memory())]
    for name, limit in _space_limits().items():
        room = limit - getattr(psutil.Process().memory_info(), name)
        rooms.append(max(room // 2, room - _SPARE_SPACE))
    return max(0, min(rooms))


def free_memory() -> int:
    return _free_memory(int(time.monotonic() * _READINGS_PER_SECOND))


def spare_address_space() -> None:
    """Under ulimit -v, have threads share one heap. The C library would set 64 MB aside for each."""
    if "vms" in _space_limits():
        import ctypes

        with contextlib.suppress(AttributeError):  # Other C libraries have neither the call nor the need.
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
