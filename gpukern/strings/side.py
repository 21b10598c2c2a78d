"""The rows or the columns of a problem."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, CpuDevice, Device, ceil_div
from gpukern.errors import LimitError
from gpukern.sequences import Sequences, cut, gather_spans, offsets_of, ranges, record_at, spread
from gpukern.strings import windows
from gpukern.strings.windows import KEY_TYPES, LIST_WINDOWS, PADDING, KeyFormat, Letters, Listing, Windows

MAX_LETTERS = 2**30 - 1  # In one record, so that a count over both strands fits int32.
_SAMPLE_RECORDS, _BYTE = 256, 255
# A hash table for more of a record's windows would leave the cache. Those are sorted, and so reach a trie in its order.
_MOST_HASHED = 1 << 17
_MOST_COPIES = 8  # With more windows for each possible one, listing them all takes more memory than the table.
_LONG_REPEAT = 8  # Copies of the commonest window, in the average record.


class _Chunks(NamedTuple):
    """The records in chunks that overlap by all but a letter of a window."""

    letters: Letters
    records: np.ndarray
    totals: np.ndarray  # How many windows each has,
    masses: np.ndarray  # and the sum of their weights.


class Side:
    """A batch and its windows, each form of which is made when it is first asked for.

    `weights` has a uint8 for each letter: how often the window that starts there counts. Without it, each counts once.
    """

    def __init__(
        self, batch: Sequences, window: int, host: CpuDevice, strands: int = 1, weights: np.ndarray | None = None
    ) -> None:
        if batch.lengths.max(initial=0) > MAX_LETTERS:
            raise LimitError(f"{batch.label(int(batch.lengths.argmax()))} is over {MAX_LETTERS:,} letters long")
        self.batch, self.window, self.host, self.strands = batch, window, host, strands
        self.form = KeyFormat.of(window, batch.alphabet.size)
        self.bits, self.key_type = self.form.bits, KEY_TYPES[self.form.bits * window > 32]
        # Contiguous and writable, since each loop would be compiled anew for another kind of array.
        self.codes, self._offsets = (np.require(part, None, ["C", "W"]) for part in (batch.codes, batch.offsets))
        self.weights, self.heaviest = weights, 1 if weights is None else int(weights.max(initial=1))
        self.is_weighted = self.heaviest > 1
        if self.heaviest * batch.lengths.max(initial=0) > MAX_LETTERS and self.masses.max() > strands * MAX_LETTERS:
            record = batch.label(int(self.masses.argmax()))
            raise LimitError(f"the weights of the windows of {record} add up to over {MAX_LETTERS:,}; lower M or H")
        # What each device has, by its name.
        self._uploaded: dict[str, tuple[Array, Array | None]] = {}
        self._listed: dict[str, Windows] = {}
        self._distinct: dict[str, Windows] = {}

    def __len__(self) -> int:
        return len(self.batch)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the sequences, and the windows are found again where they are needed."""
        return Side, (self.batch, self.window, self.host, self.strands, self.weights)

    def __getitem__(self, records: slice | np.ndarray) -> "Side":
        part, weights = Sequences(self.batch.codes, self.batch.offsets, self.batch.alphabet)[records], self.weights
        if weights is not None:
            weights = gather_spans(weights, np.ascontiguousarray(self._offsets[:-1][records]), part.lengths)
        return Side(part, self.window, self.host, self.strands, weights)

    def with_weights(self, weights: np.ndarray | None) -> "Side":
        return Side(self.batch, self.window, self.host, self.strands, weights)

    @cached_property
    def with_reverse(self) -> "Side":
        """The windows of both strands."""
        both = Side(self.batch, self.window, self.host, 2, self.weights)
        both._uploaded, both._chunks = self._uploaded, self._chunks
        return both

    @cached_property
    def _chunks(self) -> _Chunks:
        starts, ends, overlap = self._offsets[:-1], self._offsets[1:], self.window - 1
        records, firsts, lasts = cut(starts, np.maximum(ends - overlap, starts), most=windows.CHUNK)
        letters = Letters(self.codes, self.weights, firsts, np.minimum(lasts + overlap, ends[records]))
        chunks = _Chunks(letters, records, lasts - firsts, lasts - firsts)
        self.host.split(windows.count_windows, len(records), letters, self.form, chunks.totals, chunks.masses)
        return chunks

    @cached_property
    def totals(self) -> np.ndarray:
        """Each record's number of windows."""
        return self.strands * np.bincount(self._chunks.records, self._chunks.totals, len(self)).astype(np.int64)

    @cached_property
    def masses(self) -> np.ndarray:
        """The sum of the weights of each record's windows."""
        return self.strands * np.bincount(self._chunks.records, self._chunks.masses, len(self)).astype(np.int64)

    def letters_on(self, device: Device) -> tuple[Array, Array | None]:
        """The codes and the weights."""
        if device.name not in self._uploaded:
            weights = None if self.weights is None else device.upload(self.weights)
            self._uploaded[device.name] = device.upload(self.codes), weights
        return self._uploaded[device.name]

    @property
    def listed(self) -> Windows:
        return self.listed_on(self.host)

    def listed_on(self, device: Device) -> Windows:
        """Every window, in order, on `device`. It gets the letters, which are smaller, and packs them itself."""
        if device.name not in self._listed:
            chunks, xp = self._chunks.letters, device.xp
            letters = Letters(*self.letters_on(device), device.upload(chunks.starts), device.upload(chunks.ends))
            places, offsets = offsets_of(self.strands * self._chunks.totals), device.upload(offsets_of(self.totals))
            room = int(places[-1]) + PADDING
            to = Listing(xp.empty(room, self.key_type), xp.empty(room, np.int32) if self.is_weighted else None)
            device.run(LIST_WINDOWS, len(chunks.starts), letters, self.form, self.strands, device.upload(places), to)
            self._listed[device.name] = Windows(*to, offsets[:-1], offsets[1:])
        return self._listed[device.name]

    @cached_property
    def _merged(self) -> tuple[Windows, np.ndarray]:
        """The records that are to be sorted have no letters and no room when the others are hashed."""
        rooms = np.minimum(self.totals, min(self.form.size**self.window, 2 * MAX_LETTERS))
        hashed = (rooms <= _MOST_HASHED) | (self.totals > _MOST_COPIES * rooms) | (self.weights is not None)
        offsets = offsets_of(rooms)
        keys, counts = (np.empty(offsets[-1] + PADDING, dtype) for dtype in (self.key_type, np.int32))
        merged, commonest = Windows(keys, counts, offsets[:-1], offsets[:-1] + rooms * hashed), np.empty_like(rooms)
        letters = Letters(self.codes, self.weights, self._offsets[:-1], self._offsets[1:] * hashed)
        self.host.split(windows.merge_windows, len(self), letters, self.form, self.strands, merged, commonest)

        def merge_by_sorting(record: int) -> None:
            own = self[record : record + 1].listed.keys[:-PADDING]
            own.sort()
            windows.merge_sorted(own, record, merged, commonest)

        self.host.each(merge_by_sorting, np.flatnonzero(~hashed).tolist())
        return merged, commonest

    @property
    def distinct(self) -> Windows:
        """Each record's distinct windows, with their counts."""
        return self._merged[0]

    @cached_property
    def ordered(self) -> Windows:
        """The distinct windows, in ascending order within each record. Those of a long one are so already."""
        keys, counts, starts, ends = found = self.distinct
        spans = [own for own in map(slice, starts, ends) if (keys[own][1:] < keys[own][:-1]).any()]
        if not spans:
            return found
        order = np.arange(len(keys))
        for own in spans:
            order[own] = own.start + keys[own].argsort()
        return Windows(keys[order], np.asarray(counts)[order], starts, ends)

    @cached_property
    def capped(self) -> Windows:
        """The distinct windows, with counts that fit a byte: a more frequent window stands several times."""
        keys, counts, starts, ends = self.distinct
        if self.commonest.max() <= _BYTE:
            return self.distinct
        places = ranges(starts, ends - starts)
        copies = ceil_div(totals := np.asarray(counts)[places], _BYTE)
        (owners, ranks), edges = spread(copies), offsets_of(copies)[offsets_of(ends - starts)]
        counts = np.minimum(totals[owners] - _BYTE * ranks, _BYTE).astype(np.int32)
        return Windows(np.pad(keys[places[owners]], (0, PADDING)), np.pad(counts, (0, PADDING)), edges[:-1], edges[1:])

    def distinct_on(self, device: Device) -> Windows:
        if device.name not in self._distinct:
            self._distinct[device.name] = Windows(*map(device.upload, self.distinct))
        return self._distinct[device.name]

    @property
    def commonest(self) -> np.ndarray:
        """The count of each record's most frequent window."""
        return self._merged[1]

    # What the planners need to know.

    @cached_property
    def sample(self) -> "Side":
        """Enough records to plan with. The longer a record is, the likelier it is among them."""
        if len(self) <= 2 * _SAMPLE_RECORDS or not len(self.codes):
            return self
        letters = np.linspace(0, len(self.codes), _SAMPLE_RECORDS, endpoint=False, dtype=np.int64)
        return self[np.unique(record_at(self._offsets, letters))]

    @cached_property
    def n_windows(self) -> int:
        return int(self.totals.sum())

    @cached_property
    def n_distinct(self) -> int:
        """An estimate of the distinct windows, summed over the records."""
        return int(self.sample.distinct.sizes.sum() / max(self.sample.n_windows, 1) * self.n_windows)

    @property
    def is_repetitive(self) -> bool:
        """Whether merging repeats would halve the windows."""
        return self.n_windows > 2 * self.n_distinct

    @cached_property
    def has_long_repeats(self) -> bool:
        """Whether some windows occur so often in their records that pairing the copies one by one would be slow."""
        surveyed = self if self.totals.max() > windows.CHUNK else self.sample  # One long record can be enough.
        return self.is_repetitive or bool(surveyed.commonest.mean() > _LONG_REPEAT * self.heaviest)
