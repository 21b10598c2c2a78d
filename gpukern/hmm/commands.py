"""What `gpukern hmm` does beyond calling a model's methods. A path of None is standard output."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from gpukern import formats
from gpukern.devices import Device, DeviceLike
from gpukern.formats import Decimals, FilePath, Texts, writing
from gpukern.hmm import plain
from gpukern.hmm.base import Model
from gpukern.hmm.data import Data, warn_of_impossible
from gpukern.hmm.gaps import gaps_of
from gpukern.hmm.paths import read_labels
from gpukern.hmm.results import PATH_FORMATS
from gpukern.hmm.states import Chosen
from gpukern.sequences import Ragged, Sequences, SequencesLike, as_sequences, grouped

_VALUES_AT_ONCE = 1 << 25  # Of posteriors.
_RESTARTS = 4  # One run from random probabilities often ends in a poor local maximum.


def fit_model(
    start: Model | int,
    sequences: SequencesLike,
    labels: FilePath | None = None,
    background: str | None = None,
    *,
    order: int = 0,
    restarts: int | None = None,
    seed: int = 0,
    **options: Any,
) -> Model:
    """`fit` from a model, or from a random one with `start` states of this `order`, which gets 4 restarts by default.

    `labels` and `background` are as for `read_labels`, and the other options are those of `fit`.
    """
    if isinstance(start, Model):
        batch, usual_restarts = as_sequences(sequences, start.alphabet), 0
    else:
        batch, usual_restarts = as_sequences(sequences), _RESTARTS
        start = plain.HMM.random(start, batch.alphabet, order, seed)
    paths = None if labels is None else read_labels(labels, batch, start.states, background)
    return start.fit(batch, paths, restarts=usual_restarts if restarts is None else restarts, seed=seed, **options)


def write_scores(
    path: FilePath | None, model: Model, sequences: SequencesLike, null: Model | None = None, *,
    device: DeviceLike = "auto", threads: int | None = None,
) -> Device:  # fmt: skip
    """A table of each record's log-likelihood, and its log-odds against any `null`. It returns the device used."""
    batch, separator = as_sequences(sequences, model.alphabet), formats.separator_of(path)
    device = model.choose_device(batch, device, threads, passes=1)
    with writing(path, *formats.TABLES) as stream:
        if null is None:
            scores = {"log_likelihood": model.log_likelihood(batch, device=device)}
        else:
            scores = model._against(null, batch, device)
        formats.write_header(stream, "name", "length", *scores, separator=separator)
        names = Texts(formats.name_cells(batch.names, separator), np.arange(len(batch)))
        values = Decimals(np.column_stack(list(scores.values())), places=8)
        formats.write_rows(stream, names, batch.lengths, values, separator=separator)
    return device


def write_posteriors(
    path: FilePath | None, model: Model, sequences: SequencesLike, states: Chosen | None = None, *,
    device: DeviceLike = "auto", threads: int | None = None,
) -> Device:  # fmt: skip
    """`posterior` as a table with a row for each symbol or, with `states`, as bedGraph. It returns the device used."""
    batch, chosen = as_sequences(sequences, model.alphabet), model._chosen(states)
    columns = model._columns(chosen)
    at_once = _VALUES_AT_ONCE // columns
    device = model.cost().choose_device(device, threads, batch.lengths, 3, 8 * columns, at_once)
    posteriors = _posteriors(model, batch, chosen, device, at_once)
    if states is None:
        separator = formats.separator_of(path)
        with writing(path, *formats.TABLES) as stream:
            formats.write_header(stream, "name", "position", *model.states, separator=separator)
            for records, trellis in posteriors:
                cells = partial(_decimals, trellis.values)
                formats.write_letter_rows(stream, batch.names[records], trellis.offsets, cells, separator)
    else:
        names = formats.bed_names(batch.names)
        with writing(path, ".bedgraph", ".bed") as stream:
            for records, track in posteriors:
                steps = gaps_of(batch[records]).blanked(formats.bedgraph_steps(track))
                formats.write_bed(stream, names[records], steps, labels=None)
    return device


def _decimals(values: np.ndarray, rows: slice) -> list[Decimals]:
    return [Decimals(values[rows])]


def _posteriors(
    model: Model, batch: Sequences, chosen: np.ndarray | None, device: Device, at_once: int
) -> Iterator[tuple[slice, Ragged]]:
    """For records of about `at_once` symbols at a time: their place in the batch, and their posteriors."""
    log_likelihoods = np.zeros(len(batch))
    for records in grouped(batch.offsets, at_once):
        data = Data(batch[records], model.order, device)
        with device.active():
            values, log_likelihoods[records] = model._trellis_or_track(data, "posterior", chosen)
        yield records, Ragged(values, data.batch.offsets)
    warn_of_impossible(batch, log_likelihoods)


def write_sample(
    path: FilePath | None, model: Model, n: int, length: int | None = None, seed: int = 0,
    paths_file: FilePath | None = None,
) -> Sequences:  # fmt: skip
    """Write `sample`'s sequences as FASTA, and their paths if there is a file for them. It returns the sequences."""
    batch, paths = model.sample(n, length, seed)
    with ExitStack() as files:  # Neither file appears unless both do.
        if paths_file is not None:
            stream = files.enter_context(writing(paths_file, *PATH_FORMATS))
            formats.write_paths(stream, batch.names, paths, model.states)
        formats.write_sequences(files.enter_context(writing(path, ".fa")), batch)
    return batch
