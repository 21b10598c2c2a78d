"""The plain hidden Markov model."""

import dataclasses
from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.checks import whole_number
from gpukern.devices import DeviceLike
from gpukern.errors import InputError
from gpukern.formats import FilePath
from gpukern.hmm.base import Model
from gpukern.hmm.costs import Cost
from gpukern.hmm.data import Data, check_room, warn_of_impossible
from gpukern.hmm.emissions import emission_shape, emission_table
from gpukern.hmm.engine import Trellis
from gpukern.hmm.plain import contigs, counting, inference
from gpukern.hmm.plain.forward_backward import TABLE, TRACK
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.plain.lengths import chain_arguments
from gpukern.hmm.plain.profile import profile_arguments
from gpukern.hmm.plain.tuning import TUNING, WARP, cut_bytes, shared_bytes, team_of
from gpukern.hmm.probabilities import distributions, numbers_array
from gpukern.hmm.results import Counts
from gpukern.hmm.states import MAX_STATES, StateLike
from gpukern.sequences import AlphabetLike, SequencesLike, as_alphabet


class HMM(Model):
    """A hidden Markov model over an alphabet.

    start[s]            the probability of starting in state s
    transitions[s, t]   that of going from s to t; zeros are the topology, and training keeps them
    emissions[s, x]     that of s emitting x; with `order` r, [s, context, x], where the context is the r
                        symbols before, oldest most significant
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
        emissions = np.full(emission_shape(count, chosen, whole_number("order", order)), 1 / chosen.size)
        uniform = cls(np.full(count, 1 / count), np.full((count, count), 1 / count), emissions, chosen, order=order)
        # A stream of its own, so that `fit` with the same seed does not restart from this model.
        return uniform.replace(**uniform._random_values(np.random.default_rng([whole_number("seed", seed), 1])))

    @classmethod
    def from_alignment(cls, path: FilePath, alphabet: AlphabetLike | None = None) -> "HMM":
        """The profile of an alignment file. Score it by `log_odds` against `<alphabet>-background`."""
        return cls(**profile_arguments(path, alphabet))

    def with_min_length(self, state: StateLike, length: int) -> "HMM":
        """A model in which the state lasts at least `length` symbols, and from there on as it did."""
        leaving = np.zeros(whole_number("the length", length, 1, MAX_STATES))
        leaving[-1] = 1
        return self.replace(**chain_arguments(self, state, leaving, loops=True))

    def with_lengths(self, state: StateLike, probabilities: Any) -> "HMM":
        """A model in which the state lasts d symbols with the probability `probabilities[d - 1]`."""
        table = numbers_array("the length probabilities", probabilities)
        if table.ndim != 1:
            raise InputError(f"the length probabilities must be one row, not the shape {table.shape}")
        table = np.trim_zeros(distributions(table, lambda: "the length probabilities"), "b")
        return self.replace(**chain_arguments(self, state, table / table[::-1].cumsum()[::-1], loops=False))

    def expected_counts(
        self,
        sequences: SequencesLike,
        per_record: bool = False,
        *,
        device: DeviceLike = "auto",
        threads: int | None = None,
    ) -> Counts:
        """The expected uses of each probability, in all or by each record. Tied states count apart."""
        with self._data(sequences, device, threads, passes=4) as data:
            counts, log_likelihoods = self._edge_counts(data, per_record)
            warn_of_impossible(data.batch, log_likelihoods)
            check_room(data.device, len(counts.start) * self.transitions.nbytes, "the counts", "Use edge_counts")
            return self._densified(counts, per_record)

    def edge_counts(
        self, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None
    ) -> Counts:
        """Each record's expected counts, with transitions in the order of `np.nonzero(transitions)`."""
        with self._data(sequences, device, threads, passes=4) as data:
            counts, log_likelihoods = self._edge_counts(data, per_record=True)
            warn_of_impossible(data.batch, log_likelihoods)
            return counts

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self.start, self.transitions, self.end, emission_table(self.emissions), self._silent_order)

    def _remembered_length(self) -> float:
        return 0

    def cost(self) -> Cost:
        graph = self._graph
        edges, silent, team = len(graph.sources), len(self.silent), team_of(graph.emitting, graph.nodes)
        return Cost(
            cpu_seconds=1e-9 + 5e-11 * (edges + 4 * graph.nodes),
            instructions=30 + 5 * team**2 if team else 230 + 0.14 * edges + 28 * silent,
            warps=1 / WARP if team else 1,
            chunk=np.inf if silent else TUNING["cuda"].uncut,  # A profile's pieces have to run in turn.
            device_bytes=(4 if self.order else 1) + 2 + cut_bytes(graph.emitting) // TUNING["cuda"].longest,
            holds_batch=False,
            shared_bytes=shared_bytes(graph.nodes, graph.emitting),
        )

    def _log_likelihood(self, data: Data) -> np.ndarray:
        return inference.log_likelihoods(self._graph, data)

    def _viterbi(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        return contigs.best_paths(self, data)

    def _gapless_viterbi(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        return inference.best_paths(self._graph, data)

    def _contig_viterbi(self, data: Data, log_rows: np.ndarray, opens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return inference.best_paths(self._graph.unbounded(log_rows), data)

    def _trellis(self, data: Data, table: Trellis) -> tuple[np.ndarray, np.ndarray]:
        out = np.empty((len(data.batch.codes), len(self.states)))
        if table == "posterior":
            return out, inference.posteriors(self._graph, data, TABLE, out, self.start)
        return out, inference.log_table(self._graph, data, 1 if table == "forward" else -1, out)

    def _posterior_track(self, data: Data, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        track = np.empty(len(data.batch.codes))
        return track, inference.posteriors(self._graph, data, TRACK, track, chosen)

    def _posterior_paths(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        return inference.best_states(self._graph, data, self._originals)

    def _edge_counts(self, data: Data, per_record: bool) -> tuple[Counts, np.ndarray]:
        graph, rows = self._graph, len(data.batch) if per_record else 1
        size = 2 * graph.emission_table.size + 4 * len(graph.sources)
        check_room(data.device, 8 * rows * size, "the counts", "Give fewer records at a time")
        found, log_likelihoods = inference.expected_counts(graph, data, per_record)
        empty = (data.batch.lengths == 0) & (log_likelihoods > -np.inf)
        counts = counting.from_posteriors(graph, self.emissions, found, empty if per_record else empty.sum())
        return counts, log_likelihoods

    def _densified(self, counts: Counts, per_record: bool) -> Counts:
        transitions = np.zeros((len(counts.start), *self.transitions.shape))
        transitions[:, self._graph.sources, self._graph.targets] = counts.transitions
        counts = dataclasses.replace(counts, transitions=transitions)
        return counts if per_record else Counts(**{name: rows[0] for name, rows in vars(counts).items()})

    def _expected_counts(self, data: Data) -> tuple[Counts, np.ndarray]:
        counts, log_likelihoods = self._edge_counts(data, per_record=False)
        return self._densified(counts, per_record=False), log_likelihoods

    def _path_counts(self, data: Data, paths: np.ndarray, labelled: bool) -> Counts:
        return counting.from_paths(self._graph, self.emissions, data, paths, labelled)
