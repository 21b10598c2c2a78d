"""Counting an island model from known islands."""

import numpy as np

from gpukern.checks import whole_number
from gpukern.errors import InputError
from gpukern.formats import FilePath, display_name
from gpukern.genomics.contigs import Contigs
from gpukern.hmm import Geometric, SemiHMM, Smoothed, read_labels
from gpukern.sequences import DNA, Ragged, Sequences, gather_spans

BACKGROUND, ISLAND = STATES = "background", "island"
_TABLE_WIDTH = 256  # Island lengths are close to geometric from here on, and a wider table only costs time.
_MAX_ORDER = 8


def train(batch: Sequences, contigs: Contigs, annotation: FilePath, order: int) -> SemiHMM:
    """Two Markov chains and their lengths, from the batch's contigs and a BED file of its islands."""
    labels, records = read_labels(annotation, batch, STATES, BACKGROUND), contigs.as_records(batch)
    paths = gather_spans(labels.values, contigs.starts, contigs.lengths)
    if paths.all() or not paths.any():
        raise InputError(
            f"{display_name(annotation)}: its islands cover {'all' if paths.any() else 'none'} of the letters that are "
            "searched, and training needs both islands and background"
        )
    flat = np.full((2, 4**order, 4) if whole_number("order", order, 0, _MAX_ORDER) else (2, 4), 0.25)
    durations = [Geometric(10_000), Smoothed.of([10, 100, 1000, 10_000], width=_TABLE_WIDTH)]
    untrained = SemiHMM([0.5, 0.5], [[0, 1], [1, 0]], flat, durations, DNA, order, STATES)
    return untrained.fit(records, Ragged(paths, records.offsets), pseudocount=1, device="cpu")
