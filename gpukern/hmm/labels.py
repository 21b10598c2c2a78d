"""Known paths: from Python lists, from BED and from path files."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpukern.errors import InputError
from gpukern.files import FilePath, display_name, read_text
from gpukern.hmm.parameters import listed
from gpukern.hmm.results import path_dtype
from gpukern.report import counted
from gpukern.sequences import Ragged, Sequences

_NOT_A_ROW = re.compile(r"\s*(#|$)|(track|browser)\s+(?!\d+\s+\d+)")
_BED_ROW = re.compile(r"\S+\s+\d+\s+\d+(\s|$)")
_BED_HEADER = re.compile(r"\S+\s+\S*start\s+\S*(end|stop)(\s|$)", re.IGNORECASE)


def as_paths(
    labels: Iterable[Any], batch: Sequences, states: Sequence[str], silent: Sequence[int]
) -> np.ndarray:
    """A path for each record, of state indices or names, as indices laid end to end."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise InputError(f"labels must hold one path for each record, not {repr(labels)[:60]}")
    if not isinstance(labels, Ragged):
        index: dict[Any, int] = {key: i for i, name in enumerate(states) for key in (name, i)}
        arrays = [_indices(path, index, record) for record, path in enumerate(labels)]
        offsets = np.cumsum([0, *map(len, arrays)])
        labels = Ragged(np.concatenate([np.zeros(0, np.int8), *arrays]), offsets)
    if len(labels) != len(batch):
        raise InputError(f"there are {counted(len(labels), 'path')} for {counted(len(batch), 'record')}")
    for record in np.flatnonzero(np.diff(labels.offsets) != batch.lengths).tolist():
        raise InputError(
            f"{batch.label(record)} has {counted(batch.lengths[record], 'symbol')}, "
            f"but its path has {counted(len(labels[record]), 'state')}"
        )
    paths = labels.values
    for state in paths.min(initial=0), paths.max(initial=0):
        if not 0 <= state < len(states):
            raise InputError(f"the labels hold {state}, but the states are numbered 0 to {len(states) - 1}")
    if silent:
        for state in paths[np.isin(paths, silent)][:1]:
            raise InputError(
                f"the labels hold the silent state {states[state]!r}; give one state for each symbol"
            )
    return paths.astype(path_dtype(len(states)), copy=False)


def _indices(path: Any, index: dict[Any, int], record: int) -> np.ndarray:
    if not isinstance(path, Iterable):
        raise InputError(f"path {record + 1} must be a list of states, not {path!r}")
    if isinstance(path, np.ndarray) and path.ndim == 1 and path.dtype.kind in "iub":
        return path.astype(np.int64) if path.dtype == np.uint64 else path
    try:
        return np.fromiter(map(index.__getitem__, path), np.int16)
    except (KeyError, TypeError) as error:
        raise InputError(
            f"path {record + 1}: there is no state {error}; the states are {listed(list(index)[::2])}"
        ) from None


def read_labels(
    path: FilePath, batch: Sequences, states: Sequence[str], background: str | None = None
) -> Ragged:
    """The path of each record, from BED or from a path file.

    BED's fourth column names the state, and what no row covers is in the state `background`.
    A path file has the states' names, with spaces between them, or without if each is one character: either
    a record on each line, or under ">name" headers.
    """
    origin, text = display_name(path), read_text(path)
    lines = [(n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if not _NOT_A_ROW.match(line)]
    if not lines:
        raise InputError(f"{origin}: there are no labels: the file is empty")
    index = {name: i for i, name in enumerate(states)}
    if background is not None and background not in index:
        raise InputError(f"the background {background!r} is not a state; the states are {listed(states)}")
    first = lines[0][1]
    is_path = first.startswith(">") or all(word in index for word in first.split())
    try:
        if _BED_HEADER.match(first) and not is_path:
            return _from_bed(lines[1:], batch, index, background)
        if _BED_ROW.match(first) and not (is_path and len(first.split()) == _first_length(batch)):
            return _from_bed(lines, batch, index, background)
        return _from_path_lines([line for _, line in lines], batch, index)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def _first_length(batch: Sequences) -> int:
    return int(batch.lengths[np.argmax(batch.lengths > 0)])


def _records_by_name(batch: Sequences) -> dict[str, int]:
    records = {name: record for record, name in enumerate(batch.names)}
    for record, name in enumerate(batch.names):
        if records[name] != record:
            raise InputError(f"two records are named {name!r}, so labels cannot be matched to them by name")
    return records


def _state_column(line: str, index: dict[str, int]) -> str:
    """BED's fourth column, which ends at a tab, or at a space unless a state's name holds one."""
    column = "".join(line.split(None, 3)[3:]).partition("\t")[0].strip()
    return column if column in index else column.partition(" ")[0]


def _from_bed(
    lines: list[tuple[int, str]], batch: Sequences, index: dict[str, int], background: str | None
) -> Ragged:
    records, offsets = _records_by_name(batch), batch.offsets.tolist()
    paths = np.full(len(batch.codes), -1, path_dtype(len(index)))
    labels = [_state_column(line, index) for _, line in lines]
    others = [name for name in index if name != background]
    # A plain list of regions names no state. With two states, it marks the one that is not the background.
    is_plain = background is not None and len(others) == 1 and index.keys().isdisjoint(labels)
    for (number, line), label in zip(lines, labels, strict=True):
        if not _BED_ROW.match(line):
            raise InputError(
                f"line {number}: expected a record's name, a start and an end, not {line[:60]!r}"
            )
        name, start, end = line.split(None, 3)[:3]
        state = index.get(others[0] if is_plain else label)
        if state is None:
            cause = f"there is no state {label!r}" if label else "a fourth column must name the state"
            raise InputError(f"line {number}: {cause}; the states are {listed(list(index))}")
        if name not in records:
            raise InputError(f"line {number}: no record is named {name!r}; there are {listed(batch.names)}")
        first, last = offsets[records[name]], offsets[records[name] + 1]
        if len(end) > 18 or len(start) > 18 or not int(start) <= int(end) <= last - first:
            raise InputError(
                f"line {number}: {start} to {end} is not within {name}, of length {last - first}"
            )
        span = paths[first + int(start) : first + int(end)]
        if span.max(initial=-1) >= 0 and ((span >= 0) & (span != state)).any():
            raise InputError(f"line {number}: the row overlaps an earlier one with another state")
        span[:] = state
    if is_plain and paths.min(initial=0) >= 0:
        raise InputError(f"the rows cover everything, so their fourth column must be {' or '.join(index)}")
    if background is not None:
        paths[paths < 0] = index[background]
    elif paths.min(initial=0) < 0:
        place = int(paths.argmin())
        record = int(np.searchsorted(batch.offsets, place, side="right")) - 1
        raise InputError(
            f"no row covers position {place - offsets[record] + 1} of {batch.label(record)}; "
            "name the state of such positions with --background"
        )
    return Ragged(paths, batch.offsets)


def _from_path_lines(lines: list[str], batch: Sequences, index: dict[str, int]) -> Ragged:
    if lines[0].startswith(">"):
        entries = [entry.partition("\n") for entry in "\n".join(lines)[1:].split("\n>")]
        names, bodies = [(e[0].split() or [""])[0] for e in entries], [e[2] for e in entries]
        if names != batch.names and batch.given_names is not None:
            by_name = dict(zip(names, bodies, strict=True))
            if len(by_name) < len(names):
                raise InputError("two paths have the same name, so they cannot be matched to the records")
            for name in _records_by_name(batch):
                if name not in by_name:
                    raise InputError(f"there is no path for the record {name!r}")
            bodies = [by_name[name] for name in batch.names]
    elif len(lines) == np.count_nonzero(batch.lengths):  # An empty record's line is blank.
        remaining = iter(lines)
        bodies = [next(remaining) if length else "" for length in batch.lengths]
    else:
        bodies = lines
    if all(len(name) == 1 for name in index):
        paths: list[Any] = ["".join(body.split()) for body in bodies]
    elif any(" " in name for name in index):
        paths = [re.findall(r"[^\t\n]+", body) for body in bodies]
    else:
        paths = [body.split() for body in bodies]
    return Ragged(as_paths(paths, batch, list(index), ()), batch.offsets)
