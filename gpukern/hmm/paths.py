"""Counting along given paths: those of the user's labels, or Viterbi's."""

from typing import Any

import numpy as np

from gpukern.devices import jit
from gpukern.hmm.data import Data
from gpukern.hmm.emissions import Family, Gaussian, Rows, Table
from gpukern.hmm.engine import Engine

# One count a symbol, of its observation and two states together, is quicker than two while those stay in the cache.
_MOST_TRIPLES = 4096


@jit
def _count_paths(offsets: Any, paths: Any, observations: Any, pairs: Any, emitted: Any, triples: Any) -> None:
    """After the states come two more: one that stands outside every record, and one for NO_STATE."""
    gap, outside = np.uint64(len(pairs) - 1), np.uint64(len(pairs) - 2)
    for record in range(len(offsets) - 1):
        previous = outside
        for place in range(np.uint64(offsets[record]), np.uint64(offsets[record + 1])):
            state = min(np.uint64(np.int64(paths[place])), gap)  # NO_STATE wraps around.
            observation = np.uint64(0 if observations is None else observations[place])
            if triples is None:
                pairs[previous, state] += 1
                emitted[observation, state] += 1
            else:
                triples[observation, previous, state] += 1
            previous = state
        pairs[previous, outside] += 1


def count_paths(model: Engine, data: Data, paths: np.ndarray, labelled: bool) -> tuple[np.ndarray, Any]:
    """How often each state follows each, with the start as a last row and the end as a last column; and emissions.

    No step into or out of NO_STATE is counted.
    """
    states, family = len(model.states), model.family
    emitted = family.emitted(data, np.arange(states))
    rows, observations = (len(emitted.logs), data.host_observations) if isinstance(emitted, Table) else (1, None)
    pairs, sums = np.zeros((states + 2, states + 2), np.int64), np.zeros((rows, states + 2), np.int64)
    triples = np.zeros((rows, *pairs.shape), np.int64) if rows * pairs.size <= _MOST_TRIPLES else None
    _count_paths(data.batch.offsets, paths, observations, pairs, sums, triples)
    if triples is not None:
        pairs, sums = pairs + triples.sum(axis=0), triples.sum(axis=1)
    if isinstance(emitted, Rows):
        counts = _moments_along(family, emitted, paths)
        if labelled and isinstance(family, Gaussian):  # Its means may be mere guesses, too far off to be the centres.
            family = family.replace(means=counts.means)
            counts = _moments_along(family, family.emitted(data, emitted.states), paths)
    else:
        counts = family.counts(data, emitted.by_state(sums[:, :states].astype(np.float64), states), labelled)
    return pairs[:-1, :-1].astype(np.float64), counts


def _moments_along(family: Family, rows: Rows, paths: np.ndarray) -> Any:
    device, sums = rows.data.device, np.zeros(rows.statistics_shape)
    for window in rows.windows():
        gamma = device.upload(paths[window])[:, None] == device.upload(rows.states)
        sums += device.download(rows.statistics(window, gamma.astype(np.float64)))
    return family.counts(rows.data, sums)
