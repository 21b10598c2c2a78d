"""gpukern cpg: CpG islands as BED."""

from typing import Any

import click

from gpukern.cli.options import INPUT, MODEL, OUTPUT, device_options, output_option, read_input, reading_options


@click.command()
@click.argument("genome", type=INPUT)
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    default=0.7,
    metavar="P",
    help="The posterior that an island's letters must pass. A lower one finds more islands.",
)
@click.option("--keep-repeats", is_flag=True, help="Search lower-case (soft-masked) letters too.")
@click.option("--min-length", type=click.IntRange(min=2), default=200, help="The shortest island to report.")
@click.option("--model", type=MODEL, default="semi-cpg", help='A model of DNA with a state named "island".')
@click.option("--annotation", type=INPUT, help="Train a model on this BED file of GENOME's islands.")
@click.option("--order", default=2, help="The order of the Markov chains that --annotation trains.")
@click.option("--save-model", type=OUTPUT, help="Write the model here, for --model.")
@reading_options
@output_option("Write here, not to standard output: BED, or a table if it ends in .tsv or .csv.")
@device_options
def command(genome: str, save_model: str | None, output: str | None, **options: Any) -> None:
    """Find CpG islands, and write them as BED6.

    An island is named by its number of CpGs, and scored by 1,000 × its posterior. A table has its GC content and
    observed/expected CpG too.
    """
    from gpukern.formats import TABLES, output_format
    from gpukern.genomics import find_cpg_islands
    from gpukern.report import logger

    if save_model == (output or "-"):
        raise click.UsageError("-o and --save-model each need a file of their own")
    output_format(output, ".bed", *TABLES)
    output_format(save_model, ".json")
    batch = read_input(genome, "dna")
    islands = find_cpg_islands(batch, **options)
    if save_model:
        islands.model.save(save_model)
    islands.write(output)
    skipped = f"skipped {islands.skipped:,} masked or unknown letters"
    logger.info("found %s in %s, on %s; %s", islands.summary(), batch.summary(), islands.device, skipped)
