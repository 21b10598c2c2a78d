"""Known genes to train on, and the candidates that they are."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from gpukern.errors import InputError, warn
from gpukern.formats import FilePath, display_name, read_cds
from gpukern.genomics.genes.candidates import Candidates
from gpukern.genomics.genes.codons import amino_acids
from gpukern.sequences import Sequences


class Annotation(NamedTuple):
    origin: str  # The file's name.
    rows: np.ndarray  # (start, end, whether on the reverse strand), half-open in the batch's codes.
    genetic_code: int | None


def read_annotation(path: FilePath, batch: Sequences, genetic_code: int | None = None) -> Annotation:
    """The CDS rows of the batch's records. Unless it is given, the genetic code is the one that most rows name."""
    origin, (rows, codes) = display_name(path), read_cds(path, batch)
    return Annotation(origin, rows, _genetic_code(origin, codes, genetic_code))


def _genetic_code(origin: str, named: Counter[int], asked: int | None) -> int | None:
    if not named:
        return asked
    ((code, _),) = named.most_common(1)
    code = 11 if code == 1 else code  # The standard code differs only in its start codons.
    if asked is not None:
        if asked != code:
            warn(f"{origin} has transl_table={code}, but genetic code {asked} was asked for, and is used")
        return asked
    try:
        amino_acids(code)
    except InputError as error:
        raise InputError(f"{origin} has transl_table={code}, but {error}") from None
    return code


def matching_starts(candidates: Candidates, rows: np.ndarray) -> np.ndarray:
    """The candidates that the rows describe, in the input's order. A row may leave its stop codon out."""
    contigs, reverse, left, right = candidates.spans(np.arange(len(candidates.starts)))
    keys = 2 * (np.where(reverse, right, left) + candidates.contigs.starts[contigs]) + reverse  # Start and strand.
    ranking = np.argsort(keys)
    wanted = 2 * np.where(rows[:, 2], rows[:, 1], rows[:, 0]) + rows[:, 2]
    found = ranking[np.searchsorted(keys[ranking], wanted).clip(max=len(ranking) - 1)]
    missing = (right - left)[found] - (rows[:, 1] - rows[:, 0])
    return found[(keys[found] == wanted) & ((missing == 0) | (missing == 3))]
