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
    counts: Array | None  # How often each key occurs in its record; None if repeats are listed one by one.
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
    starts: Array
    ends: Array


@jit
def count_windows(first: int, last: int, letters: Letters, form: KeyFormat, totals: Array) -> None:
    """Correct the totals of the chunks that hold an unknown letter."""
    for chunk in range(first, last):
        codes, unknown = letters.codes[letters.starts[chunk] : letters.ends[chunk]], False
        for i in range(len(codes)):
            unknown |= codes[i] == np.uint8(form.size)
        if unknown:
            known = totals[chunk] = 0
            for code in codes:
                known = known + 1 if code < form.size else 0
                totals[chunk] += known >= form.window


@inline
def _pack(codes: Array, form: KeyFormat, strands: int, keys: Array) -> Any:
    """Write the keys of `codes`, each followed by its reverse complement for two strands, and count them."""
    mask = ~np.uint64(0) >> np.uint64(64 - form.bits * form.window)
    key = reverse = end = np.uint64(0)
    known = 0
    for code in codes:
        known = known + 1 if code < form.size else 0
        key = (key << np.uint64(form.bits) | np.uint64(code)) & mask
        reverse = reverse >> np.uint64(2) | np.uint64(~code & 3) << np.uint64((2 * form.window - 2) & 63)
        if known >= form.window:
            keys[end] = key
            if strands == 2:
                keys[end + np.uint64(1)] = reverse
            end += np.uint64(strands)
    return end


@jit
def _list_windows(
    first: int, last: int, letters: Letters, form: KeyFormat, strands: int, places: Array, keys: Array
) -> None:
    """Chunk i's keys go from `places[i]` on."""
    for chunk in range(first, last):
        _pack(letters.codes[letters.starts[chunk] : letters.ends[chunk]], form, strands, keys[places[chunk] :])


LIST_WINDOWS = Operation(
    "list_windows", _list_windows, lambda call: Launch(ceil_div(call.items, _WARPS), 32 * _WARPS), every(Key=KEY_TYPES)
)


@inline
def _hashed(key: Any, slot_bits: int) -> Any:
    """Fibonacci hashing."""
    return np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - slot_bits)


@jit
def merge_windows(
    first: int, last: int, letters: Letters, form: KeyFormat, strands: int, merged: Any, commonest: Array
) -> None:
    """Fill `merged` with each record's distinct windows. Its ends say how much room there is, and are moved back."""
    packed = np.empty(2 * CHUNK + PADDING, merged.keys.dtype)
    slots = np.empty(0, np.uint32)  # An open hash table of places among the record's keys, counted from 1.
    for record in range(first, last):
        codes, start = letters.codes[letters.starts[record] : letters.ends[record]], merged.starts[record]
        room, slot_bits = merged.ends[record] - start, 4
        while 1 << slot_bits < min(16 * room, max(4 * room, 4096)):  # Sparse, because a collision is slow.
            slot_bits += 1
        if len(slots) < 1 << slot_bits:
            slots = np.empty(1 << slot_bits, np.uint32)
        for slot in range(1 << slot_bits):
            slots[slot] = 0
        keys, counts = merged.keys[start:], merged.counts[start:]
        one, found, most = np.uint64(1), np.uint64(0), 0
        for begin in range(0, len(codes) - form.window + 1, CHUNK):
            for i in range(_pack(codes[begin : begin + CHUNK + form.window - 1], form, strands, packed)):
                simd.prefetch(slots, _hashed(packed[i + np.uint64(_PREFETCHED)], slot_bits))
                key, at = packed[i], _hashed(packed[i], slot_bits)
                while slots[at] and keys[slots[at] - one] != key:
                    at = (at + one) & np.uint64((1 << slot_bits) - 1)
                if slots[at]:
                    counts[slots[at] - one] += 1
                    most = max(most, counts[slots[at] - one])
                else:
                    keys[found], counts[found] = key, 1
                    found += one
                    slots[at] = found
        merged.ends[record], commonest[record] = start + np.int64(found), max(most, np.int64(found > 0))
