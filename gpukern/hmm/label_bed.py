"""Known paths from the rows of BED, BED12 and UCSC's tables."""

import array
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import jit
from gpukern.errors import InputError, warn
from gpukern.formats import NUMBER
from gpukern.hmm.gaps import gaps_of
from gpukern.hmm.results import path_dtype
from gpukern.hmm.states import listed
from gpukern.report import counted, logger
from gpukern.sequences import Sequences

ROW = re.compile(r'(\S+)\s+"?(\d{1,18})"?\s+"?(\d{1,18})"?(?:\s+([^\t]*)(.*)|$)')
HEADER = re.compile(r'("?#?bin"?\s+)?\S+\s+\S*start"?\s+\S*(end|stop)"?(\s|$)', re.IGNORECASE)
_BLOCKS = re.compile(
    r"\s[-+.]\s+\S+\s+\S+\s+\S+\s+(\d{1,9})\s+(\d{1,18}(?:,\d{1,18})*),?\s+(\d{1,18}(?:,\d{1,18})*),?(?:\s|$)"
)
_MANY_NAMES = 30  # More than any segmentation has classes.


class _Spans(NamedTuple):
    rows: np.ndarray  # The line, the start and end in the batch's codes, and an index into `columns`.
    columns: list[str]  # The distinct texts of the fourth column.
    has_more_columns: bool


def records_by_name(batch: Sequences) -> dict[str, int]:
    names = [name or str(record + 1) for record, name in enumerate(batch.names)]
    records = {name: record for record, name in enumerate(names)}
    for record, name in enumerate(names):
        if records[name] != record:
            raise InputError(f"two records are named {name!r}, so labels cannot be matched to them by name")
    return records


def paths_from_bed(
    rows: Iterable[tuple[int, str]], batch: Sequences, states: list[str], background: str | None
) -> np.ndarray:
    """The state of each symbol, from rows with their lines' numbers."""
    index = {name: state for state, name in enumerate(states)}
    spans = _read_spans(rows, batch)
    folded = Counter(name.casefold() for name in states)
    spellings = {name.casefold(): name for name in states if folded[name.casefold()] == 1} | {s: s for s in states}
    labels = [_label(column, spellings) for column in spans.columns]
    # A plain list of regions names no state. With two states, it marks the one that is not the background.
    may_be_plain = background is not None and len(states) == 2 and index.keys().isdisjoint(labels)
    if is_plain := may_be_plain and _are_region_names(labels, spans):
        labels = [states[states[0] == background]] * len(labels)
    for column, label in enumerate(labels):
        if label not in index:
            cause = f"there is no state {label!r}" if label else "a fourth column must name the state"
            number = spans.rows[np.argmax(spans.rows[:, 3] == column), 0]
            if may_be_plain:
                cause += f"; the fourth column must be {' or '.join(states)}, or be left out if all rows are alike"
                raise InputError(f"line {number}: {cause}")
            raise InputError(f"line {number}: {cause}; the states are {listed(states)}")
    paths = np.full(len(batch.codes), -1, path_dtype(len(states)))
    if number := _paint(spans.rows, np.array([index[label] for label in labels], np.int16)[spans.rows[:, 3]], paths):
        raise InputError(f"line {number}: the row overlaps an earlier one with another state")
    if is_plain and paths.min(initial=0) >= 0:
        raise InputError(f"the rows cover everything, so their fourth column must be {' or '.join(states)}")
    if background is not None:
        paths[paths < 0] = index[background]
        return paths
    paths[(paths < 0) & gaps_of(batch).mask(batch.offsets)] = 0  # Labels in a gap are not counted, so it needs no row.
    if paths.min(initial=0) < 0:
        place = int(paths.argmin())
        record = int(np.searchsorted(batch.offsets, place, side="right")) - 1
        raise InputError(
            f"no row covers position {place - batch.offsets[record] + 1} of {batch.label(record)}; "
            "name the state of such positions with --background"
        )
    return paths


def _read_spans(rows: Iterable[tuple[int, str]], batch: Sequences) -> _Spans:
    records, offsets = records_by_name(batch), batch.offsets.tolist()
    spans, columns, strangers, row = array.array("q"), dict[str, int](), Counter[str](), None
    for number, line in rows:
        row = ROW.match(line)
        if row is None:
            raise InputError(f"line {number}: expected a record's name, a start and an end, not {line[:60]!r}")
        name, start, end = row[1], int(row[2]), int(row[3])
        if name not in records:  # R quotes names, and `table_cell` guards those that look like formulas.
            name = name.strip('"').replace('""', '"').removeprefix("'")
        if name not in records:
            strangers[name] += 1
            continue
        first, last = offsets[records[name]], offsets[records[name] + 1]
        if not start <= end <= last - first:
            raise InputError(f"line {number}: {start} to {end} is not within {name}, of length {last - first}")
        column = columns.setdefault(row[4] or "", len(columns))
        # Only a long row can be BED12, and there may be a short one for each base.
        if len(line) - row.end(3) > 16 and (blocks := _BLOCKS.search(line.replace('"', ""))):
            for left, right in _block_spans(blocks, end - start, number):
                spans.extend((number, first + start + left, first + start + right, column))
        else:
            spans.extend((number, first + start, first + end, column))
    found = np.frombuffer(spans, np.int64).reshape(-1, 4)
    if strangers:
        _report_strangers(strangers, found, batch)
    return _Spans(found, list(columns), bool(row and row[5] and row[5].strip()))


def _block_spans(blocks: re.Match[str], length: int, number: int) -> list[tuple[int, int]]:
    """The parts of a BED12 row, counted from its start. What lies between them is not covered."""
    sizes, starts = ([int(word) for word in blocks[group].split(",")] for group in (2, 3))
    spans = [(start, start + size) for start, size in zip(starts, sizes, strict=False)]
    if not int(blocks[1]) == len(sizes) == len(starts) or max(right for _, right in spans) > length:
        raise InputError(f"line {number}: the blocks of this BED12 row do not fit their count, or the row's length")
    return spans


def _report_strangers(strangers: Counter[str], spans: np.ndarray, batch: Sequences) -> None:
    """Rows on other chromosomes are left out. That is suspect if a record is then left with none."""
    example = next(iter(strangers))
    if not len(spans):
        raise InputError(f"no record is named {example!r}, or as any other row is; there are {listed(batch.names)}")
    message = f"left out {counted(strangers.total(), 'BED row')} of other records, such as {example!r}"
    has_rows = np.diff(np.searchsorted(np.sort(spans[:, 1]), batch.offsets)) > 0
    if bare := np.flatnonzero(~has_rows & (batch.lengths > 0)).tolist():
        warn(f"{message}, and no row is on {batch.label(bare[0])}")
    else:
        logger.info("%s", message)


def _label(column: str, spellings: dict[str, str]) -> str:
    """BED's fourth column ends at a tab, or at a space unless a state's name holds one. Case need not match."""
    whole = column.strip()
    texts = whole, whole.strip('"'), whole.partition(" ")[0].strip('"')
    return next((spellings[key] for text in texts for key in (text, text.casefold()) if key in spellings), texts[-1])


def _are_region_names(labels: list[str], spans: _Spans) -> bool:
    """Whether a fourth column only names the regions. Classes and bedGraph's values would make them differ."""
    distinct, n_rows = set(labels) - {"", "."}, len(np.unique(spans.rows[:, 0]))
    if len(distinct) <= 1:
        return not any(NUMBER.fullmatch(label) and not float(label) for label in distinct)
    if all(map(NUMBER.fullmatch, distinct)):
        is_bedgraph = not spans.has_more_columns and all(" " not in column.strip() for column in spans.columns)
        if is_bedgraph or distinct <= {"-1", "0", "1"}:
            return False
    elif len(distinct) == 2 and len({re.sub(r"\d+", "", label) for label in distinct}) == 2:
        return False
    return len(distinct) > _MANY_NAMES or 4 * len(distinct) >= 3 * n_rows


@jit
def _paint(spans: Any, states: Any, paths: Any) -> int:
    """Write each span's state. Gives the line of the first that meets another state, or 0."""
    for span in range(len(spans)):
        for place in range(spans[span, 1], spans[span, 2]):
            if paths[place] >= 0 and paths[place] != states[span]:
                return spans[span, 0]
            paths[place] = states[span]
    return 0
