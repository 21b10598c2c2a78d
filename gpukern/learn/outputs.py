"""Scores and their explanations as TSV."""

import functools
import math
from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from gpukern.devices import Device
from gpukern.errors import InputError
from gpukern.jobs.tiles import spans
from gpukern.learn.model import StringModel
from gpukern.sequences import Sequences
from gpukern.tables import Column, Decimals, Texts, name_cells, write_header, write_rows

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


def write_scores(stream: BinaryIO, model: StringModel, batch: Sequences, device: Device) -> None:
    scores, classes = model.scores(batch, device=device), _class_names(model)
    titles = [f"score_{name}" for name in classes] if scores.ndim == 2 else ["score"]
    columns: list[Column] = [Texts(name_cells(batch.names), np.arange(len(batch))), _rounding(scores)(scores)]
    write_header(stream, "name", *titles, *["prediction"] * bool(classes))
    write_rows(stream, *columns, *[Texts(name_cells(classes), model.winners(scores))] * bool(classes))


def write_letters(stream: BinaryIO, model: StringModel, batch: Sequences, effects: bool, device: Device) -> None:
    """A row for each letter, whose position counts from 1: its contribution, or the effect of each other letter."""
    values = (model.letter_effects if effects else model.contributions)(batch, device=device).values
    alphabet, names, rounded = batch.alphabet, name_cells(batch.names), _rounding(values)
    letters = [alphabet.decode(np.array([code])) for code in range(alphabet.size + 1)]
    write_header(stream, "name", "position", "letter", *(letters[:-1] if effects else ["contribution"]))
    for span in spans(0, len(values), _ROWS_AT_ONCE):
        at = np.arange(span.start, span.stop)
        records = np.searchsorted(batch.offsets, at, side="right") - 1
        some_names = Texts(names[records[0] : records[-1] + 1], records - records[0])
        positions = at - batch.offsets[records] + 1
        columns = some_names, positions, Texts(name_cells(letters), batch.codes[span]), rounded(values[span])
        write_rows(stream, *columns, threads=device.host.workers)


def write_lmer_weights(stream: BinaryIO, model: StringModel, device: Device) -> int:
    """deltaSVM's format, and the number of rows. With both strands, the first of each pair stands for both."""
    table = model.lmer_weights(device=device)
    rows, rounded = 0, _rounding(table.weights)
    for span in spans(0, len(table.weights), _ROWS_AT_ONCE):
        kept = np.arange(span.start, span.stop)
        if model.kernel.both_strands:
            reverse = sum((~kept >> 2 * at & 3) << 2 * (table.length - 1 - at) for at in range(table.length))
            kept = kept[kept <= reverse]
        lmers = name_cells(table.lmers(kept).tolist())
        write_rows(stream, Texts(lmers, np.arange(len(kept))), rounded(table.weights[kept]))
        rows += len(kept)
    return rows


def write_folds(stream: BinaryIO, measure: str, values: np.ndarray) -> None:
    write_header(stream, "fold", measure)
    folds = [*map(str, range(1, len(values) + 1)), "mean"]
    write_rows(stream, Texts(folds, np.arange(len(folds))), Decimals(np.append(values, values.mean())))
