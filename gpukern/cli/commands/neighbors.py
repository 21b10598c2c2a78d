"""gpukern neighbors."""

from typing import Any

import click

from gpukern.cli.kernel_options import gamma_option, kernel_options, method_option
from gpukern.cli.options import INPUT, alphabet_option, device_options, output_option, read_inputs, reading_options


@click.command()
@click.argument("sequences", type=INPUT)
@click.option("--against", type=INPUT, help="The sequences to search.  [default: the other records]")
@kernel_options
@gamma_option
@alphabet_option
@reading_options
@click.option("-n", type=click.IntRange(min=1), default=10, help="Neighbours for each record.")
@click.option(
    "--normalize/--no-normalize", default=True, help="Divide K(a, b) by sqrt(K(a, a) K(b, b)), or rank raw values."
)
@output_option()
@method_option
@device_options
def command(sequences: str, against: str | None, alphabet: str | None, output: str | None, **options: Any) -> None:
    """Find each record's best matches, as TSV or CSV, without holding the matrix."""
    from gpukern.strings import nearest_neighbors

    x, *y = read_inputs(sequences, *[] if against is None else [against], alphabet=alphabet)
    nearest_neighbors(x, y[0] if y else None, out=output or "-", **options)
