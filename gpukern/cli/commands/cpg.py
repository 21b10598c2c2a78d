"""gpukern cpg: CpG islands as BED."""

from typing import Any

import click

from gpukern.cli.options import INPUT, MODEL, device_options, output_option, read_input, reading_options


@click.command()
@click.argument("genome", type=INPUT)
@click.option("--keep-repeats", is_flag=True, help="Search lower-case (soft-masked) letters too.")
@click.option("--min-length", type=click.IntRange(min=2), default=200, help="The shortest island to report.")
@click.option("--model", type=MODEL, default="semi-cpg", help='A model of DNA with a state named "island".')
@reading_options
@output_option()
@device_options
def command(genome: str, output: str | None, **options: Any) -> None:
    """Find CpG islands, and write them as BED.

    The columns are the record, start, end, CpG count, 1,000 × the posterior, strand (.), length, GC content,
    observed/expected CpG and the posterior.
    """
    from gpukern.formats import output_format
    from gpukern.genomics import find_cpg_islands
    from gpukern.report import logger

    output_format(output, ".bed")
    batch = read_input(genome, "dna")
    islands = find_cpg_islands(batch, **options)
    islands.write_bed(output)
    skipped = f"skipped {islands.skipped:,} masked or unknown letters"
    logger.info("found %s in %s, on %s; %s", islands.summary(), batch.summary(), islands.device, skipped)
