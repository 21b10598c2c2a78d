"""Counting along given paths: those of the user's labels, or Viterbi's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.checks import listed
from gpukern.devices import jit
from gpukern.errors import InputError
from gpukern.formats import FilePath, naming_errors, read_paths
from gpukern.hmm.data import Data
from gpukern.hmm.emissions import Family, Gaussian, Rows, Table
from gpukern.hmm.engine import Engine
from gpukern.hmm.gaps import gaps_of
from gpukern.hmm.labels import as_labels
from gpukern.sequences import Sequences, record_at

# One count a symbol, of its observation and two states together, is quicker than two while those stay in the cache.
_MOST_TRIPLES = 4096


def read_labels(path: FilePath, batch: Sequences, states: Sequence[str], background: str | None = None) -> Any:
    """The path of each record, from BED or from a path file.

    BED's fourth column names the state, and what no row covers is in the state `background`.
    A path file has the states' names, with spaces between them, or without if each is one character: either
    a record on each line, or under ">name" headers.
    """
    states = list(states)
    if background is not None and background not in states:
        raise InputError(f"the background {background!r} is not a state; the states are {listed(states)}")
    paths = read_paths(path, batch, states, background)
    with naming_errors(path):
        uncovered = paths.values < 0
        if uncovered.any() and (outside := uncovered & ~gaps_of(batch).mask(batch.offsets)).any():
            record = record_at(batch.offsets, place := outside.argmax())
            raise InputError(
                f"no row covers position {place - batch.offsets[record] + 1} of {batch.label(record)}; "
                "name the state of such positions with --background"
            )
        paths.values[uncovered] = 0  # Labels in a gap are not counted, so it needs no row.
        return as_labels(paths, batch, states, silent=())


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
