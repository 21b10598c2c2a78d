"""Reading a label for each record."""

import csv
import re
from itertools import zip_longest

import numpy as np

from gpukern.errors import InputError, warn
from gpukern.files import FilePath, display_name, read_text
from gpukern.report import counted
from gpukern.sequences.batch import Sequences

_TITLES = {"label", "labels", "class", "target", "y", "response", "value"}
_MISSING = {"", "na", "n/a", "nan", "null", "#n/a"}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_MOST_COLUMNS = 1000
_GROUPED_NUMBER = re.compile(r"[-+]?\d[\d.,\s]*(e[-+]?\d+)?", re.IGNORECASE)  # Such as 1.200,5.
_INTEGER = re.compile(r"[-+]?\d{1,18}", re.ASCII)


def read_labels(path: FilePath, sequences: Sequences) -> np.ndarray:
    """Each record's label: int64 or float64 if all are numbers, and otherwise strings.

    The file has one label a line, in the records' order, or columns of names and labels in any order. Of more
    than two columns, the first holds the names and a header row marks the one called "label".
    """
    text = read_text(path).replace("−", "-")
    try:
        return _typed(_labels(_columns(text, sequences), sequences), sequences)
    except (InputError, csv.Error) as error:
        raise InputError(f"{display_name(path)}: {error}") from None


def _columns(text: str, sequences: Sequences) -> list[list[str]]:
    """The columns that hold anything, all of one length. Whole columns are far quicker to work on than rows."""
    names = set(sequences.names if "#" in text or " " in text else ())
    lines = [line for line in text.split("\n") if line.strip() and line.strip(" \t,;")]
    if "#" in text:
        lines = [line for line in lines if line.lstrip()[0] != "#" or re.split("[\t,; ]", line)[0] in names]
    if not lines:
        raise InputError("there are no labels: the file is empty")
    separator = next((mark for mark in "\t;," if all(mark in line for line in lines[-100:])), None)
    separator = separator or next((mark for mark in ",;" if mark in lines[-1]), None)
    # A space may also be part of a label, so it separates columns only after a record's name.
    if separator is None and names and any(len(w := line.split()) > 1 and _name(w[0]) in names for line in lines):
        separator, lines = " ", [" ".join(line.split()) for line in lines]
    rows = list(map(tuple, csv.reader(lines, delimiter=separator or "\t", skipinitialspace=True)))
    if (width := max(map(len, rows))) > _MOST_COLUMNS:
        raise InputError(f"a line has {width:,} columns; give each record's label a line of its own")
    columns = [list(map(str.strip, column)) for column in zip_longest(*rows, fillvalue="")]
    columns = list(filter(any, columns)) or columns[:1]
    corner, *counting = columns[0]
    if not corner and len(columns) > 1:  # Perhaps the row numbers that pandas and R write.
        return columns[any(counting == list(map(str, range(at, at + len(counting)))) for at in (0, 1)) :]
    return columns


def _name(cell: str) -> str:
    """A record's name from a cell that may hold its whole FASTA header."""
    return (cell.removeprefix(">").split(None, 1) or [""])[0]


def _labels(columns: list[list[str]], sequences: Sequences) -> list[str]:
    if len(columns) == 1:
        return _in_order(columns[0], len(sequences))
    titles = [column[0].lower() for column in columns]
    titled = [column for column, title in enumerate(titles) if title == "label"] or [
        column for column, title in enumerate(titles) if title in _TITLES
    ]
    if len(columns) > 2 and len(titled) != 1:
        raise InputError(f'there are {len(columns)} columns; keep names and labels, or title one column "label"')
    column, first = titled[0] if len(titled) == 1 else 1, int(bool(titled))
    return _by_name(list(map(_name, columns[column == 0][first:])), columns[column][first:], sequences)


def _in_order(labels: list[str], n_records: int) -> list[str]:
    first, rest = labels[0], labels[1:]
    is_word = not _NUMBER.fullmatch(first) and first.lower() not in _MISSING and first not in rest
    above_numbers = is_word and bool(rest) and all(map(_NUMBER.fullmatch, rest))
    header = above_numbers or (is_word and (first.lower() in _TITLES - {"y"} or len(rest) == n_records))
    if len(labels) - header != n_records:
        below = f" below the header {first!r}" if header else ""
        raise InputError(f"it has {counted(len(labels) - header, 'label')}{below}, for {counted(n_records, 'record')}")
    return labels[header:]


def _by_name(names: list[str], labels: list[str], sequences: Sequences) -> list[str]:
    for first in 0, 1:  # In the records' own order, names may repeat.
        if names[first:] == sequences.names:
            return labels[first:]
    found = dict(zip(names, labels, strict=True))
    if len(found) < len(names):
        wanted = set(sequences.names)
        for name, label in zip(names, labels, strict=True):
            if name in wanted and found[name] != label:
                raise InputError(f"{name!r} has two labels, {label!r} and {found[name]!r}")
    try:
        return [found[name] for name in sequences.names]
    except KeyError:
        missing = [record for record, name in enumerate(sequences.names) if name not in found]
        more = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise InputError(f"no row has the name of {sequences.label(missing[0])}{more}") from None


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
    with_commas = all(map(_GROUPED_NUMBER.fullmatch, distinct)) and any("," in label for label in distinct)
    if 2 * sum(numeric) > len(labels) or with_commas:
        record = numeric.index(False)
        raise InputError(
            f"the label of {sequences.label(record)}, {labels[record]!r}, is not a plain number such as -1.5; "
            "correct it, or give every class a word as its name"
        )
    if len(distinct) == len(labels) > 2 and distinct == set(sequences.names):
        raise InputError("it holds only the records' names; add a column of labels")
    spellings = dict[str, str]()
    for label in sorted(distinct):
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            warn(f"the labels {other!r} and {label!r} differ only in case, and are two classes")
            break
    return np.array(labels)
