"""Records that lie end to end in one array, and the index arithmetic on them.

Record i spans `offsets[i]` up to `offsets[i + 1]`. The same goes for any other spans, such as chunks or genes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import ceil_div, jit
from gpukern.errors import InputError
from gpukern.report import counted


@dataclass(frozen=True, eq=False, repr=False)
class Ragged(Sequence[np.ndarray]):
    """One array for each record, as views of `values`, where they lie end to end."""

    values: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.values[start:end] for start, end in pairwise(self.offsets.tolist()))

    def __getitem__(self, key: Any) -> Any:
        record = range(len(self))[key]
        if isinstance(record, range):
            return [self[i] for i in record]
        return self.values[self.offsets[record] : self.offsets[record + 1]]

    def __repr__(self) -> str:
        shape = " × ".join(f"{n:,}" for n in self.values.shape)
        return f"<Ragged: {counted(len(self), 'record')}, {shape} {self.values.dtype} in all>"


def offsets_of(lengths: Iterable[int] | np.ndarray) -> np.ndarray:
    """Where each span begins, and the last one ends, when spans of these lengths are laid end to end."""
    lengths = lengths if isinstance(lengths, np.ndarray) else np.fromiter(lengths, np.int64)
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def record_at(offsets: np.ndarray, places: Any) -> Any:
    """The record that holds each place: an array for an array, and an int for one place."""
    records = offsets.searchsorted(places, "right") - 1
    return records if records.ndim else int(records)


def spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For owners that have these numbers of members: each member's owner, and its rank among that owner's."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - offsets_of(counts)[owners]


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The indices of these spans, end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


@jit
def _copy_spans(values: np.ndarray, starts: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    for span in range(len(starts)):
        source, target = values[starts[span] :], out[offsets[span] : offsets[span + 1]]
        for i in range(len(target)):
            target[i] = source[i]


def gather_spans(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`values[ranges(starts, lengths)]` of a 1-D array, without the memory for those indices."""
    offsets, size = offsets_of(lengths), values.itemsize
    out, source = np.empty(offsets[-1], values.dtype), np.ascontiguousarray(values).view(np.uint8)
    source.flags.writeable = False  # So that one compiled loop serves all arrays.
    _copy_spans(source, np.multiply(starts, size, dtype=np.int64), offsets * size, out.view(np.uint8))
    return out


def cut(
    starts: np.ndarray, ends: np.ndarray, counts: np.ndarray | None = None, *, most: int = 1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Spans cut into chunks of nearly equal length: each chunk's span, start and end.

    Span i gives `counts[i]` chunks, or else as few as are at most `most` long. An empty span is then one chunk.
    """
    lengths = ends - starts
    if counts is None:
        if lengths.max(initial=0) <= most:
            return np.arange(len(starts)), starts, ends
        counts = np.maximum(ceil_div(lengths, most), 1)
    owners, ranks = spread(counts)
    starts, lengths, counts = starts[owners], lengths[owners], counts[owners]
    return owners, starts + lengths * ranks // counts, starts + lengths * (ranks + 1) // counts


def slices(start: int, stop: int, step: int) -> list[slice]:
    """A range cut into slices of `step`. The last may be shorter."""
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def grouped(offsets: np.ndarray, most: int, most_items: int | None = None) -> list[slice]:
    """Runs of up to `most_items` records that span at most `most`. A longer record is a run of its own."""
    bounds, count = [0], len(offsets) - 1
    while (first := bounds[-1]) < count:
        fitting = min(record_at(offsets, offsets[first] + most), first + (most_items or count))
        bounds.append(max(first + 1, fitting))
    return [slice(first, last) for first, last in pairwise(bounds)]


class Segments(NamedTuple):
    """Runs of one value: for each, its record, its zero-based and half-open span, and the value."""

    records: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    values: np.ndarray


def segments_of(tracks: Ragged) -> Segments:
    """The runs of equal values in each record."""
    values, offsets = tracks.values, tracks.offsets
    begins = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=begins[1:-1])
    begins[offsets] = True
    edges = np.flatnonzero(begins)
    records = np.repeat(np.arange(len(tracks)), np.diff(np.searchsorted(edges, offsets)))
    return Segments(records, edges[:-1] - offsets[records], edges[1:] - offsets[records], values[edges[:-1]])


def _unversioned(name: str) -> str:
    stem, _, version = name.rpartition(".")
    return stem if stem and version.isdecimal() else name


def _matched(names: Sequence[str], wanted: Sequence[str]) -> tuple[np.ndarray, bool]:
    """Each wanted name's index, or −1, and whether the names' hashes are distinct, as that needs.

    For a million names, sorting their hashes is twice as quick as a dict, which waits for memory at each one.
    """
    own, asked = (np.fromiter(map(hash, each), np.int64, len(each)) for each in (names, wanted))
    order, turns, found = own.argsort(), asked.argsort(), np.empty(len(wanted), np.int64)
    found[turns] = order.take(own[order].searchsorted(asked[turns]), mode="clip")
    found[np.array(names, object)[found] != np.array(wanted, object)] = -1
    return found, bool(np.diff(own[order]).all())


def records_by_name(names: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    """For each name that a file's rows give, the record of that name, or −1.

    A version that only one side states is ignored, so NC_000913 finds NC_000913.3, unless another row has that
    record's exact name. A name that several records answer to is an error.
    """
    if not len(names):
        return np.full(len(wanted), -1)
    found, are_distinct = _matched(names, wanted)
    if are_distinct and (found.min(initial=0) >= 0 or np.isin(np.arange(len(names)), found).all()):
        return found  # The usual case, in which versions cannot matter.
    given, exact, stems = set(wanted), defaultdict(list), defaultdict(list)
    for record, name in enumerate(names):
        exact[name].append(record)
        if name not in given:
            stems[_unversioned(name)].append(record)
    for row, name in enumerate(wanted):
        stem = _unversioned(name)
        matches = exact.get(name) or stems.get(name) or ([] if stem in given else exact.get(stem, []))
        if len(matches) > 1:
            raise InputError(f"more than one record is named {name!r}, so rows cannot be matched to them by name")
        found[row] = matches[0] if matches else -1
    return found
