"""Guessing the vectors at the boundaries so well that forward-backward can run on them at once.

That run finds each vector for itself, as the chunk beside it ends. If every guess agrees with what was found, all are
exact, by induction from the record's ends, and the two passes of `boundaries.solve` are saved. One wrong guess wastes
the run, so each warm-up is first doubled until its result no longer depends on its length.
"""

import numpy as np

from gpukern.hmm.plain.chunks import Chain
from gpukern.hmm.plain.runner import Runner
from gpukern.hmm.plain.semirings import AGREEMENT

_FIRST_SHARE = 8  # The first warm-up is the usual one over this.
_MOST_UNSETTLED = 1 / 4  # The share of the boundaries that may need more than the usual warm-up.


def settled_guesses(runner: Runner, chain: Chain) -> np.ndarray | None:
    """Scaled vectors as `boundaries.guess_vectors` gives them, on the CPU; or None if some guess stays in doubt."""
    usual, longest = runner.warm_up(chain), chain.lengths[chain.before].min()
    vectors, due = np.ones((1 + 2 * chain.boundaries, runner.graph.emitting)), np.arange(chain.boundaries)
    length, shorter = usual // _FIRST_SHARE + 1, np.full((len(due), runner.graph.emitting), np.nan)
    while len(due):
        if length > longest or (length > 2 * usual and len(due) > _MOST_UNSETTLED * chain.boundaries):
            return None
        warm_ups = chain.warm_ups(length)
        runner.forward(warm_ups.schedule(due), runner.values(vectors, warm_ups))
        due = due[~_close(vectors[1 + due], shorter)]
        length, shorter = 2 * length, vectors[1 + due]
    vectors[0] = runner.opening(chain.direction).vector
    return vectors


def agree(guesses: np.ndarray, found: np.ndarray) -> bool:
    """Whether each guess is what was found, once that is divided by its largest entry."""
    with np.errstate(invalid="ignore"):
        return bool(_close(guesses, found / found.max(axis=1, keepdims=True)).all())


def _close(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each row. A true zero differs from one that underflowed in its sign."""
    return ((np.abs(a - b) <= AGREEMENT * b) & (np.signbit(a) == np.signbit(b))).all(axis=1)
