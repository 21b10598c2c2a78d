"""Finding the exact vector at each boundary between chunks, so that cutting a record changes nothing.

A chunk starts from the vector that the chunk before it leaves. Most models soon forget where they began, so each
vector is guessed from a short warm-up, and then checked against what the chunk before really left. Wrong guesses are
replaced and their chunks run again. Where that goes on, as in a gap or for a model that never forgets, either the
chunks run in turn, or each is run from every state. That gives its transfer matrix, and the vectors follow by
multiplying.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.devices import Array, jit
from gpukern.hmm.plain import semirings
from gpukern.hmm.plain.arguments import Values
from gpukern.hmm.plain.chunks import Chain, Chunks, Schedule
from gpukern.hmm.plain.runner import Runner
from gpukern.hmm.plain.semirings import LOG, MAX, SCALED
from gpukern.sequences import ranges, slices

# A guess this close is right. A matrix without negative entries never enlarges the relative error of a vector.
_AGREEMENT = 1e-12
_AGREEMENT_ULPS = np.uint64(_AGREEMENT / np.finfo(float).eps)
_RETRY_SHARE = 1 / 4  # Wrong guesses are retried until that has cost this share of the cheaper sure way.
_MOST_RETRIES = 100  # Each looks at every boundary, which costs about a hundredth of running them all.
_EXPECTED_RETRIES = 8  # About how many it takes to get through a long run of wrong guesses.
_MATRIX_BYTES = 1 << 27  # The transfer matrices that are made at once.


def solve(runner: Runner, chain: Chain, uncut_too: bool = False) -> tuple[Array, np.ndarray]:
    """Run the records that are cut, in the chain's direction. Gives the exact vectors, and each chunk's score."""
    values = runner.values(guess_vectors(runner, chain), chain, chain.direction)

    def run(schedule: Schedule) -> None:
        runner.forward(schedule, chain.direction, values)

    run(chain.schedule_of_all if uncut_too else chain.schedule_of(chain.counts > 1))
    repair_vectors(runner, chain, values, run)
    return values.vectors, runner.device.download(values.scores)


def guess_vectors(runner: Runner, chain: Chain) -> Array:
    """The vectors, with the one that starts a record and a guess for each boundary."""
    vectors = runner.xp.empty((1 + 2 * chain.boundaries, runner.graph.emitting))
    if chain.boundaries:
        runner.windows.hold_all()
        vectors[0] = 1.0 if runner.semiring == SCALED else 0.0  # A warm-up starts in every state alike.
        warm_ups = chain.warm_ups(runner.warm_up(chain))
        runner.forward(warm_ups.schedule_of_all, chain.direction, runner.values(vectors, warm_ups))
    vectors[0] = runner.device.upload(runner.opening(chain.direction).vector)
    return vectors


def repair(
    runner: Runner,
    owners: np.ndarray,
    find_wrong: Callable[[], np.ndarray],
    redo: Callable[[np.ndarray], None],
    solve_at_once: Callable[[np.ndarray], None],
) -> None:
    """Make every boundary right, where each depends on the one before it with the same owner.

    `redo` replaces the guesses at some boundaries, and runs their chunks. `solve_at_once` finds some boundaries by
    running their chunks from every state. The costs here are in runs of one chunk.
    """
    spent, width, rounds = 0, runner.width, 0
    solved = np.zeros(len(owners) + 1, bool)  # Those from `solve_at_once`, whose rounding may look like a wrong guess.
    while len(wrong := find_wrong()) and len(wrong := wrong[~solved[wrong]]):
        # One retry mends most guesses. After that, each may mend only the first of a run of wrong ones.
        retry = max(len(wrong), width, len(owners) // _MOST_RETRIES)
        retries = min(np.bincount(wrong - np.arange(len(wrong))).max(), _EXPECTED_RETRIES)
        matrices = runner.matrix_cost * len(wrong) + 2 * width
        by_matrices = rounds > 0 and matrices < retry * retries

        # The sure ways take all that follows each record's first wrong boundary.
        firsts = wrong[np.diff(owners[wrong], prepend=-1) != 0]
        counts = np.searchsorted(owners, owners[firsts], side="right") - firsts
        in_turn, at_once = max(counts.max() * width, counts.sum()), runner.matrix_cost * counts.sum() + 2 * width
        if spent < _RETRY_SHARE * min(in_turn, at_once) or (rounds == 1 and by_matrices and matrices < in_turn):
            (solve_at_once if by_matrices else redo)(wrong)
            solved[wrong + 1], solved[wrong] = False, by_matrices
            spent, rounds = spent + (matrices if by_matrices else retry), rounds + 1
            continue
        if at_once < in_turn:
            solve_at_once(ranges(firsts, counts))
        else:
            for step in range(counts.max()):
                redo(firsts[counts > step] + step)
        return


def repair_vectors(runner: Runner, chain: Chain, values: Values, run: Callable[[Schedule], None]) -> None:
    """`run` has left every chunk's exit vector and score, and does so again for those whose entry changes."""
    device, semiring, (vectors, _, scores) = runner.device, runner.semiring, values
    entries, exits = vectors[1 : 1 + chain.boundaries], vectors[1 + chain.boundaries :]

    def find_wrong() -> np.ndarray:
        if semiring == SCALED:  # As integers, a true zero differs from one that underflowed too.
            differs = exits.view(np.uint64) - entries.view(np.uint64) + _AGREEMENT_ULPS > 2 * _AGREEMENT_ULPS
        else:
            differs = (exits > entries + _AGREEMENT) | (exits < entries - _AGREEMENT)
        if not len(wrong := np.flatnonzero(device.download(differs.any(axis=1)))):
            return wrong
        # Nothing matters after a chunk that is impossible, or in a record that must be done again in LOG.
        found = device.download(scores)
        possible = chain.sums_before(found)[chain.after[wrong]] > -np.inf
        return wrong[possible & ~np.isnan(chain.totals(found)[chain.owners[wrong]])]

    def redo(wrong: np.ndarray) -> None:
        entries[wrong] = exits[wrong]
        run(chain.schedule(chain.after[wrong]))

    def solve_at_once(doubtful: np.ndarray) -> None:
        logs = semirings.to_logs(semiring, device.download(vectors)).copy()
        for some in few_at_a_time(runner, doubtful):
            ids = chain.before[some]
            matrices = _transfer_matrices(runner, chain, ids)
            _multiply_along(matrices, chain.entries[ids], 1 + some, semiring == MAX, logs)
        entries[doubtful] = device.upload(semirings.from_logs(semiring, logs[1 + doubtful]))
        run(chain.schedule(chain.after[doubtful]))

    if chain.boundaries:
        repair(runner, chain.owners, find_wrong, redo, solve_at_once)


def few_at_a_time(runner: Runner, items: np.ndarray) -> list[np.ndarray]:
    """The items in runs, so that there is room to run a chunk from every state for each."""
    matrix_bytes = 16 * (runner.graph.emitting + 4) ** 2  # Two copies, and a row of chunks for each state.
    return [items[some] for some in slices(0, len(items), max(1, min(runner.room, _MATRIX_BYTES) // matrix_bytes))]


def _transfer_matrices(runner: Runner, chain: Chain, ids: np.ndarray) -> np.ndarray:
    """[i, r, s] is the log probability of chunk `ids[i]` and then node s, given r at its start."""
    states = runner.graph.emitting
    ids, sources = np.repeat(ids, states), np.tile(np.arange(states), len(ids))
    # A record that underflows seldom does so within one chunk, and scaled values are ten times as quick.
    quick = runner.other_sums if runner.semiring == LOG else runner
    rows = _matrix_rows(quick, chain, ids, sources)
    if (lost := np.isnan(rows).any(axis=1)).any():
        rows[lost] = _matrix_rows(quick.other_sums, chain, ids[lost], sources[lost])
    return rows.reshape(-1, states, states)


def _matrix_rows(runner: Runner, chain: Chain, ids: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Row `sources[i]` of the transfer matrix of chunk `ids[i]`, or NaN after underflow."""
    device, semiring, states = runner.device, runner.semiring, runner.graph.emitting
    chunks = Chunks(device, chain.begins[ids], chain.lengths[ids], sources, exits=states + np.arange(len(ids)))
    vectors, _, scores = values = runner.values(runner.xp.empty((states + len(ids), states)), chunks)
    vectors[:states] = device.upload(semirings.from_probabilities(semiring, np.eye(states)))
    runner.forward(chunks.schedule_of_all, chain.direction, values)
    return semirings.to_logs(semiring, device.download(vectors[states:])) + device.download(scores)[:, None]


@jit
def _multiply_along(matrices: Any, sources: Any, targets: Any, best: bool, logs: Any) -> None:
    """In turn, row `targets[i]` of `logs` becomes row `sources[i]` times matrix i, over its largest entry."""
    for i in range(len(matrices)):
        before, after, largest = logs[sources[i]], logs[targets[i]], -np.inf
        for t in range(len(after)):
            total = -np.inf
            for s in range(len(before)):
                term = before[s] + matrices[i, s, t]
                total = max(total, term) if best else np.logaddexp(total, term)
            after[t], largest = total, max(largest, total)
        for t in range(len(after) if largest > -np.inf else 0):
            after[t] -= largest
