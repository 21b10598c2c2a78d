"""Reading the rows of BED, BED12 and UCSC's tables."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from gpukern.checks import listed
from gpukern.errors import InputError, warn
from gpukern.formats.cells import split_lines
from gpukern.report import counted, logger
from gpukern.sequences import Batch, records_by_name

COMMENT = r"#|(?:track|browser)[ \t]+(?!\d+[ \t]+\d+)"  # How one begins, or a genome browser's setting.
TABBED_ROW = r"[^\t\n]+\t\d+\t\d+(?:\t[^\t]|\n|$)"  # Its name may have spaces.
HEADER = re.compile(r'("?#?bin"?\s+)?\S+\s+\S*start"?\s+\S*(end|stop)"?(\s|$)', re.IGNORECASE)
# BED12 from the strand on. The groups are the blocks' count, their sizes and their starts.
_BLOCKS = re.compile(
    r"\s[-+.]\s+\S+\s+\S+\s+\S+\s+(\d{1,9})\s+(\d{1,18}(?:,\d{1,18})*),?\s+(\d{1,18}(?:,\d{1,18})*),?(?:\s|$)"
)
_COMMENT_OR_INDENT = re.compile(rf"\n(?:[ \t]*(?:{COMMENT}).*|[ \t]+)")
_LOOSE_CELLS = r'(\S+)[ \t]+"?([^\s"]+)"?[ \t]+"?([^\s"]+)"?(?!\S)[ \t]*'  # The first three, between any blanks.
_PIECE = 1 << 20  # Characters. A file may have a row for each base.


class BedRows(NamedTuple):
    """The spans that a BED file marks: one for each row, or for each block of a BED12 row."""

    lines: np.ndarray
    starts: np.ndarray  # Zero-based and half-open, in the batch's codes.
    ends: np.ndarray
    labels: np.ndarray  # Indices into `label_texts`.
    label_texts: list[str]  # The distinct texts of the fourth column.
    has_more_columns: bool


def names_or_numbers(names: Sequence[str]) -> Sequence[str]:
    """A file's rows cannot begin with an empty name, so a record that has one goes by its number."""
    return names if all(names) else [name or str(record + 1) for record, name in enumerate(names)]


def parse_bed(text: str, batch: Batch, has_bins: bool) -> BedRows:
    """The spans on the batch's records. Rows on other records are left out. UCSC's bins are a column before BED's."""
    names, labels = defaultdict[str, int](count().__next__), defaultdict[str, int](count().__next__)
    parts, start, line, has_more_columns = [np.zeros((0, 5), np.int64)], 0, 1, False
    while start < len(text):
        piece = text[start : text.find("\n", start + _PIECE) + 1 or len(text)]
        rows = split_lines(_with_tabs(piece, has_bins), "\t")
        is_row = np.array(rows.texts, object) != ""
        own, starts, ends, fourths, fifths = rows[is_row].columns(5)
        table = np.column_stack([
            line + np.flatnonzero(is_row), np.fromiter(map(names.__getitem__, own.texts), np.int64),
            starts.positions(), ends.positions(), np.fromiter(map(labels.__getitem__, fourths.texts), np.int64),
        ])  # fmt: skip
        for number in table[table.min(axis=1) < 0, 0][:1]:
            shown = piece.split("\n")[number - line].strip()[:60]
            raise InputError(f"line {number}: expected a record's name, a start and an end, not {shown!r}")
        parts.append(_in_blocks(table, piece, line) if "," in piece else table)
        start, line = start + len(piece), line + len(rows) - 1
        has_more_columns |= not fifths.holds_only(b"")
    table = np.concatenate(parts)
    del parts
    records = _records_of(list(names), table[:, 0], table[:, 1], batch)
    if (records < 0).any():
        table, records = table[records >= 0], records[records >= 0]
    numbers, _, starts, ends, indices = table.T
    for bad in np.flatnonzero((starts > ends) | (ends > batch.lengths[records]))[:1]:
        where = f"{names_or_numbers(batch.names)[records[bad]]}, of length {batch.lengths[records[bad]]}"
        raise InputError(f"line {numbers[bad]}: {starts[bad]} to {ends[bad]} is not within {where}")
    starts += batch.offsets[records]
    ends += batch.offsets[records]
    is_used = np.bincount(indices, minlength=len(labels)) > 0
    texts = [text for text, used in zip(labels, is_used, strict=True) if used]
    return BedRows(numbers, starts, ends, (is_used.cumsum() - 1)[indices], texts, has_more_columns)


def _with_tabs(lines: str, has_bins: bool) -> str:
    """The same lines, with nothing on those of comments, and with a tab after each of BED's first three cells."""
    lines = _COMMENT_OR_INDENT.sub("\n", "\n" + lines)
    if has_bins or any(mark in lines for mark in (" ", '"', "\t\t")):
        before = r"\S+[ \t]+" if has_bins else f"(?!{TABBED_ROW})"
        lines = re.sub(f"\n{before}{_LOOSE_CELLS}", r"\n\1\t\2\t\3\t", lines)
    return lines[1:]


def _in_blocks(table: np.ndarray, text: str, first_line: int) -> np.ndarray:
    """The table with a row for each block of BED12. What lies between blocks is not covered."""
    lines, rows = text.replace('"', "").split("\n"), []
    for number, name, start, end, label in table.tolist():
        spans = [(0, end - start)]
        if blocks := _BLOCKS.search(lines[number - first_line]):
            sizes, lefts = ([int(word) for word in blocks[group].split(",")] for group in (2, 3))
            spans = [(left, left + size) for left, size in zip(lefts, sizes, strict=False)]
            if not int(blocks[1]) == len(sizes) == len(lefts) or max(right for _, right in spans) > end - start:
                raise InputError(f"line {number}: the blocks of this BED12 row do not fit their count, or its length")
        rows += [(number, name, start + left, start + right, label) for left, right in spans]
    return np.array(rows, np.int64).reshape(-1, 5)


def _records_of(names: list[str], lines: np.ndarray, indices: np.ndarray, batch: Batch) -> np.ndarray:
    """The record of each span, which is on `names[index]`, or −1. Tells the user of those that are left out."""
    own = names_or_numbers(batch.names)
    known = set(own)
    # R quotes names, and `name_cells` guards those that look like formulas.
    names = [name if name in known else name.strip('"').replace('""', '"').removeprefix("'") for name in names]
    records = records_by_name(own, names)[indices]
    if (is_stranger := records < 0).any():
        example = names[indices[is_stranger.argmax()]]
        if is_stranger.all():
            raise InputError(f"no record is named {example!r}, or as any other row is; there are {listed(batch.names)}")
        some = counted(len(np.unique(lines[is_stranger])), "BED row")
        message = f"left out {some} of other records, such as {example!r}"
        has_rows = np.bincount(records[~is_stranger], minlength=len(batch)) > 0
        if bare := np.flatnonzero(~has_rows & (batch.lengths > 0)).tolist():
            warn(f"{message}, and no row is on {batch.label(bare[0])}")
        else:
            logger.info("%s", message)
    return records
