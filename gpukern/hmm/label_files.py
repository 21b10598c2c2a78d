"""Reading known paths from BED and from path files."""

import array
import re
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from gpukern.devices import jit
from gpukern.errors import InputError
from gpukern.files import FilePath, display_name, read_text
from gpukern.hmm.labels import as_paths
from gpukern.hmm.parameters import listed
from gpukern.hmm.results import path_dtype
from gpukern.sequences import Ragged, Sequences

# A line that is not blank, a comment, or a genome browser's setting.
_ROW = re.compile(r"^[^\S\n]*(?!#|(?:track|browser)\s+(?!\d+\s+\d+))(\S.*)", re.MULTILINE)
_BED_ROW = re.compile(r'(\S+)\s+"?(\d{1,18})"?\s+"?(\d{1,18})"?(?:\s+([^\t]*)|$)')
_BED_HEADER = re.compile(r'\S+\s+\S*start"?\s+\S*(end|stop)"?(\s|$)', re.IGNORECASE)
_SPACE = ord(" ")


def read_labels(path: FilePath, batch: Sequences, states: Sequence[str], background: str | None = None) -> Ragged:
    """The path of each record, from BED or from a path file.

    BED's fourth column names the state, and what no row covers is in the state `background`.
    A path file has the states' names, with spaces between them, or without if each is one character: either
    a record on each line, or under ">name" headers.
    """
    text, states = read_text(path), list(states)
    if background is not None and background not in states:
        raise InputError(f"the background {background!r} is not a state; the states are {listed(states)}")
    try:
        rows = _numbered(text)
        first = next(rows, None)
        if first is None:
            raise InputError("there are no labels: the file is empty")
        if not _is_bed(first[1], batch, states):
            return _from_path_lines([first[1], *(line for _, line in rows)], batch, states)
        body = rows if _BED_HEADER.match(first[1]) else chain([first], rows)
        return Ragged(_from_bed(body, batch, states, background), batch.offsets)
    except InputError as error:
        raise InputError(f"{display_name(path)}: {error}") from None


def _is_bed(line: str, batch: Sequences, states: list[str]) -> bool:
    """A path of numbered states looks like a BED row, but is as long as the first record that has letters."""
    if line.startswith(">") or not (_BED_ROW.match(line) or _BED_HEADER.match(line)):
        return False
    words = line.split()
    return not (set(words) <= set(states) and len(words) in batch.lengths[batch.lengths > 0][:1])


def _records_by_name(batch: Sequences) -> dict[str, int]:
    names = [name or str(record + 1) for record, name in enumerate(batch.names)]
    records = {name: record for record, name in enumerate(names)}
    for record, name in enumerate(names):
        if records[name] != record:
            raise InputError(f"two records are named {name!r}, so labels cannot be matched to them by name")
    return records


def _numbered(text: str) -> Iterator[tuple[int, str]]:
    """Each row with the number of its line, one at a time: there may be a row for each base."""
    number, counted_to = 1, 0
    for row in _ROW.finditer(text):
        number, counted_to = number + text.count("\n", counted_to, row.start()), row.end()
        yield number, row[1]


def _read_spans(rows: Iterator[tuple[int, str]], batch: Sequences) -> tuple[np.ndarray, list[str]]:
    """Rows of (line, start and end in the batch's codes, index among the fourth columns), and those columns."""
    records, offsets = _records_by_name(batch), batch.offsets.tolist()
    spans, columns = array.array("q"), dict[str, int]()
    for number, line in rows:
        row = _BED_ROW.match(line)
        if row is None:
            raise InputError(f"line {number}: expected a record's name, a start and an end, not {line[:60]!r}")
        name, start, end = row[1], int(row[2]), int(row[3])
        if name not in records:  # R quotes names, and `table_cell` guards those that look like formulas.
            name = name.strip('"').replace('""', '"').removeprefix("'")
        if name not in records:
            raise InputError(f"line {number}: no record is named {name!r}; there are {listed(batch.names)}")
        first, last = offsets[records[name]], offsets[records[name] + 1]
        if not start <= end <= last - first:
            raise InputError(f"line {number}: {start} to {end} is not within {name}, of length {last - first}")
        spans.extend((number, first + start, first + end, columns.setdefault(row[4] or "", len(columns))))
    return np.frombuffer(spans, np.int64).reshape(-1, 4), list(columns)


@jit
def _paint(spans: Any, states: Any, paths: Any) -> int:
    """Write each span's state. Gives the line of the first that meets another state, or 0."""
    for span in range(len(spans)):
        for place in range(spans[span, 1], spans[span, 2]):
            if paths[place] >= 0 and paths[place] != states[span]:
                return spans[span, 0]
            paths[place] = states[span]
    return 0


def _label(column: str, index: dict[str, int]) -> str:
    """BED's fourth column ends at a tab, or at a space unless a state's name holds one."""
    whole = column.strip()
    return next((text for text in (whole, whole.strip('"')) if text in index), whole.partition(" ")[0].strip('"'))


def _from_bed(
    rows: Iterator[tuple[int, str]], batch: Sequences, states: list[str], background: str | None
) -> np.ndarray:
    index = {name: state for state, name in enumerate(states)}
    spans, columns = _read_spans(rows, batch)
    labels = [_label(column, index) for column in columns]
    # A plain list of regions names no state. With two states, it marks the one that is not the background.
    is_plain = background is not None and len(states) == 2 and index.keys().isdisjoint(labels)
    if is_plain:
        labels = [states[states[0] == background]] * len(labels)
    for column, label in enumerate(labels):
        if label not in index:
            cause = f"there is no state {label!r}" if label else "a fourth column must name the state"
            number = spans[np.argmax(spans[:, 3] == column), 0]
            raise InputError(f"line {number}: {cause}; the states are {listed(states)}")
    paths = np.full(len(batch.codes), -1, path_dtype(len(states)))
    if number := _paint(spans, np.array([index[label] for label in labels], np.int16)[spans[:, 3]], paths):
        raise InputError(f"line {number}: the row overlaps an earlier one with another state")
    if is_plain and paths.min(initial=0) >= 0:
        raise InputError(f"the rows cover everything, so their fourth column must be {' or '.join(states)}")
    if background is not None:
        paths[paths < 0] = index[background]
    elif paths.min(initial=0) < 0:
        place = int(paths.argmin())
        record = int(np.searchsorted(batch.offsets, place, side="right")) - 1
        raise InputError(
            f"no row covers position {place - batch.offsets[record] + 1} of {batch.label(record)}; "
            "name the state of such positions with --background"
        )
    return paths


def _from_path_lines(lines: list[str], batch: Sequences, states: list[str]) -> Ragged:
    has_headers = lines[0].startswith(">")
    if has_headers:
        bodies = _bodies_by_header(lines, batch)
    elif len(lines) == np.count_nonzero(batch.lengths):  # An empty record's line is blank.
        remaining = iter(lines)
        bodies = [next(remaining) if length else "" for length in batch.lengths]
    else:
        bodies = lines
    text, unspaced = "\0".join([*bodies, ""]).encode(), all(len(name) == 1 for name in states)
    paths, offsets = np.empty(len(text), np.int16), np.zeros(len(bodies) + 1, np.int64)
    stop = _spell(np.frombuffer(text, np.uint8), *_name_trie(states), unspaced, paths, offsets)
    if stop < len(text):
        word = re.split(r"[\s\0]", text[stop : stop + 40].decode(errors="ignore"))[0]
        record = text.count(0, 0, stop)
        where = f"path {record + 1}"
        if not has_headers and not any(bodies[:record]):
            where = "the first row is neither BED (a name, a start and an end, with tabs between them) nor a path"
        raise InputError(
            f"{where}: there is no state {word[0] if unspaced else word!r}; the states are {listed(states)}"
        )
    return Ragged(as_paths(Ragged(paths[: offsets[-1]], offsets), batch, states, ()), batch.offsets)


def _bodies_by_header(lines: list[str], batch: Sequences) -> list[str]:
    """The text of each record's path. Records that came without names take the paths in their order."""
    heads = [number for number, line in enumerate(lines) if line.startswith(">")]
    names = [(lines[head][1:].split(None, 1) or [""])[0] for head in heads]
    bodies = ["\n".join(lines[head + 1 : end]) for head, end in pairwise([*heads, len(lines)])]
    if names == batch.names or batch.given_names is None:
        return bodies
    by_name = dict(zip(names, bodies, strict=True))
    if len(by_name) < len(names):
        raise InputError("two paths have the same name, so they cannot be matched to the records")
    try:
        return [by_name[name] for name in _records_by_name(batch)]
    except KeyError as error:
        raise InputError(f"there is no path for the record {error}") from None


def _name_trie(states: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each node's child for each byte, or 0, and the state that the node spells, or −1. Node 0 is the root."""
    names = [name.encode() for name in states]
    children, nodes = np.zeros((1 + sum(map(len, names)), 256), np.int32), 1
    spelled = np.full(len(children), -1, np.int16)
    for state, name in enumerate(names):
        node = 0
        for byte in name:
            if not children[node, byte]:
                children[node, byte], nodes = nodes, nodes + 1
            node = children[node, byte]
        spelled[node] = state
    return children, spelled


@jit
def _spell(text: Any, children: Any, spelled: Any, unspaced: bool, paths: Any, offsets: Any) -> int:
    """Read paths that each end in a zero byte. Gives the end of the text, or the first word that is no state."""
    node = count = record = word = 0
    for place in range(len(text)):
        byte = text[place]
        if node and not children[node, byte]:
            if spelled[node] < 0 or (byte > _SPACE and not unspaced):
                return word
            paths[count], count, node = spelled[node], count + 1, 0
        word = word if node else place
        node = children[node, byte]
        if byte == 0:
            record += 1
            offsets[record] = count
        elif not node and byte > _SPACE:
            return word
    return len(text)
