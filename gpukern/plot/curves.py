"""ROC and precision-recall curves."""

import os
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpukern.errors import InputError
from gpukern.learn import Curve, HeldOut
from gpukern.plot.figures import COLOURS, OTHER, axes, legend

_MOST_CURVES = len(COLOURS)  # In the legend. Of more, the best are named and the rest are grey.


def _curves(source: Any, scores: Any) -> tuple[dict[str, Curve], str]:
    """The curves by name, and a title."""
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
    return {"": Curve.of(scores.astype(float), index.ravel() == 1)}, f"{len(index):,} records"


def _draw(ax: Axes | None, lines: dict[str, tuple[float, Any, Any]], corner: str, **style: Any) -> Axes:
    """Each line is its area and its points."""
    ax, best = axes(ax, 4.8, 4.8), sorted(lines, key=lambda name: -lines[name][0])[:_MOST_CURVES]
    colours = dict(zip([name for name in lines if name in best], COLOURS, strict=False))
    for name, (_, across, up) in lines.items():
        ax.plot(across, up, color=colours.get(name, OTHER), zorder=2 + (name in colours), clip_on=False, **style)
    names = [f"{name[:26]}{': ' * bool(name)}AUC {lines[name][0]:.3f}" for name in colours]
    legend(ax, names, list(colours.values()), loc=corner)
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    return ax


def roc(source: Any, scores: Any = None, ax: Axes | None = None) -> Axes:
    """The ROC curve of all folds together, for each value of C and each class.

    `source` is a `HeldOut` or its file. With `scores` it is labels, of which the one that sorts last is positive.
    """
    curves, title = _curves(source, scores)
    lines = {name: (c.auc, np.append(0, c.false_positive_rate), np.append(0, c.recall)) for name, c in curves.items()}
    ax = _draw(ax, lines, "lower right")
    ax.plot([0, 1], [0, 1], ":", color=OTHER, zorder=1)
    ax.set(xlabel="false positive rate", ylabel="true positive rate", title=title)
    return ax


def precision_recall(source: Any, scores: Any = None, ax: Axes | None = None) -> Axes:
    """As `roc`, for precision against recall. The dotted line is the share of positives, which guessing reaches."""
    curves, title = _curves(source, scores)
    lines = {
        name: (c.pr_auc, np.append(0, c.recall), np.append(c.precision[0], c.precision)) for name, c in curves.items()
    }
    ax = _draw(ax, lines, "lower left", drawstyle="steps-pre")
    for share in {curve.precision[-1] for curve in curves.values()}:
        ax.axhline(share, linestyle=":", color=OTHER, zorder=1)
    ax.set(xlabel="recall", ylabel="precision", title=title)
    return ax
