"""Windows, each packed into one integer *key* with its first letter in the highest bits, and how they are found."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Launch, Operation, ceil_div, every, inline, jit, simd

KEY_TYPES = (np.dtype(np.uint32), np.dtype(np.uint64))
PADDING = 64  # Vector loads may read this far past the last key.
CHUNK = 2048  # The windows of a long record are packed this many at a time.
_PREFETCHED = 32  # Keys ahead.
_WARPS = 8


def field_masks(widths: list[int], shifts: list[int]) -> tuple[np.uint64, np.uint64]:
    """For bit fields at these places: the bits below each one's top bit, and the top bits."""
    tops = sum(1 << (shift + width - 1) for width, shift in zip(widths, shifts, strict=True))
    return np.uint64(tops - sum(1 << shift for shift in shifts)), np.uint64(tops)


@inline
def nonzero_fields(keys: Any, lows: Any, tops: Any) -> Any:
    """The top bit of each field that is not zero: adding ones to the lower bits carries into it."""
    return (((keys & lows) + lows) | keys) & tops


class KeyFormat(NamedTuple):
    window: int
    size: int  # Of the alphabet.
    bits: int  # For each letter.
    lows: np.uint64  # The letters' field_masks.
    tops: np.uint64

    @classmethod
    def of(cls, window: int, size: int) -> "KeyFormat":
        bits = max(1, (size - 1).bit_length())
        return cls(window, size, bits, *field_masks([bits] * window, list(range(0, window * bits, bits))))

    def distances(self, differences: np.ndarray) -> np.ndarray:
        """The Hamming distances of pairs of keys, from their exclusive or."""
        return np.bitwise_count(nonzero_fields.py_func(differences, self.lows, self.tops))


class Windows(NamedTuple):
    """Record i has `keys[starts[i]:ends[i]]`. Windows that hold an unknown letter are left out."""

    keys: Array
    counts: Array | None  # How often each key counts in its record; None if each counts once.
    starts: Array
    ends: Array

    def of(self, records: Any) -> "Windows":
        return Windows(self.keys, self.counts, self.starts[records], self.ends[records])

    @property
    def n_records(self) -> int:
        return len(self.starts)

    @property
    def sizes(self) -> Array:
        return self.ends - self.starts


class Letters(NamedTuple):
    """Record or chunk i is `codes[starts[i]:ends[i]]`."""

    codes: Array
    weights: Array | None  # How often the window that starts at each letter counts. A weight of 0 leaves it out.
    starts: Array
    ends: Array


class Listing(NamedTuple):
    """Room for windows."""

    keys: Array
    counts: Array | None


@inline
def weight_at(weights: Array | None, at: Any) -> Any:
    if weights is None:
        return 1
    return weights[at]


@jit
def count_windows(first: int, last: int, letters: Letters, form: KeyFormat, totals: Array, masses: Array) -> None:
    """Correct the number of windows, and the sum of their weights, in the chunks with weights or unknown letters."""
    for chunk in range(first, last):
        start, irregular = letters.starts[chunk], letters.weights is not None
        codes = letters.codes[start : letters.ends[chunk]]
        for i in range(len(codes)):
            irregular |= codes[i] == np.uint8(form.size)
        if irregular:
            known = total = mass = 0
            for i in range(len(codes)):
                known = known + 1 if codes[i] < form.size else 0
                if known >= form.window:
                    weight = weight_at(letters.weights, np.uint64(start + i + 1 - form.window))
                    total, mass = total + (weight > 0), mass + weight
            totals[chunk], masses[chunk] = total, mass


@inline
def _pack(letters: Letters, start: int, stop: int, form: KeyFormat, strands: int, to: Listing, end: Any) -> Any:
    """Add these letters' windows to `to` at `end`, and give the new end. Each has its reverse complement after it."""
    mask = ~np.uint64(0) >> np.uint64(64 - form.bits * form.window)
    key = reverse = np.uint64(0)
    known = 0
    for at in range(np.uint64(start), np.uint64(stop)):
        code = letters.codes[at]
        known = known + 1 if code < form.size else 0
        key = (key << np.uint64(form.bits) | np.uint64(code)) & mask
        reverse = reverse >> np.uint64(2) | np.uint64(~code & 3) << np.uint64((2 * form.window - 2) & 63)
        weight = weight_at(letters.weights, at - np.uint64(form.window - 1)) if known >= form.window else 0
        if weight:
            to.keys[end] = key
            if strands == 2:
                to.keys[end + np.uint64(1)] = reverse
            if to.counts is not None:
                to.counts[end] = to.counts[end + np.uint64(strands - 1)] = weight
            end += np.uint64(strands)
    return end


@jit
def _list_windows(
    first: int, last: int, letters: Letters, form: KeyFormat, strands: int, places: Array, to: Listing
) -> None:
    """Chunk i's keys go from `places[i]` on."""
    for chunk in range(first, last):
        _pack(letters, letters.starts[chunk], letters.ends[chunk], form, strands, to, np.uint64(places[chunk]))


LIST_WINDOWS = Operation(
    "list_windows", _list_windows, lambda call: Launch(ceil_div(call.items, _WARPS), 32 * _WARPS), every(Key=KEY_TYPES)
)


@inline
def hashed(key: Any, slot_bits: int) -> Any:
    """Fibonacci hashing."""
    return np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - slot_bits)


@jit
def merge_windows(
    first: int, last: int, letters: Letters, form: KeyFormat, strands: int, merged: Any, commonest: Array
) -> None:
    """Fill `merged` with each record's distinct windows. Its ends say how much room there is, and are moved back."""
    packed = np.empty(2 * CHUNK + PADDING, merged.keys.dtype)
    weights = None if letters.weights is None else np.empty(2 * CHUNK, np.uint8)
    slots = np.empty(0, np.uint32)  # An open hash table of places among the record's keys, counted from 1.
    for record in range(first, last):
        start, stop = merged.starts[record], letters.ends[record]
        room, slot_bits = merged.ends[record] - start, 4
        while 1 << slot_bits < min(16 * room, max(4 * room, 4096)):  # Sparse, because a collision is slow.
            slot_bits += 1
        if len(slots) < 1 << slot_bits:
            slots = np.empty(1 << slot_bits, np.uint32)
        for slot in range(1 << slot_bits):
            slots[slot] = 0
        keys, counts = merged.keys[start:], merged.counts[start:]
        one, found, most = np.uint64(1), np.uint64(0), 0
        for begin in range(letters.starts[record], stop - form.window + 1, CHUNK):
            end = min(begin + CHUNK + form.window - 1, stop)
            for i in range(_pack(letters, begin, end, form, strands, Listing(packed, weights), np.uint64(0))):
                simd.prefetch(slots, hashed(packed[i + np.uint64(_PREFETCHED)], slot_bits))
                key, at = packed[i], hashed(packed[i], slot_bits)
                while slots[at] and keys[slots[at] - one] != key:
                    at = (at + one) & np.uint64((1 << slot_bits) - 1)
                if slots[at]:
                    counts[slots[at] - one] += weight_at(weights, i)
                    most = max(most, counts[slots[at] - one])
                else:
                    keys[found], counts[found] = key, weight_at(weights, i)
                    most = max(most, counts[found])
                    found += one
                    slots[at] = found
        merged.ends[record], commonest[record] = start + np.int64(found), most


@jit
def merge_sorted(keys: Array, record: int, merged: Any, commonest: Array) -> None:
    """As `merge_windows`, for one record whose windows are `keys`, in ascending order. Its `commonest` must be 0."""
    end, count = merged.starts[record], 0
    for i in range(len(keys)):
        is_new = i == 0 or keys[i] != keys[i - 1]
        end, count = end + is_new, 1 if is_new else count + 1
        merged.keys[end - 1], merged.counts[end - 1] = keys[i], count
        commonest[record] = max(commonest[record], count)
    merged.ends[record] = end
