"""Rows that have places in the genome, as records of bins. Several files lie side by side as tracks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpukern.checks import check_room
from gpukern.devices import CpuDevice, ceil_div, jit
from gpukern.errors import InputError
from gpukern.formats.number_tables import narrowed
from gpukern.sequences import Bins, offsets_of

UNCOVERED = "missing", "zero", "skip"
_WIDEST_SITE = 2  # Rows this narrow with room between them are sites, such as CpGs, and not bins.


class Spans(NamedTuple):
    """One file's rows, sorted by record and start. They are zero-based and half-open."""

    records: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    values: np.ndarray

    @property
    def distances(self) -> np.ndarray:
        """Between each row's end and the start of the next in its record. It is negative if they overlap."""
        return (self.starts[1:] - self.ends[:-1])[self.records[1:] == self.records[:-1]]

    @property
    def widths(self) -> np.ndarray:
        """Of the rows that are not their record's last, which may be cut short."""
        return (self.ends - self.starts)[:-1][self.records[1:] == self.records[:-1]]


def binned(
    files: Sequence[Spans], names: Sequence[str], width: int | None, uncovered: str | None
) -> tuple[np.ndarray, np.ndarray, Bins]:
    """The values, the records' offsets and their bins. Without a `width`, bins are as wide as the rows allow."""
    starts, ends = np.full(len(names), np.iinfo(np.int64).max), np.zeros(len(names), np.int64)
    for rows in files:
        np.minimum.at(starts, rows.records, rows.starts)
        np.maximum.at(ends, rows.records, rows.ends)
    grid = _grid(files, starts, ends)
    uncovered = uncovered or _meaning_of_holes(files, grid, averages=width is not None)
    if uncovered == "skip":
        return _row_by_row(files, len(names), width)
    for rows in files:
        for row in np.flatnonzero((rows.starts[1:] < rows.ends[:-1]) & (rows.records[1:] == rows.records[:-1]))[:1]:
            where = f"{names[rows.records[row]]}:{rows.starts[row + 1]}"
            raise InputError(f"two rows overlap at {where}; --uncovered skip takes each row as one position")
    starts -= starts % width if width else 0
    width = width or grid
    if uncovered == "zero":
        starts %= width
    offsets, tracks = offsets_of(ceil_div(ends - starts, width)), offsets_of(rows.values.shape[1] for rows in files)
    what = f"{offsets[-1]:,} bins of {width:,} bp"
    check_room(CpuDevice(), 13.0 * offsets[-1] * tracks[-1], what, "give a wider --bin-size, or --uncovered skip")
    bins = Bins(np.arange(len(names) + 1), starts, ends, width)
    means = np.full((tracks[-1], offsets[-1]), 0.0 if uncovered == "zero" else np.nan)
    for rows, first in zip(files, tracks, strict=False):
        for track, values in enumerate(rows.values.T, first):
            one_track = rows._replace(values=values.astype(np.float64))
            _average(one_track, (starts, ends, width), offsets, uncovered == "zero", means[track])
    return narrowed(means.T), offsets, bins


def _grid(files: Sequence[Spans], starts: np.ndarray, ends: np.ndarray) -> int:
    """The widest bins that no row cuts, if each record's begin where its first row does."""
    edges = [rows.starts - starts[rows.records] for rows in files]
    for rows in files:
        is_inner = np.append(rows.records[1:] == rows.records[:-1], False)
        edges.append((rows.ends - starts[rows.records])[is_inner])
    return int(np.gcd.reduce(np.concatenate(edges))) or int((ends - starts).max())


def _meaning_of_holes(files: Sequence[Spans], grid: int, averages: bool) -> str:
    """What a stretch without rows stands for, if the file shows it."""
    for rows in files:
        distances, widths = rows.distances, rows.widths
        if not distances.any():
            continue
        are_alike = widths.min() == widths.max()
        if distances.min() < 0:  # Sliding windows, or else an error that is reported later.
            return "skip" if are_alike and distances.max() < 0 and not averages else "missing"
        # Tools that count reads often leave out what has none.
        has_fractions = (np.floor(rows.values) < rows.values).any()
        lacks_zeros = not (rows.values <= 0).any() and not (are_alike and has_fractions)
        if lacks_zeros or (grid == 1 and not are_alike and not averages):
            raise InputError(
                "the rows leave parts of the genome uncovered, and do not show why. Say so with --uncovered: zero if "
                "those have the value 0, missing if they were not measured, or skip to take each row as one position"
            )
        if are_alike and not averages and (widths[0] <= _WIDEST_SITE or widths[0] != grid) and grid < 10:
            return "skip"
    return "missing"


def _row_by_row(files: Sequence[Spans], records: int, width: int | None) -> tuple[np.ndarray, np.ndarray, Bins]:
    first = files[0]
    if width is not None:
        raise InputError("--uncovered skip takes each row as one position, so it does not go with --bin-size")
    if not all(np.array_equal(own, other) for rows in files[1:] for own, other in zip(first[:3], rows, strict=False)):
        raise InputError("the files' rows lie at different places; give --uncovered missing, and a --bin-size")
    offsets = offsets_of(np.bincount(first.records, minlength=records))
    return np.hstack([rows.values for rows in files]), offsets, Bins(offsets, first.starts, first.ends)


@jit
def _average(rows: Spans, grid: Any, offsets: Any, holes_are_zero: bool, means: Any) -> None:
    """Each bin's mean over its bases that have a value. It is exact where a row covers the bin."""
    (starts, ends, width), current, covered = grid, -1, 0
    for row in range(len(rows.values)):
        record, value = rows.records[row], rows.values[row]
        start, end = rows.starts[row] - starts[record], rows.ends[row] - starts[record]
        for own in range(start // width, (end - 1) // width + 1):
            place, left = offsets[record] + own, own * width
            right = min(left + width, ends[record] - starts[record])
            overlap = min(end, right) - max(start, left)
            if holes_are_zero:
                means[place] += value * (overlap / (right - left))
            elif value == value:
                covered = overlap + covered * (place == current)
                if place == current:
                    means[place] += (value - means[place]) * (overlap / covered)
                else:
                    means[place], current = value, place
