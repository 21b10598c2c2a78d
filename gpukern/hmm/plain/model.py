"""The plain hidden Markov model."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.checks import check_room, whole_number
from gpukern.errors import InputError
from gpukern.formats import FilePath
from gpukern.hmm.base import Model, Records
from gpukern.hmm.costs import Cost
from gpukern.hmm.data import Data
from gpukern.hmm.emissions import Categorical, Emitted
from gpukern.hmm.engine import Trellis
from gpukern.hmm.parameters import Prior
from gpukern.hmm.paths import count_paths
from gpukern.hmm.plain import contigs, counts, forward, forward_backward, viterbi
from gpukern.hmm.plain.arguments import BACKWARD, FORWARD
from gpukern.hmm.plain.costs import cost_of
from gpukern.hmm.plain.durations import duration_arguments
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.plain.profile import profile_arguments
from gpukern.hmm.probabilities import distributions, numbers_array
from gpukern.hmm.results import Counts
from gpukern.hmm.states import MAX_STATES, StateLike
from gpukern.sequences import AlphabetLike, as_alphabet

_STAY = 0.9  # In a model that starts from data. The rest is shared among all states.


class HMM(Model):
    """A hidden Markov model, of symbols or of numbers.

    start[s]            the probability of starting in state s
    transitions[s, t]   that of going from s to t; zeros are the topology, and training keeps them
    emissions[s, x]     that of s emitting x; with `order` r, [s, context, x], where the context is the r
                        symbols before, oldest most significant; or a family from `gpukern.hmm.emissions`
    alphabet            left out: dna for 4 symbols, protein for 20, and otherwise plain numbers
    states              their names
    end[s]              that of ending after s, which sums to 1 with its transitions; without `end`, a
                        sequence may stop in any emitting state
    silent              states that emit nothing
    tied                groups of states that share their emissions
    """

    kind = "hmm"

    @classmethod
    def random(cls, states: int, alphabet: AlphabetLike, order: int = 0, seed: int = 0) -> "HMM":
        """A fully connected model with random probabilities, for `fit` to start from."""
        count, chosen = whole_number("the number of states", states, 1, MAX_STATES), as_alphabet(alphabet)
        emissions = np.full(Categorical.shape(count, chosen, whole_number("order", order)), 1 / chosen.size)
        uniform = cls(np.full(count, 1 / count), np.full((count, count), 1 / count), emissions, chosen, order=order)
        # A stream of its own, so that `fit` with the same seed does not restart from this model.
        rng = np.random.default_rng([whole_number("seed", seed), 1])
        return uniform.replace(**uniform._random_values(rng, None, Prior(uniform)))

    @classmethod
    def from_data(cls, records: Records, states: int, family: Any = "gaussian", seed: int = 0) -> "HMM":
        """A fully connected model for `fit` to start from, whose states emit like the clusters of k-means."""
        emissions = cls._emissions_from(records, states, family, seed)
        return cls(np.full(states, 1 / states), _STAY * np.eye(states) + (1 - _STAY) / states, emissions)

    @classmethod
    def from_alignment(cls, path: FilePath, alphabet: AlphabetLike | None = None) -> "HMM":
        """The profile of an alignment file. Score it by `log_odds` against `<alphabet>-background`."""
        return cls(**profile_arguments(path, alphabet))

    def with_min_length(self, state: StateLike, length: int) -> "HMM":
        """A model in which the state lasts at least `length` symbols, and from there on as it did."""
        hazards = np.zeros(whole_number("the length", length, 1, MAX_STATES))
        hazards[-1] = 1
        return self.replace(**duration_arguments(self, state, hazards, loops=True))

    def with_lengths(self, state: StateLike, probabilities: Any) -> "HMM":
        """A model in which the state lasts d symbols with the probability `probabilities[d - 1]`."""
        row = numbers_array("the length probabilities", probabilities)
        if row.ndim != 1:
            raise InputError(f"the length probabilities must be one row, not the shape {row.shape}")
        row = np.trim_zeros(distributions(row, lambda: "the length probabilities"), "b")
        return self.replace(**duration_arguments(self, state, hazards=row / row[::-1].cumsum()[::-1], loops=False))

    def _cost_of_states(self) -> Cost:
        return cost_of(self._graph, observation_bytes=4 if self.order else 1)

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self.start, self.transitions, self.end, self._silent_order)

    def _quickest(self, data: Data) -> Emitted:
        return self._emitted(data).in_lanes()

    def _solve(self, algorithm: Callable[..., Any], data: Data, *arguments: Any) -> tuple[np.ndarray, np.ndarray]:
        found, log_probs = algorithm(self._graph.with_emissions(emitted := self._quickest(data)), data, *arguments)
        return found, log_probs + emitted.record_shifts()

    def _log_likelihood(self, data: Data) -> np.ndarray:
        emitted = self._quickest(data)
        scores = forward.log_likelihoods(self._graph.with_emissions(emitted), data)
        return scores + emitted.record_shifts() if emitted.is_shifted else scores

    def _viterbi(self, data: Data, fills_gaps: bool) -> tuple[np.ndarray, np.ndarray]:
        def decode(emitted: Emitted, opens: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            graph = self._graph if opens is None else self._graph.open_ended()
            return viterbi.best_paths(graph.with_emissions(emitted), emitted.data)

        decoder = contigs.Decoder(self._graph, self._originals, self._quickest, decode)
        return contigs.best_paths(decoder, data, fills_gaps)

    def _trellis(self, data: Data, trellis: Trellis, chosen: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        if chosen is not None:
            return self._solve(forward_backward.posterior_track, data, chosen)
        if trellis == "posterior":
            return self._solve(forward_backward.posteriors, data)
        emitted, direction = self._emitted(data), FORWARD if trellis == "forward" else BACKWARD
        values, log_likelihoods = forward.log_trellis(self._graph.with_emissions(emitted), data, direction)
        return values, log_likelihoods + emitted.record_shifts()

    def _posterior_paths(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        return self._solve(forward_backward.posterior_paths, data, self._originals)

    def _path_counts(self, data: Data, paths: np.ndarray, labelled: bool) -> Counts:
        moves, emitted = count_paths(self, data, paths, labelled)
        return dataclasses.replace(counts.path_counts(self._graph, moves, labelled), emissions=emitted)

    def _counts(self, data: Data, per_record: bool) -> tuple[Counts, np.ndarray]:
        found, log_likelihoods = self._edge_counts(data, per_record)
        check_room(data.device.host, len(found.start) * self.transitions.nbytes, "the counts", "use edge_counts")
        transitions = np.zeros((len(found.start), *self.transitions.shape))
        transitions[:, self._graph.sources, self._graph.targets] = found.transitions
        rows = slice(None) if per_record else 0
        return Counts(found.start[rows], transitions[rows], found.emissions, found.end[rows]), log_likelihoods

    def _edge_counts(self, data: Data, per_record: bool = True) -> tuple[Counts, np.ndarray]:
        """Unless they are `per_record`, the counts have one row, which the emissions do without."""
        emitted = self._emitted(data) if per_record else self._quickest(data)
        found, log_likelihoods = counts.expected_counts(self._graph.with_emissions(emitted), data, per_record)
        if per_record and not self.alphabet:
            emissions = self._moments_by_record(data)
        else:
            sums = emitted.by_state(found.emissions if per_record else found.emissions[0], len(self.states))
            emissions = self.family.counts(data, sums)
        return dataclasses.replace(found, emissions=emissions), log_likelihoods + emitted.record_shifts()
