"""gpukern genes: the genes of bacteria and archaea as GFF3."""

from typing import Any

import click

from gpukern.cli.options import INPUT, MODEL, OUTPUT, device_options, output_option, reading_choices, reading_options


@click.command()
@click.argument("contigs", type=INPUT)
@click.option("--meta", is_flag=True, help="For a mixture of organisms: built-in parameters, chosen for each contig.")
@click.option("--circular/--linear", default=None, help="The topology of all records.  [default: GenBank's, or linear]")
@click.option(
    "--table",
    type=int,
    help="The genetic code: 11, 4, 15 or 25.  [default: that of --model or --annotation, or what suits CONTIGS]",
)
@click.option("--model", type=MODEL, default="standard", help="standard or textbook, to train one; or a saved model.")
@click.option("--annotation", type=INPUT, help="Train on the CDS of this GFF3 or GenBank file.")
@click.option("--save-model", type=OUTPUT, help="Write the trained model here, for --model.")
@click.option("--proteins", type=OUTPUT, help="Write the translations here, as FASTA.")
@click.option("--nucleotides", type=OUTPUT, help="Write the genes' letters here, as FASTA.")
@reading_options
@output_option()
@device_options
def command(contigs: str, output: str | None, **options: Any) -> None:
    """Find the genes of bacteria and archaea, and write them as GFF3.

    Without --meta or a saved --model, CONTIGS are those of one organism, and a model trains itself on them.
    """
    from gpukern.genomics import GeneFiles, write_genes
    from gpukern.report import logger

    files = GeneFiles(output or "-", *map(options.pop, ("proteins", "nucleotides", "save_model")))
    logger.info("found %s", write_genes(contigs, files, **options, **reading_choices()))
