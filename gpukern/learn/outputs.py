"""Scores and their explanations as TSV or CSV."""

import functools
import math
from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from gpukern.devices import Device
from gpukern.errors import InputError, warn
from gpukern.formats import Column, Decimals, Texts, name_cells, write_header, write_rows
from gpukern.jobs import spans
from gpukern.learn.lmers import reverse_complements
from gpukern.learn.model import StringModel
from gpukern.sequences import DNA, Sequences

_DIGITS = 9  # Significant, in the largest value of a table.
_ROWS_AT_ONCE = 1 << 20


def _rounding(values: np.ndarray) -> Callable[[np.ndarray], Column]:
    """How to write any part of these values: as decimals, unless they are too large or too small for that."""
    largest = max(values.max(initial=0), -values.min(initial=0))
    places = _DIGITS - 1 - math.floor(math.log10(largest or 1))
    return functools.partial(Decimals, places=places) if 0 <= places <= 18 else np.asarray


def _class_names(model: StringModel) -> list[str]:
    return [] if model.classes is None else list(map(str, model.classes.tolist()))


def one_output(model: StringModel, label: str | None) -> StringModel:
    """The model to explain: that of the class `label`, which is needed if there are more than two."""
    if label is None and len(model.intercepts) > 1:
        raise InputError(f"say which class to explain, with --class: {', '.join(_class_names(model))}")
    return model if label is None else model.for_class(label)


def sign_note(model: StringModel, label: str | None = None) -> str:
    """For the end of a summary: which class a positive number speaks for. `label` is as for `one_output`."""
    positive = model.positive_class if label is None else label
    return "" if positive is None else f"; the positive class is {positive}"


def write_scores(stream: BinaryIO, model: StringModel, batch: Sequences, device: Device, separator: str) -> None:
    scores, classes = model.scores(batch, device=device), _class_names(model)
    titles = [f"score_{name}" for name in classes] if scores.ndim == 2 else ["score"]
    columns = [Texts(name_cells(batch.names, separator), np.arange(len(batch))), _rounding(scores)(scores)]
    if classes:
        titles.append("prediction")
        columns.append(Texts(name_cells(classes, separator), model.winners(scores)))
    write_header(stream, "name", *titles, separator=separator)
    write_rows(stream, *columns, separator=separator)


def write_letters(
    stream: BinaryIO, model: StringModel, batch: Sequences, effects: bool, device: Device, separator: str
) -> None:
    """A row for each letter, whose position counts from 1: its contribution, or the effect of each other letter."""
    values = (model.letter_effects if effects else model.contributions)(batch, device=device).values
    alphabet, names, rounded = batch.alphabet, name_cells(batch.names, separator), _rounding(values)
    letters = [alphabet.decode(np.array([code])) for code in range(alphabet.size + 1)]
    titles = letters[:-1] if effects else ["contribution"]
    write_header(stream, "name", "position", "letter", *titles, separator=separator)
    for span in spans(0, len(values), _ROWS_AT_ONCE):
        at = np.arange(span.start, span.stop)
        records = np.searchsorted(batch.offsets, at, side="right") - 1
        some_names = Texts(names[records[0] : records[-1] + 1], records - records[0])
        positions = at - batch.offsets[records] + 1
        columns = some_names, positions, Texts(name_cells(letters, separator), batch.codes[span]), rounded(values[span])
        write_rows(stream, *columns, separator=separator, threads=device.host.workers)


def write_lmer_scores(stream: BinaryIO, model: StringModel, device: Device, separator: str) -> int:
    """deltaSVM's table, and the number of its l-mers. With both strands, the first of each pair stands for both."""
    table = model.lmer_scores(device=device)
    if model.alphabet == DNA and not model.kernel.both_strands:
        warn(
            "this model reads one strand, so each l-mer has a weight of its own, but deltasvm.pl gives an l-mer and "
            "its reverse complement the same; for that script, train with --both-strands"
        )
    rows, rounded = 0, _rounding(table.weights)
    reverse = reverse_complements(table.length) if model.kernel.both_strands else None
    # deltasvm.pl discards the first line, and other readers skip those that start with #.
    write_header(stream, "#lmer", "weight", separator=separator)
    for span in spans(0, len(table.weights), _ROWS_AT_ONCE):
        kept = np.arange(span.start, span.stop)
        if reverse is not None:
            kept = kept[kept <= reverse[span]]
        lmers = name_cells(table.lmers(kept).tolist(), separator)
        write_rows(stream, Texts(lmers, np.arange(len(kept))), rounded(table.weights[kept]), separator=separator)
        rows += len(kept)
    return rows


def write_folds(stream: BinaryIO, measure: str, values: np.ndarray) -> None:
    write_header(stream, "fold", measure)
    folds = [*map(str, range(1, len(values) + 1)), "mean"]
    write_rows(stream, Texts(folds, np.arange(len(folds))), Decimals(np.append(values, values.mean())))
