"""Cross-validation: each record's score from a fit that left it out, and how good those scores are."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np

from gpukern.cached import cached_property
from gpukern.errors import InputError
from gpukern.formats import (
    TABLES,
    Column,
    Decimals,
    FilePath,
    Texts,
    name_cells,
    naming_errors,
    read_text,
    refuse_format,
    separator_of,
    write_header,
    write_rows,
    writing,
)

_TITLES = ["name", "label", "fold", "C"]  # Of the file of held-out scores. The scores follow.


class Curve(NamedTuple):
    """How many positives and negatives score at least each distinct score, from the highest down."""

    positives: np.ndarray
    negatives: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, positive: np.ndarray) -> Self:
        ranking = np.argsort(-scores)
        lasts = np.flatnonzero(np.diff(scores[ranking], append=-np.inf))
        positives = positive[ranking].cumsum()[lasts]
        return cls(positives, lasts + 1 - positives)

    @property
    def records(self) -> int:
        return int(self.positives[-1] + self.negatives[-1])

    @property
    def recall(self) -> np.ndarray:
        return self.positives / self.positives[-1]

    @property
    def precision(self) -> np.ndarray:
        return self.positives / (self.positives + self.negatives)

    @property
    def false_positive_rate(self) -> np.ndarray:
        return self.negatives / self.negatives[-1]

    @property
    def auc(self) -> float:
        """The area under the ROC curve: the chance that a positive outscores a negative, where a tie counts half."""
        return float(np.trapezoid(np.append(0, self.recall), np.append(0, self.false_positive_rate)))

    @property
    def pr_auc(self) -> float:
        """The area under the steps of the precision-recall curve, which is the average precision."""
        return float((np.diff(self.recall, prepend=0) * self.precision).sum())


def _natural(name: object) -> list[Any]:
    """A key that sorts chr2 before chr10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(name)))]


def _cells(values: np.ndarray, separator: str) -> Column:
    if values.dtype.kind in "iuf":
        return values
    distinct, index = np.unique(values.astype(str), return_inverse=True)
    return Texts(name_cells(distinct.tolist(), separator), index)


@dataclass(frozen=True, eq=False, repr=False)
class HeldOut:
    """`scores[c, i, k]` is record i's score for `classes[k]`, from the fit with `costs[c]` that left its fold out."""

    names: Sequence[str]
    labels: np.ndarray
    folds: np.ndarray
    costs: np.ndarray  # The values of C.
    classes: np.ndarray | None  # Those with a score, which of two is just the positive one. None for regression.
    scores: np.ndarray

    def __repr__(self) -> str:
        return f"<HeldOut: {len(self.names):,} records, {len(self.fold_names)} folds, C = {self.costs.tolist()}>"

    @cached_property
    def fold_names(self) -> list[Any]:
        return sorted(np.unique(self.folds).tolist(), key=_natural)

    @cached_property
    def _members(self) -> list[np.ndarray]:
        """Each fold's records."""
        return [np.flatnonzero(self.folds == name) for name in self.fold_names]

    def _curves(self, scores: np.ndarray, fold: np.ndarray) -> list[Curve]:
        """One for each class, or none if the fold lacks a class."""
        positives = self.labels[fold] == np.asarray(self.classes)[:, None]
        whole = positives.any(axis=1).all() and not positives.all(axis=1).any()
        return list(map(Curve.of, scores[fold].T, positives)) if whole else []

    def _judge(self, scores: np.ndarray, fold: np.ndarray) -> Any:
        if self.classes is None:
            found, labels = scores[fold, 0], self.labels[fold]
            return [np.corrcoef(found, labels)[0, 1] if np.ptp(found) and np.ptp(labels) else math.nan]
        return np.mean([(curve.auc, curve.pr_auc) for curve in self._curves(scores, fold)] or [(math.nan,) * 2], axis=0)

    @cached_property
    def measures(self) -> dict[str, np.ndarray]:
        """`auc` and `pr_auc`, or for regression `correlation`, each as values of C × folds.

        With several classes it is the mean over them. A fold that lacks a class, or has just one number, has NaN.
        """
        found = np.array([[self._judge(scores, fold) for fold in self._members] for scores in self.scores])
        names = ["correlation"] if self.classes is None else ["auc", "pr_auc"]
        return {name: found[:, :, i] for i, name in enumerate(names)}

    @cached_property
    def means(self) -> dict[str, np.ndarray]:
        """Each measure for each value of C: its mean over the folds that have one, weighted by their sizes."""
        sizes = list(map(len, self._members))
        masked = {name: np.ma.masked_invalid(values) for name, values in self.measures.items()}
        return {name: np.ma.filled(np.ma.average(values, 1, sizes), math.nan) for name, values in masked.items()}

    @property
    def best_cost(self) -> float:
        """The C with the highest mean AUC or correlation; of several that are as good, the least."""
        means = next(iter(self.means.values()))
        if np.isnan(means).all():
            raise InputError("C cannot be chosen, since no fold holds every class, or more than one number")
        return float(self.costs[means == np.nanmax(means)].min())

    def curves(self) -> dict[str, list[Curve]]:
        """The folds' curves for each value of C and each class, by names that tell those apart.

        They are not pooled, since each fold has an intercept of its own, which would blur the order of the scores.
        """
        if self.classes is None:
            raise InputError("these are scores of a regression, but ROC and precision-recall curves need classes")
        curves = {}
        for cost, scores in zip(self.costs, self.scores, strict=True):
            if not (by_fold := list(filter(None, (self._curves(scores, fold) for fold in self._members)))):
                raise InputError("there are no curves, since no fold holds every class")
            for label, *own in zip(self.classes, *by_fold, strict=True):
                name = [str(label)] * (len(self.classes) > 1) + [f"C = {cost:g}"] * (len(self.costs) > 1)
                curves[", ".join(name)] = own
        return curves

    def write_measures(self, out: FilePath = "-") -> None:
        """A row for each fold and one for their mean. Several values of C have such rows each, and a column."""
        separator, folds = separator_of(out), np.array([*map(str, self.fold_names), "mean"])
        columns = {"fold": _cells(np.tile(folds, len(self.costs)), separator)}
        for name, values in self.measures.items():
            columns[name] = Decimals(np.column_stack([values, self.means[name]]).ravel())
        if len(self.costs) > 1:
            columns["C"] = self.costs.repeat(len(folds))
        with writing(out, *TABLES) as stream:
            write_header(stream, *columns, separator=separator)
            write_rows(stream, *columns.values(), separator=separator)

    def save(self, path: FilePath) -> None:
        """A row for each value of C and record, as TSV or CSV."""
        with writing(path, *TABLES) as stream:
            self.write(stream, separator_of(path))

    def write(self, stream: BinaryIO, separator: str = "\t") -> None:
        titles = ["score"] if self.classes is None else [f"score_{label}" for label in self.classes]
        write_header(stream, *_TITLES, *titles, separator=separator)
        names = Texts(name_cells(self.names, separator), np.arange(len(self.names)))
        shared = names, _cells(self.labels, separator), _cells(self.folds, separator)
        for cost, scores in zip(self.costs, self.scores, strict=True):
            write_rows(stream, *shared, np.full(len(scores), cost), scores, separator=separator)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """From a file that `save` or `gpukern train --held-out` wrote. Folds and classes come back as text."""
        text = read_text(path)
        with naming_errors(path):
            table = re.sub(r"\A(\s*#.*\n)*\s*", "", text)  # Without comments above the titles.
            separator = next((mark for mark in "\t,;" if mark in table.partition("label")[0][-2:]), "\t")
            try:
                lines = csv.reader(io.StringIO(table), delimiter=separator)
                titles, *rows = filter(any, ([*map(str.strip, row)] for row in lines))
                return cls._from_table(titles, rows)
            except (ValueError, IndexError, csv.Error) as error:
                refuse_format(text, "a file of held-out scores")
                raise InputError(f"this is not a whole file of held-out scores from gpukern train: {error}") from None

    @classmethod
    def _from_table(cls, titles: list[str], rows: list[list[str]]) -> Self:
        if titles[: len(_TITLES)] != _TITLES or len(titles) == len(_TITLES):
            raise ValueError(f"its columns must be {', '.join(_TITLES)} and the scores")
        if not rows or any(len(row) != len(titles) for row in rows):
            raise ValueError(f"it must have rows of {len(titles)} cells")
        table = np.array(rows, object)
        numbers = table[:, 3:].astype(float)
        costs, counts = np.unique(numbers[:, 0], return_counts=True)
        ranking = np.argsort(numbers[:, 0], kind="stable")
        if np.ptp(counts) or not np.isfinite(numbers).all():
            raise ValueError("each value of C must have a finite score for each record")
        records = table[ranking, :3].reshape(len(costs), -1, 3)
        if (records != records[0]).any():
            raise ValueError("each value of C must have the same records, in the same order")
        (names, labels, folds), scores = records[0].T.astype(str), numbers[ranking, 1:].reshape(*records.shape[:2], -1)
        if titles[-1] == "score":
            return cls(names.tolist(), labels.astype(float), folds, costs, None, scores)
        # A label is guarded against spreadsheets, and its title needs no guard.
        labels = np.char.lstrip(labels, "'")
        classes = [title.removeprefix("score_").lstrip("'") for title in titles[len(_TITLES) :]]
        if not set(classes) <= set(labels) or len(set(labels)) < 2:
            raise ValueError("each class must have some records, but not all")
        return cls(names.tolist(), labels, folds, costs, np.array(classes), scores)
