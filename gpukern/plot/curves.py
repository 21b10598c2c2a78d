"""ROC and precision-recall curves."""

import os
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpukern.errors import InputError
from gpukern.learn import Curve, HeldOut
from gpukern.plot.figures import COLOURS, OTHER, axes, legend

_MOST_CURVES = len(COLOURS)  # In the legend. Of more, the best are named and the rest are grey.
_HAIR = 1e-12  # A curve is read this far to each side of a jump.


def _curves(source: Any, scores: Any) -> tuple[dict[str, list[Curve]], str]:
    """The folds' curves by name, and a title."""
    if scores is None:
        found = HeldOut.load(source) if isinstance(source, str | os.PathLike) else source
        if not isinstance(found, HeldOut):
            raise InputError("give held-out scores or their file, or labels and scores")
        return found.curves(), f"{len(found.names):,} records, held out in {len(found.fold_names)} folds"
    (classes, index), scores = np.unique(source, return_inverse=True), np.asarray(scores)
    if (
        len(classes) != 2
        or scores.shape != (len(index),)
        or scores.dtype.kind not in "iuf"
        or not np.isfinite(scores).all()
    ):
        raise InputError("give labels of two classes, and a finite score for each label")
    return {"": [Curve.of(scores.astype(float), index.ravel() == 1)]}, f"{len(index):,} records"


def _mean(folds: list[Curve], value: Callable[[Curve], Any]) -> Any:
    return np.average(list(map(value, folds)), axis=0, weights=[curve.records for curve in folds])


def _draw(
    ax: Axes | None,
    curves: dict[str, list[Curve]],
    area: str,
    across: str,
    height: Callable[..., np.ndarray],
    corner: str,
) -> Axes:
    """Each name's mean height over its folds, whose area is their mean area. A lone name shows its folds too."""
    areas = {name: _mean(folds, attrgetter(area)) for name, folds in curves.items()}
    ax, best = axes(ax, 4.8, 4.8), sorted(curves, key=lambda name: -areas[name])[:_MOST_CURVES]
    colours = dict(zip([name for name in curves if name in best], COLOURS, strict=False))
    for name, folds in curves.items():
        corners = np.unique(np.concatenate([[0], *map(attrgetter(across), folds)]))
        places = (corners[:, None] + [-_HAIR, _HAIR]).ravel()
        style: dict[str, Any] = {"color": colours.get(name, OTHER), "clip_on": False}
        ax.plot(places, _mean(folds, partial(height, places)), zorder=2 + (name in colours), **style)
        for fold in folds if len(curves) == 1 < len(folds) else []:
            ax.plot(places, height(places, fold), linewidth=0.6, alpha=0.35, **style)
    names = [f"{name[:26]}{': ' * bool(name)}AUC {areas[name]:.3f}" for name in colours]
    legend(ax, names, list(colours.values()), loc=corner)
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    return ax


def _recall_at(rates: np.ndarray, curve: Curve) -> np.ndarray:
    return np.interp(rates, np.append(0, curve.false_positive_rate), np.append(0, curve.recall))


def _precision_at(recalls: np.ndarray, curve: Curve) -> np.ndarray:
    return curve.precision[np.searchsorted(curve.recall, recalls.clip(_HAIR, 1))]


def roc(source: Any, scores: Any = None, ax: Axes | None = None) -> Axes:
    """The ROC curve for each value of C and each class, as the mean over the folds.

    `source` is a `HeldOut` or its file. With `scores` it is labels, of which the one that sorts last is positive.
    """
    curves, title = _curves(source, scores)
    ax = _draw(ax, curves, "auc", "false_positive_rate", _recall_at, "lower right")
    ax.plot([0, 1], [0, 1], ":", color=OTHER, zorder=1)
    ax.set(xlabel="false positive rate", ylabel="true positive rate", title=title)
    return ax


def precision_recall(source: Any, scores: Any = None, ax: Axes | None = None) -> Axes:
    """As `roc`, for precision against recall. The dotted line is the share of positives, which guessing reaches."""
    curves, title = _curves(source, scores)
    ax = _draw(ax, curves, "pr_auc", "recall", _precision_at, "lower left")
    for share in {_mean(folds, lambda curve: curve.precision[-1]) for folds in curves.values()}:
        ax.axhline(share, linestyle=":", color=OTHER, zorder=1)
    ax.set(xlabel="recall", ylabel="precision", title=title)
    return ax
