"""What the user knows of the paths, to train on: a state at each position, or only a set of states."""

from collections.abc import Iterable, Sequence, Sized
from typing import Any, NamedTuple, cast

import numpy as np

from gpukern.checks import listed
from gpukern.errors import InputError
from gpukern.hmm.data import Weights
from gpukern.hmm.gaps import NO_STATE, Gaps
from gpukern.hmm.observations import ranked
from gpukern.hmm.probabilities import log
from gpukern.hmm.results import path_dtype
from gpukern.report import counted
from gpukern.sequences import Batch, Ragged, in_record_order, offsets_of, segments_of, spread

UNLABELLED = -1


class Labels(NamedTuple):
    """Partial labels: a position is in one of the states where its row of `sets` is true."""

    indices: Ragged  # For each position, that row.
    sets: np.ndarray  # Sets × states.

    def weights(self, gaps: Gaps, originals: np.ndarray) -> Weights:
        """The labels as factors of 1 and 0 on the emissions. A state stands for its copies, and gaps are free."""
        sets, (indices, offsets) = self.sets | self.sets[:, originals], (self.indices.values, self.indices.offsets)
        places = np.flatnonzero(~sets.all(axis=1)[indices] & ~gaps.mask(offsets))
        return Weights(places, indices[places], log(sets * 1.0))


def as_labels(labels: Any, batch: Batch, states: Sequence[str], silent: Sequence[int]) -> Ragged | Labels:
    """The user's labels, checked: as paths if they name one state everywhere."""
    if isinstance(labels, Labels):
        indices, sets = _checked(labels.indices, batch), np.asarray(labels.sets, bool)
        if sets.shape[1:] != (len(states),):
            raise InputError(f"the sets must have a column for each of the {len(states)} states, not {sets.shape}")
        _check_range(indices.values, 0, len(sets), "sets")
        used, values = ranked(indices.values, len(sets))
        return _simplest(Labels(Ragged(values, batch.offsets), sets[used]), states, silent)
    numbers, labels = _Numbers(states), in_record_order(labels, cast(Any, batch))
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise InputError(f"labels must hold one path for each record, not {repr(labels)[:60]}")
    if len(batch) == 1 and isinstance(labels, Sized) and 1 < len(labels) == batch.offsets[-1]:
        labels = [labels]  # One record needs no list around it, and nor does its path.
    if isinstance(labels, Ragged):
        _check_range(labels.values, UNLABELLED, len(states), "states")
    else:
        lengths = dict(enumerate(batch.lengths.tolist()))
        arrays = [numbers.of(path, record, lengths.get(record, 0)) for record, path in enumerate(labels)]
        labels = Ragged(np.concatenate([np.zeros(0, np.int8), *arrays]), offsets_of(map(len, arrays)))
    paths = _checked(labels, batch).values
    if not numbers.sets and paths.min(initial=0) >= 0:
        return _as_paths(paths, batch.offsets, states, silent)
    used, values = ranked(paths.astype(np.int32) - UNLABELLED, 1 + len(states) + len(numbers.sets))
    rows = [np.isin(range(len(states)), numbers.members(number + UNLABELLED)) for number in used.tolist()]
    return _simplest(Labels(Ragged(values, batch.offsets), np.array(rows)), states, silent)


class _Numbers(dict[Any, int]):
    """The number of each label. After the states come the sets, as they are met."""

    def __init__(self, states: Sequence[str]) -> None:
        super().__init__({key: i for i, name in enumerate(states) for key in (name, i)})
        self.update({None: UNLABELLED, UNLABELLED: UNLABELLED})
        self.states, self.sets = states, list[list[int]]()

    def __missing__(self, label: Any) -> int:
        if not isinstance(label, tuple | frozenset):
            raise KeyError(label)
        self.sets.append([state for member in label for state in self.members(self[member])])
        return self.setdefault(label, len(self.states) + len(self.sets) - 1)

    def members(self, number: int) -> Sequence[int]:
        if number == UNLABELLED:
            return range(len(self.states))
        return [number] if number < len(self.states) else self.sets[number - len(self.states)]

    def of(self, path: Any, record: int, length: int) -> np.ndarray:
        """Those of a record's labels. A record whose path is None has none."""
        if path is None:
            return np.full(length, UNLABELLED, np.int8)
        if not isinstance(path, Iterable):
            raise InputError(f"path {record + 1} must be a list of states, not {path!r}")
        if isinstance(path, np.ndarray) and path.ndim == 1 and path.dtype.kind in "iub":
            if path.dtype == np.uint64 or np.ma.isMaskedArray(path):  # uint64 and int8 concatenate to floats.
                path = np.ma.filled(path.astype(np.int64), UNLABELLED)
            _check_range(path, UNLABELLED, len(self.states), "states")
            return path
        labels = list(path)
        if {list, set} & set(map(type, labels)):
            labels = [frozenset(label) if isinstance(label, list | set) else label for label in labels]
        try:
            return np.fromiter(map(self.__getitem__, labels), np.int32)
        except (KeyError, TypeError) as error:
            raise InputError(
                f"path {record + 1}: there is no state {error}; the states are {listed(self.states)}"
            ) from None


def _check_range(numbers: np.ndarray, least: int, count: int, what: str) -> None:
    for number in numbers.min(initial=0), numbers.max(initial=0):
        if not least <= int(number) < count:
            raise InputError(f"the labels hold {number}, but the {what} are numbered 0 to {count - 1}")


def _checked(labels: Ragged, batch: Batch) -> Ragged:
    """The labels, if there is one for each position."""
    if len(labels) != len(batch):
        raise InputError(f"there are {counted(len(labels), 'path')} for {counted(len(batch), 'record')}")
    for record in np.flatnonzero(np.diff(labels.offsets) != batch.lengths).tolist():
        raise InputError(
            f"{batch.label(record)} has {counted(batch.lengths[record], 'symbol')}, "
            f"but its path has {counted(len(labels[record]), 'state')}"
        )
    return labels


def _simplest(labels: Labels, states: Sequence[str], silent: Sequence[int]) -> Ragged | Labels:
    """The labels as paths if each set is one state, and otherwise as they are. No set may be unused."""
    sizes = labels.sets.sum(axis=1)
    if not sizes.all():
        raise InputError("the labels hold an empty set of states; None leaves a position unlabelled")
    if (sizes > 1).any():
        return labels
    return _as_paths(labels.sets.argmax(axis=1)[labels.indices.values], labels.indices.offsets, states, silent)


def _as_paths(paths: np.ndarray, offsets: np.ndarray, states: Sequence[str], silent: Sequence[int]) -> Ragged:
    if silent and len(held := paths[np.isin(paths, silent)]):
        raise InputError(f"the labels hold the silent state {states[held[0]]!r}; give one state for each symbol")
    return Ragged(paths.astype(path_dtype(len(states)), copy=False), offsets)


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
