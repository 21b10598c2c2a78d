"""Records of numbers, such as read depths or chromatin marks, and the Python objects in which users hold them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.checks import listed
from gpukern.devices import Array, DeviceLike, jit, simd
from gpukern.errors import InputError
from gpukern.report import counted
from gpukern.sequences.batch import NamedRecords, Sequences, record_label
from gpukern.sequences.bins import Bins
from gpukern.sequences.ragged import Ragged, gather_spans, offsets_of, ranges, record_at
from gpukern.sequences.residence import Residence, native, on_host

_DTYPES = tuple(map(np.dtype, (np.uint8, np.int32, np.int64, np.float32, np.float64)))
_LANES = 16


class Extremes(NamedTuple):
    """The least and the greatest of some values and 0, and whether any value is missing."""

    least: float
    greatest: float
    has_missing: bool


@jit
def _extremes(values: Any) -> tuple[float, float, bool]:
    """Of a flat array. A comparison with NaN is false, so NaN changes neither extreme."""
    lows = highs = simd.full(_LANES, 0, values)
    whole, has_missing = len(values) - len(values) % _LANES, False
    for start in range(0, whole, _LANES):
        some = simd.load(values, start, _LANES)
        lows, highs = simd.minimum(some, lows), simd.maximum(some, highs)
        has_missing |= simd.bits(some != some) != 0
    least, greatest = 0.0, np.float64(simd.largest(highs))
    for i in range(_LANES):
        value = np.float64(values[whole + i] if whole + i < len(values) else 0)
        least, greatest = min(least, simd.lane(lows, i), value), max(greatest, value)
        has_missing |= np.isnan(value)
    return least, greatest, has_missing


@dataclass(frozen=True, eq=False, repr=False)
class Tracks(NamedRecords):
    """Records of numbers laid end to end: record i is `values[offsets[i]:offsets[i + 1]]`, and NaN is missing.

    An integer index gives a record's values. A slice, an index array or a boolean mask gives a batch.
    """

    values: Array  # Positions × tracks, on the host or a GPU: uint8, int32, int64, float32 or float64.
    offsets: np.ndarray  # int64, from 0 to len(values)
    given_names: Sequence[str] | None = None
    titles: tuple[str, ...] | None = None  # Of the tracks.
    bins: Bins | None = None
    residence: Residence | None = None

    def __iter__(self) -> Iterator[Array]:
        return iter(Ragged(self.values, self.offsets))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer):
            return Ragged(self.values, self.offsets)[key]
        records, names = self._selected(key)
        bins = None if self.bins is None else self.bins[records]
        return replace(spans_of(self, self.offsets[records], self.lengths[records]), given_names=names, bins=bins)

    def to(self, device: DeviceLike) -> "Tracks":
        """The batch, kept on a GPU for every HMM that runs on it. Results still come to the host."""
        values = on_host(self.values)
        return replace(self, values=values, residence=Residence.on(device, values))

    @cached_property
    def extremes(self) -> Extremes:
        if not self.values.size:
            return Extremes(0, 0, False)
        if isinstance(self.values, np.ndarray):  # Read-only, or Numba would compile for both.
            return Extremes(*_extremes(np.broadcast_to(self.values.reshape(-1), self.values.size)))
        values, least = self.values, float(self.values.min())
        if has_missing := np.isnan(least):
            values = np.where(np.isnan(values), 0, values)
            least = float(values.min())
        return Extremes(min(least, 0), max(float(values.max()), 0), bool(has_missing))

    def first_of(self, chosen: Array) -> str:
        """How a message names the first of the values where `chosen` is true."""
        place, track = divmod(int(chosen.argmax()), self.values.shape[1])
        record, title = record_at(self.offsets, place), repr(self.titles[track]) if self.titles else track + 1
        return (
            f"{self.label(record)} has {float(self.values[place, track]):g} at position "
            f"{place - self.offsets[record] + 1:,}{f' of track {title}' * (self.values.shape[1] > 1)}"
        )

    def summary(self) -> str:
        positions, tracks = self.values.shape
        return f"{counted(len(self), 'record')}, {counted(positions, 'position')}, {counted(tracks, 'track')}"


Batch = Sequences | Tracks


def spans_of(batch: Batch, starts: np.ndarray, lengths: np.ndarray) -> Any:
    """These spans of a batch's positions as records, without names."""
    offsets = offsets_of(lengths)
    if isinstance(batch, Sequences):
        return Sequences(gather_spans(batch.codes, starts, lengths), offsets, batch.alphabet)
    values, tracks = batch.values, batch.values.shape[1]
    if len(starts) and (starts - starts[0] == offsets[:-1]).all():
        values = values[starts[0] : starts[0] + offsets[-1]]
    elif isinstance(values, np.ndarray):
        values = gather_spans(values.reshape(-1), starts * tracks, lengths * tracks).reshape(-1, tracks)
    else:
        values = values[ranges(starts, lengths)]
    return Tracks(values, offsets, titles=batch.titles)


def as_tracks(records: Any, tracks: int | None = None, titles: Sequence[str] | None = None) -> Tracks:
    """A batch from one record, a list or dict of them, or an array of records × length × tracks.

    A record is an array or a data frame of length × tracks, or is 1-D for one track. `tracks` is how many there must
    be. Where the records have the same `titles`, their tracks are taken in that order.
    """
    records = native(records)
    if not isinstance(records, Tracks):
        batch = _packed(records, tracks, titles)
    else:  # The user may have written to the values since their extremes were found.
        batch = records if records.residence else replace(records)
    if titles and batch.titles and (columns := _columns(batch.titles, titles)):
        batch = replace(batch, values=batch.values[:, columns].copy(order="C"), titles=tuple(titles))
    if tracks not in (None, found := batch.values.shape[1]):
        advice = "a 2-D array is one record of length × tracks" + ", and list(array) makes each row one" * (tracks == 1)
        raise InputError(f"the records have {counted(found, 'track')}, not {tracks}; {advice}")
    if not found:
        raise InputError("the records have no tracks")
    return batch


def _columns(given: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Where each wanted track is among those given. None takes them as they come, as when no title is shared."""
    if tuple(given) == tuple(wanted) or not set(given) & set(wanted):
        return None
    for title in wanted:
        if given.count(title) != 1:
            raise InputError(f"one track must have the title {title!r}, but the titles are {listed(given)}")
    return [given.index(title) for title in wanted]


def _packed(given: Any, tracks: int | None, titles: Sequence[str] | None) -> Tracks:
    if isinstance(given, Ragged):
        return Tracks(_as_rows(_numbers(given.values, "the batch"), "the batch"), given.offsets)
    if isinstance(given, str | bytes | Sequences) or not _has_items(given):
        raise InputError(f"expected records of numbers, as arrays of length × tracks, not {repr(given)[:60]}")
    if hasattr(given, "shape") and getattr(given, "dtype", None) != np.dtype(object):
        return _from_array(_numbers(given, "the array"), _titles_of(given))
    if isinstance(given, Mapping):
        return _from_records(list(given.values()), list(map(str, given)), tracks, titles)
    records = list(given)
    # The list may be one record: of numbers or, if a 1-D record would have too few tracks, of rows.
    if records and not _has_items(records[0]):
        return _from_array(_numbers(records, "the list"), _titles_of(given))
    if records and tracks != 1 and _numbers(records[0], record_label(None, 0)).shape == (tracks,):
        return _from_array(_numbers(records, "the list"), None)
    return _from_records(records, None, tracks, titles)


def _has_items(given: Any) -> bool:
    return given.ndim > 0 if hasattr(given, "ndim") else isinstance(given, Iterable)


def _from_records(
    records: list[Any], names: list[str] | None, tracks: int | None, titles: Sequence[str] | None
) -> Tracks:
    if set(map(type, records)) == {np.ndarray}:  # Which is usual, and needs no look at each record.
        with suppress(ValueError, TypeError, InputError):
            values = _as_rows(_numbers(np.concatenate(records) if len(records) > 1 else records[0], ""), "")
            return Tracks(values, offsets_of(map(len, records)), names)
    arrays = [_numbers(record, record_label(names, i)) for i, record in enumerate(records)]
    arrays = [_as_rows(array, record_label(names, i)) for i, array in enumerate(arrays)]
    first_titles = _titles_of(records[0]) if records else None
    if first_titles and titles and set(titles) <= set(first_titles):
        first_titles = tuple(titles)
    for i, own in enumerate(map(_titles_of, records) if first_titles else ()):
        if own and first_titles and (columns := _columns(own, first_titles)):
            arrays[i] = arrays[i][:, columns]
    filled = [array for array in arrays if len(array)] or [np.zeros((0, tracks or 1))]
    for i, array in enumerate(arrays):
        if len(array) and array.shape[1] != filled[0].shape[1]:
            found, first = counted(array.shape[1], "track"), filled[0].shape[1]
            raise InputError(f"{record_label(names, i)} has {found}, but those before it have {first}")
    values = np.concatenate(filled) if len(filled) > 1 else filled[0]
    return Tracks(values.astype(values.dtype, order="C", copy=False), offsets_of(map(len, arrays)), names, first_titles)


def _from_array(array: Array, titles: tuple[str, ...] | None) -> Tracks:
    if array.ndim != 3:
        array = _as_rows(array, "the array")[None]
    records, length, columns = array.shape
    return Tracks(array.reshape(records * length, columns), np.arange(records + 1) * length, titles=titles)


def _as_rows(array: Array, what: str) -> Array:
    if array.ndim not in (1, 2):
        raise InputError(f"{what} has the shape {array.shape}, but a record is length × tracks, or 1-D for one track")
    return array if array.ndim == 2 else array[:, None]


def _titles_of(record: Any) -> tuple[str, ...] | None:
    """Those of a data frame's columns, unless they are mere numbers."""
    columns = tuple(getattr(record, "columns", ()))
    return columns if columns and all(isinstance(title, str) for title in columns) else None


def _numbers(given: Any, what: str) -> Array:
    """A contiguous array of one of the batch's dtypes, with NaN for None and for masked values."""
    if type(given) is np.ndarray and given.dtype in _DTYPES and given.flags.c_contiguous:
        return given
    try:
        array = given if hasattr(given, "__cuda_array_interface__") else np.asanyarray(given)
        if array.dtype.kind not in "biufO":
            raise TypeError
        if np.ma.isMaskedArray(array):
            return np.ascontiguousarray(np.ma.filled(array.astype(np.float64), np.nan))
        dtype = next((dtype for dtype in _DTYPES if np.can_cast(array.dtype, dtype)), np.float64)
        return (np.asarray(array) if isinstance(array, np.ndarray) else array).astype(dtype, order="C", copy=False)
    except (TypeError, ValueError):
        raise InputError(f"{what} must hold only numbers, in rows of equal length, not {repr(given)[:60]}") from None
