"""gpukern explain."""

import click

from gpukern.cli.options import INPUT, device_options, output_option, read_input, reading_options


@click.command()
@click.argument("model", type=INPUT)
@click.argument("sequences", type=INPUT, required=False)
@click.option("--effects", is_flag=True, help="The effect of every single-letter change: alternative minus reference.")
@click.option("--weights", is_flag=True, help="Every l-mer's own score: deltaSVM's table. Needs no SEQUENCES.")
@click.option("--class", "label", metavar="LABEL", help="The class to explain; needed if there are more than two.")
@reading_options
@output_option()
@device_options
def command(
    model: str, sequences: str | None, effects: bool, weights: bool, label: str | None, output: str | None,
    device: str, threads: int | None,
) -> None:  # fmt: skip
    """Explain the scores of a model from gpukern train, as TSV or CSV.

    Without an option, gives each letter's contribution; those of a record sum to its score less the intercept.
    """
    if weights == (sequences is not None) or (weights and effects):
        raise click.UsageError("Give either SEQUENCES, with or without --effects, or --weights alone.")

    from gpukern.devices import choose_device
    from gpukern.formats import TABLES, separator_of, writing
    from gpukern.learn import StringModel, outputs
    from gpukern.report import counted, logger

    loaded = outputs.one_output(StringModel.load(model), label)
    with writing(output, *TABLES) as stream:
        if sequences is None:
            chosen = choose_device(device, threads)
            rows = outputs.write_lmer_scores(stream, loaded, chosen, separator_of(output))
            done = f"weighed {counted(rows, 'l-mer')}, alphabet {loaded.alphabet}"
        else:
            batch = read_input(sequences, loaded.alphabet)
            chosen = loaded.choose_device(batch, device, threads, explaining=True)
            outputs.write_letters(stream, loaded, batch, effects, chosen, separator_of(output))
            done = f"explained {batch.summary()}"
    logger.info("%s, on %r%s", done, chosen, outputs.sign_note(loaded, label))
