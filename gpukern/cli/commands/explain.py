"""gpukern explain."""

from typing import Any

import click

from gpukern.cli.options import INPUT, device_options, output_option, read_input, reading_options

class_option = click.option(
    "--class", "label", metavar="LABEL", help="The class to explain; needed if there are more than two."
)


@click.command()
@click.argument("model", type=INPUT)
@click.argument("sequences", type=INPUT, required=False)
@click.option("--effects", is_flag=True, help="The effect of every single-letter change: alternative minus reference.")
@click.option("--weights", is_flag=True, help="Every l-mer's own score: deltaSVM's table. Needs no SEQUENCES.")
@class_option
@reading_options
@output_option()
@device_options
def command(
    model: str, sequences: str | None, effects: bool, weights: bool, output: str | None, **options: Any
) -> None:
    """Explain the scores of a model from gpukern train, as TSV or CSV.

    Without an option, gives each letter's contribution; those of a record sum to its score less the intercept.
    """
    if weights == (sequences is not None) or (weights and effects):
        raise click.UsageError("Give either SEQUENCES, with or without --effects, or --weights alone.")

    from gpukern.learn import StringModel, write_letters, write_lmer_scores

    loaded = StringModel.load(model)
    if sequences is None:
        write_lmer_scores(loaded, output or "-", **options)
    else:
        write_letters(loaded, read_input(sequences, loaded.alphabet), output or "-", effects=effects, **options)
