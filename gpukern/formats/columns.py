"""Writing rows of text and numbers quickly: BED, bedGraph, TSV, CSV and LIBSVM's format."""

import functools
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gpukern.devices import CpuDevice, jit
from gpukern.errors import LimitError
from gpukern.formats.digits import MOST_CHARACTERS, SPILL, U, powers_of_ten, put_decimal, put_float, put_number
from gpukern.process import Background
from gpukern.sequences import Ragged, offsets_of, record_at, slices

_INTEGER, _TEXT, _EXACT = 0, -1, -2  # The kinds of column. A column of decimals has the kind 10 ** places.
_NOT_FINITE = Ragged(np.frombuffer(b"naninf-inf", np.uint8), offsets_of([3, 3, 4]))  # The first texts of the pool.
_MINUS, _COLON = b"-:"
ROWS_AT_ONCE = 1 << 20  # For writers that make their columns a part at a time.
_CELLS_AT_ONCE = 1 << 17  # For one thread.


class Texts(NamedTuple):
    """A column whose row i is `texts[index[i]]`, written as it is."""

    texts: Sequence[str] | Ragged | np.ndarray  # Strings, their bytes, or an array of bytes that all fill its width.
    index: np.ndarray  # type: ignore[assignment]


class Decimals(NamedTuple):
    """A column of numbers, or a 2-D array of such columns, rounded and without trailing zeros."""

    values: np.ndarray
    places: int = 6


Column = Texts | Decimals | np.ndarray | str  # A plain array's numbers read back exactly. A string is in every row.


class _Format(NamedTuple):
    """What the loop needs to know besides the cells."""

    kinds: np.ndarray  # Of each column.
    pool: np.ndarray  # The bytes of all texts, end to end.
    bounds: np.ndarray  # Their offsets.
    separator: int  # This and the ending of a row are 0 for none.
    ending: int
    numbered: bool
    powers: np.ndarray | None  # Of ten, for exact floats.


@functools.cache
def _formatter(float_bytes: int) -> Any:
    """The loop for tables whose exact floats have this size, which is 0 if there are none."""
    n_fraction, bias = (23, 127) if float_bytes == 4 else (52, 1023)

    def format_rows(cells: np.ndarray, form: _Format, text: np.ndarray) -> int:
        """A cell is an integer, a text's index or a float64's bits. Returns the length, or -1 for a huge decimal."""
        kinds, pool, bounds, powers, at = form.kinds, form.pool, form.bounds, form.powers, int(np.int64(0))
        gap = 1 if form.separator else 0
        for i in range(len(cells)):
            for j in range(len(kinds)):
                cell, kind = cells[i, j], kinds[j]
                real = np.int64(cell).view(np.float64)
                if form.numbered and j:
                    at = put_number(text, at, U(j - 1)) + 1
                    text[U(at - 1)] = _COLON
                if kind == _INTEGER:
                    text[U(at)] = _MINUS
                    at = put_number(text, at + (cell < 0), U(abs(cell)))
                elif kind == _TEXT or not np.isfinite(real):
                    index = U(cell if kind == _TEXT else (real > 0) + 2 * (real < 0))
                    for place in range(U(bounds[index]), U(bounds[index + U(1)])):
                        text[U(at)], at = pool[place], at + 1
                elif powers is not None and kind == _EXACT:
                    size = abs(real)
                    bits = U(np.float32(size).view(np.uint32)) if float_bytes == 4 else np.float64(size).view(U)
                    text[U(at)] = _MINUS
                    at = put_float(text, at + (cell < 0), bits, n_fraction, bias, powers)
                else:
                    scaled = np.rint(real * kind)
                    if abs(scaled) >= 2.0**63:
                        return -1
                    text[U(at)] = _MINUS
                    at = put_decimal(text, at + (scaled < 0), U(abs(scaled)), U(kind))
                text[U(at)], at = form.separator, at + gap
            text[U(at - gap)] = form.ending
            at += (form.ending > 0) - gap
        return at

    return jit(format_rows)


def _guarded_cell(text: str, separator: str) -> str:
    """A user's text as one cell of a TSV or CSV file, which a spreadsheet will not run as a formula."""
    if text.lstrip()[:1] in ("=", "+", "-", "@") and not text[1:].replace(".", "", 1).isdecimal():
        text = "'" + text
    if separator in text or '"' in text or "\n" in text or "\r" in text:
        text = '"' + text.replace('"', '""') + '"'
    return text


def name_cells(names: Sequence[str], separator: str = "\t") -> Sequence[str]:
    """Users' names as cells of a TSV or CSV file. One search spares most files a call for each name."""
    joined = "\0" + "\0".join(names)
    plain = not any(mark in joined for mark in f'"\r\n{separator}') and not re.search(r"\0[-+=@\s]", joined)
    return names if plain else [_guarded_cell(name, separator) for name in names]


def write_header(stream: BinaryIO, *titles: str, separator: str = "\t") -> None:
    stream.write((separator.join(name_cells(titles, separator)) + "\n").encode())


def encoded(texts: Sequence[str] | Ragged | np.ndarray) -> Ragged:
    """Each text's bytes."""
    if isinstance(texts, Ragged):
        return Ragged(texts.values[: texts.offsets[-1]], texts.offsets)
    if isinstance(texts, np.ndarray) and texts.dtype.kind == "S":
        return Ragged(np.frombuffer(texts.tobytes(), np.uint8), np.arange(len(texts) + 1) * texts.itemsize)
    joined = "".join(texts)
    lengths = map(len, texts if joined.isascii() else map(str.encode, texts))
    return Ragged(np.frombuffer(joined.encode(), np.uint8), offsets_of(lengths))


def write_rows(
    stream: BinaryIO, *columns: Column, separator: str = "\t", ending: str = "\n", numbered: bool = False,
    threads: int | None = None,
) -> None:  # fmt: skip
    """Write columns of equal lengths. With `numbered`, those after the first are marked 0:, 1: and so on."""
    one = next(column for column in columns if not isinstance(column, str))
    n_rows = len(one.index if isinstance(one, Texts) else one.values if isinstance(one, Decimals) else one)
    pools, float_bytes = [_NOT_FINITE], 0
    parts = []  # For each column: its values as 2-D, their kind, and where its texts begin in the pool.
    for column in columns:
        first_text = sum(map(len, pools))
        if isinstance(column, str):
            column = Texts([column], np.broadcast_to(0, n_rows))
        if isinstance(column, Texts):
            values, kind = column.index, _TEXT
            pools.append(encoded(column.texts))
        elif isinstance(column, Decimals):
            values, kind = column.values, 10**column.places
        elif column.dtype.kind == "f":
            values, kind, float_bytes = column, _EXACT, max(float_bytes, column.itemsize)
        else:
            values, kind = column, _INTEGER
        parts.append((values if values.ndim == 2 else values[:, None], kind, first_text))
    pool = np.concatenate([texts.values for texts in pools])
    lengths = np.concatenate([texts.offsets[1:] - texts.offsets[:-1] for texts in pools])
    kinds = np.concatenate([np.full(values.shape[1], kind) for values, kind, _ in parts])
    step, powers = max(1, _CELLS_AT_ONCE // len(kinds)), powers_of_ten() if float_bytes else None
    form = _Format(kinds, pool, offsets_of(lengths), ord(separator or "\0"), ord(ending or "\0"), numbered, powers)

    def as_text(first: int) -> memoryview:
        cells, left = np.empty((min(step, n_rows - first), len(kinds)), np.int64), 0
        room = cells.size * (MOST_CHARACTERS + numbered * len(f"{len(kinds)}:")) + SPILL
        for values, kind, first_text in parts:
            own, left = cells[:, left : left + values.shape[1]], left + values.shape[1]
            (own if kind in (_INTEGER, _TEXT) else own.view(np.float64))[:] = values[first : first + step]
            if kind == _TEXT:
                own += first_text
                room += lengths[own].sum()
        text = np.empty(room, np.uint8)
        if (end := _formatter(float_bytes)(cells, form, text)) < 0:
            raise LimitError("a number is too large to write with a fixed number of decimal places")
        return text[:end].data

    if n_rows <= step:
        stream.write(as_text(0))
        return
    workers, waiting = CpuDevice(threads).workers, deque[Background[memoryview]]()
    for first in range(0, n_rows, step):
        text = waiting.popleft().result() if len(waiting) == workers else b""
        waiting.append(Background(as_text, first))
        stream.write(text)
    for block in waiting:
        stream.write(block.result())


def named_positions(
    names: Sequence[str], offsets: np.ndarray, separator: str
) -> Iterator[tuple[slice, Texts, np.ndarray, np.ndarray]]:
    """A batch's positions, a span at a time, with each one's record as a name and a number, and its place there."""
    cells = name_cells(names, separator)
    for span in slices(0, offsets[-1], ROWS_AT_ONCE):
        records = record_at(offsets, places := np.arange(span.start, span.stop))
        yield span, Texts(cells[records[0] : records[-1] + 1], records - records[0]), records, places - offsets[records]


def write_letter_rows(
    stream: BinaryIO, names: Sequence[str], offsets: np.ndarray, columns: Callable[[slice], Sequence[Column]],
    separator: str = "\t", threads: int | None = None,
) -> None:  # fmt: skip
    """A row for each letter: its record's name, its position from 1, and what `columns` gives for a span of letters."""
    for span, named, _, places in named_positions(names, offsets, separator):
        write_rows(stream, named, places + 1, *columns(span), separator=separator, threads=threads)
