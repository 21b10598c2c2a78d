"""Writing files that appear whole or not at all."""

import contextlib
import itertools
import os
import re
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

from gpukern.errors import InputError
from gpukern.formats.suffixes import output_format, split_suffix
from gpukern.formats.text import FilePath
from gpukern.process import cleaning_up, try_lock

_MOST_LINKS = 40  # Linux follows no more symbolic links than this.


def _descriptor(path: FilePath) -> re.Match[str] | None:
    """The process and number of the open file that a path such as /dev/stdout stands for."""
    link = Path(path)
    for _ in range(_MOST_LINKS):
        place = os.path.join(os.path.realpath(link.parent), link.name)
        found = re.fullmatch(r"/(?:dev|proc/(?P<process>\d+)(?:/task/\d+)?)/fd/(?P<number>\d+)", place)
        if found or not link.is_symlink():
            return found
        link = link.parent / link.readlink()
    raise InputError(f"cannot write {path}: it is a loop of symbolic links")


def is_stream(path: FilePath) -> bool:
    """Whether it is standard output, another open file, a pipe or a device. Those are written to, never replaced."""
    if path == "-" or _descriptor(path):
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def check_writable(path: FilePath) -> None:
    """Refuse to replace a read-only file. A rename would not refuse, since it needs only the folder's permission."""
    if os.path.exists(path) and not (os.access(path, os.W_OK) and os.stat(path).st_mode & 0o222):
        raise InputError(f"cannot write {path}: it is read-only")


def copy_permissions(target: Path, draft: Path) -> None:
    """Give a draft the owner, group and mode of what it will replace, as far as the system allows."""
    if not target.exists():
        return
    old = target.stat()
    for owner, group in [(-1, old.st_gid), (old.st_uid, -1)] if hasattr(os, "chown") else []:
        with contextlib.suppress(OSError):
            os.chown(draft, owner, group)
    with contextlib.suppress(OSError):
        draft.chmod(stat.S_IMODE(old.st_mode))


def _still_names(path: Path, opened: os.stat_result) -> bool:
    """Whether the path still leads to the file that was opened."""
    return path.exists() and os.path.samestat(path.stat(), opened)


def _new_draft(target: Path) -> tuple[Path, BinaryIO]:
    """A hidden file beside the target, open and locked. It takes the place of one that a killed job left."""
    mode = target.stat().st_mode & 0o700 if target.exists() else 0o666
    for rivals in itertools.count():
        draft = target.with_name(f".{target.name[:50]}.{zlib.crc32(bytes(target), rivals):08x}.partial")
        with contextlib.suppress(OSError), open(draft, "r+b") as left:
            if try_lock(left) is not False and _still_names(draft, os.fstat(left.fileno())):
                draft.unlink()
        with contextlib.suppress(FileExistsError):
            file = open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
            try_lock(file)
            break
    return draft, file


@contextlib.contextmanager
def _replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` if the block ends without an error."""
    if os.path.isdir(path):
        raise InputError(f"cannot write {path}: it is a folder")
    check_writable(path)
    target = Path(path).resolve()
    draft, locked = _new_draft(target)
    ours = os.fstat(locked.fileno())

    def discard() -> None:
        if sys.platform == "win32":  # Windows neither removes nor renames an open file.
            locked.close()
        if _still_names(draft, ours):
            draft.unlink(missing_ok=True)

    with locked, cleaning_up(discard):
        # NFS reports a failed write on closing. So a copy of the descriptor is closed, and the lock is kept.
        with open(os.dup(locked.fileno()), "wb") as file:
            yield file
        if not _still_names(draft, ours):
            raise InputError(f"cannot write {path}: another job has begun to write it, or its folder was cleared")
        copy_permissions(target, draft)
        if sys.platform == "win32":
            locked.close()
        draft.replace(target)


@contextlib.contextmanager
def temporary_folder() -> Iterator[str]:
    """It is removed even if a signal ends the command."""
    folder = tempfile.mkdtemp(prefix="gpukern-")
    with cleaning_up(lambda: shutil.rmtree(folder, ignore_errors=True)):
        yield folder


def _opened(path: FilePath) -> contextlib.AbstractContextManager[BinaryIO]:
    if path == "-":
        return contextlib.nullcontext(sys.stdout.buffer)
    if not is_stream(path):
        return _replacing(path)
    found = _descriptor(path)
    if found and found["process"] in (None, str(os.getpid())):  # Opening it again would lose its position.
        return open(int(found["number"]), "wb", closefd=False)
    return open(path, "ab")


@contextlib.contextmanager
def writing(path: FilePath | None, usual_format: str, *other_formats: str) -> Iterator[BinaryIO]:
    """A binary stream to `path`, compressed as its suffix says, or to standard output for None or "-".

    The formats are the suffixes of what the caller can write. A name that asks for something else is refused.
    """
    output_format(path, usual_format, *other_formats)
    compression: Any = split_suffix(path)[1].lstrip(".")
    if sys.stdout and not sys.stdout.closed:
        sys.stdout.flush()  # What was printed comes first, if the two meet.
    with contextlib.ExitStack() as stack:
        try:
            stream = stack.enter_context(_opened("-" if path is None else path))
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from error
        if compression:
            from xopen import xopen

            with xopen(stream, "wb", format=compression, threads=0) as packed:
                yield cast(BinaryIO, packed)
        else:
            yield stream
        stream.flush()
