"""gpukern plot: heatmap, pca, states and contributions."""

import re
from functools import partial
from typing import Any

import click

from gpukern.cli.kernel_options import kernel_options
from gpukern.cli.options import (
    INPUT,
    MODEL,
    alphabet_option,
    device_options,
    output_option,
    read_input,
    reading_options,
    state_names,
    together,
)


def _region(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)-(\d+)", text.replace(",", ""))) or not 0 < int(match[1]) <= int(match[2]):
        raise ValueError(f"{text!r} is not FIRST-LAST, counted from 1")
    return int(match[1]) - 1, int(match[2])


_picture_options = together(output_option("The picture: .png, .svg, .pdf or .jpg.", required=True), device_options)
_matrix_options = together(
    click.argument("source", type=click.Path(allow_dash=True)),
    partial(kernel_options, optional=True),
    alphabet_option,
    reading_options,
    click.option("--labels", type=INPUT, help="A label for each record, which gives its colour."),
    click.option("--sample", type=int, help="Draw this many random records."),
    click.option("--seed", type=click.IntRange(min=0), default=0, help="The same seed gives the same sample."),
    _picture_options,
)
_track_options = together(
    click.argument("model", type=MODEL),
    click.argument("sequences", type=INPUT),
    reading_options,
    click.option("--record", metavar="NAME", help="The record's name, or its number from 1.  [default: the first]"),
    click.option("--region", type=_region, metavar="FIRST-LAST", help="Draw these positions, counted from 1."),
    _picture_options,
)


def _draw_matrix(name: str, source: str, alphabet: str | None, labels: str | None, output: str, **options: Any) -> None:
    from gpukern import plot
    from gpukern.plot import read_source, saving
    from gpukern.report import counted, logger

    with saving(output):
        x, found = read_source(source, options["kernel"], partial(read_input, alphabet=alphabet), labels)
        getattr(plot, name)(x, labels=found, **{key: value for key, value in options.items() if value is not None})
    logger.info("drew %s from %s", output, counted(x.shape[0], "record"))


def _draw_track(
    name: str,
    model: Any,
    sequences: str,
    record: str | None,
    region: tuple[int, int] | None,
    output: str,
    **options: Any,
) -> None:
    from gpukern import plot
    from gpukern.plot import choose_record, saving
    from gpukern.report import logger

    with saving(output):
        batch = choose_record(read_input(sequences, model.alphabet), record, sequences)
        getattr(plot, name)(model, batch, **dict(zip(("start", "end"), region or (), strict=False)), **options)
    logger.info("drew %s from %s", output, batch.summary())


@click.group()
def command() -> None:
    """Draw matrices, states and contributions."""


@command.command()
@_matrix_options
def heatmap(**options: Any) -> None:
    """A clustered heat map of up to 500 records.

    SOURCE is a sequence file, with a kernel's options, or a square .npy or .zarr matrix.
    """
    _draw_matrix("heatmap", **options)


@command.command()
@_matrix_options
def pca(**options: Any) -> None:
    """Kernel PCA, coloured by label.

    SOURCE is a sequence file, with a kernel's options, or a square .npy or .zarr matrix.
    """
    _draw_matrix("kernel_pca", **options)


@command.command()
@click.option("--states", multiple=True, metavar="NAME,...", help="Draw these states as one.")
@_track_options
def states(model: str, states: tuple[str, ...], **options: Any) -> None:
    """An HMM's posteriors and decoded segments along one record."""
    from gpukern.hmm import load_model

    loaded = load_model(model)
    _draw_track("states", loaded, states=state_names(states, loaded) or None, **options)


@command.command()
@click.option("--class", "label", metavar="LABEL", help="The class to explain; needed if there are more than two.")
@_track_options
def contributions(model: str, label: str | None, **options: Any) -> None:
    """Each letter's contribution to a trained model's score."""
    from gpukern.learn import StringModel, outputs

    _draw_track("contributions", outputs.one_output(StringModel.load(model), label), **options)
