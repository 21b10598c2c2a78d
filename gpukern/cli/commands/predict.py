"""gpukern predict."""

import click

from gpukern.cli.options import INPUT, device_options, output_option, read_input, reading_options


@click.command()
@click.argument("model", type=INPUT)
@click.argument("sequences", type=INPUT)
@reading_options
@output_option()
@device_options
def command(model: str, sequences: str, output: str | None, device: str, threads: int | None) -> None:
    """Score each record with a model from gpukern train, as TSV or CSV."""
    from gpukern.formats import TABLES, separator_of, writing
    from gpukern.learn import StringModel, outputs
    from gpukern.report import logger

    loaded = StringModel.load(model)
    batch = read_input(sequences, loaded.alphabet)
    chosen = loaded.choose_device(batch, device, threads)
    with writing(output, *TABLES) as stream:
        outputs.write_scores(stream, loaded, batch, chosen, separator_of(output))
    logger.info("scored %s, on %r%s", batch.summary(), chosen, outputs.sign_note(loaded))
