"""Train the CpG-island model on a genome and a BED file of its islands.

    python scripts/train_cpg.py GENOME ISLANDS.bed -o model.json
    gpukern cpg OTHER_GENOME --model model.json

The built-in model, gpukern/hmm/semi/cpg.json, comes from the first 1.5 Mb of hg19's soft-masked chromosome 19
and UCSC's cpgIslandExt track there.
"""

import sys
from pathlib import Path

import click
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from gpukern import GpukernError, read_sequences
from gpukern.devices import CpuDevice
from gpukern.genomics.contigs import contigs_of, without_repeats
from gpukern.genomics.cpg import ISLAND, LEAST_GAP
from gpukern.hmm import read_labels
from gpukern.hmm.data import Data
from gpukern.hmm.parameters import Prior
from gpukern.hmm.semi import Geometric, SemiHMM, Smoothed
from gpukern.hmm.training import from_labels
from gpukern.sequences import DNA, Ragged, Sequences, gather_spans

STATES = ("background", ISLAND)
TABLE_WIDTH = 256  # Island lengths are close to geometric from here on, and a wider table only costs time.


def train(genome: Sequences, labels: Ragged, order: int = 2, keep_repeats: bool = False) -> SemiHMM:
    """Count on the same contigs that the finder would decode."""
    searched = genome if keep_repeats else without_repeats(genome)
    contigs = contigs_of(searched, LEAST_GAP, shortest=200)
    batch, paths = contigs.as_records(searched), gather_spans(labels.values, contigs.starts, contigs.lengths)
    flat = np.full((2, 4**order, 4) if order else (2, 4), 0.25)
    durations = [Geometric(10_000), Smoothed.of([10, 100, 1000, 10_000], width=TABLE_WIDTH)]
    untrained = SemiHMM([0.5, 0.5], [[0, 1], [1, 0]], flat, durations, DNA, order, STATES)
    # The finder bridges shorter runs of masked letters, so their labels count.
    data = Data(batch, order, CpuDevice(), least_gap=LEAST_GAP)
    return from_labels(untrained, data, Ragged(paths, batch.offsets), Prior(untrained, pseudocount=1.0))


@click.command(help=__doc__)
@click.argument("genome")
@click.argument("islands")
@click.option("-o", "--output", required=True, help="The model file to write.")
@click.option("--order", default=2, show_default=True, help="The order of both Markov chains.")
@click.option("--keep-repeats", is_flag=True, help="Train on lower-case letters too.")
def main(genome: str, islands: str, output: str, order: int, keep_repeats: bool) -> None:
    try:
        sequences = read_sequences(genome, DNA)
        labels = read_labels(islands, sequences, STATES, background=STATES[0])
        train(sequences, labels, order, keep_repeats).save(output)
    except GpukernError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
