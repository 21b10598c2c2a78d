"""The semi-Markov model: every symbol is a site of the engine."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from gpukern.cached import cached_property
from gpukern.checks import whole_number
from gpukern.devices import Device
from gpukern.errors import InputError, LimitError
from gpukern.hmm.base import Model, Records
from gpukern.hmm.costs import Cost
from gpukern.hmm.data import Data
from gpukern.hmm.emissions import Emitted, Family, Rows, Table
from gpukern.hmm.engine import Trellis
from gpukern.hmm.gaps import NO_STATE
from gpukern.hmm.parameters import Prior
from gpukern.hmm.paths import count_paths
from gpukern.hmm.plain import HMM, Graph, contigs
from gpukern.hmm.probabilities import log
from gpukern.hmm.results import Counts, most_probable
from gpukern.hmm.semi import forward_backward
from gpukern.hmm.semi.chunks import block_per_slot, first_warm_up
from gpukern.hmm.semi.durations import (
    MAX_WIDTH,
    DurationCounts,
    DurationPrior,
    LengthTable,
    NegativeBinomial,
    as_durations,
)
from gpukern.hmm.semi.forward_backward_loop import ExpectedCounts
from gpukern.hmm.semi.lattice import MAX_STATES, Grammar, Sites
from gpukern.hmm.semi.viterbi import best_paths
from gpukern.hmm.states import StateLike, state_indices
from gpukern.sequences import AlphabetLike, Ragged, segments_of

_ROUNDING = 1e-9  # Posteriors are running differences, so a smaller part of a state's counts is only rounding.
_FIRST_LENGTH = 10  # The mean duration in a model that starts from data.


@dataclass(frozen=True, eq=False)
class SegmentCounts(Counts):
    durations: Sequence[DurationCounts]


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
        if len(loops := np.flatnonzero(self.transitions.diagonal())):
            raise InputError(
                f"state {self.states[loops[0]]!r} follows itself, but in a semi-Markov model the diagonal of the "
                "transitions is zero: the duration says how long a state stays"
            )
        self.durations = as_durations(durations, self.states)

    @classmethod
    def random(cls, states: int, alphabet: AlphabetLike, order: int = 0, seed: int = 0) -> "SemiHMM":
        """As `HMM.random`, with durations as from `from_data`."""
        drawn = HMM.random(whole_number("the number of states", states, 2, MAX_STATES), alphabet, order, seed)
        return cls._evenly_linked(states, drawn.family)

    @classmethod
    def from_data(cls, records: Records, states: int, family: Any = "gaussian", seed: int = 0) -> "SemiHMM":
        """As `HMM.from_data`. The durations are negative binomial, and as yet geometric."""
        states = whole_number("the number of states", states, 2, MAX_STATES)
        return cls._evenly_linked(states, cls._emissions_from(records, states, family, seed))

    @classmethod
    def _evenly_linked(cls, states: int, emissions: Family) -> "SemiHMM":
        durations = [NegativeBinomial(_FIRST_LENGTH, shape=1)] * states
        return cls(np.full(states, 1 / states), (1 - np.eye(states)) / (states - 1), emissions, durations)

    def with_lengths(self, state: StateLike, probabilities: Any) -> "SemiHMM":
        """A model in which the state has this duration: a list from the length 1 up, or a distribution."""
        (chosen,) = state_indices("state", [state], self.states)
        return self.replace(durations=[*self.durations[:chosen], probabilities, *self.durations[chosen + 1 :]])

    def with_min_length(self, state: StateLike, length: int) -> "SemiHMM":
        """A model in which the state lasts at least `length` symbols. Longer durations keep their proportions."""
        old = self.grammar.durations[state_indices("state", [state], self.states)[0]]
        if (kept := old.log_survival(whole_number("the length", length, 1, MAX_WIDTH))) == -np.inf:
            raise InputError(f"state {state!r} never lasts {length:,} symbols")
        lengths = np.arange(1, max(old.width + 1, length))
        table = np.exp(np.where(lengths < length, -np.inf, old.log_probability(lengths) - kept))
        tail = min(float(np.exp(old.log_survival(len(table) + 1) - kept)), 1)
        return self.with_lengths(state, LengthTable(table, tail, old.tail_mean))

    @cached_property
    def grammar(self) -> Grammar:
        """The model as the engine takes it, with one observation that says nothing."""
        durations = [duration.tabulated for duration in self.durations]
        return Grammar(log(self.start), log(self.transitions), durations, np.zeros((1, len(durations))))

    @cached_property
    def _graph(self) -> Graph:
        """The plain model whose states last as long as this one's on average."""
        leaving = np.array([min(1 / duration.mean, 1) for duration in self.durations])
        transitions = np.diag(1 - leaving) + leaving[:, None] * self.transitions
        return Graph(self.start, transitions, None, [])

    def _cost_of_states(self) -> Cost:
        states, widths = len(self.states), self.grammar.widths
        threads = block_per_slot(1, states, int(widths.max())).threads
        return Cost(
            cpu_seconds=4e-8 + 1e-8 * states + 1e-10 * widths.sum(),
            instructions=300 + 20 * states + 20 * widths.max() * states / threads,
            warps=threads / 32,
            chunk=6 * first_warm_up(self.grammar) if self.grammar.forgets else np.inf,  # With its two warm-ups.
            device_bytes=5,
        )

    def _problem(self, emitted: Emitted) -> tuple[Device, Grammar, Sites]:
        """What the engine takes."""
        data = emitted.data
        device, sites = data.device, Sites(None, data.batch.offsets, keeps_results=data.keeps_results)
        if isinstance(emitted, Rows):
            return device, self.grammar, replace(sites, rows=emitted)
        assert isinstance(emitted, Table)
        if "observations" not in data.kept:
            found = data.resident(data.host_observations)
            fits = device.owns(found) or 20 * data.positions < device.free_memory()  # With room for all else.
            data.kept["observations"] = device.upload(found).astype(np.int32, copy=False) if fits else found
        return device, self.grammar.with_emissions(emitted.logs), replace(sites, observations=data.kept["observations"])

    def _log_likelihood(self, data: Data) -> np.ndarray:
        emitted = self._emitted(data)
        return forward_backward.log_likelihood(*self._problem(emitted)) + emitted.record_shifts()

    def _viterbi(self, data: Data, fills_gaps: bool) -> tuple[np.ndarray, np.ndarray]:
        remembered = sum(min(duration.width, duration.mean) for duration in self.durations)
        # After a gap, Viterbi gives the first segment whichever age suits it best. Scaled, that is a distribution.
        after_gap = -log([_sum_over_best_ages(duration) for duration in self.grammar.durations])
        decoder = contigs.Decoder(self._graph, self._originals, self._emitted, self._decode, remembered, after_gap)
        return contigs.best_paths(decoder, data, fills_gaps)

    def _decode(self, emitted: Emitted, opens: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        device, grammar, sites = self._problem(emitted)
        if opens is not None:
            grammar, sites = replace(grammar, start=np.zeros(len(self.states))), replace(sites, opens=opens)
        return best_paths(device, grammar, sites)

    def _trellis(self, data: Data, trellis: Trellis, chosen: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        emitted = self._emitted(data)
        values, log_probs = forward_backward.trellis(*self._problem(emitted), trellis, chosen)
        return values if chosen is None else values[:, 0], log_probs + emitted.record_shifts()

    def _posterior_paths(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        n_bytes = (9 * len(self.states) + 17) * data.positions  # With what choosing each state takes.
        data.check_room(n_bytes, "the posteriors", "give fewer records at a time, or use Viterbi")
        gamma, log_probs = self._trellis(data, "posterior", None)
        return most_probable(gamma, self._originals).astype(np.int8), log_probs

    def _counts(self, data: Data, per_record: bool) -> tuple[Counts, np.ndarray]:
        emitted, states = self._emitted(data), len(self.states)
        counts, statistics, log_probs = forward_backward.expected_counts(*self._problem(emitted), per_record)
        if per_record and not self.alphabet:
            emissions: Any = self._moments_by_record(data)
        else:
            sums = emitted.by_state(counts.emissions, states) if statistics is None else statistics
            emissions = self.family.counts(data, sums)
        if isinstance(emissions, np.ndarray):
            rows = emissions.sum(axis=-1, keepdims=True)
            emissions = emissions * (rows > _ROUNDING * rows.sum(axis=-2 if self.order else -1, keepdims=True))
        start, moves = counts.transitions[..., -1, :], counts.transitions[..., :-1, :]
        durations = [self._duration_counts(counts, state) for state in range(states)]
        found = SegmentCounts(start, moves, emissions, np.zeros_like(start), durations)
        return found, log_probs + emitted.record_shifts()

    def _edge_counts(self, data: Data) -> tuple[Counts, np.ndarray]:
        found, log_probs = self._counts(data, per_record=True)
        return replace(found, transitions=found.transitions[:, self.transitions > 0]), log_probs

    def _duration_counts(self, counts: ExpectedCounts, state: int) -> DurationCounts:
        """No segment is censored, since each last one is already shared among its possible durations."""
        width, (in_tail, overhang) = self.grammar.widths[state], counts.tails[..., state].T
        lengths, weights = np.arange(1, width + 1), counts.durations[..., state, :width]
        covered = counts.emissions[..., state].sum(axis=-1) + overhang  # The whole length of the state's segments.
        usual = width + self.durations[state].tail_mean
        is_used = in_tail > _ROUNDING * covered / usual  # The tail's segments then cover what the others do not.
        tail = np.where(
            is_used, np.maximum((covered - weights @ lengths) / np.where(is_used, in_tail, 1), width + 1), usual
        )
        lengths = np.concatenate([np.broadcast_to(lengths, weights.shape), tail[..., None]], axis=-1)
        return DurationCounts(lengths, np.concatenate([weights, in_tail[..., None]], axis=-1), np.zeros(0, np.int64))

    def _path_counts(self, data: Data, paths: np.ndarray, labelled: bool) -> Counts:
        pairs, emitted = count_paths(self, data, paths, labelled)
        np.fill_diagonal(pairs, 0)
        segments = segments_of(Ragged(paths, data.batch.offsets))
        states, lengths = segments.values, segments.ends - segments.starts
        is_censored = np.append((segments.starts[1:] == 0) | (states[1:] == NO_STATE), True)
        after_gap = (np.roll(states, 1) == NO_STATE) & (segments.starts > 0)
        durations = []
        for s, duration in enumerate(self.grammar.durations):
            # A segment's age is unknown after a gap, and only a geometric duration does not depend on it.
            usable = (states == s) & ~(after_gap & (duration.width > 0))
            ended, weights = np.unique(lengths[usable & ~is_censored], return_counts=True)
            censored = lengths[usable & is_censored]
            logs = np.append(duration.log_probability(ended), duration.log_survival(censored))
            if len(forbidden := np.append(ended, censored)[logs == -np.inf]):
                raise InputError(
                    f"the labels have state {self.states[s]!r} last {forbidden[0]:,}, which its duration forbids; "
                    "a tail allows every long length"
                )
            durations.append(DurationCounts(ended, weights, censored))
        return SegmentCounts(pairs[-1, :-1], pairs[:-1, :-1], emitted, np.zeros(len(durations)), durations)

    def _segment_lengths(self) -> list[tuple[np.ndarray, float]]:
        return [(d.bins, d.stay) for d in self.grammar.durations]

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"durations": self.durations}

    def _estimates(self, counts: Counts, prior: Prior) -> dict[str, Any]:
        assert isinstance(counts, SegmentCounts)
        if "durations" in prior.frozen:
            return super()._estimates(counts, prior)
        durations = [
            duration.fitted(own, added) if own.any() or (added and duration.takes_pseudocounts) else duration
            for duration, own, added in zip(self.durations, counts.durations, self._duration_priors(prior), strict=True)
        ]
        return super()._estimates(counts, prior) | {"durations": durations}

    def _log_prior(self, prior: Prior) -> float:
        pairs = zip(self.durations, self._duration_priors(prior), strict=True)
        return super()._log_prior(prior) + sum(duration.log_prior(added) for duration, added in pairs)

    def _duration_priors(self, prior: Prior) -> Sequence[DurationPrior]:
        return prior.model.durations if prior.pseudocount is None else [prior.pseudocount] * len(self.states)

    def _freezable(self) -> tuple[str, ...]:
        return *super()._freezable(), "durations"

    @property
    def n_parameters(self) -> int:
        return super().n_parameters + sum(duration.n_parameters for duration in self.durations)

    def _saved_fields(self, state: int) -> dict[str, Any]:
        return {"duration": self.durations[state].document()}


def _sum_over_best_ages(duration: LengthTable) -> float:
    """The sum, over the durations d, of the probability of the likeliest duration from d up."""
    heights = np.append(duration.probabilities, duration.tail / duration.tail_mean)
    return np.maximum.accumulate(heights[::-1])[1:].sum() + duration.tail
