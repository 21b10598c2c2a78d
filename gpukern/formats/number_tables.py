"""Reading one table of numbers: TSV, CSV, bedGraph or ChromHMM's binary file. It is read a piece at a time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, compress, count
from typing import NamedTuple

import numpy as np

from gpukern.errors import InputError
from gpukern.formats.digits import powers_of_ten
from gpukern.formats.number_layout import MISSING, NO_ROW, Layout, cells_of, layout_of
from gpukern.formats.number_parser import (
    LAST_PLACE,
    NAME,
    NEW_NAME,
    PLACE,
    SAME_NAME,
    UNUSED,
    VALUE,
    Dialect,
    Lines,
    parse_lines,
)
from gpukern.formats.suffixes import split_suffix
from gpukern.formats.text import FilePath, naming_errors, read_pieces, refuse_format
from gpukern.report import counted, logger

_PIECE = 1 << 20  # Characters.
_SUMMARIES = "total", "sum", "mean", "average"


class NumberTable(NamedTuple):
    """A file's rows, in its order."""

    layout: Layout
    values: np.ndarray  # rows × tracks
    names: list[str]  # The distinct cells of the column of names.
    owners: np.ndarray  # For each row, an index into `names`.
    places: np.ndarray  # rows × the layout's places

    @property
    def titles(self) -> tuple[str, ...] | None:
        """Of the tracks, unless they are mere numbers."""
        titles = tuple(self.layout.titles[track] for track in self.layout.tracks) if self.layout.titles else ()
        return None if all(map(str.isdecimal, titles)) else titles


def read_layout(path: FilePath) -> Layout:
    return _layout(path, next(read_pieces(path, _PIECE), [""])[0], None)


def _layout(path: FilePath, head: str, tracks: Sequence[str | int] | None) -> Layout:
    refuse_format(head, "a table of numbers", "a BED file")
    return layout_of(head, tracks, split_suffix(path)[0] in (".bedgraph", ".bed"))


def read_number_table(path: FilePath, tracks: Sequence[str | int] | None = None) -> NumberTable:
    """The `tracks` are columns, by title or by number from 1. By default they are all that hold measurements."""
    with naming_errors(path):
        texts = (text for text, _ in read_pieces(path, _PIECE))
        head = next(texts, "")
        layout, names = _layout(path, head, tracks), defaultdict[str, int](count().__next__)
        line, parts = layout.first_line, []
        for text in chain([head.split("\n", line)[-1]], texts):
            parts.append(_parse(text, line + 1, layout, names))
            line += text.count("\n")
        values, owners, places, is_filled = map(np.concatenate, zip(*parts, strict=True))
        end = len(is_filled) - is_filled[::-1].argmax()  # A spreadsheet's empty rows at the end are no positions.
        if layout.width == 1 and not is_filled[:end].all():
            raise InputError(f"row {is_filled.argmin() + 1} is blank; write NA for a missing value, or delete the line")
        if (last := next(reversed(names), "")).lower() in _SUMMARIES and owners[end - 1] not in owners[: end - 1]:
            raise InputError(f"the last row, {last!r}, sums up the others; delete it")
    if empty := [column for column in layout.blank if np.isnan(values[:, layout.tracks.index(column)]).all()]:
        is_kept = np.isin(layout.tracks, empty, invert=True)
        values, layout = narrowed(values[:, is_kept]), layout._replace(tracks=list(compress(layout.tracks, is_kept)))
    used = {layout.name, *layout.places, *layout.tracks}
    if tracks is None and (others := [title for c, title in enumerate(layout.titles or []) if title and c not in used]):
        logger.info("left out the %s %s", counted(len(others), "column"), ", ".join(others))
    return NumberTable(layout, values[:end], list(names), owners[:end], places[:end])


def _parse(text: str, first: int, layout: Layout, names: dict[str, int]) -> tuple[np.ndarray, ...]:
    """The values, owners and places of the lines from number `first` on, and whether each row has any cell filled."""
    columns = np.full(layout.width, UNUSED, np.uint8)
    columns[layout.tracks], columns[layout.places] = VALUE, PLACE
    if layout.name is not None:
        columns[layout.name] = NAME
    data = (text.removesuffix("\n") + "\n").encode()
    n = data.count(b"\n")
    kinds, cells, spans = lines = Lines(np.empty(n, np.uint8), np.empty((n, layout.width)), np.empty((n, 2), np.int64))
    dialect = Dialect(columns, ord(layout.separator or " "), ord(",."[not layout.decimal_comma]), powers_of_ten())
    parse_lines(np.frombuffer(data, np.uint8), dialect, lines)

    owners, (is_row, is_filled) = np.zeros(n, np.int32), np.ones((2, n), bool)
    changes = np.flatnonzero(kinds != SAME_NAME)
    for line, kind, start, end in zip(*np.vstack([changes, kinds[changes], spans[changes].T]).tolist(), strict=True):
        content = data[start:end].decode()
        if kind == NEW_NAME:
            owners[line] = names[content.strip()]
        elif (row := _odd_cells(content, first + line, layout)) is None:
            is_row[line] = False
        else:
            cells[line] = [_number(*pair, first + line, layout) for pair in zip(row, columns.tolist(), strict=True)]
            owners[line] = 0 if layout.name is None else names[row[layout.name]]
            is_filled[line] = any(row) or '"' in content  # pandas writes a lone missing value as "".
    if layout.name is not None:
        owners = np.repeat(owners[changes], np.diff(changes, append=n))
    rows = slice(None) if is_row.all() else is_row
    values, places = narrowed(cells[rows].take(layout.tracks, 1)), cells[rows].take(layout.places, 1).astype(np.int64)
    return values, owners[rows], places, is_filled[rows]


def _odd_cells(line: str, number: int, layout: Layout) -> list[str] | None:
    """The cells of a line that the compiled parser has left, or None if it is no row."""
    if NO_ROW.match(line) and (line.strip() or not (layout.width == 1 or "\t" in line)):
        return None
    cells = cells_of(line, layout.separator)
    if not any(cells) and (layout.name is not None or len(cells) != layout.width):
        return [""] if layout.width == 1 else None
    if cells == layout.titles:  # Files that were joined.
        return None
    if len(cells) != layout.width:
        raise InputError(f"line {number} has {counted(len(cells), 'cell')}, and the others have {layout.width}")
    return cells


def _number(cell: str, role: int, line: int, layout: Layout) -> float:
    plain = cell.replace("−", "-")
    if layout.decimal_comma:
        plain = plain.replace(".", "?").replace(",", ".")  # Beside decimal commas, a point may mark thousands.
    try:
        value = math.nan if role in (UNUSED, NAME) or cell.lower() in MISSING else float(plain)
    except ValueError:
        advice = "write one such as -1234.5" if any(map(str.isdecimal, cell)) else "write NA for a missing value"
        raise InputError(f"line {line}: {cell[:40]!r} is not a plain number; {advice}") from None
    if role == PLACE and not (0 <= value <= LAST_PLACE and value.is_integer()):
        raise InputError(f"line {line}: {cell[:40]!r} is no place in a genome")
    return value


def narrowed(values: np.ndarray) -> np.ndarray:
    """The values in the smallest of uint8, float32 and their own type that holds them exactly."""
    with np.errstate(all="ignore"):
        for dtype in np.uint8, np.float32:
            narrow = values.astype(dtype, order="C")
            if ((narrow == values) | (narrow != narrow)).all():
                return narrow
    return np.ascontiguousarray(values)
