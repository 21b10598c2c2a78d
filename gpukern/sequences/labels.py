"""Reading a label for each record."""

import csv
import re

import numpy as np

from gpukern.errors import InputError
from gpukern.files import FilePath, display_name, read_text
from gpukern.report import counted
from gpukern.sequences.batch import Sequences

_TITLES = {"label", "labels", "class", "target", "y", "response", "value"}
_MISSING = {"", "na", "n/a", "nan", "null", "#n/a"}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_INTEGER = re.compile(r"[-+]?\d{1,18}", re.ASCII)


def read_labels(path: FilePath, sequences: Sequences) -> np.ndarray:
    """Each record's label: int64 or float64 if all are numbers, and otherwise strings.

    The file has one label a line, in the records' order, or columns of names and labels in any order. Of more
    than two columns, the first holds the names and a header row marks the one called "label".
    """
    text = read_text(path).replace("−", "-")
    try:
        return _typed(_labels(_rows(text, sequences), sequences), sequences)
    except (InputError, csv.Error) as error:
        raise InputError(f"{display_name(path)}: {error}") from None


def _rows(text: str, sequences: Sequences) -> list[list[str]]:
    names = set(sequences.names)
    lines = [line for line in text.split("\n") if line.strip(" \t,;")]
    lines = [line for line in lines if line.lstrip()[0] != "#" or re.split("[\t,; ]", line)[0] in names]
    if not lines:
        raise InputError("there are no labels: the file is empty")
    separator = next((mark for mark in "\t;," if all(mark in line for line in lines[-100:])), None)
    separator = separator or next((mark for mark in ",;" if mark in lines[-1]), None)
    # A space may also be part of a label, so it separates columns only after a record's name.
    if separator is None and any(len(w := line.split()) > 1 and _name(w[0]) in names for line in lines):
        separator, lines = " ", [" ".join(line.split()) for line in lines]
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator or "\t")]
    for row in rows:
        while len(row) > 1 and not row[-1]:
            row.pop()
    used = sorted({column for row in rows for column, cell in enumerate(row) if cell}) or [0]
    rows = [[row[column] for column in used if column < len(row)] or [""] for row in rows]
    counting = [row[0] for row in rows[1:]]
    numbered = any(counting == list(map(str, range(first, first + len(counting)))) for first in (0, 1))
    if not rows[0][0] and numbered and min(map(len, rows)) > 1:  # The row numbers that pandas and R write.
        return [row[1:] for row in rows]
    return rows


def _name(cell: str) -> str:
    """A record's name from a cell that may hold its whole FASTA header."""
    return (cell.removeprefix(">").split(None, 1) or [""])[0]


def _labels(rows: list[list[str]], sequences: Sequences) -> list[str]:
    width = max(map(len, rows))
    if width == 1:
        return _in_order([row[0] for row in rows], len(sequences))
    titles = [cell.lower() for cell in rows[0]]
    titled = [column for column, title in enumerate(titles) if title == "label"] or [
        column for column, title in enumerate(titles) if title in _TITLES
    ]
    if width > 2 and len(titled) != 1:
        raise InputError(f'there are {width} columns; keep names and labels, or title one column "label"')
    column = titled[0] if len(titled) == 1 else 1
    rows = [row + [""] * (width - len(row)) for row in rows[bool(titled) :]]
    return _by_name([(_name(row[column == 0]), row[column]) for row in rows], sequences)


def _in_order(labels: list[str], n_records: int) -> list[str]:
    first, rest = labels[0], labels[1:]
    above_numbers = bool(rest) and not _NUMBER.fullmatch(first) and all(map(_NUMBER.fullmatch, rest))
    titled = first.lower() in _TITLES - {"y"} and first not in rest
    header = (above_numbers and first.lower() not in _MISSING) or titled
    if len(labels) - header != n_records:
        below = f" below the header {first!r}" if header else ""
        raise InputError(
            f"it has {counted(len(labels) - header, 'label')}{below}, for {counted(n_records, 'record')}"
        )
    return labels[header:]


def _by_name(pairs: list[tuple[str, str]], sequences: Sequences) -> list[str]:
    for rows in pairs, pairs[1:]:  # In the records' own order, names may repeat.
        if [name for name, _ in rows] == sequences.names:
            return [label for _, label in rows]
    wanted, found = set(sequences.names), dict[str, str]()
    for name, label in pairs:
        if name in wanted and found.setdefault(name, label) != label:
            raise InputError(f"{name!r} has two labels, {found[name]!r} and {label!r}")
    if missing := [record for record, name in enumerate(sequences.names) if name not in found]:
        more = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise InputError(f"no row has the name of {sequences.label(missing[0])}{more}")
    return [found[name] for name in sequences.names]


def _typed(labels: list[str], sequences: Sequences) -> np.ndarray:
    distinct = set(labels)
    if missing := {label for label in distinct if label.lower() in _MISSING}:
        record = next(record for record, label in enumerate(labels) if label in missing)
        raise InputError(f"the label of {sequences.label(record)} is missing: {labels[record]!r}")
    if all(map(_INTEGER.fullmatch, distinct)):
        return np.array(list(map(int, labels)), np.int64)
    if all(map(_NUMBER.fullmatch, distinct)):
        if too_large := [label for label in distinct if np.isinf(float(label))]:
            raise InputError(f"the label {too_large[0]} is too large")
        return np.array(list(map(float, labels)))
    numeric = [bool(_NUMBER.fullmatch(label)) for label in labels]
    if 2 * sum(numeric) > len(labels) or all(
        _NUMBER.fullmatch(label.replace(",", ".")) for label in distinct
    ):
        record = numeric.index(False)
        raise InputError(
            f"the label of {sequences.label(record)}, {labels[record]!r}, is not a plain number such as -1.5; "
            "correct it, or give every class a word as its name"
        )
    return np.array(labels)
