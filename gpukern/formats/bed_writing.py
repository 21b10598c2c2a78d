"""Writing BED and bedGraph."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import BinaryIO

import numpy as np

from gpukern.errors import warn
from gpukern.formats.bed import names_or_numbers
from gpukern.formats.columns import ROWS_AT_ONCE, Column, Decimals, Texts, name_cells, named_positions, write_rows
from gpukern.sequences import Bins, Ragged, record_at, segments_of

_TRACK_PLACES = 4


def bed_names(names: Sequence[str]) -> Sequence[str]:
    """The first column of BED for each record."""
    shown = names_or_numbers(names)
    if len(set(shown)) < len(shown):
        warn(f"several records are named {Counter(shown).most_common(1)[0][0]!r}, and BED cannot tell them apart")
    return name_cells(shown)


def write_bed(
    stream: BinaryIO, names: Sequence[str], tracks: Ragged, labels: Sequence[str] | None, bins: Bins | None = None
) -> None:
    """A row for each run of one index into `labels`, unless it is negative. `names` are from `bed_names`.

    Without labels, the values are bedGraph's, in the units of `bedgraph_steps`. `bins` give the coordinates.
    """
    values, offsets, first = tracks.values, tracks.offsets, 0
    while first < len(values):  # A part at a time, since a chromosome may have a run for each base.
        last = min(first + ROWS_AT_ONCE, len(values))
        while len(more := values[last : last + ROWS_AT_ONCE]) and (more[0] == values[last - 1]):
            last += int(np.argmax(more != more[0])) or len(more)  # On to the end of the run.
        low, high = record_at(offsets, first), record_at(offsets, last - 1) + 1
        runs = segments_of(Ragged(values[first:last], offsets[low : high + 1].clip(first, last) - first))
        shift = (runs.records == 0) * (first - offsets[low])
        columns = [runs.records, runs.starts + shift, runs.ends + shift, runs.values]
        if (left_out := runs.values < 0).any():
            columns = [column[~left_out] for column in columns]
        records, starts, ends, kinds = columns
        if bins is not None:
            starts, ends = bins.spans(records + low, starts, ends)
        shown = Decimals(kinds / 10**_TRACK_PLACES, _TRACK_PLACES) if labels is None else Texts(labels, kinds)
        write_rows(stream, Texts(names[low:high], records), starts, ends, shown)
        first = last


def write_bin_rows(
    stream: BinaryIO, names: Sequence[str], offsets: np.ndarray, bins: Bins,
    columns: Callable[[slice], Sequence[Column]], separator: str = "\t",
) -> None:  # fmt: skip
    """A row for each bin: its record's name, its start and end, and what `columns` gives for a span of positions."""
    for span, named, records, places in named_positions(names, offsets, separator):
        write_rows(stream, named, *bins.spans(records, places, places + 1), *columns(span), separator=separator)


def bedgraph_steps(probabilities: Ragged) -> Ragged:
    """Probabilities as whole steps of 0.0001, so that equal neighbours share a row. It overwrites them."""
    scaled = np.multiply(probabilities.values, 10**_TRACK_PLACES, out=probabilities.values)
    return Ragged(np.rint(scaled, out=scaled).astype(np.int16), probabilities.offsets)
