"""What `gpukern hmm` does beyond calling a model's methods. A path of None is standard output."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from gpukern import formats
from gpukern.devices import Device, DeviceLike
from gpukern.errors import InputError
from gpukern.formats import Decimals, FilePath, Texts, writing
from gpukern.hmm import plain
from gpukern.hmm.base import Model, Records
from gpukern.hmm.data import Data, warn_of_impossible
from gpukern.hmm.gaps import Gaps, gaps_of
from gpukern.hmm.label_files import read_labels
from gpukern.hmm.results import PATH_FORMATS
from gpukern.hmm.states import Chosen
from gpukern.sequences import Batch, Ragged, Tracks, as_sequences, as_tracks, grouped

_VALUES_AT_ONCE = 1 << 25  # Of posteriors.
_TRACK_OPTIONS = {"tracks", "bin_size", "uncovered"}
_FAMILIES_OF_COUNTS = "poisson", "gamma-poisson", "bernoulli"
_RESTARTS = 4  # One run from random probabilities often ends in a poor local maximum.


def read_records(
    paths: Sequence[FilePath], model: Model | None = None, family: str | None = None, **options: Any
) -> Batch:
    """The files as a model takes them: as sequences, or as tracks if its emissions are numbers.

    Without a model, the `family` decides, or else the first file. The options are those of `read_sequences` and of
    `read_tracks`, and None leaves one out.
    """
    options = {name: value for name, value in options.items() if value is not None}
    if model is not None:
        are_numbers = model.alphabet is None
    elif family is not None:
        are_numbers = family != "categorical"
    else:
        are_numbers = bool(options.keys() & _TRACK_OPTIONS) or (not options and formats.holds_tracks(paths[0]))
    for name in options.keys() - _TRACK_OPTIONS if are_numbers else options.keys() & _TRACK_OPTIONS:
        kinds = ("sequences", "numbers") if are_numbers else ("numbers", "sequences")
        raise InputError(f"--{name.replace('_', '-')} is for reading {kinds[0]}, and this model is of {kinds[1]}")
    if are_numbers:
        batch = formats.read_tracks(*paths, **options)
        if "bin_size" in options and (model.family.name if model else family) in _FAMILIES_OF_COUNTS:
            batch = replace(batch, values=batch.values.round())  # The bins' means.
        with formats.naming_errors(paths[0]):
            return model.batch_of(batch) if model else batch
    if len(paths) > 1:
        raise InputError("sequences are read from one file; join these with cat")
    return formats.read_sequences(paths[0], **options | ({"alphabet": model.alphabet} if model else {}))


def fit_model(
    start: Model | int,
    sequences: Records,
    labels: FilePath | None = None,
    background: str | None = None,
    *,
    partial: bool = False,
    family: str | None = None,
    order: int = 0,
    restarts: int | None = None,
    seed: int = 0,
    **options: Any,
) -> Model:
    """`fit` from a model, or from a number of states, which gets 4 restarts by default.

    New states emit symbols of this `order`, or numbers of this `family`. For `Tracks` that may be left out, and is then
    Bernoulli for zeros and ones, gamma-Poisson for other counts, and otherwise Gaussian. `labels`, `background` and
    `partial` are as for `read_labels`, and the other options are those of `fit`.
    """
    if isinstance(start, Model):
        batch = start.batch_of(sequences)
    elif family == "categorical" or (family is None and not isinstance(sequences, Tracks)):
        batch = as_sequences(sequences)
    elif order:
        raise InputError("only sequences have an order")
    else:
        batch = as_tracks(sequences)
    if restarts is None:
        restarts = 0 if isinstance(start, Model) else _RESTARTS
    if not isinstance(start, Model):
        if isinstance(batch, Tracks):
            start = plain.HMM.from_data(batch, start, family or _family_for(batch), seed)
        else:
            start = plain.HMM.random(start, batch.alphabet, order, seed)
    paths = None if labels is None else read_labels(labels, batch, start.states, background, partial=partial)
    return start.fit(batch, paths, restarts=restarts, seed=seed, **options)


def _family_for(batch: Tracks) -> str:
    if batch.extremes.least < 0 or (batch.values.dtype.kind == "f" and (np.floor(batch.values) < batch.values).any()):
        return "gaussian"
    return "bernoulli" if batch.extremes.greatest <= 1 else "gamma-poisson"


def write_scores(
    path: FilePath | None, model: Model, sequences: Records, null: Model | None = None, *,
    device: DeviceLike = "auto", threads: int | None = None,
) -> Device:  # fmt: skip
    """A table of each record's log-likelihood, and its log-odds against any `null`. It returns the device used."""
    batch, separator = model.batch_of(sequences), formats.separator_of(path)
    device = model.choose_device(batch, device, threads, passes=1)
    with writing(path, *formats.TABLES) as stream:
        if null is None:
            scores = {"log_likelihood": model._scores(batch, device, threads)}
        else:
            scores = model._against(null, batch, device)
        formats.write_header(stream, "name", "length", *scores, separator=separator)
        names = Texts(formats.name_cells(batch.names, separator), np.arange(len(batch)))
        values = Decimals(np.column_stack(list(scores.values())), places=8)
        formats.write_rows(stream, names, batch.lengths, values, separator=separator)
    return device


def write_segments(
    path: FilePath | None, model: Model, sequences: Records, states: Chosen | None = None, join_tied: bool = False, *,
    method: str = "viterbi", device: DeviceLike = "auto", threads: int | None = None,
) -> tuple[str, Gaps]:  # fmt: skip
    """The BED of `viterbi` or, by the method "posterior", of `posterior_decode`. It returns the device and the gaps."""
    if method not in ("viterbi", "posterior"):
        raise InputError(f"the method must be viterbi or posterior, not {method!r}")
    model._chosen(states)  # A wrong name is refused before the work.
    if method == "viterbi":
        decoding = model._best_paths(sequences, device, threads, fills_gaps=False)
    else:
        decoding = model.posterior_decode(sequences, device=device, threads=threads)
    decoding.write_bed(path, states, join_tied)
    return decoding.device, decoding.gaps


def write_posteriors(
    path: FilePath | None, model: Model, sequences: Records, states: Chosen | None = None, *,
    device: DeviceLike = "auto", threads: int | None = None,
) -> Device:  # fmt: skip
    """`posterior` as a table with a row for each symbol or, with `states`, as bedGraph. It returns the device used."""
    batch, chosen = model.batch_of(sequences), model._chosen(states)
    columns = model._columns(chosen)
    at_once = _VALUES_AT_ONCE // columns
    batch, device = batch.to("cpu"), model.choose_device(batch, device, threads, 3, 8 * columns)
    posteriors = _posteriors(model, batch, chosen, device, at_once)
    bins = getattr(batch, "bins", None)
    if states is None:
        separator, places = formats.separator_of(path), ["chrom", "start", "end"] if bins else ["name", "position"]
        with writing(path, *formats.TABLES) as stream:
            formats.write_header(stream, *places, *model.states, separator=separator)
            for records, trellis in posteriors:
                names, cells = batch.names[records], functools.partial(_decimals, trellis.values)
                if bins:
                    formats.write_bin_rows(stream, names, trellis.offsets, bins[records], cells, separator)
                else:
                    formats.write_letter_rows(stream, names, trellis.offsets, cells, separator)
    else:
        names = formats.bed_names(batch.names)
        with writing(path, ".bedgraph", ".bed") as stream:
            for records, track in posteriors:
                steps = gaps_of(batch[records]).blanked(formats.bedgraph_steps(track))
                formats.write_bed(stream, names[records], steps, None, bins and bins[records])
    return device


def _decimals(values: np.ndarray, rows: slice) -> list[Decimals]:
    return [Decimals(values[rows])]


def _posteriors(
    model: Model, batch: Batch, chosen: np.ndarray | None, device: Device, at_once: int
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
) -> Batch:  # fmt: skip
    """Write `sample`'s records, as FASTA or a table, and their paths if there is a file for them. It returns them."""
    batch, paths = model.sample(n, length, seed)
    with ExitStack() as files:  # Neither file appears unless both do.
        if paths_file is not None:
            stream = files.enter_context(writing(paths_file, *PATH_FORMATS))
            formats.write_paths(stream, batch.names, paths, model.states)
        if isinstance(batch, Tracks):
            formats.write_tracks(files.enter_context(writing(path, *formats.TABLES)), batch, formats.separator_of(path))
        else:
            formats.write_sequences(files.enter_context(writing(path, ".fa")), batch)
    return batch
