"""Pictures along one sequence: an HMM's states, and a trained model's contributions and effects."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.font_manager import FontProperties
from matplotlib.patches import PathPatch
from matplotlib.textpath import TextPath
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D, Bbox, BboxTransform

from gpukern.checks import whole_number
from gpukern.devices import DeviceLike
from gpukern.errors import InputError
from gpukern.hmm import Model, originals_of, state_indices, with_copies
from gpukern.plot.figures import COLOURS, OTHER, axes, legend, plain
from gpukern.sequences import DNA, Batch, Sequences, Tracks, as_sequences

_BINS = 1500  # The most columns of a track.
_LOGO_LETTERS = 400  # The most that are drawn as letters.
_NO_GROUP = "#EEEEEE"  # The states without a colour.
_MANY_COLOURS = colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)]).tolist()  # The dark ones first.
_BASE_COLOURS = ["#009E73", "#0072B2", "#E69F00", "#D55E00"]


def _one_record(sequence: Any, batch_of: Callable[[Any], Any], start: int, end: int | None) -> tuple[Any, slice]:
    batch = batch_of(sequence if isinstance(sequence, Sequences | Tracks) else [sequence])
    if len(batch) != 1 or not (length := int(batch.offsets[-1])):
        raise InputError(f"a picture is of one sequence that is not empty, such as seqs[0]; this is {batch!r}")
    bins = getattr(batch, "bins", None)
    reach = length if bins is None else int(bins.ends.max())
    start = whole_number("start", start, 0, reach - 1)
    end = reach if end is None else min(reach, whole_number("end", end, start + 1))
    first, last = (start, end) if bins is None else bins.rows_before(np.zeros(2, int), np.array([start, end])).tolist()
    if first == last:
        raise InputError(f"{batch.label(0)} has no bin with its middle from {start + 1:,} to {end:,}")
    return batch, slice(first, last)


def _bin_edges(span: slice) -> np.ndarray:
    return np.unique(np.linspace(span.start, span.stop, _BINS + 1).astype(np.int64))


def _places(batch: Batch, edges: np.ndarray) -> np.ndarray:
    """Where edges between rows lie on the axis. It counts letters or bases from 1, each centred on its number."""
    if (bins := getattr(batch, "bins", None)) is None:
        return edges + 0.5
    starts, ends = bins.spans(np.zeros(len(edges) - 1, int), edges[:-1], edges[1:])
    return np.append(starts, ends[-1]) + 0.5


def _along(ax: Axes, batch: Batch, span: slice, ylabel: str) -> Axes:
    """Label the axes."""
    ax.set(xlim=_places(batch, np.array([span.start, span.stop])), xlabel="position", ylabel=ylabel)
    ax.set_title(plain(batch.names[0]) if batch.given_names else "", loc="left")
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    return ax


def _groups(model: Model, states: Sequence[str | int] | None, path: np.ndarray) -> dict[str, list[int]]:
    """The states that each colour stands for, by its name in the legend."""
    originals = originals_of(model.states, model.tied)
    if states is not None:
        name = ", ".join(model.states[state] for state in state_indices("states", states, model.states))
        return {name: np.flatnonzero(with_copies(states, model.states, originals)).tolist()}
    distinct = np.unique(originals)
    use = np.bincount(originals, np.bincount(path, minlength=len(originals)))[distinct]
    most_used = np.sort(distinct[np.argsort(-use, kind="stable")[: len(_MANY_COLOURS)]])
    return {model.states[state]: np.flatnonzero(originals == state).tolist() for state in most_used}


def states(
    model: Model, sequence: Any, states: Sequence[str | int] | None = None, start: int = 0, end: int | None = None,
    ax: Axes | None = None, device: DeviceLike = "auto", threads: int | None = None,
) -> Axes:  # fmt: skip
    """The states' posterior probabilities along `sequence[start:end]`, under the Viterbi path's segments.

    Both are given the whole sequence, and gaps are left white. With `states`, those are drawn as one. Otherwise the
    20 that the path uses most get a colour, each with its copies. Where positions outnumber the picture's columns,
    a column shows their mean. For bins of a genome, `start`, `end` and the axis count its bases.
    """
    batch, span = _one_record(sequence, model.batch_of, start, end)
    decoding, edges = model.viterbi(batch, device=device, threads=threads), _bin_edges(span)
    if not len(decoding.paths[0]):
        raise InputError(f"the model cannot emit {batch.label(0)}")
    path, outside = decoding.paths[0], ~decoding.gaps.mask(batch.offsets)
    groups = _groups(model, states, path[span][outside[span]])
    filled = np.add.reduceat(outside[: span.stop], edges[:-1], dtype=float)

    def means(values: np.ndarray) -> np.ndarray:
        """In each column, over the positions outside gaps."""
        return np.add.reduceat((values * outside)[: span.stop], edges[:-1], dtype=float) / np.maximum(filled, 1)

    posteriors = [means(model.posterior(batch, group, device=device, threads=threads)[0]) for group in groups.values()]
    on_path = np.transpose([means(np.isin(path, group)) for group in groups.values()])
    if states is not None:
        on_path = np.ceil(on_path)  # A short segment in a long sequence stays visible.
    # The posteriors are stacked areas, under a band that mixes the colours of the Viterbi path in each column.
    ax, places = axes(ax, 10, 3), _places(batch, edges)
    colours = (COLOURS if len(groups) <= len(COLOURS) else _MANY_COLOURS)[: len(groups)]
    steps = np.pad([filled > 0, *posteriors], [(0, 0), (0, 1)], "edge")
    ax.fill_between(places, steps[0], color=_NO_GROUP, step="post", linewidth=0)
    ax.stackplot(places, steps[1:], colors=colours, step="post", linewidth=0)
    band = on_path @ np.array(list(map(to_rgb, colours))) + (1 - on_path.sum(1, keepdims=True)) * to_rgb(_NO_GROUP)
    band[filled == 0] = to_rgb("white")
    ax.pcolormesh(places, [1.07, 1.17], band.clip(0, 1)[None], rasterized=True)
    ax.set_ylim(0, 1.17)
    ax.set_yticks([0, 0.5, 1, 1.12], ["0", "0.5", "1", "Viterbi"])
    ax.spines["left"].set_bounds(0, 1)
    legend(ax, list(groups), colours, ncols=1 + (len(groups) > 10))
    return _along(ax, batch, span, "posterior probability")


def _one_class(model: Any) -> Any:
    """The StringModel of an estimator or of itself."""
    model = getattr(model, "model_", model)
    if len(model.intercepts) > 1:
        raise InputError("the model has more than two classes: draw one, as model.for_class(label)")
    return model


def contributions(
    model: Any, sequence: Any, start: int = 0, end: int | None = None,
    ax: Axes | None = None, device: DeviceLike = "auto", threads: int | None = None,
) -> Axes:  # fmt: skip
    """Each letter's share of a fitted estimator's or a StringModel's score, along `sequence[start:end]`.

    Up to 400 letters are drawn as letters of that height. More are drawn as the range within each column.
    """
    model = _one_class(model)
    batch, span = _one_record(sequence, partial(as_sequences, alphabet=model.alphabet), start, end)
    heights = model.contributions(batch, device=device, threads=threads)[0]
    ax = axes(ax, 12, 2.6)
    if span.stop - span.start <= _LOGO_LETTERS and model.alphabet.letters:
        _draw_letters(ax, batch, span, heights)
    else:
        edges = _bin_edges(span)
        for extreme, colour in (np.maximum, COLOURS[0]), (np.minimum, COLOURS[5]):
            furthest = extreme(extreme.reduceat(heights[: span.stop], edges[:-1]), 0)
            ax.stairs(furthest, edges + 0.5, fill=True, color=colour)
    ax.axhline(0, color="black", linewidth=0.5)
    ax.autoscale_view()
    ax.set_title(f"score {model.scores(batch, device=device, threads=threads)[0]:.3f}", loc="right")
    return _along(ax, batch, span, "contribution")


def mutagenesis(
    model: Any, sequence: Any, start: int = 0, end: int | None = None,
    ax: Axes | None = None, device: DeviceLike = "auto", threads: int | None = None,
) -> Axes:  # fmt: skip
    """The change in the score from every single substitution in `sequence[start:end]`, as letters × positions.

    For up to 400 positions, a dot marks the letter that is there. Where positions outnumber the picture's columns, a
    column shows their largest change.
    """
    model = _one_class(model)
    batch, span = _one_record(sequence, partial(as_sequences, alphabet=model.alphabet), start, end)
    effects, edges = model.letter_effects(batch, device=device, threads=threads)[0], _bin_edges(span)
    highest, lowest = (extreme.reduceat(effects[: span.stop], edges[:-1]).T for extreme in (np.maximum, np.minimum))
    shown, size = np.where(highest > -lowest, highest, lowest), model.alphabet.size
    ax, limit = axes(ax, 12, min(1.3 + 0.22 * size, 12)), np.abs(shown).max() or 1
    mesh = ax.pcolormesh(edges + 0.5, np.arange(size + 1) - 0.5, shown, cmap="RdBu_r", vmin=-limit, vmax=limit)
    ax.figure.colorbar(mesh, ax=ax, label="change in score", aspect=12, pad=0.01)
    if span.stop - span.start <= _LOGO_LETTERS:
        known = span.start + np.flatnonzero(batch.codes[span] < size)
        ax.scatter(known + 1, batch.codes[known], s=3, c="#555555", linewidths=0)
    if model.alphabet.letters:
        ax.set_yticks(range(size), map(plain, model.alphabet.letters))
    ax.set_ylim(size - 0.5, -0.5)
    ax.set_title(f"score {model.scores(batch, device=device, threads=threads)[0]:.3f}", loc="right")
    return _along(ax, batch, span, "new letter")


def _draw_letters(ax: Axes, batch: Sequences, span: slice, heights: np.ndarray) -> None:
    font, size = FontProperties(family="DejaVu Sans", weight="bold"), batch.alphabet.size
    colours = _BASE_COLOURS if batch.alphabet == DNA else (COLOURS[:6] * size)[:size]
    for position in range(span.start, span.stop):
        code, height = batch.codes[position], heights[position]
        shape = TextPath((0, 0), plain(batch.alphabet.decode(code[None])), prop=font)
        box = Bbox([[position + 0.55, min(height, 0)], [position + 1.45, max(height, 0)]])
        placed = Affine2D(BboxTransform(shape.get_extents(), box).get_matrix()).transform_path(shape)
        ax.add_artist(PathPatch(placed, color=[*colours, OTHER][code], linewidth=0))
        ax.update_datalim(box.get_points())
