"""Finding the exact vector at each boundary between chunks, so that cutting a record changes nothing.

A chunk starts from the vector that the chunk before it leaves. Most models soon forget where they began, so each
vector is guessed from a short warm-up, and then checked against what the chunk before really left. Wrong guesses are
replaced and their chunks run again. Where that goes on, as for a model that never forgets, either the chunks run in
turn, or each is run from every state. That gives its transfer matrix, and the vectors follow by multiplying
(`transfers.py`). In a gap one matrix serves many chunks, and a profile has a quicker way too (`flanks.py`).
"""

import functools
from collections.abc import Callable

import numpy as np

from gpukern.devices import Array
from gpukern.hmm.plain import flanks, semirings, transfers
from gpukern.hmm.plain.arguments import Values
from gpukern.hmm.plain.chunks import Chain, Schedule
from gpukern.hmm.plain.runner import Runner
from gpukern.hmm.plain.semirings import AGREEMENT, MAX, SCALED
from gpukern.sequences import ranges

_AGREEMENT_ULPS = np.uint64(AGREEMENT / np.finfo(float).eps)
_RETRY_SHARE = 1 / 4  # Wrong guesses are retried until that has cost this share of the cheaper sure way.
_MOST_RETRIES = 100  # Each looks at every boundary, which costs about a hundredth of running them all.
_LEAST_GAP_CHUNKS = 3  # Retries get through a shorter gap as quickly as matrices do.
_EXPECTED_RETRIES = 8  # About how many it takes to get through a long run of wrong guesses.


def solve(runner: Runner, chain: Chain, uncut_too: bool = False) -> tuple[Array, np.ndarray]:
    """Run the records that are cut, in the chain's direction. Gives the exact vectors, and each chunk's score."""
    exact = flanks.exact_vectors(runner, chain)
    values = runner.values(guess_vectors(runner, chain, runner.forward) if exact is None else exact, chain)
    runner.forward(chain.schedule_of_all if uncut_too else chain.schedule_of(chain.counts > 1), values)
    if exact is None:
        repair_vectors(runner, chain, values, lambda schedule: runner.forward(schedule, values))
    return values.vectors, runner.device.download(values.scores)


def guess_vectors(runner: Runner, chain: Chain, run: Callable[[Schedule, Values], None]) -> Array:
    """The vectors, with the one that starts a record and a guess for each boundary. `run` runs the warm-ups."""
    vectors = runner.xp.empty((1 + 2 * chain.boundaries, runner.graph.emitting))
    if chain.boundaries:
        runner.windows.hold_all()
        vectors[0] = 1.0 if runner.semiring == SCALED else 0.0  # A warm-up starts in every state alike.
        warm_ups = chain.warm_ups(runner.warm_up(chain))
        run(warm_ups.schedule_of_all, runner.values(vectors, warm_ups))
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
            differs = (exits > entries + AGREEMENT) | (exits < entries - AGREEMENT)
        if not len(wrong := np.flatnonzero(device.download(differs.any(axis=1)))):
            return wrong
        # Nothing matters after a chunk that is impossible, or in a record that must be done again in LOG.
        found = device.download(scores)
        possible = chain.sums_before(found)[chain.after[wrong]] > -np.inf
        return wrong[possible & ~np.isnan(chain.totals(found)[chain.owners[wrong]])]

    @functools.cache
    def after_blank_chunks() -> np.ndarray:
        starts = runner.part.places.start + chain.begins[chain.before]
        return np.flatnonzero(runner.part.data.are_blank(starts, chain.lengths[chain.before]))

    def redo(wrong: np.ndarray) -> None:
        entries[wrong] = exits[wrong]
        in_gaps, stand_ins = _through_gaps(runner, chain, after_blank_chunks(), wrong)
        if len(in_gaps):
            _multiply(runner, chain, vectors, in_gaps, stand_ins)
        run(chain.schedule(chain.after[np.union1d(wrong, in_gaps)]))

    def solve_at_once(doubtful: np.ndarray) -> None:
        _multiply(runner, chain, vectors, doubtful, stand_ins=chain.before[doubtful])
        run(chain.schedule(chain.after[doubtful]))

    if chain.boundaries:
        repair(runner, chain.owners, find_wrong, redo, solve_at_once)


def _through_gaps(runner: Runner, chain: Chain, blank: np.ndarray, mended: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the boundaries after `blank` chunks, those in a gap whose start is mended; and a chunk to stand in for each.

    Chunks of one length share their matrix there. If even those few matrices are dear, it gives no boundaries.
    """
    is_first, follows = np.diff(blank, prepend=-2) > 1, np.isin(blank - 1, mended)
    gaps = is_first.cumsum() - 1
    gap_is_due = (follows | np.isin(blank, mended))[is_first] & (np.bincount(gaps) >= _LEAST_GAP_CHUNKS)
    due = blank[gap_is_due[gaps] & (follows | ~is_first)]
    _, firsts, ranks = np.unique(chain.lengths[chain.before[due]], return_index=True, return_inverse=True)
    if runner.matrix_cost * len(firsts) > len(due) + 2 * runner.width:
        return due[:0], due[:0]
    return due, chain.before[due[firsts[ranks]]]


def _multiply(runner: Runner, chain: Chain, vectors: Array, boundaries: np.ndarray, stand_ins: np.ndarray) -> None:
    """Make the vector at each of these boundaries from the one before it, by the matrix of the chunk `stand_ins[i]`."""
    device, semiring = runner.device, runner.semiring
    logs = semirings.to_logs(semiring, device.download(vectors)).copy()
    for some in transfers.few_at_a_time(runner, np.arange(len(boundaries))):
        ids, ranks = np.unique(stand_ins[some], return_inverse=True)
        rows, scores = transfers.from_every_state(runner, chain, ids)
        sources, targets = chain.entries[chain.before[boundaries[some]]], 1 + boundaries[some]
        transfers.multiply_along((rows + scores[..., None])[ranks], sources, targets, semiring == MAX, logs)
    vectors[1 + boundaries] = device.upload(semirings.from_logs(semiring, logs[1 + boundaries]))
