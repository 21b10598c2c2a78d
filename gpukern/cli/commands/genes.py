"""gpukern genes: the genes of a bacterium or archaeon as GFF3."""

from typing import Any

import click

from gpukern.cli.options import INPUT, MODEL, OUTPUT, device_options, output_option, read_input, reading_options


@click.command()
@click.argument("genome", type=INPUT)
@click.option(
    "--table",
    type=int,
    help="The genetic code: 11, 4, 15 or 25.  [default: that of --model or --annotation, or the one that suits GENOME]",
)
@click.option("--model", type=MODEL, default="standard", help="standard or textbook, to train one; or a saved model.")
@click.option("--annotation", type=INPUT, help="Train on the CDS rows of this GFF3.")
@click.option("--save-model", type=OUTPUT, help="Write the trained model here, for --model.")
@click.option("--proteins", type=OUTPUT, help="Write the translations here, as FASTA.")
@reading_options
@output_option()
@device_options
def command(genome: str, save_model: str | None, proteins: str | None, output: str | None, **options: Any) -> None:
    """Find the genes of a bacterium or archaeon, and write them as GFF3.

    GENOME holds the contigs of one organism. The model trains itself on them, unless one is given.
    """
    from gpukern.formats import output_format
    from gpukern.genomics import find_genes
    from gpukern.report import logger

    if [output or "-", proteins, save_model].count("-") > 1:
        raise click.UsageError("-o, --proteins and --save-model each need a file of their own")
    for path, suffix in (output, ".gff"), (proteins, ".fa"), (save_model, ".json"):
        output_format(path, suffix)
    batch = read_input(genome, "dna")
    genes = find_genes(batch, **options)
    if save_model:
        genes.model.save(save_model)
    if proteins:
        genes.write_proteins(proteins)
    genes.write_gff(output)
    logger.info("found %s in %s, on %s", genes.summary(), batch.summary(), genes.device)
