"""Results as files: TSV, BED, bedGraph, path files and FASTA."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import BinaryIO

import numpy as np

from gpukern.devices import Device, DeviceLike
from gpukern.errors import InputError, warn
from gpukern.hmm.base import Model
from gpukern.hmm.gaps import gaps_of
from gpukern.hmm.parameters import StateLike, state_indices
from gpukern.hmm.results import path_dtype, segments_of
from gpukern.sequences import Ragged, Sequences
from gpukern.tables import Decimals, Texts, name_cells, write_header, write_rows

_ROWS_AT_ONCE = 1 << 22
_TRACK_PLACES = 4


def bed_names(names: Sequence[str]) -> Sequence[str]:
    """The first column of BED for each record. It is never empty: a record without a name goes by its number."""
    shown = names if all(names) else [name or str(record + 1) for record, name in enumerate(names)]
    if len(set(shown)) < len(shown):
        warn(f"several records are named {Counter(shown).most_common(1)[0][0]!r}, and BED cannot tell them apart")
    return name_cells(shown)


def score_columns(batch: Sequences, model: Model, null: Model | None, device: DeviceLike) -> dict[str, np.ndarray]:
    if null is not None and null.alphabet != model.alphabet:
        raise InputError(f"the two models have different alphabets, {model.alphabet} and {null.alphabet}")
    scores = model.log_likelihood(batch, device=device)
    if null is None:
        return {"log_likelihood": scores}
    against = null.log_likelihood(batch, device=device)
    with np.errstate(invalid="ignore"):  # The odds of a record that neither model can emit are NaN.
        return {"log_likelihood": scores, "against": against, "log_odds": scores - against}


def write_scores(stream: BinaryIO, batch: Sequences, scores: Mapping[str, np.ndarray]) -> None:
    write_header(stream, "name", "length", *scores)
    values = Decimals(np.column_stack(list(scores.values())), places=8)
    write_rows(stream, Texts(name_cells(batch.names), np.arange(len(batch))), batch.lengths, values)


def write_posteriors(stream: BinaryIO, batch: Sequences, model: Model, device: Device) -> None:
    """A row for each symbol, whose position counts from 1."""
    write_header(stream, "name", "position", *model.states)
    for part, tables in model.posterior_parts(batch, None, device):
        names = name_cells(batch.names[part])
        for first in range(0, len(tables.values), _ROWS_AT_ONCE):
            values = tables.values[first : first + _ROWS_AT_ONCE]
            places = np.arange(first, first + len(values))
            records = np.searchsorted(tables.offsets, places, side="right") - 1
            some_names = Texts(names[records[0] : records[-1] + 1], records - records[0])
            write_rows(stream, some_names, places - tables.offsets[records] + 1, Decimals(values))


def write_bedgraph(stream: BinaryIO, batch: Sequences, model: Model, states: list[str], device: Device) -> None:
    """The probability of any of the states, rounded, with a row for each run of one value."""
    names = bed_names(batch.names)
    for part, track in model.posterior_parts(batch, states, device):
        scaled = np.multiply(track.values, 10**_TRACK_PLACES, out=track.values)
        steps = np.rint(scaled, out=scaled).astype(np.int16)
        _write_runs(stream, names[part], Ragged(steps, track.offsets), None)


def write_bed(stream: BinaryIO, batch: Sequences, paths: Ragged, labels: Sequence[str | None]) -> int:
    """A row for each run of states with one label. Gives the number of letters in gaps.

    States whose label is None are left out, and so are gaps.
    """
    index = {label: i for i, label in enumerate(dict.fromkeys([*labels, None]))}
    group_of = np.array([index[label] for label in labels], path_dtype(len(index)))
    groups = Ragged(group_of[paths.values], paths.offsets)
    records, starts, ends, _ = gaps_of(batch)
    for record, start, end in zip(records.tolist(), starts.tolist(), ends.tolist(), strict=True):
        groups[record][start:end] = index[None]  # An impossible record's path is empty.
    _write_runs(stream, bed_names(batch.names), groups, list(index))
    return int((ends - starts).sum())


def _write_runs(stream: BinaryIO, names: Sequence[str], tracks: Ragged, labels: list[str | None] | None) -> None:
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
        if labels is not None and (unlabelled := runs.values == labels.index(None)).any():
            columns = [column[~unlabelled] for column in columns]
        records, starts, ends, kinds = columns
        shown = (
            Decimals(kinds / 10**_TRACK_PLACES, _TRACK_PLACES)
            if labels is None
            else Texts([label or "" for label in labels], kinds)
        )
        write_rows(stream, Texts(names[low:high], records), starts, ends, shown)
        first = last


def state_labels(model: Model, chosen: Iterable[StateLike] = (), join_tied: bool = False) -> list[str | None]:
    """What to call each state in BED: tied states by their group's first, the chosen states all alike."""
    labels = list(model.states)
    for first, *others in model.tied if join_tied else ():
        for state in others:
            labels[state] = labels[first]
    wanted = dict.fromkeys(labels[state] for state in state_indices("states", chosen, model.states))
    return [",".join(wanted) if label in wanted else None for label in labels] if wanted else list(labels)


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
