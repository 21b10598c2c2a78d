"""Keeping two jobs from writing one matrix.

A lock on a file settles it within one machine. Many shared file systems have no locks, or none between machines, so
the job also names itself in a file that it touches every second. One that has stopped doing so is taken to be dead.
"""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from gpukern.errors import InputError
from gpukern.process import Background, cleaning_up, try_lock
from gpukern.report import logger

BEAT_SECONDS = 1.0
_BEATS_WATCHED = 6


def _last_beat(path: Path) -> tuple[str, int] | None:
    """The job that a file names, and when it last touched it."""
    try:
        with open(path) as file:  # Opening it makes NFS ask the server.
            return file.read(), os.fstat(file.fileno()).st_mtime_ns
    except OSError:
        return None


class Claim:
    """This job's right to write in a folder."""

    def __init__(self, folder: Path, target: Path) -> None:
        self.folder, self._target, self._owner = folder, target, folder / "owner"
        self._host = socket.gethostname()
        self._name = f"{self._host} {os.getpid()} {os.urandom(8).hex()}"
        self._released = threading.Event()

    def is_held(self) -> bool:
        beat = _last_beat(self._owner)
        return beat is not None and beat[0] == self._name

    def check(self) -> None:
        if not self.is_held():
            raise InputError(f"another job has taken over {self._target}, or {self.folder} was removed")

    def _refusal(self, host: str) -> InputError:
        where = f" on {host}" if host not in ("", self._host) else ""
        return InputError(f"another job is writing {self._target}{where}; wait for it, or choose another name")

    def _outwait_owner(self, locked: bool) -> None:
        """Remove the owner file of a dead job, and refuse if that job is alive."""
        if (first := _last_beat(self._owner)) is None:
            return
        host = first[0].partition(" ")[0]
        if not (locked and host in ("", self._host)):  # On this machine, getting the lock proves that it is dead.
            logger.info("checking that the earlier job on %s has ended", host or "this output")
            for _ in range(_BEATS_WATCHED):
                time.sleep(BEAT_SECONDS)
                if _last_beat(self._owner) not in (first, None):
                    raise self._refusal(host)
        self._owner.unlink(missing_ok=True)

    def _keep_beating(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(self._owner)

    def _release(self) -> None:
        """Give up the claim. The folder is removed too, unless it holds unfinished work."""
        self._released.set()
        if self.is_held():
            with contextlib.suppress(OSError):
                self._owner.unlink()
                (self.folder / "lock").unlink()  # Or a child that was forked meanwhile would keep the lock.
                self.folder.rmdir()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self.folder.mkdir(exist_ok=True)
        with open(self.folder / "lock", "ab") as lock:
            if (locked := try_lock(lock)) is False:
                raise self._refusal("")
            self._outwait_owner(bool(locked))
            with cleaning_up(self._release):
                try:
                    with open(self._owner, "x") as owner:
                        owner.write(self._name)
                except FileExistsError:
                    raise self._refusal("") from None
                Background(self._keep_beating)
                yield
        with contextlib.suppress(OSError):  # NFS keeps a removed file in the folder until it is closed.
            self.folder.rmdir()
