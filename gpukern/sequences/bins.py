"""Where the rows of numeric records lie in the genome."""

from dataclasses import dataclass

import numpy as np

from gpukern.sequences.ragged import offsets_of, ranges


@dataclass(frozen=True, eq=False)
class Bins:
    """Zero-based and half-open spans, of which record i has those from `offsets[i]` to `offsets[i + 1]`.

    With a `width`, a record has one span, which is cut into a bin for each row. Otherwise each row has its own.
    """

    offsets: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    width: int | None = None

    def __getitem__(self, records: np.ndarray | slice) -> "Bins":
        counts = np.diff(self.offsets)[records]
        spans = ranges(self.offsets[:-1][records], counts)
        return Bins(offsets_of(counts), self.starts[spans], self.ends[spans], self.width)

    def spans(self, records: np.ndarray, firsts: np.ndarray, lasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the rows from `firsts` up to `lasts` of these records start and end."""
        own = self.offsets[records]
        if self.width is None:
            return self.starts[own + firsts], self.ends[own + lasts - 1]
        return self.starts[own] + firsts * self.width, np.minimum(self.starts[own] + lasts * self.width, self.ends[own])

    def rows_before(self, record: int, places: np.ndarray) -> np.ndarray:
        """How many of a record's rows have their middle before each of these places in the genome."""
        own = slice(self.offsets[record], self.offsets[record + 1])
        starts, ends = self.starts[own], self.ends[own]
        if self.width is None:
            return np.searchsorted((starts + ends) // 2, places)
        before_middle = np.where(places >= ends, self.width - 1, (self.width - 1) // 2)
        return np.maximum(np.minimum(places, ends) - starts + before_middle, 0) // self.width
