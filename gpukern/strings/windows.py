"""The windows of a batch, each packed into one integer key with its first letter in the highest bits."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpukern.devices import Array, CpuDevice, Device, inline, jit, simd
from gpukern.errors import LimitError
from gpukern.sequences import Sequences, offsets_of
from gpukern.strings.kernels import letter_bits

KEY_TYPES = (np.dtype(np.uint32), np.dtype(np.uint64))
PADDING = 32  # Vector loads may read this far past the last key.
MAX_LETTERS = 2**30 - 1  # In one record, so that a count over both strands fits int32.


@dataclass(frozen=True)
class Windows:
    """Record i has `keys[starts[i]:ends[i]]`. Windows that hold an unknown letter are left out."""

    keys: Array
    counts: Array  # How often each key occurs in its record; empty if repeats are listed one by one.
    starts: Array
    ends: Array

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, records: Any) -> "Windows":
        return replace(self, starts=self.starts[records], ends=self.ends[records])

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        return self.keys, self.counts, self.starts, self.ends

    @property
    def sizes(self) -> Array:
        return self.ends - self.starts

    def on(self, device: Device) -> "Windows":
        """These records on `device`, without the keys that lie before or after them."""
        first, last = int(self.starts.min()), int(self.ends.max()) + PADDING
        parts = self.keys[first:last], self.counts[first:last], self.starts - first, self.ends - first
        return Windows(*map(device.upload, parts))


class Side:
    """The rows or the columns of a job: a batch's windows, in the forms that the methods ask for."""

    def __init__(self, batch: Sequences, window: int, host: CpuDevice, strands: int = 1) -> None:
        if batch.lengths.max(initial=0) > MAX_LETTERS:
            raise LimitError(
                f"{batch.label(int(batch.lengths.argmax()))} is over {MAX_LETTERS:,} letters long"
            )
        self.batch, self.window, self.host, self.strands = batch, window, host, strands
        self.bits = letter_bits(batch.alphabet)
        self.key_type = KEY_TYPES[self.bits * window > 32]

    def __len__(self) -> int:
        return len(self.batch)

    @cached_property
    def with_reverse(self) -> "Side":
        """The windows of both strands."""
        return Side(self.batch, self.window, self.host, strands=2)

    @cached_property
    def listed(self) -> Windows:
        """Every window, in order."""
        return self._packed(merge=False)[0]

    @cached_property
    def _merged(self) -> tuple[Windows, np.ndarray]:
        return self._packed(merge=True)

    @property
    def distinct(self) -> Windows:
        """Each record's distinct windows, with their counts."""
        return self._merged[0]

    @cached_property
    def n_distinct(self) -> int:
        return int(self.distinct.sizes.sum())

    @property
    def totals(self) -> np.ndarray:
        """Each record's number of windows."""
        return self._merged[1][0]

    @property
    def commonest(self) -> np.ndarray:
        """The count of each record's most frequent window."""
        return self._merged[1][1]

    def _packed(self, merge: bool) -> tuple[Windows, np.ndarray]:
        room = self.strands * np.maximum(self.batch.lengths - self.window + 1, 0)
        if merge:
            room = np.minimum(room, min(self.batch.alphabet.size**self.window, 2 * MAX_LETTERS))
        starts = offsets_of(room)
        keys = np.empty(starts[-1] + PADDING, self.key_type)
        counts = np.empty(len(keys) * merge, np.int32)
        ends, tallies = np.empty(len(self), np.int64), np.zeros((2, len(self)), np.int64)
        shape = self.window, self.bits, self.batch.alphabet.size, self.strands
        codes = np.require(self.batch.codes, requirements="CW")  # Another layout would be compiled anew.
        self.host.split(
            _pack, len(self), codes, self.batch.offsets, *shape, starts, keys, counts, ends, tallies
        )
        return Windows(keys, counts, starts[:-1], ends), tallies


_STRETCH = 2048  # Letters packed at a time before they are merged.


@inline
def _list_keys(codes: Array, window: int, bits: int, size: int, strands: int, keys: Array, end: Any) -> Any:
    """Append the keys of `codes` at `keys[end]`, and return the new end."""
    mask = ~np.uint64(0) >> np.uint64(64 - bits * window)
    key = reverse = np.uint64(0)
    known = 0
    for code in codes:
        known = known + 1 if code < size else 0
        key = (key << np.uint64(bits) | np.uint64(code)) & mask
        reverse = reverse >> np.uint64(2) | np.uint64(~code & 3) << np.uint64((2 * window - 2) & 63)
        if known >= window:
            keys[end] = key
            if strands == 2:
                keys[end + np.uint64(1)] = reverse
            end += np.uint64(strands)
    return end


@jit
def _pack(
    first: int, last: int, codes: Array, offsets: Array, window: int, bits: int, size: int, strands: int,
    starts: Array, keys: Array, counts: Array, ends: Array, tallies: Array,
) -> None:  # fmt: skip
    stretch = np.empty(2 * _STRETCH, keys.dtype)
    slots = np.empty(0, np.uint32)  # An open hash table of places in `keys`, counted from 1.
    for record in range(first, last):
        letters, start = codes[offsets[record] : offsets[record + 1]], starts[record]
        if len(counts) == 0:
            ends[record] = _list_keys(letters, window, bits, size, strands, keys, np.uint64(start))
            continue
        room, slot_bits = starts[record + 1] - start, 4
        while 1 << slot_bits < min(16 * room, max(2 * room, 4096)):  # Sparse while small: probes mispredict.
            slot_bits += 1
        if len(slots) < 1 << slot_bits:
            slots = np.empty(1 << slot_bits, np.uint32)
        for slot in range(1 << slot_bits):
            slots[slot] = 0
        own_keys, own_counts = keys[start:], counts[start:]
        one, found, commonest = np.uint64(1), np.uint64(0), 0
        for begin in range(0, len(letters) - window + 1, _STRETCH):
            piece = letters[begin : begin + _STRETCH + window - 1]
            listed = _list_keys(piece, window, bits, size, strands, stretch, np.uint64(0))
            tallies[0, record] += np.int64(listed)
            for key in stretch[:listed]:
                at = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - slot_bits)
                while slots[at] and own_keys[slots[at] - one] != key:
                    at = (at + one) & np.uint64((1 << slot_bits) - 1)
                if slots[at]:
                    own_counts[slots[at] - one] += 1
                    commonest = max(commonest, own_counts[slots[at] - one])
                else:
                    own_keys[found], own_counts[found] = key, 1
                    found += one
                    slots[at] = found
        ends[record] = start + np.int64(found)
        tallies[1, record] = max(commonest, found > 0)


def field_masks(widths: list[int], shifts: list[int]) -> tuple[np.uint64, np.uint64]:
    """For bit fields at these places: the bits below each one's top bit, and the top bits."""
    tops = sum(1 << (shift + width - 1) for width, shift in zip(widths, shifts, strict=True))
    return np.uint64(tops - sum(1 << shift for shift in shifts)), np.uint64(tops)


def letter_masks(window: int, bits: int) -> tuple[np.uint64, np.uint64]:
    return field_masks([bits] * window, list(range(0, window * bits, bits)))


@inline
def nonzero_fields(keys: Any, lows: Any, tops: Any) -> Any:
    """The top bit of each field that is not zero: adding ones to the lower bits carries into it."""
    return (((keys & lows) + lows) | keys) & tops


@inline
def distances(differences: Any, lows: Any, tops: Any) -> Any:
    """Hamming distances, from a vector of XORed keys and `letter_masks`."""
    return simd.convert(simd.popcount(nonzero_fields(differences, lows, tops)), np.uint32)
