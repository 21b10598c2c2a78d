"""gpukern neighbors."""

from typing import Any

import click

from gpukern.cli.kernel_options import kernel_options
from gpukern.cli.options import INPUT, alphabet_option, device_options, output_option, read_inputs, reading_options


@click.command()
@click.argument("sequences", type=INPUT)
@click.option("--against", type=INPUT, help="The sequences to search.  [default: the other records]")
@kernel_options
@alphabet_option
@reading_options
@click.option("-n", type=click.IntRange(min=1), default=10, help="Neighbours for each record.")
@click.option(
    "--normalize/--no-normalize", default=True, help="Divide K(a, b) by sqrt(K(a, a) K(b, b)), or rank raw values."
)
@output_option()
@click.option("--method", default="auto", help="auto, trie, table or planes; all give the same values.")
@device_options
def command(sequences: str, against: str | None, alphabet: str | None, n: int, output: str | None, **job: Any) -> None:
    """Find each record's best matches, as TSV or CSV, without holding the matrix."""
    from gpukern.formats import TABLES, separator_of, writing
    from gpukern.report import counted, logger
    from gpukern.strings import MatrixJob, Neighbors, write_neighbors

    x, *y = read_inputs(sequences, *[] if against is None else [against], alphabet=alphabet)
    with writing(output, *TABLES) as stream:
        prepared = MatrixJob.prepare(x, y[0] if y else None, Neighbors(n), **job)
        index, value = prepared.run()
        write_neighbors(stream, x, y[0] if y else x, index, value, separator_of(output))
    logger.info("found %s each %s", counted(index.shape[1], "neighbour"), prepared.summary())
