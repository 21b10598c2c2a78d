"""Reading a label for each record."""

import re

import numpy as np

from gpukern.errors import InputError, warn
from gpukern.formats.cells import Cells, has_blanks, split_lines
from gpukern.formats.tables import NUMBER, SAMPLE, Columns, columns_of, guess_separator, table_lines
from gpukern.formats.text import FilePath, naming_errors, read_text, refuse_format
from gpukern.report import counted
from gpukern.sequences import (
    GAPS,
    LABEL_TITLES,
    NAME_TITLES,
    Sequences,
    listed_columns,
    numbered,
    records_by_name,
    titled,
)

_MISSING = {"", "na", "n/a", "nan", "null", "#n/a", "<na>"}
_GROUPED_NUMBER = re.compile(r"[-+]?\d[\d.,\s]*(e[-+]?\d+)?", re.IGNORECASE)  # Such as 1.200,5.
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?([1-9]\d{0,2},\d{3}|\d+)", re.ASCII)


def read_labels(path: FilePath, sequences: Sequences) -> np.ndarray:
    """Each record's label: int64 or float64 if all are numbers, and otherwise strings.

    The file has one label a line, in the records' order, or columns of names and labels in any order, or is the
    table that the sequences came from. Where several columns could be the labels, one is titled "label".
    """
    text = read_text(path).replace("−", "-")
    with naming_errors(path):
        try:
            columns, separator = _columns(text, sequences)
            return _typed(_with_decimal_points(_labels(columns, sequences), separator), sequences)
        except InputError:
            if not re.match(r"\s*>.*[\t,;]", text):  # Names may be whole FASTA headers.
                refuse_format(text, "a file of labels", "a BED file")
            raise


def _columns(text: str, sequences: Sequences) -> tuple[Columns, str | None]:
    """The columns that hold anything, and what separates them."""
    names = set(sequences.names if "#" in text or " " in text else ())
    names |= {name.partition("::")[0] for name in names if "::" in name}
    lines = table_lines(text, names)
    if not lines:
        raise InputError("there are no labels: the file is empty")
    separator = guess_separator(lines)
    if separator and not all(separator in line for line in lines[-SAMPLE:][1:]):
        is_mixed_with_spaces = separator == "\t" and " " in text
        separator = None if is_mixed_with_spaces or separator not in lines[-1] else separator
    # A space may also be part of a label, so it separates columns only beside a record's name or sequence.
    if separator is None and " " in text:
        words = (line.replace('"', "").split() for line in lines)
        last = _bare(sequences[-1]) if len(sequences) else b""
        beside_sequence = len(cells := lines[-1].replace('"', "").split()) > 1 and last in map(_bare, cells)
        if beside_sequence or any(len(cells) > 1 and _name(cells[0]) in names for cells in words):
            separator = " "
    columns = columns_of(lines, separator)
    columns = list(filter(any, columns)) or columns[:1]
    if len(columns) > 1 and not columns[0][0]:
        numbers = columns[0][1:].positions()
        if any((numbers == first + np.arange(len(numbers))).all() for first in (0, 1)):
            columns = columns[1:]  # The row numbers that pandas and R write.
    return columns, separator


def _name(cell: str) -> str:
    """A record's name from a cell that may hold its whole FASTA header."""
    return (cell.removeprefix(">").split(None, 1) or [""])[0]


def _bare(letters: str) -> bytes:
    return letters.upper().encode().translate(None, GAPS + b" ")


def _labels(columns: Columns, sequences: Sequences) -> Cells:
    """The text of each record's label, from whichever of the three forms the columns have."""
    if (labels := _beside_sequences(columns, sequences)) is not None:
        return labels
    if len(columns) == 1:
        return _in_order(columns[0], len(sequences))
    titles = [column[0] for column in columns]
    found = _label_columns(titles)
    if len(columns) > 2 and len(found) != 1:
        raise InputError(f'there are {len(columns)} columns; keep names and labels, or title one column "label"')
    column, first = found[0] if len(found) == 1 else 1, 1 if found else 0
    name_column = next((c for c in titled(titles, NAME_TITLES) if c != column), 1 if column == 0 else 0)
    cells = columns[name_column][first:]
    names = cells.texts
    if ">" in cells.joined or has_blanks(cells.joined):  # Whole FASTA headers, or names with spaces.
        known = set(sequences.names)
        names = [name if name in known else _name(name) for name in names]
    return _by_name(names, columns[column][first:], sequences)


def _label_columns(titles: list[str]) -> list[int]:
    return titled(titles, ["label"]) or [column for column, title in enumerate(titles) if title.lower() in LABEL_TITLES]


def _beside_sequences(columns: Columns, sequences: Sequences) -> Cells | None:
    """The labels, if a column holds the sequences themselves."""
    first = len(columns[0]) - len(sequences)
    if first < 0 or not len(sequences.codes):
        return None
    own = [
        _bare(cells[-1]) == _bare(sequences[-1]) and _bare(cells[first:].joined) == _bare("\n".join([*sequences, ""]))
        for cells in columns
    ]
    if not any(own):
        return None
    others = [cells for cells, is_own in zip(columns, own, strict=True) if not is_own]
    titles = [cells[first - 1] if first else "" for cells in others]
    found = _label_columns(titles) or [
        column
        for column, cells in enumerate(others)
        if not titled(titles[column : column + 1], NAME_TITLES)
        and (sequences.given_names is None or [cell.removeprefix(">") for cell in cells[first:]] != sequences.names)
    ]
    if len(found) != 1:
        listed = listed_columns([cells[max(first - 1, 0)] for cells in columns])
        advice = 'title the one that holds the labels "label"' if found else "none holds labels"
        raise InputError(f"its columns are {listed}; {advice}")
    return others[found[0]][first:]


def _with_decimal_points(labels: Cells, separator: str | None) -> Cells:
    """1,5 is 1.5. So is 1,500 between semicolons; elsewhere it needs another label to show that it is not 1500."""
    if "," not in labels.joined:
        return labels
    numbers = [label for label in set(labels) if label.lower() not in _MISSING]
    if not all(map(_DECIMAL_COMMA.fullmatch, numbers)) or (
        separator != ";" and all(map(_THOUSANDS.fullmatch, numbers))
    ):
        return labels
    return split_lines(labels.joined[:-1].replace(",", "."), "\0")


def _in_order(labels: Cells, n_records: int) -> Cells:
    """The labels of a single column, without any title above them."""
    first, rest = labels[0], labels[1:]
    is_word = not NUMBER.fullmatch(first) and first.lower() not in _MISSING and first not in rest
    above_numbers = is_word and bool(rest) and all(map(NUMBER.fullmatch, rest))
    header = above_numbers or (is_word and (first.lower() in set(LABEL_TITLES) - {"y"} or len(rest) == n_records))
    if len(labels) - header != n_records:
        below = f" below the header {first!r}" if header else ""
        raise InputError(f"it has {counted(len(labels) - header, 'label')}{below}, for {counted(n_records, 'record')}")
    return labels[header:]


def _by_name(names: list[str], labels: Cells, sequences: Sequences) -> Cells:
    """Records that share a name share its label, unless the rows are in the records' own order."""
    for first in 0, 1:
        if names[first:] == sequences.names:
            return labels[first:]
    own = sequences.names
    if own and "::" in own[0] and own[0] not in names and own[0].partition("::")[0] in names:
        own = [name.partition("::")[0] for name in own]  # The region peak_1::chr1:100-400 is the row peak_1.
    distinct, owners = own, np.arange(len(own))
    try:
        records = records_by_name(own, names)
    except InputError:  # Several records have one name.
        distinct, owners = numbered(own)
        records = records_by_name(distinct, names)
    rows, used = np.full(len(distinct), -1), np.flatnonzero(records >= 0)
    rows[records[used]] = used
    repeats = used[rows[records[used]] != used]
    for row, one, other in zip(repeats, labels[repeats], labels[rows[records[repeats]]], strict=True):
        if one != other:
            raise InputError(f"{distinct[records[row]]!r} has two labels, {one!r} and {other!r}")
    if missing := np.flatnonzero(rows[owners] < 0).tolist():
        more = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise InputError(f"no row has the name of {sequences.label(missing[0])}{more}")
    return labels[rows[owners]]


def _typed(cells: Cells, sequences: Sequences) -> np.ndarray:
    """Integers, floats or words."""
    labels = cells.texts
    for kind in (int, float) if cells.holds_only(b"0123456789+-.eE") else ():
        try:
            numbers = np.fromiter(map(kind, labels), kind, len(labels))
        except (ValueError, OverflowError):
            continue
        if np.isinf(numbers).any():
            raise InputError(f"the label {labels[np.isinf(numbers).argmax()]} is too large")
        return numbers
    return _words(labels, sequences)


def _words(labels: list[str], sequences: Sequences) -> np.ndarray:
    """Numbers with a few mistyped ones among them are refused, not taken for classes."""
    distinct = set(labels)
    if missing := {label for label in distinct if label.lower() in _MISSING}:
        record = next(record for record, label in enumerate(labels) if label in missing)
        raise InputError(f"the label of {sequences.label(record)} is missing: {labels[record]!r}")
    numbers = set(filter(NUMBER.fullmatch, distinct))
    with_commas = all(map(_GROUPED_NUMBER.fullmatch, distinct)) and any("," in label for label in distinct)
    if 2 * sum(map(numbers.__contains__, labels)) > len(labels) or with_commas:
        odd = [record for record, label in enumerate(labels) if label not in numbers]
        record = next((record for record in odd if not _DECIMAL_COMMA.fullmatch(labels[record])), odd[0])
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
