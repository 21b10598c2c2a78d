"""Refusing an option that is given twice, where click would keep the last and say nothing."""

from collections import Counter

import click


def refuse_repeated_options(command: click.Command, name: str, words: list[str], parent: click.Context) -> None:
    """Check the words that follow a command's name, and those of its subcommand. Other mistakes are left to click."""
    context = click.Context(command, parent, name, resilient_parsing=True)
    _, rest, given = command.make_parser(context).parse_args(list(words))
    for option, times in Counter(given).items():
        # A flag may be repeated, unless it has an opposite.
        harmless = option.multiple or (getattr(option, "is_flag", False) and not option.secondary_opts)
        if times > 1 and not harmless:
            spellings = " / ".join(option.opts + option.secondary_opts)
            raise click.UsageError(f"{spellings} is given {times} times; give it once.", context)
    if isinstance(command, click.Group) and rest and (subcommand := command.get_command(context, rest[0])):
        refuse_repeated_options(subcommand, rest[0], rest[1:], context)
