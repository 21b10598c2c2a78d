"""Results as files: TSV, BED, bedGraph, path files and FASTA."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from gpukern.devices import Device, DeviceLike
from gpukern.errors import warn
from gpukern.formats import (
    TABLES,
    Decimals,
    FilePath,
    Texts,
    name_cells,
    separator_of,
    write_header,
    write_rows,
    writing,
)
from gpukern.hmm.gaps import gaps_of
from gpukern.hmm.odds import compared
from gpukern.hmm.results import NO_STATE, path_dtype
from gpukern.sequences import Ragged, Sequences, segments_of

if TYPE_CHECKING:
    from gpukern.hmm.base import Model

PATH_FORMATS = ".txt", ".fa"
_ROWS_AT_ONCE = 1 << 22
_TRACK_PLACES = 4


def bed_names(names: Sequence[str]) -> Sequence[str]:
    """The first column of BED for each record. It is never empty: a record without a name goes by its number."""
    shown = names if all(names) else [name or str(record + 1) for record, name in enumerate(names)]
    if len(set(shown)) < len(shown):
        warn(f"several records are named {Counter(shown).most_common(1)[0][0]!r}, and BED cannot tell them apart")
    return name_cells(shown)


def write_scores(
    path: FilePath | None, batch: Sequences, model: "Model", null: "Model | None", device: DeviceLike,
    threads: int | None,
) -> Device:  # fmt: skip
    """A row for each record. Like the next two, it gives the device that it chose."""
    chosen, separator = model.choose_device(batch, device, threads, passes=1), separator_of(path)
    with writing(path, *TABLES) as stream:
        if null is None:
            scores = {"log_likelihood": model.log_likelihood(batch, device=chosen)}
        else:
            scores = compared(model, null, batch, chosen)
        write_header(stream, "name", "length", *scores, separator=separator)
        names = Texts(name_cells(batch.names, separator), np.arange(len(batch)))
        values = Decimals(np.column_stack(list(scores.values())), places=8)
        write_rows(stream, names, batch.lengths, values, separator=separator)
    return chosen


def write_posteriors(
    path: FilePath | None, batch: Sequences, model: "Model", device: DeviceLike, threads: int | None
) -> Device:
    """A row for each symbol, whose position counts from 1."""
    (chosen, parts), separator = model.posterior_parts(batch, None, device, threads), separator_of(path)
    with writing(path, *TABLES) as stream:
        write_header(stream, "name", "position", *model.states, separator=separator)
        for part, tables in parts:
            names = name_cells(batch.names[part], separator)
            for first in range(0, len(tables.values), _ROWS_AT_ONCE):
                values = tables.values[first : first + _ROWS_AT_ONCE]
                places = np.arange(first, first + len(values))
                records = np.searchsorted(tables.offsets, places, side="right") - 1
                some_names = Texts(names[records[0] : records[-1] + 1], records - records[0])
                positions = places - tables.offsets[records] + 1
                write_rows(stream, some_names, positions, Decimals(values), separator=separator)
    return chosen


def write_bedgraph(
    path: FilePath | None, batch: Sequences, model: "Model", states: list[str], device: DeviceLike, threads: int | None
) -> Device:
    """The probability of any of the states, rounded, with a row for each run of one value outside the gaps."""
    (chosen, parts), names = model.posterior_parts(batch, states, device, threads), bed_names(batch.names)
    with writing(path, ".bedgraph", ".bed") as stream:
        for part, track in parts:
            scaled = np.multiply(track.values, 10**_TRACK_PLACES, out=track.values)
            steps = Ragged(np.rint(scaled, out=scaled).astype(np.int16), track.offsets)
            _write_runs(stream, names[part], gaps_of(batch[part]).blanked(steps), None)
    return chosen


def write_bed(stream: BinaryIO, batch: Sequences, paths: Ragged, labels: Sequence[str | None]) -> None:
    """A row for each run of states with one label. States whose label is None are left out, and so are gaps."""
    index = {label: i for i, label in enumerate(dict.fromkeys(filter(None, labels)))}
    group_of = np.array([index[label] if label else NO_STATE for label in labels], path_dtype(len(index)))
    groups = gaps_of(batch).blanked(Ragged(group_of[paths.values], paths.offsets))
    _write_runs(stream, bed_names(batch.names), groups, list(index))


def _write_runs(stream: BinaryIO, names: Sequence[str], tracks: Ragged, labels: list[str] | None) -> None:
    """A block at a time: a chromosome may have a run for each base."""
    values, offsets, first = tracks.values, tracks.offsets, 0
    while first < len(values):
        last = min(first + _ROWS_AT_ONCE, len(values))
        while len(more := values[last : last + _ROWS_AT_ONCE]) and (more[0] == values[last - 1]):
            last += int(np.argmax(more != more[0])) or len(more)  # On to the end of the run.
        low, high = int(offsets.searchsorted(first, side="right")) - 1, int(offsets.searchsorted(last))
        runs = segments_of(Ragged(values[first:last], offsets[low : high + 1].clip(first, last) - first))
        shift = (runs.records == 0) * (first - offsets[low])
        columns = [runs.records, runs.starts + shift, runs.ends + shift, runs.values]
        if (left_out := runs.values == NO_STATE).any():
            columns = [column[~left_out] for column in columns]
        records, starts, ends, kinds = columns
        shown = Decimals(kinds / 10**_TRACK_PLACES, _TRACK_PLACES) if labels is None else Texts(labels, kinds)
        write_rows(stream, Texts(names[low:high], records), starts, ends, shown)
        first = last


def write_paths(stream: BinaryIO, batch: Sequences, paths: Ragged, states: Sequence[str]) -> None:
    """Each path on one line under a ">name" header, as `read_labels` reads it."""
    gap = "" if all(len(name) == 1 for name in states) else "\t" if any(" " in name for name in states) else " "
    texts = [*(gap + name for name in states), *states]  # A line's first state has no gap before it.
    texts += [f"\n>{name}\n"[record == 0 :] for record, name in enumerate(batch.names)]
    starts = paths.offsets[:-1]
    index = paths.values.astype(np.min_scalar_type(len(texts)))
    index[starts[np.diff(paths.offsets) > 0]] += len(states)
    write_rows(stream, Texts(texts, np.insert(index, starts, np.arange(2 * len(states), len(texts)))), ending="")
    stream.write(b"\n" * bool(len(batch)))


def write_fasta(stream: BinaryIO, batch: Sequences) -> None:
    """Each record on one line. An alphabet without letters gives numbers, with spaces between them."""
    if not batch.alphabet.letters:
        numbers = list(map(str, range(batch.alphabet.size)))
        return write_paths(stream, batch, Ragged(batch.codes, batch.offsets), numbers)
    text, spans = batch.alphabet.decode(batch.codes), pairwise(batch.offsets.tolist())
    stream.writelines(
        f">{name}\n{text[start:end]}\n".encode() for name, (start, end) in zip(batch.names, spans, strict=True)
    )
