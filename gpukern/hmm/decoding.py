"""A state for each symbol, and the segments that those make."""

from dataclasses import dataclass

import numpy as np

from gpukern.cached import cached_property
from gpukern.formats import FilePath, writing
from gpukern.hmm import outputs
from gpukern.hmm.gaps import Gaps, gaps_of
from gpukern.hmm.results import NO_STATE
from gpukern.hmm.states import Chosen, originals_of, with_copies
from gpukern.report import counted
from gpukern.sequences import Ragged, Segments, Sequences, segments_of


@dataclass(frozen=True, eq=False, repr=False)
class Decoding:
    """A state for each symbol of each record. A record that the model cannot emit has an empty path."""

    paths: Ragged
    log_probs: np.ndarray
    states: tuple[str, ...]
    tied: tuple[tuple[int, ...], ...]
    sequences: Sequences
    device: str  # Where it was computed.

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        return f"<Decoding: {counted(len(self), 'record')}, log probability {self.log_probs.sum():.6f} in all>"

    @cached_property
    def gaps(self) -> Gaps:
        """The runs of 10 or more unknown letters, which no segment covers."""
        return gaps_of(self.sequences)

    def segments(self, states: Chosen = None, join_tied: bool = False) -> Segments:
        """The runs of one state and its copies, whose index is the value.

        With `states`, the runs of any of those, with the lowest's index. `join_tied` counts tied states as the first.
        """
        groups, paths = self._grouped(states, join_tied)[0], self.paths
        if (groups != np.arange(len(groups))).any():
            paths = Ragged(groups.astype(paths.values.dtype)[paths.values], paths.offsets)
        runs = segments_of(self.gaps.blanked(paths))
        kept = runs.values != NO_STATE
        return runs if kept.all() else Segments(*(column[kept] for column in runs))

    def write_bed(self, path: FilePath | None = None, states: Chosen = None, join_tied: bool = False) -> None:
        """The `segments` as BED, to a file or standard output."""
        labels = self._grouped(states, join_tied)[1]
        with writing(path, ".bed") as stream:
            outputs.write_bed(stream, self.sequences, self.paths, labels)

    def write_paths(self, path: FilePath | None = None) -> None:
        """The name of each symbol's state, as `read_labels` reads it."""
        with writing(path, *outputs.PATH_FORMATS) as stream:
            outputs.write_paths(stream, self.sequences, self.paths, self.states)

    def _grouped(self, states: Chosen, join_tied: bool) -> tuple[np.ndarray, list[str | None]]:
        """For each state, its value among the segments and its label in BED."""
        originals = originals_of(self.states, self.tied)
        groups = originals.copy()
        for first, *others in self.tied if join_tied else ():
            groups[others] = groups[first]
        if states is None:
            return groups, [self.states[group] for group in groups]
        wanted = with_copies(states, self.states, originals)
        if join_tied:
            wanted = np.isin(groups, groups[wanted])
        shown = np.unique(np.where(wanted[groups], groups, np.arange(len(groups)))[wanted])
        label = ",".join(self.states[state] for state in shown)
        return np.where(wanted, wanted.argmax(), NO_STATE), [label if is_wanted else None for is_wanted in wanted]
