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
@click.option("--hypothetical", is_flag=True, help="The contribution that each letter would have at each position.")
@click.option(
    "--modisco", metavar="PREFIX", help="Write PREFIX.onehot.npz and PREFIX.hypothetical.npz, for TF-MoDISco."
)
@click.option("--weights", is_flag=True, help="Every l-mer's own score: deltaSVM's table. Needs no SEQUENCES.")
@class_option
@reading_options
@output_option()
@device_options
def command(
    model: str, sequences: str | None, effects: bool, hypothetical: bool, modisco: str | None, weights: bool,
    output: str | None, **options: Any,
) -> None:  # fmt: skip
    """Explain the scores of a model from gpukern train or LS-GKM, as TSV or CSV.

    Without an option, gives each letter's contribution; those of a record sum to its score less the intercept.
    """
    if weights == (sequences is not None) or effects + hypothetical + (modisco is not None) + weights > 1:
        raise click.UsageError(
            "Give either SEQUENCES, with at most one of --effects, --hypothetical and --modisco, or --weights alone."
        )
    if modisco is not None and (output or not modisco):
        raise click.UsageError("--modisco takes the start of its two files' names, in place of -o.")

    from gpukern.learn import StringModel, write_letters, write_lmer_scores, write_modisco

    loaded = StringModel.load(model, threads=options["threads"])
    if sequences is None:
        write_lmer_scores(loaded, output or "-", **options)
    elif modisco:
        write_modisco(loaded, read_input(sequences, loaded.alphabet), modisco, **options)
    else:
        what = "letter_effects" if effects else "hypothetical" if hypothetical else "contributions"
        write_letters(loaded, read_input(sequences, loaded.alphabet), output or "-", what, **options)
