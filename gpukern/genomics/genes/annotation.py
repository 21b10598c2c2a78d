"""Known genes to train on, and the candidates that they are."""

from typing import NamedTuple

import numpy as np

from gpukern.errors import warn
from gpukern.formats import FilePath, display_name, read_cds
from gpukern.genomics.genes.codons import amino_acids
from gpukern.genomics.genes.search import Search
from gpukern.sequences import Sequences, offsets_of, record_at


class Annotation(NamedTuple):
    origin: str  # The file's name.
    rows: np.ndarray  # (start, end, whether on the reverse strand), half-open in the batch's codes.
    genetic_code: int | None


def read_annotation(path: FilePath, batch: Sequences, genetic_code: int | None = None) -> Annotation:
    """The CDS rows of the batch's records. Unless it is given, the genetic code is the one that most rows name."""
    origin, (rows, codes) = display_name(path), read_cds(path, batch)
    named = max(codes, key=codes.__getitem__, default=genetic_code)
    if codes and named == 1:  # The standard code differs from code 11 only in its start codons.
        named = 11
    if genetic_code not in (None, named):
        warn(f"{origin} has transl_table={named}, but genetic code {genetic_code} was asked for, and is used")
    elif genetic_code is None and named is not None:
        amino_acids(named, f"{origin} has transl_table={named}, but the genetic code")
    return Annotation(origin, rows, named if genetic_code is None else genetic_code)


def matching_starts(search: Search, rows: np.ndarray) -> np.ndarray:
    """The candidates that the rows describe, in the input's order. A row may leave its stop codon out."""
    offsets = offsets_of(search.records.lengths)
    records = record_at(offsets, rows[:, 0])
    in_records = search.records.in_middle_turn(records, rows[:, 0] - offsets[records])
    starts = search.records.batch.offsets[records] + in_records
    rows = np.column_stack([starts, starts + rows[:, 1] - rows[:, 0], rows[:, 2]])[np.argsort(starts, kind="stable")]
    contigs, reverse, left, right = search.candidates.spans(np.arange(len(search.candidates.starts)))
    keys = 2 * (np.where(reverse, right, left) + search.contigs.starts[contigs]) + reverse  # Start and strand.
    ranking = np.argsort(keys)
    wanted = 2 * np.where(rows[:, 2], rows[:, 1], rows[:, 0]) + rows[:, 2]
    found = ranking[np.searchsorted(keys[ranking], wanted).clip(max=len(ranking) - 1)]
    missing = (right - left)[found] - (rows[:, 1] - rows[:, 0])
    return found[(keys[found] == wanted) & ((missing == 0) | (missing == 3))]
