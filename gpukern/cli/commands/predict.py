"""gpukern predict."""

from typing import Any

import click

from gpukern.cli.options import INPUT, device_options, output_option, read_input, reading_choices, reading_options


@click.command()
@click.argument("model", type=INPUT)
@click.argument("sequences", type=INPUT)
@click.option("--window", type=int, metavar="N", help="Scan: score windows of N letters along each record.")
@click.option("--step", type=int, metavar="N", help="From one window's start to the next.  [default: 1]")
@click.option(
    "--class", "label", metavar="LABEL", help="The class to scan for; a track needs it if there are over two."
)
@reading_options
@output_option("A .tsv or .csv file or, for a scan, .bedgraph or .bw.  [default: TSV on standard output]")
@device_options
def command(
    model: str, sequences: str, window: int | None, step: int | None, label: str | None, output: str | None,
    **options: Any,
) -> None:  # fmt: skip
    """Score each record, or windows along it, with a model of gpukern's or LS-GKM's."""
    is_track = (output or "").lower().removesuffix(".gz").endswith((".bw", ".bedgraph"))
    if window is None and (step is not None or label is not None or is_track):
        raise click.UsageError("--step, --class and tracks are for a scan, which needs --window.")

    from gpukern.learn import StringModel, write_scan, write_scores

    loaded = StringModel.load(model, threads=options["threads"])
    if window is None:
        write_scores(loaded, read_input(sequences, loaded.alphabet), output or "-", **options)
    else:
        step = 1 if step is None else step
        write_scan(loaded, sequences, output or "-", window, step, label=label, **options, **reading_choices())
