"""Labelled records, the losses that the solver minimises for them, and their folds."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpukern.checks import LARGEST, real_number, whole_number
from gpukern.errors import InputError, warn
from gpukern.learn.solver import Loss
from gpukern.report import counted
from gpukern.sequences import Sequences, SequencesLike, as_sequences, in_record_order

EPSILON = 0.1
_FEW_CLASSES = 20  # More than this are taken for numbers, if most records would have a class of their own.


def _one_each(what: str, values: Any, batch: Sequences, as_numbers: bool = False) -> np.ndarray:
    """An array with a number or a string for each record, in their order."""
    values, n = in_record_order(values, batch), len(batch)
    if n == 0:
        raise InputError("there are no sequences")
    # Left to itself, NumPy turns a list that holds any string into strings, so a missing value would be a class.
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
    if array.dtype.kind == "f" and not (usable := np.abs(array) < np.float64(LARGEST)).all():
        raise InputError(f"the {what} must be finite, but record {usable.argmin() + 1} has {array[~usable][0]}")
    return array.ravel().astype(float) if as_numbers else array.ravel()


def _costs(cost: float, sample_weight: Any, batch: Sequences) -> np.ndarray:
    weights = np.ones(len(batch)) if sample_weight is None else _one_each("sample weights", sample_weight, batch, True)
    if (weights < 0).any() or not weights.any():
        raise InputError("the sample weights must not be negative, nor all zero")
    return real_number("C", cost, above=True) * weights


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


@dataclass(frozen=True)
class Examples:
    """Records with what to learn of them: numbers, or for each the index of one of `classes`."""

    batch: Sequences
    values: np.ndarray
    costs: np.ndarray  # Of an error on each record.
    classes: np.ndarray | None = None
    epsilon: float = 0.0

    @classmethod
    def of_numbers(
        cls, sequences: SequencesLike, labels: Any, C: float = 1.0, epsilon: float = EPSILON, sample_weight: Any = None
    ) -> Self:
        """For regression. The arguments are those of `KernelRegressor`."""
        batch = as_sequences(sequences)
        values, epsilon = _one_each("labels", labels, batch, True), real_number("epsilon", epsilon)
        if 0 < np.ptp(values) <= 2 * epsilon:
            warn(
                f"the labels span only {np.ptp(values):g}, and errors up to epsilon = {epsilon:g} cost nothing, so "
                "the model is a constant; lower epsilon"
            )
        return cls(batch, values, _costs(C, sample_weight, batch), None, epsilon)

    @classmethod
    def of_classes(
        cls, sequences: SequencesLike, labels: Any, C: float = 1.0, class_weight: Any = None, sample_weight: Any = None
    ) -> Self:
        """For classification. The arguments are those of `KernelClassifier`."""
        batch = as_sequences(sequences)
        classes, values = np.unique(_one_each("labels", labels, batch), return_inverse=True)
        if (classes.dtype.kind == "f" and (classes % 1).any()) or len(classes) > max(_FEW_CLASSES, len(batch) // 2):
            raise InputError(
                f"the labels have {len(classes):,} distinct values, such as {classes[0].item()!r}, and do not look "
                "like classes; to predict numbers, use --regression, or KernelRegressor in Python"
            )
        costs = _costs(C, sample_weight, batch)
        if isinstance(class_weight, str) and class_weight == "balanced":
            totals = np.bincount(values, costs)
            costs *= totals.mean() / np.where(totals > 0, totals, 1)[values]
        elif isinstance(class_weight, Mapping):
            strangers = [label for label in class_weight if label not in classes.tolist()]
            # If every class has a weight, further ones are no mistake: a fold may lack a rare class.
            if strangers and len(class_weight) - len(strangers) < len(classes):
                raise InputError(f"class_weight names {strangers[0]!r}, which is not among the labels")
            weights = [real_number("a class weight", class_weight.get(c, 1)) for c in classes.tolist()]
            costs *= np.array(weights)[values]
        elif class_weight is not None:
            raise InputError(f'class_weight must be None, "balanced" or a dict, not {class_weight!r}')
        if len(classes) < 2:
            raise InputError(f"every label is {classes[0].item()!r}; training needs two classes or more")
        if not (totals := np.bincount(values, costs)).all():
            raise InputError(f"every record of the class {classes[totals.argmin()].item()!r} has a weight of 0")
        return cls(batch, values, costs, classes)

    def with_positive(self, label: object = None, weight: float | None = None) -> Self:
        """The same two classes, in the order that gives `label` the positive scores. `weight` multiplies its costs."""
        index = 1 if label is None else class_index(self.classes, label)
        if self.classes is None or len(self.classes) != 2:
            raise InputError("only one of two classes can be the positive one; with more, each has a score of its own")
        factor = 1 if weight is None else real_number("the positive class's weight", weight, above=True)
        values, classes = (self.values, self.classes) if index == 1 else (1 - self.values, self.classes[::-1])
        return replace(self, values=values, classes=classes, costs=self.costs * np.where(values, factor, 1))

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

    def loss(self, scored_class: int, used: np.ndarray | bool = True) -> Loss:
        """The hinge loss of one class against the rest, or the ε-insensitive loss, on the `used` records."""
        costs = self.costs * used
        if self.classes is None:
            return Loss(self.values, -costs, costs, self.epsilon)
        positive = self.values == scored_class
        return Loss(np.where(positive, 1.0, -1.0), -costs * ~positive, costs * positive)

    def folds(self, count: int, seed: int = 0, groups: Any = None) -> np.ndarray:
        """A fold from 1 to `count` for each record, with each class spread evenly.

        `groups` has a number or a name for each record, such as its chromosome. A group is then kept in one fold.
        """
        count, rng = whole_number("the number of folds", count, 2), np.random.default_rng(seed)
        labels = np.zeros(len(self.values)) if self.classes is None else self.classes[self.values]
        _, strata, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        if groups is not None:
            members = np.unique(_one_each("groups", groups, self.batch), return_inverse=True)[1]
            shares = np.zeros((members.max() + 1, len(sizes)))
            np.add.at(shares, (members, strata), 1 / sizes[strata])
            return 1 + _packed(shares, count, rng)[members]
        if count > (most := sizes.min() // (2 if self.classes is None else 1)):
            need = "two records" if self.classes is None else "a record of every class"
            raise InputError(f"each of {count} folds needs {need}, but there are enough for only {most}")
        shuffled, folds = rng.permutation(len(strata)), np.empty(len(strata), np.int64)
        folds[shuffled[np.argsort(strata[shuffled], kind="stable")]] = 1 + np.arange(len(strata)) % count
        return folds

    def checked_folds(self, folds: Any) -> np.ndarray:
        """A number or a name for each record, such that the records outside any one fold can be trained on."""
        folds = _one_each("folds", folds, self.batch)
        for index, label in enumerate([None] if self.classes is None else self.classes.tolist()):
            own = np.unique(folds[(self.costs > 0) & (label is None or self.values == index)]).tolist()
            if len(own) == 1:
                whose = "" if label is None else f" of the class {label!r}"
                raise InputError(f"every record{whose} is in the fold {own[0]!r}, which leaves none to train on")
        return folds


def _packed(shares: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A fold for each group, by its share of each class. The largest go first, where their classes lack most."""
    if len(shares) < count:
        raise InputError(
            f"each of {count} folds needs a group, but there {'is' if len(shares) == 1 else 'are'} only {len(shares)}"
        )
    shuffled, loads = rng.permutation(len(shares)), np.zeros((count, shares.shape[1]))
    folds = np.empty(len(shares), np.int64)
    for rank, group in enumerate(shuffled[np.argsort(-shares.sum(axis=1)[shuffled], kind="stable")]):
        folds[group] = rank if rank < count else (loads @ shares[group]).argmin()
        loads[folds[group]] += shares[group]
    return folds
