"""Transfer matrices. A chunk's exit vector is linear in its entry, so runs from a few vectors give it for any entry.

All values here are logarithms, on the host.
"""

from typing import Any

import numpy as np

from gpukern.devices import jit
from gpukern.hmm.plain import semirings
from gpukern.hmm.plain.chunks import Chunks
from gpukern.hmm.plain.runner import Runner
from gpukern.hmm.plain.semirings import LOG
from gpukern.hmm.probabilities import log
from gpukern.sequences import slices

_MATRIX_BYTES = 1 << 27  # The transfer matrices that are made at once.


def few_at_a_time(runner: Runner, items: np.ndarray) -> list[np.ndarray]:
    """The items in runs, so that there is room to run a chunk from every state for each."""
    matrix_bytes = 16 * (runner.graph.emitting + 4) ** 2  # Two copies, and a row of chunks for each state.
    return [items[some] for some in slices(0, len(items), max(1, min(runner.room, _MATRIX_BYTES) // matrix_bytes))]


def from_every_state(runner: Runner, chunks: Chunks, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `exits` of each chunk `ids[i]` from each node r, as [i, r]. With its score, each is a row of the matrix."""
    states = runner.graph.emitting
    rows = np.tile(np.arange(states), len(ids))
    vectors, scores = exits(runner, chunks, np.repeat(ids, states), log(np.eye(states)), rows)
    return vectors.reshape(-1, states, states), scores.reshape(-1, states)


def exits(
    runner: Runner, chunks: Chunks, ids: np.ndarray, entries: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The vector that each chunk `ids[i]` leaves, and its score, if it starts from `entries[rows[i]]`."""
    # A record that underflows seldom does so within one chunk, and scaled values are ten times as quick.
    quick = runner.other_sums if runner.semiring == LOG else runner
    vectors, scores = _run(quick, chunks, ids, entries, rows)
    if (lost := np.isnan(scores)).any():
        vectors[lost], scores[lost] = _run(quick.other_sums, chunks, ids[lost], entries, rows[lost])
    return vectors, scores


def _run(
    runner: Runner, chunks: Chunks, ids: np.ndarray, entries: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same, but underflow gives the score NaN."""
    device, semiring, given = runner.device, runner.semiring, len(entries)
    some = Chunks(device, chunks.direction, chunks.begins[ids], chunks.lengths[ids], rows, given + np.arange(len(ids)))
    vectors, _, scores = values = runner.values(runner.xp.empty((given + len(ids), runner.graph.emitting)), some)
    vectors[:given] = device.upload(semirings.from_logs(semiring, entries))
    runner.forward(some.schedule_of_all, values)
    return semirings.to_logs(semiring, device.download(vectors[given:])), device.download(scores)


@jit
def multiply_along(matrices: Any, sources: Any, targets: Any, best: bool, logs: Any) -> None:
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
