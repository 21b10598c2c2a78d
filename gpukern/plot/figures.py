"""What the pictures share: axes, colours, legends, users' text and saving."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from gpukern.errors import InputError
from gpukern.formats import writing

# Okabe and Ito's palette, which suits colour-blind readers. Grey is for whatever else there is.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000"]
OTHER = "#BBBBBB"


def axes(ax: Axes | None, width: float, height: float) -> Axes:
    ax = ax or plt.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(text: object, most: int = 40) -> str:
    """A user's text, short and on one line, which Matplotlib will not read as mathematics."""
    shown = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return (shown if len(shown) <= most else shown[: most - 1] + "…").replace("$", r"\$")


def legend(ax: Axes, names: Sequence[object], colours: Sequence[Any], **place: Any) -> None:
    handles = [Patch(color=colour) for colour in colours]
    place = place if "loc" in place else {"loc": "upper left", "bbox_to_anchor": (1, 1), **place}
    texts = ax.legend(handles, ["."] * len(handles), frameon=False, **place).get_texts()
    for text, name in zip(texts, names, strict=True):
        text.set_text(plain(name))  # Set afterwards, because a legend drops names that start with "_".


def class_colours(labels: np.ndarray) -> tuple[list[str], list[Any], list[str]]:
    """Each label's colour, and the legend's names and colours. The rarest classes share grey."""
    classes, inverse, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    shown = np.sort(np.argsort(-sizes, kind="stable")[: len(COLOURS)])
    colours, rare = np.full(len(classes), OTHER), len(classes) > len(shown)
    colours[shown] = COLOURS[: len(shown)]
    return colours[inverse].tolist(), [*classes[shown], *["other"] * rare], [*colours[shown], *[OTHER] * rare]


@contextmanager
def saving(path: str) -> Iterator[None]:
    """Write the figure that the block draws, without a screen. The path is checked first."""
    form = Path(path).suffix.lower().lstrip(".")
    if form not in ("png", "svg", "pdf", "jpg", "jpeg"):
        raise InputError(f"{path}: a picture's name must end in .png, .svg, .pdf or .jpg")
    matplotlib.use("agg")
    with writing(path, ".png", ".svg", ".pdf", ".jpg") as stream:
        try:
            yield
            plt.savefig(stream, format=form, dpi=150)
        finally:
            plt.close()
