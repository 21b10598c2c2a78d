"""What the methods of a model return."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array
from gpukern.formats import FilePath, bed_names, write_bed, write_paths, writing
from gpukern.hmm.gaps import NO_STATE, Gaps, gaps_of
from gpukern.hmm.states import Chosen, Tied, first_tied, originals_of, with_copies
from gpukern.report import counted
from gpukern.sequences import Batch, Ragged, Segments, on_host, segments_of

# Posteriors this near the best tie with it, so that rounding, which differs between devices, settles nothing.
NEAR_TIE = 1 - 1e-9
PATH_FORMATS = ".txt", ".fa"  # The suffixes that a path file may have.


def path_dtype(states: int) -> type[np.signedinteger]:
    return np.int8 if states <= 128 else np.int16


def most_probable(posteriors: Array, originals: np.ndarray) -> Array:
    """Each row's best state, where a state's copies count for it. It overwrites the posteriors."""
    for copy in np.flatnonzero(originals != np.arange(len(originals))).tolist():
        posteriors[:, int(originals[copy])] += posteriors[:, copy]
        posteriors[:, copy] = 0
    return (posteriors >= posteriors.max(axis=1, keepdims=True) * NEAR_TIE).argmax(axis=1)


@dataclass(frozen=True, eq=False)
class Counts:
    """How often each of a model's probabilities is used, in the shape of those probabilities.

    Counts that are kept for each record have the record as their first axis.
    """

    start: np.ndarray
    transitions: np.ndarray
    emissions: Any  # For numeric emissions, their `Moments`.
    end: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Decoding:
    """A state for each symbol of each record. A record that the model cannot emit has an empty path."""

    paths: Ragged
    log_probs: np.ndarray
    states: tuple[str, ...]
    tied: Tied
    sequences: Batch
    device: str  # Where it was computed.

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        return f"<Decoding: {counted(len(self), 'record')}, log probability {float(self.log_probs.sum()):.6f} in all>"

    @cached_property
    def gaps(self) -> Gaps:
        """The runs of 10 or more unknown letters or missing rows, which no segment covers."""
        return gaps_of(self.sequences)

    def segments(self, states: Chosen | None = None, join_tied: bool = False) -> Segments:
        """The runs of one state and its copies, whose index is the value.

        With `states`, the runs of any of those, with the lowest's index. `join_tied` counts tied states as the first.
        """
        runs = segments_of(self._tracks(states, join_tied)[0])
        kept = runs.values != NO_STATE
        return runs if kept.all() else Segments(*(column[kept] for column in runs))

    def write_bed(self, path: FilePath | None = None, states: Chosen | None = None, join_tied: bool = False) -> None:
        """The `segments` as BED, to a file or standard output."""
        tracks, labels = self._tracks(states, join_tied)
        with writing(path, ".bed") as stream:
            write_bed(stream, bed_names(self.sequences.names), tracks, labels, getattr(self.sequences, "bins", None))

    def write_paths(self, path: FilePath | None = None) -> None:
        """The name of each symbol's state, as `read_labels` reads it."""
        with writing(path, *PATH_FORMATS) as stream:
            write_paths(stream, self.sequences.names, on_host(self.paths), self.states)

    def _tracks(self, states: Chosen | None, join_tied: bool) -> tuple[Ragged, Sequence[str]]:
        """The paths with each state as its segment's value or NO_STATE, and each value's label in BED."""
        own, labels, paths = np.arange(len(self.states)), self.states, on_host(self.paths)
        originals = originals_of(self.states, self.tied)
        values = originals[first_tied(self.tied, len(own))] if join_tied else originals
        if states is not None:
            wanted = with_copies(states, self.states, originals)
            if join_tied:
                wanted = np.isin(values, values[wanted])
            # A wanted state is named in the label, unless the state that stands for it is.
            named = np.unique(np.where(wanted[values], values, own)[wanted])
            labels = (",".join(self.states[state] for state in named),) * len(own)
            values = np.where(wanted, wanted.argmax(), NO_STATE)
        if (values != own).any():
            paths = Ragged(values.astype(paths.values.dtype)[paths.values], paths.offsets)
        return self.gaps.blanked(paths), labels
