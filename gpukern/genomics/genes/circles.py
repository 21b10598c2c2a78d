"""Circular records, unrolled so that the linear finder can take them.

A circle is first turned to its least rotation in alphabetical order. Wherever its file began it, all later steps then
get the same letters, so rotating a circle rotates its genes. It is then continued on both sides, far enough for a parse
to forget the ends. The genes that begin in the middle turn are the circle's.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.devices import inline, jit
from gpukern.sequences import DNA, Sequences, offsets_of

# A margin is one more turn, within these bounds. The least circles get only a few turns.
_LEAST_MARGIN, _MOST_MARGIN, _MOST_TURNS = 3000, 100_000, 3


@dataclass(frozen=True, eq=False)
class Unrolled:
    """A batch in which the record i has `lengths[i]` letters of its own, and `margins[i]` more on each side."""

    batch: Sequences
    lengths: np.ndarray
    margins: np.ndarray
    rotations: np.ndarray  # The position in the circle at which the middle turn begins.

    def __getitem__(self, records: slice | np.ndarray) -> "Unrolled":
        return Unrolled(self.batch[records], self.lengths[records], self.margins[records], self.rotations[records])

    def own_letters(self, records: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """How much of each span lies in its record's middle turn."""
        margins, lengths = self.margins[records], self.lengths[records]
        return (ends - margins).clip(0, lengths) - (starts - margins).clip(0, lengths)

    def is_own(self, records: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Whether each span begins in the middle turn, and goes round no more than once."""
        return (self.own_letters(records, starts, starts + 1) > 0) & (ends - starts <= self.lengths[records])

    def in_circle(self, records: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return (positions - self.margins[records] + self.rotations[records]) % self.lengths[records]

    def in_middle_turn(self, records: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return (positions - self.rotations[records]) % self.lengths[records] + self.margins[records]


@inline
def _least_rotation(circle: Any) -> int:
    """Where two rotations first differ, neither the greater nor any that begins in its equal part can be the least."""
    size, best, rival, equal = len(circle), 0, 1, 0
    while rival < size and equal < size:
        a, b = best + equal, rival + equal
        a, b = circle[np.uint64(a - size * (a >= size))], circle[np.uint64(b - size * (b >= size))]
        if a == b:
            equal += 1
        elif a < b:
            rival, equal = rival + equal + 1, 0
        else:
            best = max(best + equal + 1, rival)
            rival, equal = best + 1, 0
    return best


@jit
def _unroll(codes: Any, offsets: Any, margins: Any, out: Any, rotations: Any) -> None:
    filled = 0
    for record, margin in enumerate(margins):
        letters, position = codes[offsets[record] : offsets[record + 1]], 0
        if margin:
            rotations[record] = _least_rotation(letters)
            position = (rotations[record] - margin) % len(letters)
        for _ in range(len(letters) + 2 * margin):
            out[np.uint64(filled)] = letters[np.uint64(position)]
            filled, position = filled + 1, 0 if position + 1 == len(letters) else position + 1


def unrolled(batch: Sequences, circular: np.ndarray) -> Unrolled:
    margins = np.minimum(batch.lengths.clip(_LEAST_MARGIN, _MOST_MARGIN), _MOST_TURNS * batch.lengths) * circular
    codes, offsets, rotations = batch.codes, offsets_of(batch.lengths + 2 * margins), np.zeros(len(batch), np.int64)
    if margins.any():
        codes = np.empty(offsets[-1], np.uint8)
        _unroll(batch.codes, batch.offsets, margins, codes, rotations)
    return Unrolled(Sequences(codes, offsets, DNA), batch.lengths, margins, rotations)
