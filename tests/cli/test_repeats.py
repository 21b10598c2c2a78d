"""An option that is given twice."""

import click
import pytest

from gpukern.cli import main


def options_of(command, words=()):
    if isinstance(command, click.Group):
        for name in command.list_commands(context := click.Context(command)):
            yield from options_of(command.get_command(context, name), (*words, name))
    else:
        yield from ((words, option) for option in command.params if isinstance(option, click.Option))


def test_no_command_keeps_just_the_last_value(cli):
    single = [(words, option) for words, option in options_of(main) if not option.is_flag and not option.multiple]
    assert len(single) > 100
    for words, option in single:
        result = cli(*words, option.opts[0], 1, option.opts[-1], 2)
        assert result.exit_code == 2 and f"{option.opts[-1]} is given 2 times" in result.stderr, (words, option)


@pytest.mark.parametrize("words", ["-C 0.1 -C 1", "-C0.1 -C1", "--folds=2 --folds 3", "--normalize --no-normalize"])
def test_every_spelling_counts(cli, words):
    assert "is given 2 times; give it once" in cli("train", "a.fa", "b.fa", "-k", 3, "-o", "m", *words.split()).stderr


def test_flags_and_lists_may_be_repeated(cli):
    result = cli("hmm", "posterior", "cpg", "-", "-v", "-v", "--states", "A+", "--states", "C+", input=">a\nACGT\n")
    assert result.exit_code == 0, result.stderr
