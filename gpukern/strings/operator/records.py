"""Going through a batch of any size in bounded memory."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gpukern.sequences import Sequences
from gpukern.strings.windows import Side

PART_LETTERS = {"cpu": 1 << 21, "cuda": 1 << 26}  # On a CPU, the windows of a part stay in the last cache.


def parts(batch: Sequences, letters: int) -> Iterator[tuple[slice, Sequences]]:
    """Runs of records with about this many letters, and each as a nameless batch that shares the codes."""
    first = 0
    while first < len(batch):
        fitting = np.searchsorted(batch.offsets, batch.offsets[first] + letters, side="right") - 1
        last = max(first + 1, int(fitting))
        offsets = batch.offsets[first : last + 1]
        yield (
            slice(first, last),
            Sequences(batch.codes[offsets[0] : offsets[-1]], offsets - offsets[0], batch.alphabet),
        )
        first = last


class CountedSide(Side):
    """A side that counts its windows without listing them, since a table needs no list."""

    @cached_property
    def totals(self) -> np.ndarray:
        batch = self.batch
        totals = np.maximum(batch.lengths - self.window + 1, 0)
        for records, part in parts(batch, PART_LETTERS["cpu"]):
            if part.codes.max(initial=0) == batch.alphabet.size:
                unknown = np.flatnonzero(part.codes == batch.alphabet.size)
                starts = np.sort(np.concatenate([part.offsets[:-1], unknown + 1]))
                ends = np.sort(np.concatenate([part.offsets[1:], unknown]))
                filled = ends - starts >= self.window
                owners = np.searchsorted(part.offsets, starts[filled], side="right") - 1
                totals[records] = np.bincount(owners, (ends - starts - self.window + 1)[filled], len(part))
        return totals
