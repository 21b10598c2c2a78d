"""gpukern search: HMMER's profiles against proteins."""

from typing import Any

import click

from gpukern.cli.options import INPUT, OUTPUT, device_options, output_option


def _cutoffs_option(name: str, kind: str) -> Any:
    return click.option(name, kind, is_flag=True, help=f"Report down to each profile's {kind} cut-offs.")


@click.command()
@click.argument("profiles", type=INPUT)
@click.argument("proteins", type=INPUT)
@click.option("-E", "evalue", type=float, default=10.0, metavar="X", help="Report hits up to this E-value.")
@click.option("--domE", "domain_evalue", type=float, default=10.0, metavar="X", help="And domains up to this one.")
@click.option("-T", "score", type=float, metavar="X", help="Report hits down to this score in bits, instead.")
@click.option("--domT", "domain_score", type=float, metavar="X", help="And domains down to this one.")
@_cutoffs_option("--cut_ga", "gathering")
@_cutoffs_option("--cut_tc", "trusted")
@_cutoffs_option("--cut_nc", "noise")
@click.option(
    "-Z", "z", type=float, metavar="N", help="Give E-values as for N proteins.  [default: as many as there are]"
)
@click.option("--domZ", "domain_z", type=float, metavar="N", help="And domains' as for N hits.  [default: likewise]")
@click.option("--max", "unfiltered", is_flag=True, help="Use no filters. This is far slower, and takes no GPU.")
@click.option("--column", metavar="TITLE", help="A table's column of sequences: its title, or its number from 1.")
@click.option("--tblout", type=OUTPUT, help="Write HMMER's table of hits here.")
@click.option("--domtblout", type=OUTPUT, help="Write HMMER's table of domains here.")
@output_option("Write the TSV or CSV here.  [default: standard output, unless a HMMER table goes there]")
@device_options
def command(
    profiles: str, proteins: str, output: str | None, tblout: str | None, domtblout: str | None, **options: Any
) -> None:
    """Find the proteins that each profile matches, as hmmsearch does, and write a row for each domain.

    PROFILES is a HMMER3 file or an alignment.
    """
    from gpukern.homology import Hits, search
    from gpukern.report import logger

    cutoffs = [kind for kind in ("gathering", "trusted", "noise") if options.pop(kind)]
    if len(cutoffs) > 1:
        raise click.UsageError("give only one of --cut_ga, --cut_tc and --cut_nc")
    if [output, tblout, domtblout].count("-") > 1:
        raise click.UsageError("only one of -o, --tblout and --domtblout can be standard output")
    output = output or (None if "-" in (tblout, domtblout) else "-")
    Hits.check_outputs(output, tblout, domtblout)
    hits = search(
        profiles, proteins, cutoffs=next(iter(cutoffs), None), filters=not options.pop("unfiltered"), **options
    )
    for path, write in (tblout, hits.write_tblout), (domtblout, hits.write_domtblout), (output, hits.write_table):
        if path:
            write(path)
    logger.info("found %s, on %s", hits.summary(), hits.device)
