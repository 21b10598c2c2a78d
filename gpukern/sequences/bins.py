"""Where the rows of numeric records lie in the genome."""

from dataclasses import dataclass

import numpy as np

from gpukern.sequences.ragged import offsets_of, ranges, spread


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

    def rows_before(self, records: np.ndarray, places: np.ndarray) -> np.ndarray:
        """For each place in the genome, how many of its record's rows have their middle before it."""
        own = self.offsets[records]
        if self.width is None:
            reach = max(self.ends.max(initial=0), places.max(initial=0)) + 1  # Records are laid this far apart.
            middles = (self.starts + self.ends) // 2 + reach * spread(np.diff(self.offsets))[0]
            return np.searchsorted(middles, places + reach * records) - own
        starts, ends = self.starts[own], self.ends[own]
        before_middle = np.where(places >= ends, self.width - 1, (self.width - 1) // 2)
        return np.maximum(np.minimum(places, ends) - starts + before_middle, 0) // self.width
