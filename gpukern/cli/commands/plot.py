"""gpukern plot: one command for each picture."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import click

from gpukern.cli.commands.explain import class_option
from gpukern.cli.kernel_options import gamma_option, kernel_options
from gpukern.cli.options import (
    INPUT,
    MODEL,
    alphabet_option,
    device_options,
    output_option,
    read_input,
    reading_options,
    seed_option,
    state_names,
    states_option,
    together,
)


def _region(text: str) -> dict[str, int]:
    if not (match := re.fullmatch(r"(\d+)-(\d+)", text.replace(",", ""))) or not 0 < int(match[1]) <= int(match[2]):
        raise ValueError(f"{text!r} is not FIRST-LAST, counted from 1")
    return {"start": int(match[1]) - 1, "end": int(match[2])}


_SOURCE = "SOURCE is a sequence file, with a kernel's options, or a square .npy or .zarr matrix."
_picture_option = output_option("The picture: .png, .svg, .pdf or .jpg.", required=True)
_picture_options = together(_picture_option, device_options)
_matrix_options = together(
    click.argument("source", type=click.Path(allow_dash=True)),
    partial(kernel_options, optional=True),
    gamma_option,
    alphabet_option,
    reading_options,
    click.option("--labels", type=INPUT, help="A label for each record, which gives its colour."),
    click.option("--sample", type=int, help="Draw this many random records."),
    seed_option("The same seed gives the same sample."),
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
    from gpukern import plot, read_labels
    from gpukern.report import counted, logger

    with plot.saving(output):
        if (options["kernel"] is None) != (Path(source).suffix.lower() in (".npy", ".zarr")):
            raise click.ClickException(
                "give a sequence file with a kernel's options, such as -k 8 -m 1, or a .npy or .zarr without"
            )
        if options["kernel"] is None:
            x, found = plot.read_matrix(source, labels)
        else:
            x = read_input(source, alphabet)
            found = None if labels is None else read_labels(labels, x)
        getattr(plot, name)(x, labels=found, **{key: value for key, value in options.items() if value is not None})
    logger.info("drew %s from %s", output, counted(x.shape[0], "record"))


def _draw_track(
    name: str, model: Any, sequences: str, record: str | None, region: dict[str, int] | None, output: str,
    **options: Any,
) -> None:  # fmt: skip
    from gpukern import plot
    from gpukern.formats import naming_errors
    from gpukern.hmm import read_records
    from gpukern.report import logger

    with plot.saving(output):
        batch = read_input(sequences, model.alphabet) if model.alphabet else read_records([sequences], model)
        with naming_errors(sequences):
            batch = plot.choose_record(batch, record) if record else batch[:1]
        getattr(plot, name)(model, batch, **(region or {}), **options)
    logger.info("drew %s from %s", output, batch.summary())


def _draw_explanation(name: str, model: str, label: str | None, **options: Any) -> None:
    from gpukern.learn import StringModel

    _draw_track(name, StringModel.load(model, threads=options["threads"]).for_class(label), **options)


def _draw_curves(name: str, held_out: str, output: str) -> None:
    from gpukern import plot
    from gpukern.report import logger

    with plot.saving(output):
        title = getattr(plot, name)(held_out).get_title()
    logger.info("drew %s from %s", output, title)


@click.group()
def command() -> None:
    """Draw matrices, states, explanations and curves."""


@command.command(epilog=_SOURCE)
@_matrix_options
def heatmap(**options: Any) -> None:
    """A clustered heat map of up to 500 records."""
    _draw_matrix("heatmap", **options)


@command.command(epilog=_SOURCE)
@_matrix_options
def pca(**options: Any) -> None:
    """Kernel PCA, coloured by label."""
    _draw_matrix("kernel_pca", **options)


@command.command()
@states_option("Draw these states as one.")
@_track_options
def states(model: str, states: tuple[str, ...], **options: Any) -> None:
    """An HMM's posteriors and decoded segments along one record."""
    from gpukern.hmm import load_model

    loaded = load_model(model)
    _draw_track("states", loaded, states=state_names(states, loaded), **options)


@command.command()
@class_option
@_track_options
def contributions(**options: Any) -> None:
    """Each letter's contribution to a trained model's score."""
    _draw_explanation("contributions", **options)


@command.command()
@class_option
@_track_options
def mutagenesis(**options: Any) -> None:
    """A map of the effect of every single substitution."""
    _draw_explanation("mutagenesis", **options)


@command.command()
@click.argument("held_out", type=INPUT)
@_picture_option
def roc(**options: Any) -> None:
    """ROC curves, from the file of train --held-out."""
    _draw_curves("roc", **options)


@command.command()
@click.argument("held_out", type=INPUT)
@_picture_option
def pr(**options: Any) -> None:
    """Precision-recall curves, from the file of train --held-out."""
    _draw_curves("precision_recall", **options)
