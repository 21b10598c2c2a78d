"""Writing files that appear whole or not at all."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from xopen import xopen

from gpukern.errors import InputError
from gpukern.files import FilePath


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """A temporary path, which takes the place of `path` if the block ends without an error."""
    if Path(path).is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device cannot be replaced.
        yield Path(path)
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        temporary.touch(target.stat().st_mode if target.exists() else 0o666, exist_ok=False)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    try:
        yield temporary
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def writing(path: FilePath | None) -> Iterator[BinaryIO]:
    """A binary stream to `path`, compressed if it ends in .gz, or to standard output for None or "-"."""
    if path is None or path == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with replacing(path) as temporary, open(temporary, "wb") as plain:
        if os.fspath(path).endswith(".gz"):
            with xopen(plain, "wb", format="gz", threads=0) as packed:
                yield cast(BinaryIO, packed)
        else:
            yield plain


def table_cell(text: str, separator: str = "\t") -> str:
    """A user's text as one cell of a TSV or CSV file, which a spreadsheet will not run as a formula."""
    if text.lstrip()[:1] in ("=", "+", "-", "@") and not text[1:].replace(".", "", 1).isdecimal():
        text = "'" + text
    if separator in text or '"' in text or "\n" in text or "\r" in text:
        text = '"' + text.replace('"', '""') + '"'
    return text
