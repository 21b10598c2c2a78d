"""The parser of plain rows of numbers. It leaves any other line to Python.

It is compiled, because NumPy's own takes many times longer than a model needs to decode the rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, inline, jit, simd
from gpukern.formats.digits import LEAST_POWER, U

UNUSED, VALUE, PLACE, NAME = range(4)  # What a column holds.
ODD, SAME_NAME, NEW_NAME = range(3)  # What a line is found to be. A name is new if the line before has another.
LAST_PLACE = 2**53  # Up to here a float64 holds every whole number.

_NEWLINE, _SPACE, _QUOTE, _COMMENT, _MINUS, _PLUS, _ZERO, _E = b'\n "#-+0e'
_LOWER_CASE_BIT = 32
_MISSING = tuple(int.from_bytes(word) for word in (b"", b".", b"NA", b"nan", b"NaN"))
_MOST_DIGITS, _MOST_TENS = 19, 280  # These fit a word, and keep clear of the ends of a float's range.
_EXACT_TENS = 10.0 ** np.arange(23)


class Dialect(NamedTuple):
    columns: np.ndarray
    separator: int  # A space stands for any run of blanks.
    point: int
    powers: np.ndarray  # From `powers_of_ten`.


class Lines(NamedTuple):
    """Each has a row for each line."""

    kinds: np.ndarray
    cells: np.ndarray  # With a column for each of the file's.
    spans: np.ndarray  # Where the line starts and ends or, for a new name, where that does.


@inline
def _nearest(digits: Any, tens: int, powers: Array) -> float:
    """The float nearest to digits × 10**tens, by Eisel and Lemire's method; or infinity if it is in doubt."""
    if digits < U(LAST_PLACE) and abs(tens) < len(_EXACT_TENS):  # Both are exact, so one rounding is right.
        return digits * _EXACT_TENS[tens] if tens >= 0 else digits / _EXACT_TENS[-tens]
    if abs(tens) > _MOST_TENS or digits == U(0):
        return np.inf
    spare = 64 - math.frexp(float(digits))[1]
    top = simd.high_word(digits << U(spare), powers[tens - LEAST_POWER, 0])
    is_sure = float(top - U(1)) == float(top + U(2))
    return math.ldexp(float(top), (tens * 1741647 >> 19) + 1 - spare) if is_sure else np.inf  # That is tens × log2(10).


@inline
def _number(data: Array, first: int, last: int, dialect: Dialect) -> float:
    """A cell's value: NaN if it is missing, and infinity if it is not plain."""
    at = first + (first < last and (data[first] == _MINUS or data[first] == _PLUS))
    digits, seen, kept, point = U(0), 0, 0, -1
    while at < last and (U(data[at] - _ZERO) < U(10) or (data[at] == dialect.point and point < 0)):
        if data[at] == dialect.point:
            point = seen
        else:
            digits, seen = digits * U(10) + U(data[at] - _ZERO), seen + 1
            kept += 1 if kept or digits else 0
        at += 1
    if not seen:
        word = 0
        for at in range(first, min(last, first + 4)):
            word = word << 8 | data[at]
        return np.nan if word in _MISSING else np.inf
    tens = point - seen if point >= 0 else 0
    if last - 5 <= at < last - 1 and data[at] | _LOWER_CASE_BIT == _E:
        sign, exponent = -1 if data[at + 1] == _MINUS else 1, 0
        at += 1 + (at + 2 < last and (data[at + 1] == _MINUS or data[at + 1] == _PLUS))
        while at < last and U(data[at] - _ZERO) < U(10):
            exponent, at = 10 * exponent + data[at] - _ZERO, at + 1
        tens += sign * exponent
    value = _nearest(digits, tens, dialect.powers) if at == last and kept <= _MOST_DIGITS else np.inf
    return -value if data[first] == _MINUS else value


@inline
def _next_cell(data: Array, at: int, separator: int) -> tuple[int, int, int]:
    """Where the cell from `at` on starts and ends, without blanks and its pair of quotes, and what follows it."""
    while data[at] <= _SPACE and data[at] != _NEWLINE and (data[at] != separator or separator == _SPACE):
        at += 1
    first = at
    if data[at] == _QUOTE:  # A separator between quotes is text.
        at += 1
        while data[at] != _NEWLINE and data[at] != _QUOTE:
            at += 1
    while data[at] != _NEWLINE and data[at] != separator and (data[at] > _SPACE or separator != _SPACE):
        at += 1
    last = at
    while last > first and data[last - 1] <= _SPACE:
        last -= 1
    is_quoted = last - first > 1 and data[first] == _QUOTE and data[last - 1] == _QUOTE
    return first + is_quoted, last - is_quoted, at


@jit
def parse_lines(data: Array, dialect: Dialect, lines: Lines) -> None:
    """`data` ends in a newline."""
    at, name_first, name_last, width = 0, 0, -1, len(dialect.columns)
    for line in range(len(lines.kinds)):
        start, kind, filled = at, SAME_NAME, 0
        for column in range(width):
            first, last, at = _next_cell(data, at + (column > 0), dialect.separator)
            filled, role = filled + last - first, dialect.columns[column]
            is_plain = (column == width - 1 or data[at] != _NEWLINE) and (column > 0 or data[first] != _COMMENT)
            is_plain &= first < last or dialect.separator != _SPACE
            if role in (VALUE, PLACE):
                value = lines.cells[line, column] = _number(data, first, last, dialect)
                is_plain &= not math.isinf(value) and (role == VALUE or (0 <= value <= LAST_PLACE and value % 1 == 0))
            else:
                is_same = last - first == name_last - name_first
                for place in range(first, last):
                    is_plain &= data[place] != _QUOTE
                    is_same = is_same and data[place] == data[name_first + place - first]
                if role == NAME and not is_same:
                    kind, name_first, name_last = NEW_NAME, first, last
            if not is_plain:
                kind = ODD
                break
        while data[at] != _NEWLINE:
            kind, at = kind if data[at] <= _SPACE and dialect.separator == _SPACE else ODD, at + 1
        if kind == ODD or not filled:
            kind, name_last = ODD, name_first - 1
        lines.kinds[line] = kind
        lines.spans[line, 0], lines.spans[line, 1] = (name_first, name_last) if kind == NEW_NAME else (start, at)
        at += 1
