"""Arguments and options that several commands share."""

import logging
import os
import stat
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from gpukern.sequences import AlphabetLike, Sequences

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class _File(click.Path):
    """A path. An output must differ from the command's other files, which writing it would destroy."""

    def __init__(self, written: bool, dir_okay: bool = True) -> None:
        super().__init__(dir_okay=dir_okay, allow_dash=True)
        self.written = written

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if not value:
            self.fail("the path is empty", param, ctx)
        if value == "-" and not self.written and ctx.meta.setdefault("stdin", param) is not param:
            self.fail("standard input can stand for only one file", param, ctx)
        if (identity := self._identity(value)) is not None:
            first = ctx.meta.setdefault("files", {}).setdefault(identity, param)
            if first is not param and (self.written or first.type.written):
                shown = "standard input" if value == "-" else value
                self.fail(f"{shown} is {first.get_error_hint(ctx)} too; an output needs its own file", param, ctx)
        return super().convert(value, param, ctx)

    def _identity(self, path: str) -> object:
        """A value that all the names of one file share, and "-" if it is redirected from it. None for a pipe."""
        if self.written and (path == "-" or not os.path.exists(path)):
            return None if path == "-" else os.path.realpath(path)
        try:
            status = os.fstat(sys.stdin.fileno()) if path == "-" else os.stat(path)
        except (OSError, ValueError, AttributeError):  # No such file, or standard input is closed or replaced.
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        # Some network drives give every file the number 0.
        return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


INPUT, OUTPUT = _File(written=False, dir_okay=False), _File(written=True)
MODEL = _File(written=False)  # A file, or the name of a built-in model, which a folder may have too.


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
    return click.option("-o", "--output", type=OUTPUT, required=required, help=help)


alphabet_option = click.option(
    "--alphabet", help="dna, protein or the letters themselves.  [default: chosen from the input]"
)


def _keep(context: click.Context, parameter: click.Parameter, value: Any) -> None:
    context.meta.setdefault("reading", {})[str(parameter.name).removeprefix("reading_")] = value


def reading_option(name: str, **settings: Any) -> Decorator:
    """The command never sees such an option: `read_inputs` passes it to the reader."""
    return click.option(
        f"--{name}", f"reading_{name.replace('-', '_')}", expose_value=False, callback=_keep, **settings
    )


WIDTH: dict[str, Any] = {
    "type": click.IntRange(min=1),
    "metavar": "N",
    "help": "Take N letters around each region's summit, or its middle.  [default: the regions as they are]",
}
reading_options = together(
    reading_option("column", metavar="TITLE", help="A table's column of sequences: its title, or its number from 1."),
    reading_option("genome", type=INPUT, help="FASTA or 2bit, from which to read the regions of BED or narrowPeak."),
    reading_option("width", **WIDTH),
)
genome_option = click.option("--genome", type=INPUT, required=True, help="FASTA, plain or compressed, or 2bit.")


def reading_choices() -> dict[str, Any]:
    """What the command's `reading_options` say, as keywords of `read_sequences`."""
    return click.get_current_context().meta["reading"]


def read_inputs(*paths: str, alphabet: "AlphabetLike | None" = None) -> "list[Sequences]":
    """A command's sequence files over one alphabet, read as its `reading_options` say."""
    from gpukern.formats import read_together

    return read_together(*paths, alphabet=alphabet, **reading_choices())


def read_input(path: str, alphabet: "AlphabetLike | None" = None) -> "Sequences":
    return read_inputs(path, alphabet=alphabet)[0]


threads_option = click.option("--threads", type=int, metavar="N", help="CPU threads.  [default: all usable cores]")
device_options = together(
    click.option("--device", default="auto", help="auto, cpu, cuda, cuda:1, cuda:0,1 or cuda:all."),
    threads_option,
    click.option(
        "-v", "--verbose", is_flag=True, expose_value=False, callback=_set_verbose, help="Say what was chosen."
    ),
)


def seed_option(help: str) -> Decorator:
    return click.option("--seed", type=click.IntRange(min=0), default=0, help=help)


def states_option(help: str) -> Decorator:
    return click.option("--states", multiple=True, metavar="NAME,...", help=help)


def state_names(given: tuple[str, ...], model: Any) -> list[str] | None:
    """What --states names: one state each time, or several with commas between them. None if it is not given."""
    return [name for text in given for name in ([text] if text in model.states else text.split(","))] or None
