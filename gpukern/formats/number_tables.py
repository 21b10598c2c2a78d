"""Reading one table of numbers: TSV, CSV, bedGraph or ChromHMM's binary file. It is read a piece at a time."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from gpukern.errors import InputError
from gpukern.formats.number_layout import MISSING, NO_ROW, Layout, cells_of, layout_of
from gpukern.formats.suffixes import split_suffix
from gpukern.formats.text import FilePath, naming_errors, read_pieces, refuse_format
from gpukern.report import counted, logger

_PIECE = 1 << 20  # Characters.
_LAST_PLACE = 2**53  # Up to here a float64 holds every whole number.

Converters = dict[Any, Callable[[str], float]]  # For the columns that hold no numbers.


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
            lines = text.removesuffix("\n").split("\n")
            parts.append(_parse(lines, line + 1, layout, names))
            line += len(lines)
        values, owners, places, is_filled = map(np.concatenate, zip(*parts, strict=True))
        end = len(is_filled) - is_filled[::-1].argmax()  # A spreadsheet's empty rows at the end are no positions.
        if layout.width == 1 and not is_filled[:end].all():
            raise InputError(f"row {is_filled.argmin() + 1} is blank; write NA for a missing value, or delete the line")
    used = {layout.name, *layout.places, *layout.tracks}
    if tracks is None and (others := [title for c, title in enumerate(layout.titles or []) if title and c not in used]):
        logger.info("left out the %s %s", counted(len(others), "column"), ", ".join(others))
    return NumberTable(layout, values[:end], [name.strip() for name in names], owners[:end], places[:end])


def _parse(lines: list[str], first: int, layout: Layout, names: dict[str, int]) -> tuple[np.ndarray, ...]:
    """The values, owners and places of the lines from number `first` on, and whether each row has any cell filled."""
    converters: Converters = dict.fromkeys(range(layout.width), len)
    converters |= {} if layout.name is None else {layout.name: names.__getitem__}
    for column in *layout.places, *layout.tracks:
        converters.pop(column, None)
    cells = None if layout.decimal_comma else _plain_cells(lines, layout, converters)
    if cells is None:
        cells, is_filled = _any_cells(lines, first, layout, converters)
    else:
        is_filled = np.ones(len(cells), bool)
    owners = np.zeros(len(cells), np.int8) if layout.name is None else cells[:, layout.name].astype(np.int32)
    return narrowed(cells[:, layout.tracks]), owners, cells[:, layout.places].astype(np.int64), is_filled


def _plain_cells(lines: list[str], layout: Layout, converters: Converters) -> np.ndarray | None:
    """The cells by NumPy's quick parser, if every line is a row and every number is written plainly."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Of lines that are all blank.
            cells = np.loadtxt(
                lines, delimiter=layout.separator, comments=None, quotechar='"', converters=converters, ndmin=2
            )
    except ValueError:
        return None
    is_whole = cells.shape == (len(lines), layout.width) and _are_places(cells[:, layout.places]).all()
    return cells if is_whole and not any(line.startswith("#") for line in lines) else None


def _are_places(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values <= _LAST_PLACE) & (values == np.floor(values))


def _any_cells(lines: list[str], first: int, layout: Layout, converters: Converters) -> tuple[np.ndarray, np.ndarray]:
    """The cells of lines with comments, missing values or decimal commas, or an error that names the line."""

    def number(cell: str) -> float:
        plain = cell.replace("−", "-")
        try:  # Beside decimal commas, a point may mark thousands.
            return float(plain.replace(".", "?").replace(",", ".") if layout.decimal_comma else plain)
        except ValueError:
            if cell.lower() in MISSING:
                return math.nan
            advice = "write one such as -1234.5" if any(map(str.isdecimal, cell)) else "write NA for a missing value"
            raise InputError(f"line {at}: {cell[:40]!r} is not a plain number; {advice}") from None

    readers, rows, is_filled = [converters.get(column, number) for column in range(layout.width)], [], []
    for at, line in enumerate(lines, first):
        if NO_ROW.match(line) and (line.strip() or not (layout.width == 1 or "\t" in line)):
            continue
        cells = cells_of(line, layout.separator) if '"' in line else list(map(str.strip, line.split(layout.separator)))
        if not any(cells) and (layout.name is not None or layout.width == 1 or len(cells) != layout.width):
            if layout.width > 1:
                continue
            cells = [""]
        if layout.titles and cells == layout.titles:  # Files that were joined.
            continue
        if len(cells) != layout.width:
            raise InputError(f"line {at} has {counted(len(cells), 'cell')}, and the others have {layout.width}")
        rows.append([read(cell) for read, cell in zip(readers, cells, strict=True)])
        is_filled.append(any(cells) or '"' in line)  # pandas writes a lone missing value as "".
        for column in layout.places:
            if not (0 <= rows[-1][column] <= _LAST_PLACE and rows[-1][column].is_integer()):
                raise InputError(f"line {at}: {cells[column][:40]!r} is no place in a genome")
    return np.array(rows, np.float64).reshape(-1, layout.width), np.array(is_filled, bool)


def narrowed(values: np.ndarray) -> np.ndarray:
    """The values in the smallest of uint8, float32 and their own type that holds them exactly."""
    with np.errstate(all="ignore"):
        for dtype in np.uint8, np.float32:
            narrow = values.astype(dtype, order="C")
            if ((narrow == values) | (narrow != narrow)).all():
                return narrow
    return np.ascontiguousarray(values)
