"""Reading text as people save it."""

import os
import sys
from typing import TypeAlias

from xopen import xopen

from gpukern.errors import InputError

FilePath: TypeAlias = str | os.PathLike[str]


def display_name(path: FilePath) -> str:
    return "standard input" if path == "-" else os.fspath(path)


def read_text(path: FilePath) -> str:
    """The text of a plain or compressed file, or of standard input for "-", with lines ending in LF."""
    try:
        source = sys.stdin.buffer if path == "-" else path
        with xopen(source, "rt", threads=0, encoding="utf-8", errors="replace") as stream:
            text = stream.read()
    except EOFError:
        raise InputError(f"{display_name(path)}: the compressed file is cut off") from None
    except Exception as error:  # Each decompressor has an error class of its own.
        raise InputError(f"{display_name(path)}: {getattr(error, 'strerror', None) or error}") from error
    if "\0" in text:
        raise InputError(f"{display_name(path)}: this is UTF-16 or a binary file; save it as UTF-8 text")
    return text.replace("\ufeff", "")  # Joined files have a byte-order mark in the middle too.
