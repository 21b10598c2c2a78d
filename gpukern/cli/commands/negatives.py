"""gpukern negatives."""

from typing import Any

import click

from gpukern.cli.options import INPUT, OUTPUT, WIDTH, genome_option, output_option, seed_option, threads_option


@click.command()
@click.argument("peaks", type=INPUT)
@genome_option
@click.option("--width", **WIDTH)
@click.option("--ratio", type=float, default=1, help="Negatives for each peak.")
@click.option("--exclude", type=INPUT, multiple=True, metavar="BED", help="Regions to keep out of; may be repeated.")
@click.option("--unmatched", type=OUTPUT, metavar="BED", help="Write the peaks that found no match here.")
@seed_option("Another seed gives other negatives.")
@output_option("A .bed or .fa file.  [default: BED on standard output]")
@threads_option
def command(peaks: str, unmatched: str | None, output: str | None, **options: Any) -> None:
    """Draw regions that match the peaks in length, GC and repeats, to train against.

    PEAKS is BED or narrowPeak. No negative overlaps a peak, an excluded region or another negative.
    """
    from gpukern.formats import output_format
    from gpukern.genomics import matched_negatives
    from gpukern.report import counted, logger

    output_format(output, ".bed", ".fa")
    output_format(unmatched, ".bed")
    negatives = matched_negatives(peaks, **options)
    negatives.write(output)
    if unmatched:
        negatives.write_unmatched(unmatched)
    logger.info("drew %s; %s unmatched", counted(len(negatives), "negative"), counted(len(negatives.unmatched), "peak"))
