"""How a table of numbers is laid out, judged from its first lines: its titles, and what each column holds."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from gpukern.errors import InputError
from gpukern.formats.cells import position_of
from gpukern.formats.tables import HASH_COMMENT, SAMPLE, guess_separator, unquoted
from gpukern.sequences import LABEL_TITLES, NAME_TITLES, listed_columns, titled

MISSING = {"", ".", "na", "n/a", "#n/a", "nan", "<na>", "null", "none"}
# A comment, a blank line, a browser's settings, or Excel's hint.
NO_ROW = re.compile(rf'{HASH_COMMENT.pattern}|\s*($|(track|browser) (?!\d)|"?sep=)')

_CHROMOSOMES = "chrom", "chr", "chromosome", "seqnames", "seqname", "contig"
_NAMES = *_CHROMOSOMES, "record", *NAME_TITLES, "sequence", "sample", "subject"
_STARTS, _ENDS, _POSITIONS = ("start", "chromstart"), ("end", "chromend", "stop"), ("pos", "position")
_NO_TRACKS = {*_NAMES, *_STARTS, *_ENDS, *_POSITIONS, "", "unnamed: 0", "index", "time", "step", "bin", "width"}
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+")
# A cell type and a chromosome, the marks, and a row of whole numbers.
_CHROMHMM = re.compile(r"\s*+([^\t\n]+)\t([^\t\n]+?)[\t ]*\n([^\t\n]+).*\n[\d\t ]+(?:\n|$)")
# A number in any spelling, such as (1 200,5) or 7%, but no date. Its column is read or refused, and never left out.
_FIGURE = re.compile(r"(?i)\W*\d[\d.,'\s]*(e[-+]?\d+)?\W*|[-+]?inf(inity)?")
_TELLING_ROWS = 10  # Measurements hardly rise so many times in a row.
_MOST_COLUMNS = 20_000
_ROW_EACH = "give each position a row, and each track a column"

Rows = list[list[str]]


class Layout(NamedTuple):
    """Columns are numbered from 0."""

    first_line: int  # So many lines come before the rows.
    separator: str | None  # None is any white space.
    decimal_comma: bool
    width: int
    titles: list[str] | None
    name: int | None  # The column that says which record a row belongs to.
    places: list[int]  # None, that of a position from 1, or those of a start and an end.
    tracks: list[int]
    blank: list[int]  # Tracks without a title that are empty so far. They may be only a separator at each row's end.
    cell_and_chromosome: tuple[str, str] | None  # The first line of ChromHMM's files.

    @property
    def is_name_titled(self) -> bool:
        return bool(self.titles and titled(self.titles, _NAMES))


def layout_of(text: str, chosen: Sequence[str | int] | None, is_bedgraph: bool) -> Layout:
    """The layout of a file that begins with `text`. The tracks are the `chosen` columns, or else all measurements."""
    lines = text.split("\n", SAMPLE)[:SAMPLE]
    chromhmm = _CHROMHMM.match(text)
    if chromhmm and (_is_value(chromhmm[1]) or _is_value(chromhmm[3])):
        chromhmm = None
    numbers = [number for number, line in enumerate(lines) if not NO_ROW.match(line)][bool(chromhmm) :]
    separator = guess_separator([lines[number] for number in numbers[len(numbers) // 2 :]])
    rows = [cells_of(lines[number], separator) for number in numbers]
    is_numeric = _numeric_columns(rows[len(rows) // 2 :])
    first = next((row for row, cells in enumerate(rows) if _holds_values(cells, is_numeric, rows)), None)
    if first is None:
        raise InputError("there are no rows of numbers")
    while first and not any(rows[first - 1]):
        first -= 1  # A row of missing values.
    above = [line.lstrip("# ") for line in lines[: numbers[first]] if line.strip(' \t,;"')][bool(chromhmm) :]
    rows = [cells for cells in rows[first:] if len(cells) == len(is_numeric)]
    titles = _titles(cells_of(above[-1], separator) if above else [], rows, is_comment=not first)
    if not titles and len(rows) == 1 and len(is_numeric) > _TELLING_ROWS:
        raise InputError(f"there is just one row, of {len(is_numeric):,} cells; {_ROW_EACH}")
    name, places = _roles(titles, rows, is_numeric, is_bedgraph or "type=bedGraph" in text[: 80 * SAMPLE])
    if chosen is None:
        tracks = [c for c in _measurements(titles, rows, is_numeric) if c != name and c not in places]
    else:
        tracks = [_column(choice, titles or rows[0]) for choice in chosen]
        name, places = (None, []) if name in tracks else (name, places)
    blank = [c for c in tracks if not (chosen or titles or any(cells[c] for cells in rows))]
    if tracks == blank:
        raise InputError(f"no column holds measurements; the columns are {listed_columns(titles or rows[0])}")
    comma = _has_decimal_commas([cells[track] for cells in rows for track in tracks], separator)
    heading = (chromhmm[1].strip(), chromhmm[2].strip()) if chromhmm else None
    return Layout(numbers[first], separator, comma, len(is_numeric), titles, name, places, tracks, blank, heading)


def cells_of(line: str, separator: str | None) -> list[str]:
    line, separator = line if separator else " ".join(line.split()), separator or " "
    cells = unquoted([line], separator).split("\0") if '"' in line else line.split(separator)
    if len(cells) > _MOST_COLUMNS:
        raise InputError(f"a line has {len(cells):,} columns, and the most is {_MOST_COLUMNS:,}; {_ROW_EACH}")
    return list(map(str.strip, cells))


def _is_number(cell: str) -> bool:
    return bool(_FIGURE.fullmatch(cell))


def _is_value(cell: str) -> bool:
    return _is_number(cell) or cell.lower() in MISSING


def _numeric_columns(rows: Rows) -> list[bool]:
    """For each column of the usual rows, whether at least half of its cells are numbers, missing ones aside."""
    width = max(Counter(map(len, reversed(rows))).most_common(1), default=[0])[0]
    columns = zip(*(cells for cells in rows if len(cells) == width), strict=True)
    present = [[cell for cell in column if cell.lower() not in MISSING] for column in columns]
    return [2 * sum(map(_is_number, cells)) >= len(cells) for cells in present]


def _holds_values(cells: list[str], is_numeric: list[bool], rows: Rows) -> bool:
    """Whether a row is neither a caption nor the titles."""
    values = [cell for cell, numeric in zip(cells, is_numeric, strict=False) if numeric and cell]
    if not values or not (any if len(cells) == len(is_numeric) else all)(map(_is_value, values)):
        return False
    if titled(cells[:1], _NAMES) and not any(row[:1] == cells[:1] and row != cells for row in rows):
        return False  # Unless it names a record, as "Chromosome" does for many a bacterium.
    if cells is not rows[0] or values != list(map(str, range(len(values)))):
        return True
    # pandas titles the columns 0, 1, 2 and so on, after an empty cell if it writes the rows' numbers too.
    are_whole = any(cell.isdecimal() for row in rows[1:] for cell in row)
    if not cells[0] or (len(values) > 1 and not are_whole):
        return len(rows) == 1
    if len(rows) > _TELLING_ROWS and (len(values) > 2 or not are_whole):
        raise InputError(f"the first row, {' '.join(values)}, may be titles. Put real titles above it, or in its place")
    return True


def _titles(cells: list[str], rows: Rows, is_comment: bool) -> list[str] | None:
    """The cells above the rows, if they are a title for each column."""
    cells, width = [cell.strip("'") for cell in cells], len(rows[0])
    if len(cells) == width - 1 and not is_comment:
        if len({row[0] for row in rows}) == len(rows) and (not _is_number(rows[0][0]) or _counts_up(rows)):
            return ["", *cells]  # R writes no title above its rows' names.
        if width == 2 and all(cell.lstrip("-").isdecimal() for row in rows for cell in row):
            raise InputError("there is one title for two columns. If the commas are decimal points, write them as '.'")
    return cells if len(cells) == width and all(cells[1:2]) else None


def _counts_up(rows: Rows) -> bool:
    return any([cells[0] for cells in rows] == list(map(str, range(first, first + len(rows)))) for first in (0, 1))


def _roles(titles: list[str] | None, rows: Rows, is_numeric: list[bool], is_bedgraph: bool) -> tuple[int | None, list]:
    """The column of the records' names, and those that place a row in the genome."""
    rows, has_text_first = list(filter(any, rows)), not is_numeric[0]
    if not titles:
        places = [1, 2] if is_bedgraph and len(is_numeric) > 3 else _untitled_places(rows, has_text_first)
        return 0 if places or has_text_first else None, places
    names = titled(titles, _NAMES) or [0] * (has_text_first and not titled(titles[:1], ("state", *LABEL_TITLES)))
    span = titled(titles, _STARTS)[:1] + titled(titles, _ENDS)[:1]
    if not names or names[0] in span:
        return None, []
    if titled(titles[:1], _CHROMOSOMES) and len(span) < 2 and _hold_spans(rows) and _in_turn(rows):
        return 0, [1, 2]  # They have titles of their own, such as "from" and "to".
    return names[0], span if len(span) == 2 else [c for c in titled(titles, _POSITIONS)[:1] if c != names[0]]


def _neighbours(rows: Rows) -> list[tuple[list[str], list[str]]]:
    return [(a, b) for a, b in pairwise(rows) if a[0] == b[0]]


def _hold_spans(rows: Rows) -> bool:
    """Whether the second and third columns could be starts and ends."""
    return all(len(cells) > 2 and 0 <= position_of(cells[1]) < position_of(cells[2]) for cells in rows)


def _in_turn(rows: Rows) -> bool:
    """Whether there are spans on one chromosome, and each begins where or after the one before it ends."""
    return {position_of(a[2]) <= position_of(b[1]) for a, b in _neighbours(rows)} == {True}


def _untitled_places(rows: Rows, has_text_first: bool) -> list[int]:
    """The second and third columns, or the second, if they go up along each chromosome as places do."""
    if not rows or len(rows[0]) < 3 or any(position_of(cells[1]) < 0 for cells in rows):
        return []
    neighbours, hold_spans = _neighbours(rows), _hold_spans(rows)
    least = max(0.8 * len(neighbours), 1 if has_text_first else _TELLING_ROWS)
    rises = sum(position_of(a[1]) < position_of(b[1]) for a, b in neighbours) >= least
    if hold_spans and len(rows[0]) > 3:
        if rises or (len(neighbours) > 1 and all(a[2] == b[1] for a, b in neighbours)):
            return [1, 2]
        if has_text_first and (len(rows) >= _TELLING_ROWS or not neighbours):
            raise InputError(
                "the second and third columns may be starts and ends. Put titles above the columns: chrom, start and "
                "end for the first three if they are, and any others if not"
            )
    elif hold_spans and has_text_first and _in_turn(rows):
        raise InputError("these are regions without values; bedGraph has a number in its fourth column")
    return [1] if rises and 2 * len(neighbours) >= len(rows) - 1 else []


def _measurements(titles: list[str] | None, rows: Rows, is_numeric: list[bool]) -> list[int]:
    """The columns of numbers, but for those that only count the rows."""
    kept = [c for c, numeric in enumerate(is_numeric) if numeric and not (titles and titles[c].lower() in _NO_TRACKS)]
    return kept[1:] if kept[1:] and kept[0] == 0 and len(rows) >= _TELLING_ROWS and _counts_up(rows) else kept


def _column(choice: str | int, titles: list[str]) -> int:
    if found := titled(titles, [str(choice)]) * isinstance(choice, str):
        return found[0]
    if str(choice).isdecimal() and 1 <= int(choice) <= len(titles):
        return int(choice) - 1
    raise InputError(f"there is no column {choice!r}; the columns are {listed_columns(titles)}")


def _has_decimal_commas(cells: list[str], separator: str | None) -> bool:
    with_commas = [cell for cell in cells if "," in cell and "." not in cell]
    if with_commas and separator != ";" and all(map(_THOUSANDS.fullmatch, with_commas)):
        raise InputError(f"the comma in {with_commas[0]} may mark thousands or decimals; save the numbers without it")
    return bool(with_commas)
