"""The command line. Each module of `commands/` holds one command, as `command`.

They import the library only when they run, so that --help stays quick.
"""

import importlib
import logging
import os
import pkgutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from gpukern.cli import commands
from gpukern.cli.repeats import refuse_repeated_options
from gpukern.errors import GpukernError, GpukernWarning


@contextmanager
def _messages_on_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("gpukern"), logging.StreamHandler(sys.stderr)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", GpukernWarning)
            warnings.showwarning = lambda message, *_, **__: logger.warning("Warning: %s", message)
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return importlib.import_module(f"{commands.__name__}.{cmd_name}").command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        if name and command and not ctx.resilient_parsing:
            refuse_repeated_options(command, name, words, ctx)
        return name, command, words

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _messages_on_stderr():
                return super().invoke(ctx)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the last flush complains.
            ctx.exit(141)  # What a shell reports for a closed pipe.
        except (GpukernError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException(f"out of memory. {error}") from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="gpukern")
def main() -> None:
    """Exact string-kernel matrices and batched hidden Markov models, on CUDA and the CPU."""
