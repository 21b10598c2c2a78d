"""The semi-Markov model: every position is a site of the engine."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpukern.cached import cached_property
from gpukern.errors import InputError, LimitError
from gpukern.hmm.base import Model, Table
from gpukern.hmm.counting import count_paths
from gpukern.hmm.data import Data, check_room
from gpukern.hmm.emissions import emission_counts, emission_table
from gpukern.hmm.parameters import StateLike, log
from gpukern.hmm.results import NEAR_TIE, Counts, segments_of
from gpukern.hmm.semi import sums
from gpukern.hmm.semi.durations import LengthCounts, as_durations, duration_document
from gpukern.hmm.semi.lattice import MAX_STATES, Grammar, Sites
from gpukern.hmm.semi.viterbi import viterbi
from gpukern.sequences import AlphabetLike, Ragged


@dataclass(frozen=True, eq=False)
class SegmentCounts(Counts):
    lengths: tuple[LengthCounts, ...]


class SemiHMM(Model):
    """A model whose states each emit a whole segment, with a length from an explicit distribution.

    `durations` is an array whose [s, d − 1] is the probability that state s lasts d, or a length distribution
    for each state. No state follows itself. A context reaches back across segments, and a record's last
    segment counts as "at least this long".

    `backward` gives [t, s] = log P(the symbols after t | a segment of s begins at t).
    """

    kind = "semi-markov"
    state_fields: ClassVar[dict[str, str]] = {"duration": "durations"}

    def __init__(
        self,
        start: Any,
        transitions: Any,
        emissions: Any,
        durations: Any,
        alphabet: AlphabetLike | None = None,
        order: int = 0,
        states: Iterable[str] | None = None,
        tied: Iterable[Iterable[StateLike]] = (),
    ) -> None:
        super().__init__(start, transitions, emissions, alphabet, states, tied=tied, order=order)
        if len(self.states) > MAX_STATES:
            raise LimitError(f"a semi-Markov model may have up to {MAX_STATES} states, not {len(self.states):,}")
        for state in np.flatnonzero(self.transitions.diagonal()):
            raise InputError(
                f"state {self.states[state]!r} follows itself, but in a semi-Markov model the diagonal of the "
                "transitions is zero: the duration says how long a state stays"
            )
        self.durations = as_durations(durations, self.states)

    @cached_property
    def grammar(self) -> Grammar:
        """The model as the engine takes it."""
        return Grammar(log(self.start), log(self.transitions), self.durations, log(emission_table(self.emissions)))

    def _seconds_per_symbol(self) -> float:
        return 4e-8 + 1e-8 * len(self.states) + 1e-10 * sum(duration.width for duration in self.durations)

    def _log_likelihood(self, data: Data) -> np.ndarray:
        return sums.log_likelihood(data.device, self.grammar, _sites(data))

    def _viterbi(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        paths, log_probs = viterbi(data.device, self.grammar, _sites(data))
        return data.device.download(paths), log_probs

    def _table(self, data: Data, table: Table) -> tuple[np.ndarray, np.ndarray]:
        return sums.table(data.device, self.grammar, _sites(data), table)

    def _posterior_track(self, data: Data, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        track, log_probs = sums.table(data.device, self.grammar, _sites(data), "posterior", chosen)
        return track[:, 0], log_probs

    def _posterior_paths(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        n_bytes = (9 * len(self.states) + 17) * len(data.batch.codes)
        check_room(data.device, n_bytes, "the posteriors", "Give fewer records at a time, or use Viterbi")
        table, log_probs = self._table(data, "posterior")
        is_best = table >= table.max(axis=1, keepdims=True) * NEAR_TIE
        return is_best.argmax(axis=1).astype(np.int8), log_probs

    def _expected_counts(self, data: Data) -> tuple[Counts, np.ndarray]:
        found, log_probs = sums.expected_counts(data.device, self.grammar, _sites(data))
        lengths = []
        for s, (width, duration) in enumerate(zip(self.grammar.widths, self.durations, strict=True)):
            table, weights = np.arange(1, width + 1), found.lengths[s, :width]
            in_tail, tail_length = found.in_tail[s], width + duration.tail_mean
            if in_tail > 1e-9 * found.covered[s] / tail_length:  # Or the difference below is only rounding.
                tail_length = max((found.covered[s] - table @ weights) / in_tail, width + 1)
            # Censored segments are already shared among their possible lengths.
            lengths.append(LengthCounts(np.append(table, tail_length), np.append(weights, in_tail), table[:0]))
        emitted = emission_counts(found.steps, self.emissions)
        # Posteriors are running differences, so a context that a state never saw is left with rounding.
        rows = emitted.reshape(len(emitted), -1, self.alphabet.size).sum(axis=2)
        emitted = emitted * (rows > 1e-9 * rows.sum(axis=1, keepdims=True)).reshape(*emitted.shape[:-1], 1)
        return SegmentCounts(
            found.start, found.transitions, emitted, np.zeros(len(self.states)), tuple(lengths)
        ), log_probs

    def _path_counts(self, data: Data, paths: np.ndarray, labelled: bool) -> Counts:
        pairs, emitted = count_paths(data, paths, self.emissions, labelled)
        np.fill_diagonal(pairs, 0)
        segments = segments_of(Ragged(paths, data.batch.offsets))
        states, sizes = segments.values, segments.ends - segments.starts
        closes = np.append(segments.starts[1:] == 0, True)
        lengths = []
        for s, duration in enumerate(self.durations):
            ended, weights = np.unique(sizes[(states == s) & ~closes], return_counts=True)
            cut = sizes[(states == s) & closes]
            for length in (
                *ended[duration.log_probability(ended) == -np.inf],
                *cut[duration.log_survival(cut) == -np.inf],
            ):
                raise InputError(
                    f"the labels have state {self.states[s]!r} last {length:,}, which its duration forbids; "
                    "a tail allows every long length"
                )
            lengths.append(LengthCounts(ended, weights, cut))
        return SegmentCounts(pairs[-1, :-1], pairs[:-1, :-1], emitted, np.zeros(len(self.states)), tuple(lengths))

    def _segment_lengths(self) -> list[tuple[np.ndarray, float]]:
        return [(np.append(d.probabilities, d.tail), d.stay) for d in self.durations]

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"durations": self.durations}

    def _estimates(self, counts: Counts, pseudocount: float) -> dict[str, Any]:
        assert isinstance(counts, SegmentCounts)
        durations = [
            duration.fitted(seen, pseudocount) if seen.weights.any() or len(seen.censored) else duration
            for duration, seen in zip(self.durations, counts.lengths, strict=True)
        ]
        return super()._estimates(counts, pseudocount) | {"durations": durations}

    def _log_prior(self) -> float:
        return super()._log_prior() + sum(duration.log_prior() for duration in self.durations)

    def _saved_fields(self, state: int) -> dict[str, Any]:
        return {"duration": duration_document(self.durations[state])}


def _sites(data: Data) -> Sites:
    return Sites(data.observations.astype(np.int32, copy=False), data.batch.offsets)
