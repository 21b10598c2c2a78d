"""Arguments and options that several commands share."""

import logging
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

INPUT = click.Path(dir_okay=False, allow_dash=True)


def together(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _set_verbose(context: click.Context, parameter: click.Parameter, verbose: bool) -> None:
    if verbose:
        logging.getLogger("gpukern").setLevel(logging.DEBUG)


def output_option(help: str = "Write here, not to standard output.", required: bool = False) -> Decorator:
    return click.option("-o", "--output", type=click.Path(allow_dash=True), required=required, help=help)


alphabet_option = click.option(
    "--alphabet", help="dna, protein or the letters themselves.  [default: chosen from the input]"
)

device_options = together(
    click.option("--device", default="auto", help="auto, cpu, cuda, cuda:1, cuda:0,1 or cuda:all."),
    click.option("--threads", type=click.IntRange(min=1), help="CPU threads.  [default: all usable cores]"),
    click.option(
        "-v",
        "--verbose",
        is_flag=True,
        expose_value=False,
        callback=_set_verbose,
        help="Say what was chosen.",
    ),
)


def state_names(options: tuple[str, ...], model: Any) -> list[str]:
    """The states that --states names, each time given one or several with commas between them."""
    return [name for text in options for name in ([text] if text in model.states else text.split(","))]
