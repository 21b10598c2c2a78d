"""A profile HMM from a multiple alignment.

Each match column k has a match state Mk, a silent delete state Dk and, but for the last, an insert state Ik.
The states `before` and `after` emit the flanks, so the whole profile may lie anywhere in a sequence.
Inserts and flanks emit the background.
"""

from typing import Any

import numpy as np

from gpukern.errors import InputError, LimitError
from gpukern.files import FilePath, display_name
from gpukern.hmm.alignments import Alignment, read_alignment
from gpukern.hmm.parameters import MAX_STATES
from gpukern.sequences import PROTEIN, Alphabet, AlphabetLike

# Parts per thousand, in the order of the alphabet, among 20,000 UniProt proteins.
_AMINO_ACIDS = (75, 16, 54, 68, 39, 66, 23, 58, 61, 96, 23, 43, 49, 40, 54, 75, 54, 65, 11, 30)
_FLANK_STAYS = 1 - 1 / 400  # About as long as a protein.

# Pseudocounts, in sequences.
_PROTEIN_PRIOR, _OTHER_PRIOR = 10.0, 1.0
_FROM_MATCH = (4.0, 0.1, 0.1)  # To match, insert and delete.
_FROM_GAP = (0.6, 0.4)  # To match, and on in the insertion or deletion.


def background(alphabet: Alphabet) -> np.ndarray:
    weights = np.array(_AMINO_ACIDS) if alphabet == PROTEIN else np.ones(alphabet.size)
    return weights / weights.sum()


def _normalised(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum(axis=-1, keepdims=True)


def _sequence_weights(codes: np.ndarray, symbols: int) -> np.ndarray:
    """Position-based weights, with a mean of 1: each column's distinct letters share one vote."""
    votes = np.full(len(codes), 1e-9)
    for column in codes.T:
        counts = np.bincount(column, minlength=symbols + 1)[:symbols]
        votes += np.append(1 / np.maximum(counts * np.count_nonzero(counts), 1), 0)[column]
    votes /= np.maximum((codes < symbols).sum(axis=1), 1)
    return votes / votes.mean()


def _match_emissions(codes: np.ndarray, weights: np.ndarray, alphabet: Alphabet) -> np.ndarray:
    """Weighted counts, plus pseudocounts, which for protein go to likely replacements by BLOSUM62."""
    counts = np.array([np.bincount(column, weights, alphabet.size + 1)[:-1] for column in codes.T])
    if alphabet != PROTEIN:
        return _normalised(counts + _OTHER_PRIOR * background(alphabet))
    from Bio.Align import substitution_matrices  # Slow to import.

    half_bits = np.array(substitution_matrices.load("BLOSUM62").select(alphabet.letters))
    replacements = _normalised(background(alphabet) * 2 ** (half_bits / 2))
    return _normalised(counts + _PROTEIN_PRIOR * _normalised(counts @ replacements + 1e-6 * background(alphabet)))


def _match_columns(alignment: Alignment, origin: str) -> np.ndarray:
    """Those that the file marks, or else those in which at least half of the sequences have a residue."""
    columns = np.flatnonzero(alignment.filled.mean(axis=0) >= 0.5 if alignment.marked is None else alignment.marked)
    if not len(columns):
        raise InputError(f"{origin}: there are no match columns: each is mostly gaps, or unmarked by #=GC RF")
    if 3 * len(columns) + 1 > MAX_STATES:
        raise LimitError(f"{origin}: a profile may have {(MAX_STATES - 1) // 3:,} match columns, not {len(columns):,}")
    return columns


def profile_arguments(path: FilePath, alphabet: AlphabetLike | None) -> dict[str, Any]:
    """The arguments of `HMM` for the alignment in a file."""
    alignment = read_alignment(path, alphabet)
    columns = _match_columns(alignment, display_name(path))
    codes, present = alignment.codes[:, columns], alignment.filled[:, columns]
    weights = _sequence_weights(codes, alignment.alphabet.size)
    inserted = np.diff(alignment.filled.cumsum(axis=1, dtype=np.int32)[:, columns]) - present[:, 1:]

    names = ["before", *(f"{kind}{k + 1}" for k in range(len(columns)) for kind in "MDI")]
    names[-1] = "after"
    match, delete, insert = (np.arange(first, len(names), 3) for first in (1, 2, 3))
    start, end, transitions = np.zeros(len(names)), np.zeros(len(names)), np.zeros((len(names), len(names)))

    def connect(
        sources: np.ndarray, targets: list[np.ndarray], uses: list[np.ndarray], prior: tuple[float, ...]
    ) -> None:
        counts = np.column_stack([weights @ used for used in uses]) + prior
        transitions[sources[:-1, None], np.column_stack(targets)] = _normalised(counts)

    # No edge joins an insertion to a deletion, so the rare steps between them are not counted.
    here, there, opens = present[:, :-1], present[:, 1:], inserted > 0
    from_match = [here & ~opens & there, here & opens, here & ~opens & ~there]
    connect(match, [match[1:], insert[:-1], delete[1:]], from_match, _FROM_MATCH)
    connect(insert, [match[1:], insert[:-1]], [opens, inserted - opens], _FROM_GAP)
    connect(delete, [match[1:], delete[1:]], [~here & there, ~here & ~there], _FROM_GAP)
    entry = _normalised(np.array([weights @ present[:, 0], weights @ ~present[:, 0]]) + _FROM_MATCH[::2])
    start[:3] = transitions[0, :3] = _FLANK_STAYS, *(entry * (1 - _FLANK_STAYS))
    transitions[-3:, -1], end[-3:] = _FLANK_STAYS, 1 - _FLANK_STAYS

    emissions = np.tile(background(alignment.alphabet), (len(names), 1))
    emissions[match] = _match_emissions(codes, weights, alignment.alphabet)
    return {
        "start": start,
        "transitions": transitions,
        "emissions": emissions,
        "alphabet": alignment.alphabet,
        "states": names,
        "end": end,
        "silent": delete.tolist(),
        "tied": [[0, *insert.tolist()]],
    }
