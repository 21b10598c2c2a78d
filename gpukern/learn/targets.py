"""Labels, as the losses that the solver minimises and the measure by which held-out scores are judged."""

import contextlib
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpukern.checks import whole_number
from gpukern.errors import InputError, warn
from gpukern.learn.solver import Loss
from gpukern.report import counted
from gpukern.sequences import Sequences


def real_number(name: str, value: object, zero: bool = False) -> float:
    """`value` as a positive float, or one that may also be zero."""
    if isinstance(value, numbers.Real) and 0 <= float(value) < 1e100 and (zero or value != 0):
        return float(value)
    raise InputError(f"{name} must be a finite number {'of at least' if zero else 'above'} 0, not {value!r}")


def _one_each(what: str, values: Any, n: int, as_numbers: bool = False) -> np.ndarray:
    # NumPy would make a list with strings all strings, and a missing value the class "nan".
    array = np.asarray(values, None if hasattr(values, "dtype") else object)
    if array.shape not in ((n,), (n, 1)):
        found = counted(len(array), "value") if array.ndim == 1 else f"the shape {array.shape}"
        raise InputError(f"the {what} must be one for each of {counted(n, 'record')}, not {found}")
    if array.dtype.kind not in ("biuf" if as_numbers else "biufU"):
        items = array.ravel().tolist()
        words = not as_numbers and any(issubclass(kind, str) for kind in set(map(type, items)))
        wanted = str if words else (int, float, np.integer, np.floating, np.bool_)
        if odd := [record for record, item in enumerate(items) if not isinstance(item, wanted)]:
            raise InputError(
                f"the {what} must be {'numbers' if as_numbers else 'all numbers or all strings'}, but record "
                f"{odd[0] + 1} has {items[odd[0]]!r}"
            )
        array = np.array(items)
    if array.dtype.kind == "f" and not (usable := np.abs(array) < np.float64(1e100)).all():
        raise InputError(
            f"the {what} must be finite, but record {usable.argmin() + 1} has {array.flat[usable.argmin()]}"
        )
    return array.ravel().astype(float) if as_numbers else array.ravel()


def _costs(cost: float, sample_weight: Any, n: int) -> np.ndarray:
    weights = np.ones(n) if sample_weight is None else _one_each("sample weights", sample_weight, n, True)
    if (weights < 0).any() or not weights.any():
        raise InputError("the sample weights must not be negative, nor all zero")
    return real_number("C", cost) * weights


def class_index(classes: np.ndarray | None, label: object) -> int:
    """The place of a class, given as itself or as text. A number may be spelled in any way, such as +1 or 1.0."""
    if classes is None:
        raise InputError(f"there is no class {label!r}: the model predicts numbers")
    names = list(map(str, classes.tolist()))
    if str(label) in names:
        return names.index(str(label))
    with contextlib.suppress(ValueError):
        return classes.tolist().index(float(str(label)))
    raise InputError(f"there is no class {label!r}: the classes are {', '.join(names)}")


def join_examples(positives: Sequences, negatives: Sequences) -> tuple[Sequences, np.ndarray]:
    """One batch, with the label 1 for each positive and 0 for each negative."""
    codes = np.concatenate([positives.codes, negatives.codes])
    offsets = np.concatenate([positives.offsets, negatives.offsets[1:] + len(positives.codes)])
    batch = Sequences(codes, offsets, positives.alphabet, positives.names + negatives.names)
    return batch, np.repeat([1, 0], [len(positives), len(negatives)])


def area_under_roc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive outscores a negative; a tie counts half."""
    negatives = np.sort(scores[~positive])
    beaten = np.searchsorted(negatives, scores[positive]) + np.searchsorted(negatives, scores[positive], "right")
    return float(beaten.mean() / (2 * len(negatives)))


@dataclass(frozen=True)
class Targets:
    """What to learn: numbers, or for each record the index of one of `classes`."""

    values: np.ndarray
    costs: np.ndarray
    classes: np.ndarray | None = None
    epsilon: float = 0.0

    @classmethod
    def of_numbers(cls, labels: Any, n: int, cost: float, epsilon: float, sample_weight: Any = None) -> "Targets":
        values, epsilon = _one_each("labels", labels, n, True), real_number("epsilon", epsilon, zero=True)
        if 0 < np.ptp(values) <= 2 * epsilon:
            warn(
                f"the labels span only {np.ptp(values):g}, and errors up to epsilon = {epsilon:g} cost nothing, so "
                "the model is a constant; lower epsilon"
            )
        return cls(values, _costs(cost, sample_weight, n), None, epsilon)

    @classmethod
    def of_classes(
        cls, labels: Any, n: int, cost: float, class_weight: Any = None, sample_weight: Any = None
    ) -> "Targets":
        classes, values = np.unique(_one_each("labels", labels, n), return_inverse=True)
        if (classes.dtype.kind == "f" and (classes % 1).any()) or len(classes) > max(20, n // 2):
            raise InputError(
                f"the labels have {len(classes):,} distinct values, such as {classes[0].item()!r}, and do not look "
                "like classes; to predict numbers, use --regression, or KernelRegressor in Python"
            )
        costs = _costs(cost, sample_weight, n)
        if isinstance(class_weight, str) and class_weight == "balanced":
            totals = np.bincount(values, costs)
            costs *= totals.mean() / np.where(totals > 0, totals, 1)[values]
        elif isinstance(class_weight, Mapping):
            strangers = [label for label in class_weight if label not in classes.tolist()]
            # With a weight for every class, the others are no slips: a fold may lack a rare class.
            if strangers and len(class_weight) - len(strangers) < len(classes):
                raise InputError(f"class_weight names {strangers[0]!r}, which is not among the labels")
            weights = [real_number("a class weight", class_weight.get(c, 1), True) for c in classes.tolist()]
            costs *= np.array(weights)[values]
        elif class_weight is not None:
            raise InputError(f'class_weight must be None, "balanced" or a dict, not {class_weight!r}')
        if len(classes) < 2:
            raise InputError(f"every label is {classes[0].item()!r}; training needs two classes or more")
        if not (totals := np.bincount(values, costs)).all():
            raise InputError(f"every record of the class {classes[totals.argmin()].item()!r} has a weight of 0")
        return cls(values, costs, classes)

    def with_positive(self, label: object) -> "Targets":
        """The same two classes, in the order that gives this one the positive scores."""
        index = class_index(self.classes, label)
        if self.classes is None or len(self.classes) != 2:
            raise InputError("only one of two classes can be the positive one; with more, each has a score of its own")
        return self if index == 1 else replace(self, values=1 - self.values, classes=self.classes[::-1])

    def __str__(self) -> str:
        if self.classes is None:
            return f"labels from {self.values.min():g} to {self.values.max():g}"
        sizes = [f"{n:,} of class {label}" for label, n in zip(self.classes, np.bincount(self.values), strict=True)]
        if len(sizes) == 2:
            return f"{', '.join(sizes)}; the positive class is {self.classes[1]}"
        return ", ".join(sizes) if len(sizes) <= 5 else f"{len(sizes)} classes"

    @property
    def scored_classes(self) -> range:
        """Each class is set against the rest; of two, the second is enough."""
        return range(1) if self.classes is None else range(len(self.classes) == 2, len(self.classes))

    @property
    def measure(self) -> str:
        return "correlation" if self.classes is None else "auc"

    def loss(self, scored_class: int, used: np.ndarray | bool = True) -> Loss:
        costs = self.costs * used
        if self.classes is None:
            return Loss(self.values, -costs, costs, self.epsilon)
        positive = self.values == scored_class
        return Loss(np.where(positive, 1.0, -1.0), -costs * ~positive, costs * positive)

    def folds(self, count: int, seed: int) -> np.ndarray:
        """A fold for each record, with each class spread evenly."""
        groups = np.zeros(len(self.values), np.int64) if self.classes is None else self.values
        most = int(np.bincount(groups).min()) // (2 if self.classes is None else 1)
        if whole_number("the number of folds", count, 2) > most:
            need = "two records" if self.classes is None else "a record of every class"
            raise InputError(f"each of {count} folds needs {need}, but there are enough for only {most}")
        order = np.random.default_rng(seed).permutation(len(groups))
        folds = np.empty(len(groups), np.int64)
        folds[order[np.argsort(groups[order], kind="stable")]] = np.arange(len(groups)) % count
        return folds

    def judge(self, scored_class: int, scores: np.ndarray, records: np.ndarray) -> float:
        scores, values = scores[records], self.values[records]
        if self.classes is not None:
            return area_under_roc(scores, values == scored_class)
        return float(np.corrcoef(scores, values)[0, 1]) if np.ptp(scores) and np.ptp(values) else math.nan
