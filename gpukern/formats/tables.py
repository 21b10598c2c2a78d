"""Tables as spreadsheets, pandas and R save them, and the column of sequences in one."""

import csv
import re
from collections.abc import Container
from dataclasses import replace
from itertools import compress, repeat

from gpukern.errors import InputError
from gpukern.formats.cells import Cells, has_blanks, split_lines
from gpukern.formats.text import format_of
from gpukern.sequences import (
    DNA,
    LABEL_TITLES,
    NAME_TITLES,
    SEQUENCE_TITLES,
    Text,
    guess_alphabet,
    is_title,
    listed_columns,
    record_label,
    stands_out,
    titled,
)

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
HASH_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # A spreadsheet's error, such as #DIV/0!, is no comment.
SAMPLE = 200  # The lines that are enough to see how a file is laid out.

_MOST_COLUMNS = 1000
_MOST_HEADINGS = 20  # Rows above the titles, such as a caption.
_FEW_CLASSES = 10
_WIDEST_BLOCK = 10  # People write sequences in threes or tens.
_NO_SEQUENCE = {"", "NA", "N/A", "n/a", "#N/A", "nan", "NaN", "<NA>"}
_HOW_TO_CHOOSE = "choose the sequences by title or number, with --column (column= in Python)"

Columns = list[Cells]
ColumnChoice = str | int | None  # A title, or a number from 1.


def table_lines(text: str, names: Container[str] = ()) -> list[str]:
    """The lines that hold cells. One that starts with # is a comment, unless it starts with one of `names`."""
    lines = list(filter(str.strip, text.split("\n")))
    lines = list(compress(lines, map(str.strip, lines, repeat(' \t,;"'))))
    if "#" in text:
        lines = [line for line in lines if not HASH_COMMENT.match(line) or re.split("[\t,; ]", line)[0] in names]
    return lines[1:] if lines and re.match(r'"?sep=.', lines[0]) else lines  # A hint for Excel.


def guess_separator(lines: list[str]) -> str | None:
    """The tab, semicolon or comma that most lines have outside quotes; the first of these if they tie."""
    some = [re.sub('"[^"]*"', "", line) for line in lines[:SAMPLE] + lines[SAMPLE:][-SAMPLE:]]
    counts = {mark: sum(mark in line for line in some) for mark in "\t;,"}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def columns_of(lines: list[str], separator: str | None) -> Columns:
    """The columns, all of one length. A space stands for any run of blanks."""
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    text, separator = "\n".join(lines), separator or "\t"
    if '"' in text:
        text, separator = unquoted(lines, separator), "\0"
    rows = split_lines(text, separator)
    if (width := rows.widths.max()) > _MOST_COLUMNS:
        raise InputError(f"a line has {width:,} columns; give each record a line of its own")
    lacks_one_title = rows.widths[0] == width - 1 and rows[0] and all(rows.columns(width)[-1][1:])
    if lacks_one_title and lines[0].startswith('"') and lines[1].startswith('"'):
        rows = split_lines(separator + text, separator)  # R quotes its row names, and writes no title above them.
    return rows.columns(width)


def unquoted(lines: list[str], separator: str) -> str:
    """The rows without their quotes, and with a zero byte between cells."""
    limit = csv.field_size_limit(2**31 - 1)  # A cell may hold a chromosome.
    try:
        rows = list(map("\0".join, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
        if len(rows) < len(lines):  # A cell spans lines, or a stray quote has swallowed some.
            rows = list(map("\0".join, csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)))
    except csv.Error as error:
        raise InputError(f"the table's quotes do not pair up ({error})") from None
    finally:
        csv.field_size_limit(limit)
    return "\n".join(rows)


def sequence_column(text: str, column: ColumnChoice) -> Text | list[str]:
    """The records of a table, or the lines of a file that turns out to hold a sequence on each."""
    lines = table_lines(text)
    if ";" in text:  # A line that starts with one is a comment, as in FASTA, unless it has cells like the others.
        mark = guess_separator([line for line in lines if line.lstrip()[0] != ";"])
        lines = [line for line in lines if line.lstrip()[0] != ";" or (mark and mark in line)]
    header = _commented_titles(text, lines, column)
    separator = guess_separator(lines) or ("\t" if "\t" in text else None)
    if separator is None and _spaces_separate(lines, column):
        separator = " "
    if not lines or (separator is None and '"' not in text):
        return lines
    columns = columns_of(header + lines, separator)
    if len(filled := list(filter(any, columns))) <= 1:
        return [cell for cells in filled for cell in cells if cell]
    chosen, first = _find_column(columns, column, text)
    cells, names = columns[chosen][first:].texts, _names(columns, chosen, first)
    if not cells:
        raise InputError("there are no sequences, only titles")
    if first:
        _check_widths(columns, first)
    if not _NO_SEQUENCE.isdisjoint(cells):
        record = next(record for record, cell in enumerate(cells) if cell in _NO_SEQUENCE)
        raise InputError(f"{record_label(names, record)} has no sequence: its cell is {cells[record]!r}")
    if has_blanks("".join(cells)):
        cells = ["".join(cell.split()) for cell in cells]
    return replace(Text.of(cells, names), is_column=True)


def _wanted_titles(column: ColumnChoice) -> tuple[str, ...]:
    return (column.strip(),) if isinstance(column, str) else SEQUENCE_TITLES if column is None else ()


def _commented_titles(text: str, lines: list[str], column: ColumnChoice) -> list[str]:
    """The line of titles, if it is written as the last comment above the rows."""
    above = text[: text.find("\n" + lines[0]) + 1].strip() if lines and text.lstrip()[0] == "#" else ""
    line = above.rpartition("\n")[2].lstrip("# ")
    if len(cells := re.split(r'"?[\t,;] *"?', line)) > 1 and titled(cells, _wanted_titles(column)):
        return [] if titled(re.split(r'"?[\t,;] *"?', lines[0].strip('"')), _wanted_titles(column)) else [line]
    return []


def _spaces_separate(lines: list[str], column: ColumnChoice) -> bool:
    """Whether what follows a line's first space is a label or the like, and not more of one sequence."""
    pairs = [pair for line in lines[:SAMPLE] if len(pair := line.split(None, 1)) == 2]
    if 2 * len(pairs) <= len(lines[:SAMPLE]):
        return False
    if isinstance(column, int) or titled(lines[0].split(), _wanted_titles(column)) or '" ' in lines[-1]:
        return True
    firsts, rests = zip(*pairs, strict=True)
    for one, other in (" ".join(firsts), " ".join(rests)), (" ".join(rests), " ".join(firsts)):
        # One side may differ in kind from the other, or be DNA of 8 bases a line beside something else.
        are_dna = [guess_alphabet([side.encode()]) == DNA for side in (one, other)]
        if stands_out(one, other) or (are_dna == [True, False] and len(one) >= 8 * len(pairs)):
            return True
    words = [line.split() for line in lines[:SAMPLE]]
    if len(pairs) > 2 and all(len(line) == 2 for line in words) and max(map(len, firsts)) > _WIDEST_BLOCK:
        return True  # Such as a guide and its target.
    few, many = sorted(len(set(side)) for side in (firsts, rests))
    # Blocks have one width, but for the last of three or more.
    are_blocks = len({len(word) for line in words for word in line[: max(2, len(line) - 1)]}) == 1
    return few <= _FEW_CLASSES and few < many and not are_blocks


def _find_column(columns: Columns, column: ColumnChoice, text: str) -> tuple[int, int]:
    """The column of the sequences, and the row of the first."""
    top = [cells[0] for cells in columns]
    if isinstance(column, int):
        if column > len(columns):
            raise InputError(f"there is no column {column}; the columns are {listed_columns(top)}")
        first, *others = columns[column - 1][:SAMPLE]
        has_title = is_title(first, " ".join(others))
        if has_title is None and not titled(top, NAME_TITLES + LABEL_TITLES):
            raise doubtful_title(first)
        return column - 1, int(has_title is not False)
    rows = list(zip(*(cells[:_MOST_HEADINGS] for cells in columns), strict=True))
    for number, row in enumerate(rows):
        if len(found := titled(row, _wanted_titles(column))) > 1:
            raise InputError(f"several columns are titled {row[found[0]]!r}; choose one by its number, with --column")
        if found:
            return found[0], number + 1
    listed = listed_columns(max(rows, key=lambda row: sum(map(bool, row))))
    if column is not None:
        raise InputError(f"no column is titled {column!r}; the columns are {listed}")
    perhaps = f", perhaps {name}," if (name := format_of(text)) else ""
    or_regions = ", or read its regions with --genome (genome= in Python)" * (name == "a BED file")
    raise InputError(f"this is a table{perhaps} with the columns {listed}; {_HOW_TO_CHOOSE}{or_regions}")


def doubtful_title(first: str) -> InputError:
    return InputError(
        f"the first line, {first[:60]!r}, may be a title. If it is, delete it or give it as --column (column= in "
        "Python). If it is a sequence, put a line that reads 'sequence' above it"
    )


def _check_widths(columns: Columns, first: int) -> None:
    """A row with a cell past the last title has a separator inside a cell, which has shifted the rest."""
    last_titled = max(number for number, cells in enumerate(columns) if cells[first - 1])
    for cells in columns[last_titled + 1 :]:
        if any(cells[first:]):
            row = next(row for row, cell in enumerate(cells[first:], first) if cell)
            shown = listed_columns([cells[row] for cells in columns])
            raise InputError(f"record {row - first + 1} has more cells than there are titles: {shown}")


def _names(columns: Columns, chosen: int, first: int) -> list[str] | None:
    """The column titled as names, or else the first if it is neither numbers nor classes."""
    titles = [cells[first - 1] if first and number != chosen else "" for number, cells in enumerate(columns)]
    if found := titled(titles, NAME_TITLES):
        names = columns[found[0]][first:]
    else:
        names = columns[0][first:]
        if not chosen or titled(titles[:1], LABEL_TITLES) or any(map(NUMBER.fullmatch, names)):
            return None
        if len(set(names)) < len(names):
            return None
    if ">" in names.joined or has_blanks(names.joined):
        return [" ".join(name.removeprefix(">").split()) for name in names]
    return names.texts
