"""Scores and explanations as tables. `out` is a .tsv or .csv path or "-", and `where` is `device` and `threads`."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.errors import InputError, warn
from gpukern.formats import (
    TABLES,
    Column,
    Decimals,
    FilePath,
    Texts,
    name_cells,
    separator_of,
    write_header,
    write_letter_rows,
    write_rows,
    writing,
    writing_modisco,
)
from gpukern.learn.lmers import LmerWeights, distinct_lmers
from gpukern.learn.model import StringModel
from gpukern.report import counted, logger
from gpukern.sequences import DNA, SequencesLike, as_sequences, grouped, slices

_DIGITS = 9  # Significant ones, in the largest value of a table.
_MOST_PLACES = 18  # That `Decimals` can write.
_LMERS_AT_ONCE, _LETTERS_AT_ONCE = 1 << 20, 1 << 18


def _rounding(values: np.ndarray) -> Callable[[np.ndarray], Column]:
    """How to write any part of these values: as decimals, unless they are too large or too small for that."""
    largest = max(values.max(initial=0), -values.min(initial=0))
    places = _DIGITS - 1 - math.floor(math.log10(largest or 1))
    return functools.partial(Decimals, places=places) if 0 <= places <= _MOST_PLACES else np.asarray


def _sign_note(model: StringModel, label: Any = None) -> str:
    """For the end of a summary: which class a positive number speaks for."""
    if label is None and len(model.class_names) == 2:
        label = model.class_names[1]
    return "" if label is None else f"; the positive class is {label}"


def write_scores(model: StringModel, sequences: SequencesLike, out: FilePath, **where: Any) -> None:
    """A row for each record, with its score and its predicted class."""
    batch, classes, separator = as_sequences(sequences, model.alphabet), model.class_names, separator_of(out)
    chosen = model.choose_device(batch, **where)
    with writing(out, *TABLES) as stream:
        scores = model.scores(batch, device=chosen)
        titles = model.titles("score")
        columns = [Texts(name_cells(batch.names, separator), np.arange(len(batch))), _rounding(scores)(scores)]
        if classes:
            titles.append("prediction")
            columns.append(Texts(name_cells(classes, separator), model.winners(scores)))
        write_header(stream, "name", *titles, separator=separator)
        write_rows(stream, *columns, separator=separator)
    logger.info("scored %s, on %r%s", batch.summary(), chosen, _sign_note(model))


def write_letters(
    model: StringModel,
    sequences: SequencesLike,
    out: FilePath,
    what: str = "contributions",
    *,
    label: Any = None,
    **where: Any,
) -> None:
    """A row for each letter, for the class `label`. `what` is "contributions", "hypothetical" or "letter_effects"."""
    if what not in (methods := ("contributions", "hypothetical", "letter_effects")):
        raise InputError(f"what to write must be one of {', '.join(methods)}, not {what!r}")
    model, batch, separator = model.for_class(label), as_sequences(sequences, model.alphabet), separator_of(out)
    chosen = model.choose_device(batch, explains=True, **where)
    letters = [model.alphabet.decode(np.array([code])) for code in range(model.alphabet.size + 1)]
    with writing(out, *TABLES) as stream:
        values = getattr(model, what)(batch, device=chosen).values
        cells, rounded = name_cells(letters, separator), _rounding(values)

        def columns(span: slice) -> list[Column]:
            return [Texts(cells, batch.codes[span]), rounded(values[span])]

        titles = letters[:-1] if values.ndim == 2 else ["contribution"]
        write_header(stream, "name", "position", "letter", *titles, separator=separator)
        write_letter_rows(stream, batch.names, batch.offsets, columns, separator, chosen.host.workers)
    logger.info("explained %s, on %r%s", batch.summary(), chosen, _sign_note(model, label))


def write_modisco(
    model: StringModel, sequences: SequencesLike, prefix: FilePath, *, label: Any = None, **where: Any
) -> None:
    """PREFIX.onehot.npz and PREFIX.hypothetical.npz, for `modisco motifs`. The records must have one length."""
    model, batch = model.for_class(label), as_sequences(sequences, model.alphabet)
    if model.alphabet != DNA:
        raise InputError(f"TF-MoDISco is for DNA, but the model's alphabet is {model.alphabet}")
    if len(lengths := sorted(set(batch.lengths.tolist()))) != 1:
        found = f"these have from {lengths[0]:,} to {lengths[-1]:,} letters" if lengths else "there are none"
        raise InputError(f"TF-MoDISco needs records of one length, but {found}; for regions, give --width")
    chosen, shape = model.choose_device(batch, explains=True, **where), (len(batch), DNA.size, lengths[0])
    names = [f"{prefix}.{part}.npz" for part in ("onehot", "hypothetical")]
    one_hot = np.eye(DNA.size + 1, DNA.size, dtype=np.int8)
    with (
        writing_modisco(names[0], shape, np.int8) as add_letters,
        writing_modisco(names[1], shape, np.float32) as add_scores,
    ):
        scores = model.hypothetical(batch, device=chosen).values
        for records in grouped(batch.offsets, _LETTERS_AT_ONCE):
            letters = slice(batch.offsets[records.start], batch.offsets[records.stop])
            add_letters(one_hot.take(batch.codes[letters], axis=0))
            add_scores(scores[letters])
    logger.info("explained %s, on %r, in %s and %s%s", batch.summary(), chosen, *names, _sign_note(model, label))


def _lmer_cells(table: LmerWeights, places: np.ndarray, separator: str) -> Any:
    """Plain letters need no guarding, and so no Python string for each l-mer: its halves are looked up."""
    if not table.alphabet.letters.isalpha() or table.length == 1:
        return name_cells(table.lmers(places).tolist(), separator)
    size, halves = table.alphabet.size, (table.length - table.length // 2, table.length // 2)
    cells = np.empty(len(places), [("front", f"S{halves[0]}"), ("back", f"S{halves[1]}")])
    for field, length, own in zip(("front", "back"), halves, np.divmod(places, size ** halves[1]), strict=True):
        words = map("".join, itertools.product(table.alphabet.letters, repeat=length))
        cells[field] = np.array(list(words), "S").take(own)
    return cells.view(f"S{table.length}")


def write_lmer_scores(model: StringModel, out: FilePath, *, label: Any = None, **where: Any) -> None:
    """deltaSVM's table for the class `label`. With both strands, the first of each pair of l-mers stands for both."""
    model, chosen, separator = model.for_class(label), model.choose_device(None, **where), separator_of(out)
    with writing(out, *TABLES) as stream:
        table = model.lmer_scores(device=chosen)
        places = distinct_lmers(table.length, model.alphabet, model.kernel.both_strands)
        rounded = _rounding(table.weights)
        if model.alphabet == DNA and not model.kernel.both_strands:
            warn(
                "this model reads one strand, so each l-mer has a weight of its own, but deltasvm.pl gives an l-mer "
                "and its reverse complement the same; for that script, train with --both-strands"
            )
        # deltasvm.pl discards the first line, and other readers skip those that start with #.
        write_header(stream, "#lmer", "weight", separator=separator)
        for span in slices(0, len(places), _LMERS_AT_ONCE):
            lmers = Texts(_lmer_cells(table, places[span], separator), np.arange(span.stop - span.start))
            weights = rounded(table.weights[places[span]])
            write_rows(stream, lmers, weights, separator=separator, threads=chosen.host.workers)
    done = f"weighed {counted(len(places), 'l-mer')}, alphabet {model.alphabet}"
    logger.info("%s, on %r%s", done, chosen, _sign_note(model, label))
