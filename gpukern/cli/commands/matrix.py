"""gpukern matrix."""

from typing import Any

import click

from gpukern.cli.kernel_options import gamma_option, kernel_options, method_option
from gpukern.cli.options import INPUT, alphabet_option, device_options, output_option, read_inputs, reading_options


@click.command()
@click.argument("sequences", type=INPUT)
@click.option("--against", type=INPUT, help="The columns' sequences.  [default: those of the rows]")
@kernel_options
@gamma_option
@alphabet_option
@reading_options
@click.option("--normalize", is_flag=True, help="Divide K(a, b) by sqrt(K(a, a) K(b, b)).")
@click.option(
    "--dtype",
    type=click.Choice(["int32", "int64", "float32", "float64"]),
    help="[default: int64 if the values are whole numbers, else float64]",
)
@output_option("A .npy, .zarr, .tsv, .csv, .libsvm or .txt file; text may end in .gz, .bz2, .xz or .zst.")
@click.option("--labels", type=INPUT, help="A label for each row; writes LIBSVM's precomputed format.")
@method_option
@click.option("--scheduler", metavar="ADDRESS", help="Compute a .zarr output on this Dask cluster.")
@device_options
def command(
    sequences: str, against: str | None, alphabet: str | None, output: str | None, labels: str | None,
    scheduler: str | None, **options: Any,
) -> None:  # fmt: skip
    """Compute a string-kernel matrix.

    SEQUENCES is FASTA, FASTQ, a table or one sequence per line. Without -o, the values go to standard output, a line
    for each record. If a .npy or .zarr job is interrupted, the same command carries on from where it stopped.
    """
    from gpukern.formats import read_labels
    from gpukern.jobs import choose_output, describe
    from gpukern.report import logger
    from gpukern.strings import MatrixJob

    x, *y = read_inputs(sequences, *[] if against is None else [against], alphabet=alphabet)
    target = choose_output(output or "-", None if labels is None else read_labels(labels, x), scheduler, reopen=False)
    job = MatrixJob.prepare(x, y[0] if y else None, target, **options)
    job.run()
    logger.info("wrote a %s %s", describe(job.matrix.shape, job.matrix.dtype), job.summary())
