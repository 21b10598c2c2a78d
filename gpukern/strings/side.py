"""The rows or the columns of a problem."""

from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, CpuDevice, Device
from gpukern.errors import LimitError
from gpukern.sequences import Sequences, cut, offsets_of, record_at
from gpukern.strings import windows
from gpukern.strings.windows import KEY_TYPES, LIST_WINDOWS, PADDING, KeyFormat, Letters, Windows

MAX_LETTERS = 2**30 - 1  # In one record, so that a count over both strands fits int32.
_SAMPLE_RECORDS = 256
_LONG_REPEAT = 8  # Copies of the commonest window, in the average record.


class Side:
    """A batch and its windows, each form of which is made when it is first asked for."""

    def __init__(self, batch: Sequences, window: int, host: CpuDevice, strands: int = 1) -> None:
        if batch.lengths.max(initial=0) > MAX_LETTERS:
            raise LimitError(f"{batch.label(int(batch.lengths.argmax()))} is over {MAX_LETTERS:,} letters long")
        self.batch, self.window, self.host, self.strands = batch, window, host, strands
        self.form = KeyFormat.of(window, batch.alphabet.size)
        self.bits, self.key_type = self.form.bits, KEY_TYPES[self.form.bits * window > 32]
        # Contiguous and writable, since each loop would be compiled anew for another kind of array.
        self.codes, self._offsets = (np.require(part, None, "CW") for part in (batch.codes, batch.offsets))
        # What each device has, by its name.
        self._uploaded_codes: dict[str, Array] = {}
        self._listed: dict[str, Windows] = {}
        self._distinct: dict[str, Windows] = {}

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
        both._uploaded_codes, both._chunks = self._uploaded_codes, self._chunks
        return both

    @cached_property
    def _chunks(self) -> tuple[Letters, np.ndarray, np.ndarray]:
        """The records in chunks that overlap by all but a letter of a window; each one's record and windows."""
        starts, ends, overlap = self._offsets[:-1], self._offsets[1:], self.window - 1
        records, firsts, lasts = cut(starts, np.maximum(ends - overlap, starts), most=windows.CHUNK)
        letters, totals = Letters(self.codes, firsts, np.minimum(lasts + overlap, ends[records])), lasts - firsts
        self.host.split(windows.count_windows, len(records), letters, self.form, totals)
        return letters, records, totals

    @cached_property
    def totals(self) -> np.ndarray:
        """Each record's number of windows."""
        _, records, totals = self._chunks
        return self.strands * np.bincount(records, totals, len(self)).astype(np.int64)

    @property
    def listed(self) -> Windows:
        return self.listed_on(self.host)

    def listed_on(self, device: Device) -> Windows:
        """Every window, in order, on `device`. It gets the letters, which are smaller, and packs them itself."""
        if device.name not in self._listed:
            if device.name not in self._uploaded_codes:
                self._uploaded_codes[device.name] = device.upload(self.codes)
            (_, starts, ends), _, totals = self._chunks
            letters = Letters(self._uploaded_codes[device.name], device.upload(starts), device.upload(ends))
            places, offsets = offsets_of(self.strands * totals), device.upload(offsets_of(self.totals))
            keys = device.xp.empty(int(places[-1]) + PADDING, self.key_type)
            device.run(LIST_WINDOWS, len(starts), letters, self.form, self.strands, device.upload(places), keys)
            self._listed[device.name] = Windows(keys, None, offsets[:-1], offsets[1:])
        return self._listed[device.name]

    @cached_property
    def _merged(self) -> tuple[Windows, np.ndarray]:
        offsets = offsets_of(np.minimum(self.totals, min(self.form.size**self.window, 2 * MAX_LETTERS)))
        keys, counts = (np.empty(offsets[-1] + PADDING, dtype) for dtype in (self.key_type, np.int32))
        merged, commonest = Windows(keys, counts, offsets[:-1], offsets[1:].copy()), np.empty(len(self), np.int64)
        letters = Letters(self.codes, self._offsets[:-1], self._offsets[1:])
        self.host.split(windows.merge_windows, len(self), letters, self.form, self.strands, merged, commonest)
        return merged, commonest

    @property
    def distinct(self) -> Windows:
        """Each record's distinct windows, with their counts."""
        return self._merged[0]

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
        return self.is_repetitive or bool(surveyed.commonest.mean() > _LONG_REPEAT)
