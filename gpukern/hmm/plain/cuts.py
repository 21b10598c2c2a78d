"""Finding the values at the cuts: the vectors of a sweep, and the states of the best path."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.devices import Array, jit
from gpukern.hmm.plain import semirings as rings
from gpukern.hmm.plain.chunks import BEGIN, ENTRY, RUN_UP, Chain, Order, Pieces, repair
from gpukern.hmm.plain.passes import Passes
from gpukern.hmm.plain.semirings import LOG, MAX, SCALED

# Multiplying by a matrix without negative entries never enlarges the relative error of a vector's entries.
_AGREEMENT = 1e-12


def _guess(passes: Passes, chain: Chain) -> Array:
    """The vectors, with the one that opens a record and a guess for each cut."""
    vectors = passes.xp.empty((1 + 2 * chain.cuts, passes.graph.emitting))
    if chain.cuts:
        vectors[0], unused = float(passes.ring == SCALED), passes.xp.empty(chain.cuts)
        passes.sweep(chain.run_ups, chain.run_ups.longest_first(), chain.direction, vectors, unused)
    vectors[0] = passes.device.upload((passes.start if chain.direction > 0 else passes.end).values)
    return vectors


def settle(passes: Passes, chain: Chain, uncut_too: bool = False) -> tuple[Array, np.ndarray]:
    """Sweep the records that are cut. Gives the vectors and each piece's score."""
    vectors, scores = _guess(passes, chain), passes.xp.zeros(len(chain))

    def sweep(order: Order) -> None:
        passes.sweep(chain, order, chain.direction, vectors, scores)

    sweep(chain.longest_first() if uncut_too else chain.linked)
    if chain.cuts:
        _repair_vectors(passes, chain, vectors, scores, sweep)
    return vectors, passes.device.download(scores)


def _repair_vectors(passes: Passes, chain: Chain, vectors: Array, scores: Array, run: Callable[[Order], None]) -> None:
    """`run` has left every piece's exit vector and score, and does so again for those whose entry changes."""
    device, xp, ring, inner = passes.device, passes.xp, passes.ring, chain.inner
    entries, exits = vectors[1 : 1 + chain.cuts], vectors[1 + chain.cuts :]

    def find_wrong() -> np.ndarray:
        margin = entries * _AGREEMENT if ring == SCALED else _AGREEMENT
        differs = (exits > entries + margin) | (exits < entries - margin)
        if ring == SCALED:  # A true zero differs from one that underflowed only in its sign.
            differs |= xp.signbit(exits) != xp.signbit(entries)
        wrong = np.flatnonzero(device.download(differs.any(axis=1)))
        if not len(wrong):
            return wrong
        # Nothing matters after a piece that is impossible, or in a record that must be done again.
        found = device.download(scores)
        possible = chain.sums_before(found)[inner[wrong] + 1] > -np.inf
        return wrong[possible & ~np.isnan(chain.totals(found)[chain.owners[wrong]])]

    def redo(wrong: np.ndarray) -> None:
        entries[wrong] = exits[wrong]
        run(chain.longest_first(inner[wrong] + 1))

    def tabulate(rest: np.ndarray) -> None:
        logs = rings.to_logs(ring, device.download(vectors)).copy()
        for block in _blocks(passes, rest):
            matrices, lost = _transfer_matrices(passes, chain, inner[block])
            _scan(matrices, chain.rows[inner[block], ENTRY], 1 + block, ring == MAX, logs)
            if lost.any():
                scores[inner[block[lost]]] = np.nan
        entries[rest] = device.upload(rings.from_logs(ring, logs[1 + rest]))
        sound = ~np.isnan(chain.totals(device.download(scores))[chain.owners[rest]])
        run(chain.longest_first(inner[rest[sound]] + 1))

    repair(chain.owners, passes.matrix_cost, passes.width, find_wrong, redo, tabulate)


def _blocks(passes: Passes, cuts: np.ndarray) -> list[np.ndarray]:
    size = max(1, min(passes.room, 1 << 27) // (16 * (passes.graph.emitting + 4) ** 2))
    return [cuts[first : first + size] for first in range(0, len(cuts), size)]


def _transfer_matrices(passes: Passes, chain: Chain, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log matrix of each piece, from a sweep out of every state, and whether underflow spoiled it."""
    states = passes.graph.emitting
    rows = _rows_from(passes, chain, np.repeat(ids, states), np.tile(np.arange(states), len(ids)))
    matrices = rows.reshape(len(ids), states, states)
    return matrices, np.isnan(matrices).any(axis=(1, 2))


def _rows_from(passes: Passes, chain: Chain, ids: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """The logarithms that follow piece `ids[i]` when it is entered in state `sources[i]`; NaN after underflow."""
    if passes.ring != LOG:
        return _swept_rows(passes, chain, ids, sources)
    # A record that underflows seldom does so within one piece, and scaled values are ten times as quick.
    rows = _swept_rows(passes.scaled, chain, ids, sources)
    lost = np.flatnonzero(np.isnan(rows).any(axis=1))
    if len(lost):
        rows[lost] = _swept_rows(passes, chain, ids[lost], sources[lost])
    return rows


def _swept_rows(passes: Passes, chain: Chain, ids: np.ndarray, sources: np.ndarray) -> np.ndarray:
    device, ring, states = passes.device, passes.ring, passes.graph.emitting
    pieces = Pieces(device, chain.rows[ids, BEGIN], chain.lengths[ids], sources, states + np.arange(len(ids)))
    vectors, scores = passes.xp.empty((states + len(ids), states)), passes.xp.empty(len(ids))
    vectors[:states] = device.upload(rings.from_probabilities(ring, np.eye(states)))
    passes.sweep(pieces, pieces.longest_first(), chain.direction, vectors, scores)
    return rings.to_logs(ring, device.download(vectors[states:])) + device.download(scores)[:, None]


@jit
def _scan(matrices: Any, sources: Any, targets: Any, best: bool, logs: Any) -> None:
    """Row `targets[i]` of `logs` becomes row `sources[i]` times matrix i, over its largest entry."""
    states = logs.shape[1]
    for i in range(len(matrices)):
        before, after, largest = logs[sources[i]], logs[targets[i]], -np.inf
        for t in range(states):
            top, shares = -np.inf, 0.0
            for s in range(states):
                top = max(top, before[s] + matrices[i, s, t])
            if top > -np.inf and not best:
                for s in range(states):
                    shares += np.exp(before[s] + matrices[i, s, t] - top)
                top += np.log(shares)
            after[t], largest = top, max(largest, top)
        if largest > -np.inf:
            for t in range(states):
                after[t] -= largest


def trace_paths(passes: Passes, chain: Chain, paths: Array) -> np.ndarray:
    """Write the best paths. Gives each piece's score, without the start and the end.

    A piece is traced back from the first state of the next. That is guessed and checked as the vectors are.
    """
    device, xp, inner, states = passes.device, passes.xp, chain.inner, passes.graph.emitting
    vectors, nexts = _guess(passes, chain), np.full(len(chain), -1, np.int32)
    scores, openers = xp.empty(len(chain)), xp.zeros(len(chain), np.int32)

    def first_states(ids: np.ndarray, lengths: np.ndarray, following: np.ndarray, closing: np.ndarray) -> np.ndarray:
        pieces = Pieces(device, chain.rows[ids, BEGIN], lengths, chain.rows[ids, ENTRY], -1)
        found = xp.empty(len(ids), np.int32)
        order, unused = pieces.longest_first(), xp.empty(len(ids))
        passes.trace(pieces, order, vectors, closing, following.astype(np.int32), unused, found, paths[:0])
        return device.download(found)

    def trace(order: Order) -> None:
        passes.trace(chain, order, vectors, passes.end.values, nexts, scores, openers, paths)

    if not chain.cuts:
        trace(chain.longest_first())
        return device.download(scores)
    lengths = chain.lengths[inner + 1] // RUN_UP + 1
    nexts[inner] = first_states(inner + 1, lengths, np.full(chain.cuts, -1), np.zeros(states))
    trace(chain.longest_first())
    _repair_vectors(passes, chain, vectors, scores, trace)

    # The tracebacks depend on one another from right to left.
    possible = chain.totals(device.download(scores)) > -np.inf
    live = np.flatnonzero(possible[chain.owners])[::-1]
    earlier = inner[live]

    def redo(wrong: np.ndarray) -> None:
        nexts[earlier[wrong]] = device.download(openers[earlier[wrong] + 1])
        trace(chain.longest_first(earlier[wrong]))

    def tabulate(rest: np.ndarray) -> None:
        opening = device.download(openers).copy()
        for block in _blocks(passes, earlier[rest]):
            each = np.repeat(block, states)
            maps = first_states(each, chain.lengths[each], np.arange(len(each)) % states, passes.end.values)
            for piece, first in zip(block.tolist(), maps.reshape(-1, states), strict=True):
                nexts[piece] = opening[piece + 1]
                opening[piece] = first[nexts[piece]]
        trace(chain.longest_first(earlier[rest]))

    def find_wrong() -> np.ndarray:
        return np.flatnonzero(nexts[earlier] != device.download(openers)[earlier + 1])

    repair(len(possible) - chain.owners[live], passes.matrix_cost, passes.width, find_wrong, redo, tabulate)
    return device.download(scores)
