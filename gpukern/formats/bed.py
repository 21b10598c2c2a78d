"""Reading the rows of BED, BED12 and UCSC's tables."""

import array
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gpukern.checks import listed
from gpukern.errors import InputError, warn
from gpukern.report import counted, logger
from gpukern.sequences import Batch, records_by_name

ROW = re.compile(r'(?P<name>\S+)\s+"?(\d{1,18})"?\s+"?(\d{1,18})"?(?:\s+(?P<fourth>[^\t]*)(?P<rest>.*)|$)')
HEADER = re.compile(r'("?#?bin"?\s+)?\S+\s+\S*start"?\s+\S*(end|stop)"?(\s|$)', re.IGNORECASE)
# BED12 from the strand on. The groups are the blocks' count, their sizes and their starts.
_BLOCKS = re.compile(
    r"\s[-+.]\s+\S+\s+\S+\s+\S+\s+(\d{1,9})\s+(\d{1,18}(?:,\d{1,18})*),?\s+(\d{1,18}(?:,\d{1,18})*),?(?:\s|$)"
)
_LEAST_BED12_TAIL = 16  # Characters after the third column. Shorter rows are spared the search for blocks.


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


def parse_bed(lines: Iterable[tuple[int, str]], batch: Batch) -> BedRows:
    """The spans on the batch's records, from lines with their numbers. Rows on other records are left out."""
    cells, names, labels, row = array.array("q"), dict[str, int](), dict[str, int](), None
    for number, line in lines:
        row = ROW.match(line)
        if row is None:
            raise InputError(f"line {number}: expected a record's name, a start and an end, not {line[:60]!r}")
        name, start, end = names.setdefault(row["name"], len(names)), int(row[2]), int(row[3])
        label = labels.setdefault(row["fourth"] or "", len(labels))
        if len(line) - row.end(3) > _LEAST_BED12_TAIL and (blocks := _BLOCKS.search(line.replace('"', ""))):
            for left, right in _block_spans(blocks, end - start, number):
                cells.extend((number, name, start + left, start + right, label))
        else:
            cells.extend((number, name, start, end, label))
    table = np.frombuffer(cells, np.int64).reshape(-1, 5)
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
    has_more_columns = bool(row and row["rest"] and row["rest"].strip())
    return BedRows(numbers, starts, ends, (is_used.cumsum() - 1)[indices], texts, has_more_columns)


def _block_spans(blocks: re.Match[str], length: int, number: int) -> list[tuple[int, int]]:
    """The parts of a BED12 row, counted from its start. What lies between them is not covered."""
    sizes, starts = ([int(word) for word in blocks[group].split(",")] for group in (2, 3))
    spans = [(start, start + size) for start, size in zip(starts, sizes, strict=False)]
    if not int(blocks[1]) == len(sizes) == len(starts) or max(right for _, right in spans) > length:
        raise InputError(f"line {number}: the blocks of this BED12 row do not fit their count, or the row's length")
    return spans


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
        count = counted(len(np.unique(lines[is_stranger])), "BED row")
        message = f"left out {count} of other records, such as {example!r}"
        has_rows = np.bincount(records[~is_stranger], minlength=len(batch)) > 0
        if bare := np.flatnonzero(~has_rows & (batch.lengths > 0)).tolist():
            warn(f"{message}, and no row is on {batch.label(bare[0])}")
        else:
            logger.info("%s", message)
    return records
