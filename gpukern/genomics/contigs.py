"""Contigs: the parts of records that lie between gaps, which are runs of unknown or masked letters."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import jit
from gpukern.sequences import DNA, Sequences, gather_spans, offsets_of

_UPPER_CASE = 0xDF  # The bits that an ASCII letter keeps in upper case.
_CODES = np.arange(256).clip(max=DNA.size).astype(np.uint8)  # Reads each code as itself.


class Contigs(NamedTuple):
    """Zero-based, half-open spans of a batch's codes. None crosses from one record into the next."""

    records: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts


@jit
def _scan(letters: Any, unknown: Any, offsets: Any, least_gap: int, shortest: int, found: Any) -> int:
    count = 0
    for record in range(len(offsets) - 1):
        start = end = offsets[record]  # Of the contig so far.
        for place in range(offsets[record], offsets[record + 1] + 1):
            closing = place == offsets[record + 1]
            if not closing and unknown[letters[np.uint64(place)]]:
                continue
            if closing or (place > end and (place - end >= least_gap or start == end)):
                if end - start >= shortest:
                    found[0, count], found[1, count], found[2, count] = record, start, end
                    count += 1
                start = place
            end = place + 1
    return count


@jit
def _hold_any(letters: Any, wanted: Any, offsets: Any, found: Any) -> None:
    for record in range(len(found)):
        place, end = offsets[record], offsets[record + 1]
        while place < end and not wanted[letters[np.uint64(place)]]:
            place += 1
        found[record] = place < end


class Letters:
    """A batch of DNA as bytes, and the code of each byte. With `mask_repeats`, lower case reads as unknown.

    A record without any upper-case base is not soft-masked, so its lower case marks no repeats.
    """

    def __init__(self, batch: Sequences, mask_repeats: bool = False) -> None:
        self.bytes, self.codes, self.offsets = batch.codes, _CODES, batch.offsets
        if mask_repeats and batch.text is not None:
            text, codes = np.frombuffer(batch.text, np.uint8), np.minimum(DNA.encode(bytes(range(256))), DNA.size)
            codes[ord("a") :] = DNA.size
            has_upper = np.empty(len(batch), bool)
            _hold_any(text, codes < DNA.size, batch.offsets, has_upper)
            if has_upper.any():
                if batch.lengths[~has_upper].any():
                    text = text.copy()
                    np.bitwise_and(text, _UPPER_CASE, out=text, where=np.repeat(~has_upper, batch.lengths))
                self.bytes, self.codes = text, codes
        self.bytes = np.broadcast_to(self.bytes, self.bytes.shape)  # Read-only, so that Numba compiles one version.

    def contigs(self, least_gap: int, shortest: int) -> Contigs:
        """The contigs of `shortest` letters or more. They begin and end with known letters."""
        found = np.empty((3, len(self.bytes) // shortest), np.int64)
        count = _scan(self.bytes, self.codes == DNA.size, self.offsets, least_gap, shortest, found)
        return Contigs(*found[:, :count].copy())

    def gathered(self, contigs: Contigs) -> Sequences:
        """The contigs as records."""
        codes = bytearray(gather_spans(self.bytes, contigs.starts, contigs.lengths).data).translate(self.codes.data)
        return Sequences(np.frombuffer(codes, np.uint8), offsets_of(contigs.lengths), DNA)
