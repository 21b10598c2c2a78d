"""The semi-Markov model: every position is a site of the engine."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from gpukern.cached import cached_property
from gpukern.errors import InputError, LimitError
from gpukern.hmm.base import Model
from gpukern.hmm.costs import Cost
from gpukern.hmm.data import Data, check_room
from gpukern.hmm.emissions import emission_counts, emission_table
from gpukern.hmm.engine import Trellis
from gpukern.hmm.parameters import Prior
from gpukern.hmm.paths import count_paths
from gpukern.hmm.plain import Graph, contigs
from gpukern.hmm.probabilities import log
from gpukern.hmm.results import NO_STATE, Counts, most_probable
from gpukern.hmm.semi import forward_backward as sums
from gpukern.hmm.semi.chunks import block_per_slot, first_margin
from gpukern.hmm.semi.durations import LengthCounts, LengthPrior, LengthTable, as_durations, duration_document
from gpukern.hmm.semi.lattice import MAX_STATES, Grammar, Sites
from gpukern.hmm.semi.viterbi import best_paths
from gpukern.hmm.states import StateLike
from gpukern.sequences import AlphabetLike, Ragged, segments_of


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
        durations = [duration.tabulated for duration in self.durations]
        return Grammar(log(self.start), log(self.transitions), durations, log(emission_table(self.emissions)))

    @cached_property
    def _graph(self) -> Graph:
        leaving = np.array([min(1 / duration.mean, 1) for duration in self.durations])
        transitions = np.diag(1 - leaving) + leaving[:, None] * self.transitions
        return Graph(self.start, transitions, None, emission_table(self.emissions), [])

    def _remembered_length(self) -> float:
        return sum(min(duration.width, duration.mean) for duration in self.durations)

    def cost(self) -> Cost:
        states, widths = len(self.states), self.grammar.widths
        threads = block_per_slot(1, states, int(widths.max())).threads
        return Cost(
            cpu_seconds=4e-8 + 1e-8 * states + 1e-10 * widths.sum(),
            instructions=300 + 20 * states + 20 * widths.max() * states / threads,
            warps=threads / 32,
            chunk=6 * first_margin(self.grammar) if self.grammar.forgets else np.inf,  # With its two margins.
            device_bytes=5,
            holds_batch=True,
        )

    def _log_likelihood(self, data: Data) -> np.ndarray:
        return sums.log_likelihood(data.device, self.grammar, _sites(data))

    def _viterbi(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        return contigs.best_paths(self, data)

    def _gapless_viterbi(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        paths, log_probs = best_paths(data.device, self.grammar, _sites(data))
        return data.device.download(paths), log_probs

    def _contig_viterbi(self, data: Data, log_rows: np.ndarray, opens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # After a gap, Viterbi gives the first segment whichever age suits it best. Scaled, that is a distribution.
        log_rows[np.flatnonzero(~opens)] -= log([_sum_over_best_ages(d) for d in self.grammar.durations])
        grammar = replace(
            self.grammar, start=np.zeros(len(self.states)), steps=np.vstack([self.grammar.steps, log_rows])
        )
        paths, log_probs = best_paths(data.device, grammar, replace(_sites(data), opens=opens))
        return data.device.download(paths), log_probs

    def _trellis(self, data: Data, table: Trellis) -> tuple[np.ndarray, np.ndarray]:
        return sums.table(data.device, self.grammar, _sites(data), table)

    def _posterior_track(self, data: Data, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        track, log_probs = sums.table(data.device, self.grammar, _sites(data), "posterior", chosen)
        return track[:, 0], log_probs

    def _posterior_paths(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        n_bytes = (9 * len(self.states) + 17) * len(data.batch.codes)
        check_room(data.device, n_bytes, "the posteriors", "Give fewer records at a time, or use Viterbi")
        table, log_probs = self._trellis(data, "posterior")
        return most_probable(table, self._originals).astype(np.int8), log_probs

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
        closes = np.append((segments.starts[1:] == 0) | (states[1:] == NO_STATE), True)
        after_gap = (np.roll(states, 1) == NO_STATE) & (segments.starts > 0)
        lengths = []
        for s, duration in enumerate(self.grammar.durations):
            # A segment's age is unknown after a gap, and only a geometric length does not depend on it.
            usable = (states == s) & ~(after_gap & (duration.width > 0))
            ended, weights = np.unique(sizes[usable & ~closes], return_counts=True)
            cut = sizes[usable & closes]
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
        return [(np.append(d.probabilities, d.tail), d.stay) for d in self.grammar.durations]

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"durations": self.durations}

    def _estimates(self, counts: Counts, prior: Prior) -> dict[str, Any]:
        assert isinstance(counts, SegmentCounts)
        durations = [
            duration.fitted(seen, added) if seen.any() or (added and duration.takes_pseudocounts) else duration
            for duration, seen, added in zip(self.durations, counts.lengths, self._length_priors(prior), strict=True)
        ]
        return super()._estimates(counts, prior) | {"durations": durations}

    def _log_prior(self, prior: Prior) -> float:
        pairs = zip(self.durations, self._length_priors(prior), strict=True)
        return super()._log_prior(prior) + sum(duration.log_prior(added) for duration, added in pairs)

    def _length_priors(self, prior: Any) -> Sequence[LengthPrior]:
        return prior.durations if isinstance(prior, SemiHMM) else [prior] * len(self.states)

    def _saved_fields(self, state: int) -> dict[str, Any]:
        return {"duration": duration_document(self.durations[state])}


def _sites(data: Data) -> Sites:
    return Sites(data.observations.astype(np.int32, copy=False), data.batch.offsets)


def _sum_over_best_ages(duration: LengthTable) -> float:
    """The sum, over the lengths d, of the probability of the likeliest length from d up."""
    heights = np.append(duration.probabilities, duration.tail / duration.tail_mean)
    return np.maximum.accumulate(heights[::-1])[1:].sum() + duration.tail
