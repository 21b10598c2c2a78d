"""Writing rows of text and numbers quickly: BED, bedGraph and TSV."""

import re
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gpukern.devices import jit
from gpukern.errors import LimitError
from gpukern.files import table_cell
from gpukern.sequences import offsets_of

_TEXT = -1
_NOT_FINITE = (b"nan", b"inf", b"-inf")  # The first texts of the pool. Their cells count up from _SPECIAL.
_SPECIAL = -(2**63)
_CELLS_AT_ONCE = 1 << 18
_NUMBER_BYTES = 23  # A sign, 19 digits, a point and a separator, with one to spare.


class Texts(NamedTuple):
    """A column whose row i is `texts[index[i]]`, written as it is."""

    texts: Sequence[str]
    index: np.ndarray  # type: ignore[assignment]


class Decimals(NamedTuple):
    """A column of numbers, or a 2-D array of such columns, rounded and without trailing zeros."""

    values: np.ndarray
    places: int = 6


Column = Texts | Decimals | np.ndarray  # A plain array holds integers.


@jit
def _format(cells: Any, places: Any, pool: Any, bounds: Any, ending: int, out: Any) -> int:
    """Rows of `cells` as text. A cell is a number times 10 ** places, or the index of a text in the pool."""
    at, ten = np.uint64(0), np.uint64(10)
    one = np.uint64(1)
    for row in range(cells.shape[0]):
        for column in range(cells.shape[1]):
            value, decimals = cells[row, column], places[column]
            if decimals == _TEXT or value < _SPECIAL + 3:
                value -= 0 if decimals == _TEXT else _SPECIAL
                for i in range(bounds[value], bounds[value + 1]):
                    out[at] = pool[np.uint64(i)]
                    at += one
            else:
                if value < 0:
                    out[at] = ord("-")
                    at += one
                rest = np.uint64(abs(value))
                while decimals and rest % ten == 0:
                    rest //= ten
                    decimals -= 1
                digits, power = 1, ten
                while power <= rest:
                    digits += 1
                    power *= ten
                digits = max(digits, decimals + 1)
                at += np.uint64(digits + (decimals > 0))
                back = at
                for digit in range(digits):
                    if digit == decimals and decimals:
                        back -= one
                        out[back] = ord(".")
                    back -= one
                    out[back] = rest % ten + np.uint64(ord("0"))
                    rest //= ten
            out[at] = ord("\t")
            at += one
        out[at - one] = ending
        at -= np.uint64(ending == 0)
    return int(at)


def name_cells(names: Sequence[str]) -> Sequence[str]:
    """Users' names as cells of a TSV file. One search spares most files a call for each name."""
    return list(map(table_cell, names)) if re.search(r'"|\t|\n[-+=@]', "\n" + "\n".join(names)) else names


def write_header(stream: BinaryIO, *titles: str) -> None:
    stream.write(("\t".join(map(table_cell, titles)) + "\n").encode())


def write_rows(stream: BinaryIO, *columns: Column, ending: str = "\n") -> None:
    """Write the columns, which have equal lengths, with tabs between them."""
    encoded = list(_NOT_FINITE)
    parts = []  # For each column: its values as 2-D, their decimal places, and what to add to them.
    for column in columns:
        if isinstance(column, Texts):
            values, places, shift = column.index, _TEXT, len(encoded)
            encoded += map(str.encode, column.texts)
        else:
            values, places, shift = *(column if isinstance(column, Decimals) else (column, 0)), 0
        parts.append((values if values.ndim == 2 else values[:, None], places, shift))
    pool, bounds = np.frombuffer(bytearray().join(encoded), np.uint8), offsets_of(map(len, encoded))
    all_places = np.concatenate([np.full(values.shape[1], places) for values, places, _ in parts])
    widths, is_text = np.diff(bounds), all_places == _TEXT
    step = max(1, _CELLS_AT_ONCE // len(all_places))
    for first in range(0, len(parts[0][0]), step):
        cells = np.hstack([_cells(values[first : first + step], *rest) for values, *rest in parts])
        out = np.empty(cells.size * _NUMBER_BYTES + widths[cells[:, is_text]].sum(), np.uint8)
        stream.write(out[: _format(cells, all_places, pool, bounds, ord(ending or "\0"), out)].data)


def _cells(values: np.ndarray, places: int, shift: int) -> np.ndarray:
    if values.dtype.kind == "f":
        scaled = np.rint(values * 10.0**places)
        fits = np.abs(scaled) < 2.0**63
        if fits.all():
            return scaled.astype(np.int64)
        if np.isfinite(values[~fits]).any():
            raise LimitError(f"a number is too large to write with {places} decimal places")
        special = _SPECIAL + np.select([values > 0, values < 0], [1, 2])
        return np.where(fits, np.where(fits, scaled, 0).astype(np.int64), special)
    return values.astype(np.int64) * 10 ** max(places, 0) + shift
