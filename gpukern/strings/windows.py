"""The windows of a batch, each packed into one integer key with its first letter in the highest bits."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, CpuDevice, Device, Launch, Operation, ceil_div, every, inline, jit, simd
from gpukern.errors import LimitError
from gpukern.sequences import Sequences, offsets_of
from gpukern.strings.kernels import letter_bits

KEY_TYPES = (np.dtype(np.uint32), np.dtype(np.uint64))
PADDING = 64  # Vector loads may read this far past the last key.
MAX_LETTERS = 2**30 - 1  # In one record, so that a count over both strands fits int32.
_SAMPLE_RECORDS = 256
_STRETCH = 2048  # The windows of a long record are packed this many at a time.
_WARPS = 8


def cut_spans(starts: np.ndarray, ends: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Spans cut into pieces of at most `most`: each piece's span, start and end. An empty span is one piece."""
    if (ends - starts).max(initial=0) <= most:
        return np.arange(len(starts)), starts, ends
    pieces = np.maximum(ceil_div(ends - starts, most), 1)
    owners = np.repeat(np.arange(len(pieces)), pieces)
    starts = starts[owners] + most * (np.arange(len(owners)) - offsets_of(pieces)[owners])
    return owners, starts, np.minimum(starts + most, ends[owners])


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


class Side:
    """The rows or the columns of a job: a batch's windows, each form made when it is first asked for."""

    def __init__(self, batch: Sequences, window: int, host: CpuDevice, strands: int = 1) -> None:
        if batch.lengths.max(initial=0) > MAX_LETTERS:
            raise LimitError(f"{batch.label(int(batch.lengths.argmax()))} is over {MAX_LETTERS:,} letters long")
        self.batch, self.window, self.host, self.strands = batch, window, host, strands
        self.bits = letter_bits(batch.alphabet)
        self.key_type = KEY_TYPES[self.bits * window > 32]
        self._listed: dict[str, Windows] = {}  # By the name of the device.
        self._distinct: dict[str, Windows] = {}
        self._letters: dict[str, Array] = {}

    def __len__(self) -> int:
        return len(self.batch)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the sequences, and the windows are found again where they are needed."""
        return Side, (self.batch, self.window, self.host, self.strands)

    def __getitem__(self, records: slice | np.ndarray) -> "Side":
        bare = Sequences(self.batch.codes, self.batch.offsets, self.batch.alphabet)
        return Side(bare[records], self.window, self.host, self.strands)

    @cached_property
    def with_reverse(self) -> "Side":
        """The windows of both strands."""
        both = Side(self.batch, self.window, self.host, strands=2)
        both._letters, both._stretches = self._letters, self._stretches
        return both

    @cached_property
    def _stretches(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The records in overlapping stretches: each one's record, first letter, end and number of windows."""
        offsets, overlap = self.batch.offsets, self.window - 1
        owners, starts, ends = cut_spans(offsets[:-1], np.maximum(offsets[1:] - overlap, offsets[:-1]), _STRETCH)
        totals, starts, ends = ends - starts, np.array(starts), np.minimum(ends + overlap, offsets[1:][owners])
        letters = _plain(self.batch.codes), starts, ends, self.window, self.batch.alphabet.size
        self.host.split(_count_windows, len(owners), *letters, totals)
        return owners, starts, ends, totals

    @cached_property
    def totals(self) -> np.ndarray:
        """Each record's number of windows."""
        owners, _, _, totals = self._stretches
        return self.strands * np.bincount(owners, totals, len(self)).astype(np.int64)

    @property
    def listed(self) -> Windows:
        """Every window, in order."""
        return self.listed_on(self.host)

    def listed_on(self, device: Device) -> Windows:
        """Every window, in order, on `device`. It gets the letters, which are smaller, and packs them itself."""
        if device.name not in self._listed:
            if device.name not in self._letters:
                self._letters[device.name] = device.upload(_plain(self.batch.codes))
            _, starts, ends, totals = self._stretches
            places = offsets_of(self.strands * totals)
            keys = device.xp.empty(int(places[-1]) + PADDING, self.key_type)
            stretches = self._letters[device.name], *map(device.upload, (starts, ends, places))
            shape = self.window, self.batch.alphabet.size, self.bits, self.strands
            device.run(LIST_WINDOWS, len(starts), *stretches, *shape, keys)
            offsets = device.upload(offsets_of(self.totals))
            self._listed[device.name] = Windows(keys, device.xp.empty(0, np.int32), offsets[:-1], offsets[1:])
        return self._listed[device.name]

    @cached_property
    def _merged(self) -> tuple[Windows, np.ndarray]:
        offsets = offsets_of(np.minimum(self.totals, min(self.batch.alphabet.size**self.window, 2 * MAX_LETTERS)))
        keys, counts = (np.empty(offsets[-1] + PADDING, dtype) for dtype in (self.key_type, np.int32))
        ends, commonest = np.empty(len(self), np.int64), np.empty(len(self), np.int64)
        letters = _plain(self.batch.codes), _plain(self.batch.offsets), self.window, self.batch.alphabet.size
        merged = offsets, keys, counts, ends, commonest
        self.host.split(_merge_windows, len(self), *letters, self.bits, self.strands, *merged)
        return Windows(keys, counts, offsets[:-1], ends), commonest

    @property
    def distinct(self) -> Windows:
        """Each record's distinct windows, with their counts."""
        return self._merged[0]

    def distinct_on(self, device: Device) -> Windows:
        if device.name not in self._distinct:
            self._distinct[device.name] = Windows(*map(device.upload, self.distinct.arrays))
        return self._distinct[device.name]

    @property
    def commonest(self) -> np.ndarray:
        """The count of each record's most frequent window."""
        return self._merged[1]

    @cached_property
    def sample(self) -> "Side":
        """Enough records to plan with. The longer a record is, the likelier it is among them."""
        if len(self) <= 2 * _SAMPLE_RECORDS:
            return self
        letters = np.linspace(0, len(self.batch.codes), _SAMPLE_RECORDS, endpoint=False)
        return self[np.unique(np.searchsorted(self.batch.offsets[:-1], letters, side="right") - 1)]

    @cached_property
    def n_distinct(self) -> int:
        """An estimate of the distinct windows, summed over the records."""
        return int(self.sample.distinct.sizes.sum() / max(self.sample.totals.sum(), 1) * self.totals.sum())

    @property
    def is_repetitive(self) -> bool:
        """Whether merging repeats would halve the windows."""
        return bool(self.totals.sum() > 2 * self.n_distinct)

    @cached_property
    def has_long_repeats(self) -> bool:
        """Whether some windows occur so often in their records that pairing the copies one by one would be slow."""
        surveyed = self if self.totals.max() > _STRETCH else self.sample  # One long record can be enough.
        return self.is_repetitive or bool(surveyed.commonest.mean() > 8)


def _plain(array: np.ndarray) -> np.ndarray:
    """Contiguous and writable, since a loop would be compiled anew for another kind of array."""
    return np.require(array, requirements=["C", "W"])


@jit
def _count_windows(
    first: int, last: int, codes: Array, starts: Array, ends: Array, window: int, size: int, totals: Array
) -> None:
    """Correct the totals of the stretches that hold an unknown letter."""
    for stretch in range(first, last):
        letters, unknown = codes[starts[stretch] : ends[stretch]], False
        for i in range(len(letters)):
            unknown |= letters[i] == np.uint8(size)
        if unknown:
            known = totals[stretch] = 0
            for code in letters:
                known = known + 1 if code < size else 0
                totals[stretch] += known >= window


@inline
def _pack(codes: Array, window: int, size: int, bits: int, strands: int, keys: Array) -> Any:
    """Write the keys of `codes`, each followed by its reverse complement for two strands, and count them."""
    mask = ~np.uint64(0) >> np.uint64(64 - bits * window)
    key = reverse = end = np.uint64(0)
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
def _list_windows(
    first: int, last: int, codes: Array, starts: Array, ends: Array, places: Array,
    window: int, size: int, bits: int, strands: int, keys: Array,
) -> None:  # fmt: skip
    for stretch in range(first, last):
        _pack(codes[starts[stretch] : ends[stretch]], window, size, bits, strands, keys[places[stretch] :])


LIST_WINDOWS = Operation(
    "list_windows", _list_windows, lambda call: Launch(ceil_div(call.items, _WARPS), 32 * _WARPS), every(Key=KEY_TYPES)
)


@inline
def _hashed(key: Any, slot_bits: int) -> Any:
    return np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - slot_bits)


@jit
def _merge_windows(
    first: int, last: int, codes: Array, offsets: Array, window: int, size: int, bits: int, strands: int,
    starts: Array, keys: Array, counts: Array, ends: Array, commonest: Array,
) -> None:  # fmt: skip
    stretch = np.empty(2 * _STRETCH + PADDING, keys.dtype)
    slots = np.empty(0, np.uint32)  # An open hash table of places in `keys`, counted from 1.
    for record in range(first, last):
        letters, start = codes[offsets[record] : offsets[record + 1]], starts[record]
        room, slot_bits = starts[record + 1] - start, 4
        while 1 << slot_bits < min(16 * room, max(4 * room, 4096)):  # Sparse, because a collision is slow.
            slot_bits += 1
        if len(slots) < 1 << slot_bits:
            slots = np.empty(1 << slot_bits, np.uint32)
        for slot in range(1 << slot_bits):
            slots[slot] = 0
        own_keys, own_counts = keys[start:], counts[start:]
        one, found, most = np.uint64(1), np.uint64(0), 0
        for begin in range(0, len(letters) - window + 1, _STRETCH):
            for i in range(_pack(letters[begin : begin + _STRETCH + window - 1], window, size, bits, strands, stretch)):
                simd.prefetch(slots, _hashed(stretch[i + np.uint64(PADDING // 2)], slot_bits))
                key, at = stretch[i], _hashed(stretch[i], slot_bits)
                while slots[at] and own_keys[slots[at] - one] != key:
                    at = (at + one) & np.uint64((1 << slot_bits) - 1)
                if slots[at]:
                    own_counts[slots[at] - one] += 1
                    most = max(most, own_counts[slots[at] - one])
                else:
                    own_keys[found], own_counts[found] = key, 1
                    found += one
                    slots[at] = found
        ends[record], commonest[record] = start + np.int64(found), max(most, np.int64(found > 0))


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
