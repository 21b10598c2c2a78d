"""The vectors at the boundaries for a model with flanks, such as a profile, in a few runs of each chunk.

A pass starts in one flank, goes through the other states, and gathers in the last flank, which it never leaves. That
one remembers the whole record, so no warm-up can guess it. The other states soon forget all but their common scale:
their *shape*, which is their values over the largest of them, can be guessed and checked as usual. A vector is then

    u × the shape + v × the last flank alone

so each chunk runs from those two, which gives it a transfer matrix of 2 × 2 for (u, v).
"""

import numpy as np

from gpukern.devices import Array
from gpukern.hmm.plain import semirings, transfers
from gpukern.hmm.plain.arguments import FORWARD
from gpukern.hmm.plain.chunks import Chain
from gpukern.hmm.plain.runner import Runner
from gpukern.hmm.plain.semirings import AGREEMENT, LOG, MAX

# Each round runs again the chunks whose shape was wrong. Few states get fewer, as their whole matrices are cheap.
_MOST_ROUNDS, _STATES_PER_ROUND = 8, 4
_ROUNDING = 1e-14  # Two logarithms may also differ by this share of their size.


def exact_vectors(runner: Runner, chain: Chain) -> Array | None:
    """The vectors of the chain; or None, if the model has no flanks or its shapes do not settle."""
    graph, boundaries = runner.graph, chain.boundaries
    rounds = min(graph.emitting // _STATES_PER_ROUND, _MOST_ROUNDS)
    if not (boundaries and graph.flanks and rounds):
        return None
    first, last = graph.flanks[:: chain.direction]
    alone = np.where(np.arange(graph.emitting) == [[first], [last]], 0, -np.inf)
    start, end, _ = graph.endpoints(MAX if runner.semiring == MAX else LOG)
    opening = (start if chain.direction == FORWARD else end).vector

    def split(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each vector's shape, and its (u, v)."""
        others = np.where(np.arange(graph.emitting) == last, -np.inf, vectors)
        tops = others.max(axis=1, keepdims=True)
        return others - np.where(tops > -np.inf, tops, 0), np.column_stack([tops, vectors[:, last]])

    every, entries = np.arange(boundaries), chain.entries[chain.before]
    warm_ups = chain.warm_ups(runner.warm_up(chain) + 2 * graph.emitting)
    guesses, _ = transfers.exits(runner, warm_ups, every, alone, np.zeros_like(every))
    shapes, weights = split(np.vstack([opening, guesses]))
    matrices, due = np.full((boundaries, 2, 2), -np.inf), every
    for _ in range(rounds):
        vectors, scores = transfers.exits(runner, chain, chain.before[due], shapes[entries[due]], np.arange(len(due)))
        found, found_weights = split(vectors)
        matrices[due, 0] = found_weights + scores[:, None]
        # A shape does not matter once its u is zero.
        wrong = ~np.isclose(found, shapes[1 + due], _ROUNDING, AGREEMENT).all(axis=1) & (matrices[due, 0, 0] > -np.inf)
        shapes[1 + due[wrong]] = found[wrong]
        due = np.flatnonzero(np.isin(entries, 1 + due[wrong]))
        if not len(due):
            break
    else:
        return None
    _, matrices[:, 1, 1] = transfers.exits(runner, chain, chain.before, alone, np.ones_like(every))
    transfers.multiply_along(matrices, entries, 1 + every, runner.semiring == MAX, weights)
    logs = shapes + weights[:, :1]
    logs[:, last] = weights[:, 1]
    vectors = runner.xp.empty((1 + 2 * boundaries, graph.emitting))
    vectors[: 1 + boundaries] = runner.device.upload(semirings.from_logs(runner.semiring, logs))
    return vectors
