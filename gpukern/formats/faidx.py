"""Opening a plain or bgzipped FASTA file by samtools' index, which is checked, and made if it is missing."""

import contextlib
import gzip
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpukern.errors import InputError, warn
from gpukern.formats.saving import temporary_folder, writing
from gpukern.report import logger

_CHECKED_RECORDS = 32
_LONGEST_HEADER = 1 << 20
_QUIET_BYTES = 1 << 26  # A smaller file is indexed too soon to mention it.


class _Index(NamedTuple):
    records: str  # The .fai file: each record's name, length, first byte, and the letters and bytes of its lines.
    blocks: str | None  # For bgzip, the .gzi file: where each block begins, compressed and not.


def open_indexed(path: str, is_bgzip: bool) -> Any | None:
    """pysam's FastaFile. None if no index can describe the file, as when its lines differ in length."""
    import pysam

    def index_at(stem: str) -> _Index:
        return _Index(f"{stem}.fai", f"{stem}.gzi" if is_bgzip else None)

    path = os.path.abspath(path)  # So that it can be taken neither for an option nor for a URL.
    usual = index_at(path)
    exists = all(map(os.path.exists, filter(None, usual)))
    with _quiet(pysam):
        if exists and _describes(usual, path):
            return pysam.FastaFile(path, *usual)
        if os.path.getsize(path) > _QUIET_BYTES:
            logger.info("indexing %s", path)
        with temporary_folder() as folder:
            fresh = index_at(os.path.join(folder, "index"))
            with contextlib.suppress(pysam.SamtoolsError):
                pysam.faidx(path, "--fai-idx", fresh.records, *["--gzi-idx", fresh.blocks] if fresh.blocks else [])
            if not _describes(fresh, path):
                return None
            if exists or (os.path.exists(usual.records) and not _is_same(usual.records, fresh.records)):
                warn(f"{usual.records} does not fit its genome, and is not used; delete it, and a new one will be kept")
            else:
                _keep(fresh, usual)
            return pysam.FastaFile(path, *fresh)


@contextlib.contextmanager
def _quiet(pysam: Any) -> Iterator[None]:
    before = pysam.set_verbosity(0)
    try:
        yield
    finally:
        pysam.set_verbosity(before)


def _is_same(one: str, other: str) -> bool:
    return Path(one).read_bytes() == Path(other).read_bytes()


def _keep(fresh: _Index, usual: _Index) -> None:
    """Leave the index beside the genome, as samtools does, unless the folder is read-only."""
    for source, target in zip(fresh, usual, strict=True):
        if source and target:
            with contextlib.suppress(InputError, OSError), open(source, "rb") as made, writing(target, "") as kept:
                shutil.copyfileobj(made, kept)


def _describes(index: _Index, path: str) -> bool:
    """Whether the file holds just the right header between the indexed records, and nothing after the last.

    Dates cannot tell, since copying changes them. Any edit that matters moves the later records, so a sample will do.
    It includes the widest gaps, where samtools may have skipped a record whose name is repeated.
    """
    try:
        rows = [line.split(b"\t") for line in Path(index.records).read_bytes().splitlines()]
        lengths, firsts, line_letters, line_bytes = np.array([list(map(int, row[1:5])) for row in rows]).T
        lines, rest = np.divmod(lengths - 1, np.maximum(line_letters, 1))
        lasts = np.r_[0, firsts + lines * line_bytes + rest]  # Before each record, the place of the last letter.
        blocks = None
        if index.blocks:  # The file begins with the count, and leaves out the first block.
            blocks = np.r_[0, 0, np.fromfile(index.blocks, "<i8")[1:]].reshape(-1, 2)
        even = np.linspace(0, len(rows), _CHECKED_RECORDS, dtype=int)
        for record in {*even, *np.argsort(firsts - lasts[:-1])[-_CHECKED_RECORDS:]}:
            last = int(lasts[record])
            wanted, size = rb"\S\s*" if record else rb"\s*", _LONGEST_HEADER
            if record < len(rows):
                wanted += rb"(?<![^\n])>[ \t]*" + re.escape(rows[record][0]) + rb"([ \t\r].*)?\n"
                size = min(size, int(firsts[record]) - last)
            if size <= 0 or not re.fullmatch(wanted, _bytes_at(path, blocks, last, size)):
                return False
    except (OSError, ValueError, OverflowError, EOFError, zlib.error):
        return False
    return True


def _bytes_at(path: str, blocks: np.ndarray | None, start: int, size: int) -> bytes:
    with open(path, "rb") as file:
        if blocks is None:
            file.seek(start)
            return file.read(size)
        compressed, plain = blocks[np.searchsorted(blocks[:, 1], start, "right") - 1].tolist()
        file.seek(compressed)
        with gzip.open(file) as unpacked:
            return unpacked.read(start - plain + size)[start - plain :]
