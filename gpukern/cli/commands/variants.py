"""gpukern variants."""

from typing import Any

import click

from gpukern.cli.options import INPUT, OUTPUT, device_options, genome_option, output_option


@click.command()
@click.argument("vcf", type=INPUT)
@click.argument("models", type=INPUT, nargs=-1, required=True)
@genome_option
@click.option("--window", type=int, metavar="N", help="Compare whole scores of N letters.  [default: deltaSVM's sums]")
@click.option("--left-out", type=OUTPUT, metavar="FILE", help="List the variants that were not scored, and why.")
@output_option()
@device_options
def command(vcf: str, models: tuple[str, ...], output: str | None, **options: Any) -> None:
    """Score each ALT of a VCF file: alternative minus reference, as TSV or CSV with a column for each model.

    MODELS are gpukern's or LS-GKM's, or deltaSVM's tables.
    """
    from gpukern.learn import write_variant_effects

    write_variant_effects(models, vcf, output or "-", **options)
