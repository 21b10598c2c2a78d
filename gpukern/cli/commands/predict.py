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
    from gpukern.learn import StringModel, write_scores

    loaded = StringModel.load(model)
    write_scores(loaded, read_input(sequences, loaded.alphabet), output or "-", device=device, threads=threads)
