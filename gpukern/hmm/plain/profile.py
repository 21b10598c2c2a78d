"""A profile HMM from a multiple alignment.

Each match column k has a match state Mk, a silent delete state Dk and, but for the last, an insert state Ik.
The states `before` and `after` emit the flanks, so the whole profile may lie anywhere in a sequence.
Inserts and flanks emit the background.
"""

from pathlib import Path
from typing import Any

import numpy as np

from gpukern.errors import InputError, LimitError
from gpukern.formats import Alignment, FilePath, display_name, read_alignment
from gpukern.hmm.states import MAX_STATES
from gpukern.sequences import PROTEIN, Alphabet, AlphabetLike

# Parts per thousand, in the order of the alphabet, among 20,000 UniProt proteins.
_AMINO_ACIDS = (75, 16, 54, 68, 39, 66, 23, 58, 61, 96, 23, 43, 49, 40, 54, 75, 54, 65, 11, 30)
_FLANK_STAYS = 1 - 1 / 400  # A flank's mean length is that of a typical protein.

# The pseudocounts of Dirichlet priors, in units of one sequence.
_PROTEIN_PRIOR, _OTHER_PRIOR = 10.0, 1.0  # For a column's emissions, in all.
_MATCH_TO_MATCH, _MATCH_TO_INSERT, _MATCH_TO_DELETE = 4.0, 0.1, 0.1
_INDEL_CLOSES, _INDEL_EXTENDS = 0.6, 0.4  # For an insert or delete state.


def background(alphabet: Alphabet) -> np.ndarray:
    weights = np.array(_AMINO_ACIDS) if alphabet == PROTEIN else np.ones(alphabet.size)
    return weights / weights.sum()


def _normalised(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum(axis=-1, keepdims=True)


def _henikoff_weights(codes: np.ndarray, symbols: int) -> np.ndarray:
    """Henikoff's position-based weights, with a mean of 1: each column's distinct letters share one vote."""
    votes = np.full(len(codes), 1e-9)
    for column in codes.T:
        counts = np.bincount(column, minlength=symbols + 1)[:symbols]
        votes += np.append(1 / np.maximum(counts * np.count_nonzero(counts), 1), 0)[column]
    votes /= np.maximum((codes < symbols).sum(axis=1), 1)
    return votes / votes.mean()


def _match_emissions(codes: np.ndarray, weights: np.ndarray, alphabet: Alphabet) -> np.ndarray:
    """Weighted counts plus pseudocounts. For protein those go to the residues' likely replacements, by BLOSUM62."""
    counts = np.array([np.bincount(column, weights, alphabet.size + 1)[:-1] for column in codes.T])
    if alphabet != PROTEIN:
        return _normalised(counts + _OTHER_PRIOR * background(alphabet))
    half_bits = np.loadtxt(Path(__file__).with_name("blosum62.txt"))
    replacements = _normalised(background(alphabet) * 2 ** (half_bits / 2))
    return _normalised(counts + _PROTEIN_PRIOR * _normalised(counts @ replacements + 1e-6 * background(alphabet)))


def _covered(filled: np.ndarray, by_span: bool = False) -> np.ndarray:
    """The columns that each sequence says something about. A fragment's ends are missing, and not deleted.

    A fragment has residues in at most half of the columns or, `by_span`, reaches over fewer than half.
    """
    span = np.logical_or.accumulate(filled, axis=1) & np.logical_or.accumulate(filled[:, ::-1], axis=1)[:, ::-1]
    is_whole = span.mean(axis=1) >= 0.5 if by_span else filled.mean(axis=1) > 0.5
    return span | is_whole[:, None]


def _occupied(alignment: Alignment, covered: np.ndarray) -> np.ndarray:
    """hmmbuild's match columns: those with a residue in at least half of the weight of the sequences that cover them.

    The weights come from a first choice of columns, which is made without weights.
    """
    first = 2 * alignment.filled.sum(axis=0) > _covered(alignment.filled, by_span=True).sum(axis=0)
    weights = _henikoff_weights(alignment.codes[:, first], alignment.alphabet.size)
    residues, total = (np.einsum("s,sc->c", weights, cells) for cells in (alignment.filled, covered))
    return (residues > 0) & (2 * residues >= (1 - 1e-9) * total)


def _match_columns(alignment: Alignment, covered: np.ndarray, origin: str) -> np.ndarray:
    columns = np.flatnonzero(_occupied(alignment, covered) if alignment.marked is None else alignment.marked)
    if not len(columns):
        raise InputError(f"{origin}: there are no match columns: each is mostly gaps, or unmarked by #=GC RF")
    if 3 * len(columns) + 1 > MAX_STATES:
        raise LimitError(f"{origin}: a profile may have {(MAX_STATES - 1) // 3:,} match columns, not {len(columns):,}")
    return columns


def _transitions(
    present: np.ndarray, deleted: np.ndarray, inserted: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The start, transitions and end, for the states before, M1, D1, I1, M2, ..., after.

    For each sequence, the arguments say whether a match column has a residue, whether it is deleted, and how many
    residues follow it before the next.
    """
    states = 3 * present.shape[1] + 1
    match, delete, insert = (np.arange(first, states, 3) for first in (1, 2, 3))
    start, end, transitions = np.zeros(states), np.zeros(states), np.zeros((states, states))

    def connect(sources: np.ndarray, *edges: tuple[np.ndarray, np.ndarray, float]) -> None:
        """Each kind of edge has its targets, each sequence's uses of it at each column, and its pseudocount."""
        counts = np.column_stack([weights @ uses + prior for _, uses, prior in edges])
        transitions[sources[:-1, None], np.column_stack([targets for targets, _, _ in edges])] = _normalised(counts)

    # No edge joins an insertion to a deletion, so the rare steps between them are not counted.
    here, there, skips_here, skips_there = present[:, :-1], present[:, 1:], deleted[:, :-1], deleted[:, 1:]
    opens = inserted > 0
    connect(
        match,
        (match[1:], here & ~opens & there, _MATCH_TO_MATCH),
        (insert[:-1], here & opens, _MATCH_TO_INSERT),
        (delete[1:], here & ~opens & skips_there, _MATCH_TO_DELETE),
    )
    connect(insert, (match[1:], opens, _INDEL_CLOSES), (insert[:-1], inserted - opens, _INDEL_EXTENDS))
    connect(
        delete, (match[1:], skips_here & there, _INDEL_CLOSES), (delete[1:], skips_here & skips_there, _INDEL_EXTENDS)
    )
    entry = np.array([weights @ present[:, 0] + _MATCH_TO_MATCH, weights @ deleted[:, 0] + _MATCH_TO_DELETE])
    start[:3] = transitions[0, :3] = _FLANK_STAYS, *(_normalised(entry) * (1 - _FLANK_STAYS))
    transitions[-3:, -1], end[-3:] = _FLANK_STAYS, 1 - _FLANK_STAYS
    return start, transitions, end


def profile_arguments(path: FilePath, alphabet: AlphabetLike | None) -> dict[str, Any]:
    """The arguments of `HMM` for the alignment in a file."""
    alignment = read_alignment(path, alphabet)
    covered = _covered(alignment.filled)
    columns = _match_columns(alignment, covered, display_name(path))
    codes, present = alignment.codes[:, columns], alignment.filled[:, columns]
    weights = _henikoff_weights(codes, alignment.alphabet.size)
    inserted = np.diff(alignment.filled.cumsum(axis=1, dtype=np.int32)[:, columns]) - present[:, 1:]
    start, transitions, end = _transitions(present, covered[:, columns] & ~present, inserted, weights)

    names = ["before", *(f"{kind}{k + 1}" for k in range(len(columns)) for kind in "MDI")]
    names[-1] = "after"
    emissions = np.tile(background(alignment.alphabet), (len(names), 1))
    emissions[1::3] = _match_emissions(codes, weights, alignment.alphabet)
    return {
        "start": start,
        "transitions": transitions,
        "emissions": emissions,
        "alphabet": alignment.alphabet,
        "states": names,
        "end": end,
        "silent": names[2::3],
        "tied": [names[::3]],  # The flanks and the inserts.
    }
