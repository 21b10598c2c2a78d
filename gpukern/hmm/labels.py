"""Checking the known paths that a model is trained on."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpukern.errors import InputError
from gpukern.hmm.parameters import listed
from gpukern.hmm.results import path_dtype
from gpukern.report import counted
from gpukern.sequences import Ragged, Sequences, in_record_order


def as_paths(labels: Iterable[Any], batch: Sequences, states: Sequence[str], silent: Sequence[int]) -> np.ndarray:
    """A path for each record, of state indices or names, as indices laid end to end."""
    labels = in_record_order(labels, batch)
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise InputError(f"labels must hold one path for each record, not {repr(labels)[:60]}")
    if not isinstance(labels, Ragged):
        index: dict[Any, int] = {key: i for i, name in enumerate(states) for key in (name, i)}
        arrays = [_indices(path, index, record) for record, path in enumerate(labels)]
        offsets = np.cumsum([0, *map(len, arrays)])
        labels = Ragged(np.concatenate([np.zeros(0, np.int8), *arrays]), offsets)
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
    if silent:
        for state in paths[np.isin(paths, silent)][:1]:
            raise InputError(f"the labels hold the silent state {states[state]!r}; give one state for each symbol")
    return paths.astype(path_dtype(len(states)), copy=False)


def _indices(path: Any, index: dict[Any, int], record: int) -> np.ndarray:
    if not isinstance(path, Iterable):
        raise InputError(f"path {record + 1} must be a list of states, not {path!r}")
    if isinstance(path, np.ndarray) and path.ndim == 1 and path.dtype.kind in "iub":
        return path.astype(np.int64) if path.dtype == np.uint64 else path
    try:
        return np.fromiter(map(index.__getitem__, path), np.int16)
    except (KeyError, TypeError) as error:
        raise InputError(
            f"path {record + 1}: there is no state {error}; the states are {listed(list(index)[::2])}"
        ) from None
