"""Labels to train on, from BED or from a path file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.errors import InputError
from gpukern.formats import FilePath, naming_errors, read_paths
from gpukern.hmm.gaps import gaps_of
from gpukern.hmm.labels import Labels, as_labels
from gpukern.hmm.states import state_indices
from gpukern.sequences import Batch, record_at


def read_labels(
    path: FilePath, batch: Batch, states: Sequence[str], background: str | None = None, *, partial: bool = False
) -> Any:
    """The path of each record, from BED or from a path file; or `Labels`, if the file leaves a choice.

    BED's fourth column names a state, or several with commas between them. What no row covers is in `background`,
    which is written likewise, or with `partial` in any state.
    A path file has the states' names, with spaces between them, or without if each is one character: either
    a record on each line, or under ">name" headers.
    """
    states = list(states)

    def members(label: str) -> np.ndarray:
        chosen = [label] if label in states else label.split(",")
        return np.isin(range(len(states)), state_indices("the background", chosen, states))

    if partial and background is not None:
        raise InputError("what no row covers is either in the background or unlabelled; give only one of the two")
    foreground = None
    if background is not None and (len(states) == 2 or background not in states):
        foreground = ",".join(np.compress(~members(background), states)) or None
    indices, labels = read_paths(path, batch, states, background, foreground)
    with naming_errors(path):
        uncovered = indices.values < 0
        if uncovered.any() and not partial and (outside := uncovered & ~gaps_of(batch).mask(batch.offsets)).any():
            record = record_at(batch.offsets, place := outside.argmax())
            raise InputError(
                f"no row covers position {place - batch.offsets[record] + 1} of {batch.label(record)}; "
                "name the state of such positions with --background, or leave them unlabelled with --partial"
            )
        indices.values[uncovered] = len(labels) if partial else 0  # Labels in a gap are not counted.
        if not partial and len(labels) == len(states):
            return as_labels(indices, batch, states, silent=())
        sets = np.array([*map(members, labels), np.ones(len(states), bool)])
        return as_labels(Labels(indices, sets), batch, states, silent=())
