"""Paths to train on: reading and checking those that the user gives as `labels`, and counting along any."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpukern.checks import listed
from gpukern.devices import jit
from gpukern.errors import InputError
from gpukern.formats import FilePath, naming_errors, read_paths
from gpukern.hmm.data import Data
from gpukern.hmm.emissions import emission_counts, emission_table
from gpukern.hmm.gaps import NO_STATE, gaps_of
from gpukern.hmm.results import path_dtype
from gpukern.report import counted
from gpukern.sequences import Ragged, Sequences, in_record_order, offsets_of, record_at, segments_of, spread

# One count a symbol, of its observation and two states together, is quicker than two while those stay in the cache.
_MOST_TRIPLES = 4096


def read_labels(path: FilePath, batch: Sequences, states: Sequence[str], background: str | None = None) -> Ragged:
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
        return as_paths(paths, batch, states, silent=())


def as_paths(labels: Iterable[Any], batch: Sequences, states: Sequence[str], silent: Sequence[int]) -> Ragged:
    """The user's path for each record, of state indices or names, as checked indices."""
    labels = in_record_order(labels, batch)
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise InputError(f"labels must hold one path for each record, not {repr(labels)[:60]}")
    if not isinstance(labels, Ragged):
        index: dict[Any, int] = {key: i for i, name in enumerate(states) for key in (name, i)}
        arrays = [_indices(path, index, record) for record, path in enumerate(labels)]
        labels = Ragged(np.concatenate([np.zeros(0, np.int8), *arrays]), offsets_of(map(len, arrays)))
    if len(labels) != len(batch):
        raise InputError(f"there are {counted(len(labels), 'path')} for {counted(len(batch), 'record')}")
    for record in np.flatnonzero(np.diff(labels.offsets) != batch.lengths).tolist():
        raise InputError(
            f"{batch.label(record)} has {counted(batch.lengths[record], 'symbol')}, "
            f"but its path has {counted(len(labels[record]), 'state')}"
        )
    paths = labels.values
    for state in paths.min(initial=0), paths.max(initial=0):
        if not 0 <= state < len(states):
            raise InputError(f"the labels hold {state}, but the states are numbered 0 to {len(states) - 1}")
    if silent and len(held := paths[np.isin(paths, silent)]):
        raise InputError(f"the labels hold the silent state {states[held[0]]!r}; give one state for each symbol")
    return Ragged(paths.astype(path_dtype(len(states)), copy=False), batch.offsets)


def _indices(path: Any, index: dict[Any, int], record: int) -> np.ndarray:
    if not isinstance(path, Iterable):
        raise InputError(f"path {record + 1} must be a list of states, not {path!r}")
    if isinstance(path, np.ndarray) and path.ndim == 1 and path.dtype.kind in "iub":
        return path.astype(np.int64) if path.dtype == np.uint64 else path  # uint64 and int8 concatenate to floats.
    try:
        return np.fromiter(map(index.__getitem__, path), np.int16)
    except (KeyError, TypeError) as error:
        raise InputError(
            f"path {record + 1}: there is no state {error}; the states are {listed(list(index)[::2])}"
        ) from None


def along_copies(labels: Ragged, originals: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    """The paths, with each segment of a state that has copies led through them: `loaded`, `loaded.2` and so on.

    Just after a gap there is no telling which copy is due, so such a segment gets NO_STATE.
    """
    chained = [state for state in np.flatnonzero(np.bincount(originals) > 1) if not transitions[state, state]]
    if not chained:
        return labels.values
    paths, segments = labels.values.copy(), segments_of(labels)
    after_gap = (np.roll(segments.values, 1) == NO_STATE) & (segments.starts > 0)
    for state in chained:
        chain = np.append(state, np.setdiff1d(np.flatnonzero(originals == state), state))
        found = np.flatnonzero(segments.values == state)
        owners, ranks = spread((segments.ends - segments.starts)[found])
        places = (labels.offsets[segments.records] + segments.starts)[found][owners] + ranks
        paths[places] = np.where(after_gap[found][owners], NO_STATE, chain[ranks.clip(max=len(chain) - 1)])
    return paths


@jit
def _count_paths(offsets: Any, paths: Any, observations: Any, pairs: Any, emitted: Any, triples: Any) -> None:
    """After the states come two more: one that stands outside every record, and one for NO_STATE."""
    gap, outside = np.uint64(len(pairs) - 1), np.uint64(len(pairs) - 2)
    for record in range(len(offsets) - 1):
        previous = outside
        for place in range(np.uint64(offsets[record]), np.uint64(offsets[record + 1])):
            state = min(np.uint64(np.int64(paths[place])), gap)  # NO_STATE wraps around.
            observation = np.uint64(observations[place])
            if triples is None:
                pairs[previous, state] += 1
                emitted[observation, state] += 1
            else:
                triples[observation, previous, state] += 1
            previous = state
        pairs[previous, outside] += 1


def count_paths(data: Data, paths: np.ndarray, emissions: np.ndarray, labelled: bool) -> tuple[np.ndarray, ...]:
    """How often each state follows each, with the start as a last row and the end as a last column; and emissions.

    No step into or out of NO_STATE is counted.
    """
    states, observations = len(emissions), len(emission_table(emissions[:1]))
    pairs, emitted = np.zeros((states + 2, states + 2), np.int64), np.zeros((observations, states + 2), np.int64)
    triples = np.zeros((observations, *pairs.shape), np.int64) if observations * pairs.size <= _MOST_TRIPLES else None
    _count_paths(data.batch.offsets, paths, data.host_observations, pairs, emitted, triples)
    if triples is not None:
        pairs, emitted = pairs + triples.sum(axis=0), triples.sum(axis=1)
    shaped = emission_counts(emitted[:, :states].astype(np.float64), emissions, share_unknown=not labelled)
    return pairs[:-1, :-1].astype(np.float64), shaped
