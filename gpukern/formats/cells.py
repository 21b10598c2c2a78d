"""Cutting lines of text into columns, without a Python object for any cell that is not asked for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, overload

import numpy as np

from gpukern.cached import cached_property
from gpukern.sequences import gather_spans, slices

_NEWLINE = ord("\n")
_FURTHEST = 10**15  # Past any genome, and far from overflowing.
# pandas may write 100.0, and R writes 1e+05. With more digits than these, a number may have been rounded.
POSITION = re.compile(r"\+?\d+(?:\.00?)?|\d(?:\.\d\d?)?e\+0\d")
_CELLS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False, repr=False)
class Cells(Sequence[str]):
    """A column of a table. Its cells have no blanks at their ends, and are empty in a line that ends before it.

    A slice, an index array or a boolean mask gives some of its rows.
    """

    data: np.ndarray  # The whole table's bytes.
    marks: np.ndarray  # The places of its separators and newlines.
    newlines: np.ndarray  # 2 × rows: which of the marks come before and after each line.
    column: int

    def __len__(self) -> int:
        return self.newlines.shape[1]

    @overload
    def __getitem__(self, key: int) -> str: ...
    @overload
    def __getitem__(self, key: slice | np.ndarray) -> "Cells": ...
    def __getitem__(self, key: Any) -> "str | Cells":
        if isinstance(key, slice | np.ndarray):
            return replace(self, newlines=self.newlines[:, key])
        return self[np.array([key])].texts[0]

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self[some].texts for some in slices(0, len(self), _CELLS_AT_ONCE))

    @cached_property
    def joined(self) -> str:
        """Each cell with a newline after it."""
        before, last = self.newlines[0] + self.column, self.newlines[1]
        ends = self.marks[np.minimum(before + 1, last)]
        starts = np.minimum(self.marks[np.minimum(before, last)] + 1, ends)
        gathered = gather_spans(self.data, starts, sizes := ends - starts + 1)
        gathered[sizes.cumsum() - 1] = _NEWLINE
        text = str(gathered.data, "utf-8")
        return "\n".join(map(str.strip, text.split("\n"))) if has_blanks(text) else text

    @property
    def texts(self) -> list[str]:
        texts = self.joined.split("\n")
        texts.pop()
        return texts

    @property
    def widths(self) -> np.ndarray:
        """How many cells each row's line has."""
        return self.newlines[1] - self.newlines[0]

    def columns(self, count: int) -> list["Cells"]:
        """The first so many columns of these rows."""
        return [replace(self, column=column) for column in range(count)]

    def holds_only(self, characters: bytes) -> bool:
        return not self.joined.encode().translate(None, characters + b"\n")

    def positions(self) -> np.ndarray:
        """Each cell's `position_of`."""
        if self.holds_only(b"0123456789") and self.joined.strip():
            numbers = np.fromstring(self.joined, np.int64, sep="\n")  # It skips empty cells.
            if len(numbers) == len(self):
                return np.minimum(numbers, _FURTHEST)
        return np.fromiter(map(position_of, self), np.int64, len(self))


def position_of(cell: str) -> int:
    """A whole number of 0 or more, or −1 if the cell is not one."""
    return int(min(float(cell), _FURTHEST)) if POSITION.fullmatch(cell) else -1


def has_blanks(text: str) -> bool:
    """Whether it may have any white space besides newlines."""
    return not text.isascii() or any(blank in text for blank in " \t\v\f")


def split_lines(text: str, separator: str) -> Cells:
    """The first column of the lines. Quotes mean nothing here."""
    data = np.frombuffer(f"\n{text}\n".encode(), np.uint8)
    marks = np.flatnonzero((data == ord(separator)) | (data == _NEWLINE))
    newlines = np.flatnonzero(data[marks] == _NEWLINE)
    return Cells(data, marks, np.stack([newlines[:-1], newlines[1:]]), 0)
