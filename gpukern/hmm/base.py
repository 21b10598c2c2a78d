"""What every kind of model offers. A kind supplies the dynamic programs, as the methods named with a `_`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Device, DeviceLike, choose_device
from gpukern.errors import InputError, whole_number
from gpukern.formats import FilePath, writing
from gpukern.hmm import contigs, parameters, sampling, training
from gpukern.hmm.copies import originals_of, with_copies
from gpukern.hmm.costs import Cost
from gpukern.hmm.data import Data, check_room, warn_of_impossible
from gpukern.hmm.decoding import Chosen, Decoding
from gpukern.hmm.emissions import checked_emissions
from gpukern.hmm.gaps import without_last_gaps
from gpukern.hmm.odds import compared
from gpukern.hmm.parameters import StateLike, distributions, estimate, numbers_array, random_rows, weighted_logs
from gpukern.hmm.plain import Graph
from gpukern.hmm.results import Counts
from gpukern.hmm.spans import grouped
from gpukern.hmm.topology import silent_order
from gpukern.report import counted
from gpukern.sequences import AlphabetLike, Ragged, Sequences, SequencesLike, as_alphabet, as_sequences, offsets_of

_VALUES_AT_ONCE = 1 << 25

Table = Literal["forward", "backward", "posterior"]
# A pseudocount for every probability, or a model whose rows are the pseudocounts: one count in all for each row.
Prior: TypeAlias = "float | Model"


class Model(ABC):
    """States that start, follow one another and emit symbols. It never changes: `fit` gives a new model."""

    kind: ClassVar[str]  # As the model file names it.
    state_fields: ClassVar[dict[str, str]] = {}  # Further fields of a state in the file, and their arguments.

    history: Sequence[float] = ()  # After `fit`: the objective at the start of each iteration.
    converged: bool | None = None
    stop_reason: str | None = None
    device: str | None = None  # Where it was fitted.

    def __init__(
        self,
        start: Any,
        transitions: Any,
        emissions: Any,
        alphabet: AlphabetLike | None = None,
        states: Iterable[str] | None = None,
        end: Any = None,
        silent: Iterable[StateLike] = (),
        tied: Iterable[Iterable[StateLike]] = (),
        order: int = 0,
    ) -> None:
        start = numbers_array("start", start)
        if start.ndim != 1 or not start.size:
            raise InputError(f"start must hold one probability for each state, not the shape {start.shape}")
        count = len(start)
        self.states = names = parameters.state_names(states, count)
        self.order = whole_number("order", order)
        self.silent = parameters.state_indices("silent", silent, names)
        self.tied = parameters.tied_groups(tied, names)
        self.alphabet = as_alphabet(_implied_alphabet(emissions) if alphabet is None else alphabet)
        self.start = distributions(start, lambda: "the start probabilities")
        moves = numbers_array("transitions", transitions, (count, count), "states × states")
        if end is not None:
            moves = np.column_stack([moves, numbers_array("end", end, (count,), "states")])
        what = "the transitions" if end is None else "the transitions and end"
        self._moves = distributions(moves, lambda state: f"{what} of state {names[state]!r}")
        self.emissions = checked_emissions(emissions, names, self.alphabet, self.order, self.silent, self.tied)
        self._silent_order = silent_order(self.transitions, self.silent, names)
        self._freeze()

    def _freeze(self) -> None:
        for array in self.start, self._moves, self.emissions:
            array.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._freeze()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) and name in self._arguments():  # What was derived from it would not follow.
            raise AttributeError(f"a model never changes; use model.replace({name}=...)")
        super().__setattr__(name, value)

    @property
    def transitions(self) -> np.ndarray:
        return self._moves[:, : len(self.states)]

    @property
    def end(self) -> np.ndarray | None:
        return self._moves[:, -1] if self._moves.shape[1] > len(self.states) else None

    def __repr__(self) -> str:
        parts = [
            f"{counted(len(self.states), 'state')} ({parameters.listed(self.states)})",
            f"{len(self.silent)} silent" if self.silent else "",
            f"alphabet {self.alphabet}",
            f"order {self.order}" if self.order else "",
            self.stop_reason,
        ]
        return f"<{type(self).__name__}: {', '.join(filter(None, parts))}>"

    def replace(self, **changes: Any) -> Self:
        """A model like this one, with some arguments of the constructor changed."""
        return type(self)(**(self._arguments() | changes))

    def save(self, path: FilePath) -> None:
        """Write the model as JSON, which `load_model` reads."""
        from gpukern.hmm.storage import to_json  # It imports every kind of model.

        with writing(path, ".json") as stream:
            stream.write(to_json(self).encode())

    def log_likelihood(
        self, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None
    ) -> np.ndarray:
        """The natural logarithm of each record's probability."""
        with self._data(sequences, device, threads) as data:
            return warn_of_impossible(data.batch, self._log_likelihood(data))

    def log_odds(
        self, sequences: SequencesLike, null: "Model", *, device: DeviceLike = "auto", threads: int | None = None
    ) -> np.ndarray:
        """Each record's log-likelihood less that under `null`, which pays for its length just what this model does."""
        return compared(self, null, as_sequences(sequences, self.alphabet), device, threads)["log_odds"]

    def viterbi(self, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None) -> Decoding:
        """The most probable path of each record, and the log probability of the record with that path.

        The paths through a gap, which is a run of 10 or more unknown letters, are summed over.
        """
        with self._data(sequences, device, threads, passes=2, result_bytes=1) as data:
            return self._decoding(data, *contigs.best_paths(self, data))

    def posterior_decode(
        self, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None
    ) -> Decoding:
        """The most probable state at each position, and each record's log-likelihood. Copies count as one state."""
        with self._data(sequences, device, threads, passes=3, result_bytes=8 * len(self.states)) as data:
            return self._decoding(data, *self._posterior_paths(data))

    def forward(self, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None) -> Ragged:
        """For each record, [t, s] is log P(the symbols up to and including t, state s at t)."""
        return self._tables("forward", sequences, device, threads)

    def backward(self, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None) -> Ragged:
        """For each record, [t, s] is log P(the symbols after t | state s at t)."""
        return self._tables("backward", sequences, device, threads)

    def posterior(
        self,
        sequences: SequencesLike,
        states: Chosen = None,
        *,
        device: DeviceLike = "auto",
        threads: int | None = None,
    ) -> Ragged:
        """For each record, [t, s] is the probability that state s emitted symbol t.

        With `states`, [t] is the probability that any of them did, and no whole table is kept. A state's name
        stands for its copies too.
        """
        return self._tables("posterior", sequences, device, threads, self._chosen(states))

    def posterior_parts(
        self, batch: Sequences, states: Chosen, device: DeviceLike, threads: int | None
    ) -> tuple[Device, Iterator[tuple[slice, Ragged]]]:
        """For writing files: the device, and `posterior` for a few records at a time, with their place in the batch."""
        chosen, log_likelihoods = self._chosen(states), np.zeros(len(batch))
        columns = len(self.states) if chosen is None else 1
        at_once = _VALUES_AT_ONCE // columns
        where = self.cost().choose_device(device, threads, batch.lengths, 3, 8 * columns, at_once)

        def parts() -> Iterator[tuple[slice, Ragged]]:
            for records in grouped(batch.offsets, at_once):
                data = Data(batch[records], self.order, where)
                with where.active():
                    values, log_likelihoods[records] = self._values(data, "posterior", chosen)
                yield records, Ragged(values, data.batch.offsets)
            warn_of_impossible(batch, log_likelihoods)

        return where, parts()

    def fit(
        self,
        sequences: SequencesLike,
        labels: Iterable[Iterable[StateLike]] | None = None,
        method: str = "baum-welch",
        pseudocount: float | None = None,
        max_iter: int = 100,
        tol: float = 1e-6,
        *,
        restarts: int = 0,
        seed: int = 0,
        device: DeviceLike = "auto",
        threads: int | None = None,
    ) -> Self:
        """A new model with this one's topology, fitted to the sequences.

        With `labels`, a state for each symbol, it counts. Otherwise it iterates, by "baum-welch" or
        "viterbi", until the objective gains less than `tol` a symbol. `restarts` more runs start from
        random probabilities, and the best run wins.

        By default each row of probabilities gets one more count, shared out as in this model, so that nothing becomes
        impossible. A `pseudocount` is added to every count instead, and 0 gives plain maximum likelihood.
        """
        options = training.Options.checked(self, method, pseudocount, max_iter, tol, restarts, seed)
        batch = as_sequences(sequences, self.alphabet)
        if labels is None and self.end is None:  # Such gaps say nothing, and would only hold EM back.
            batch = without_last_gaps(batch)
        passes = 0 if labels is not None else 4 * min(max_iter, 20) * (1 + restarts)
        with self._data(batch, device, threads, passes) as data:
            if not training.symbols_outside_gaps(data):
                raise InputError("there are no symbols to train on")
            if labels is None:
                fitted = training.iterate(self, data, options)
            else:
                fitted = training.from_labels(self, data, labels, options.prior)
        fitted.device = repr(data.device)
        return fitted

    def sample(self, n: int, length: int | None = None, seed: int = 0) -> tuple[Sequences, Ragged]:
        """`n` random sequences and their paths. A model with an end picks its own lengths."""
        n, rng = whole_number("n", n), np.random.default_rng(whole_number("seed", seed))
        if self.end is not None and length is not None:
            raise InputError("this model has an end, so it picks its own lengths: leave the length out")
        if self.end is None and length is None:
            raise InputError("this model has no end, so it needs a length to sample")
        if length is not None:
            length = whole_number("length", length)
            check_room(choose_device("cpu"), n * (3 * length + 8), "the samples", "Ask for fewer")
        if self.end is not None:
            sampling.check_ends(self.start, self.transitions, self.end, self.states)
        tables = [*self._moves, self.start], self._segment_lengths(), self.emissions, self.order
        codes, paths, offsets = sampling.sample(*tables, n, length, rng)
        return Sequences(codes, offsets, self.alphabet), Ragged(paths, offsets)

    def choose_device(self, batch: Sequences, device: DeviceLike, threads: int | None, passes: int) -> Device:
        """The device for a job that costs about as much as `passes` forward passes over the batch."""
        return self.cost().choose_device(device, threads, batch.lengths, passes)

    @abstractmethod
    def cost(self) -> Cost:
        """What a forward pass costs on each device."""

    @contextmanager
    def _data(
        self, sequences: SequencesLike, device: DeviceLike, threads: int | None, passes: int = 1, result_bytes: int = 0
    ) -> Iterator[Data]:
        batch = as_sequences(sequences, self.alphabet)
        chosen = self.cost().choose_device(device, threads, batch.lengths, passes, result_bytes)
        with chosen.active():
            yield Data(batch, self.order, chosen)

    @cached_property
    def _originals(self) -> np.ndarray:
        return originals_of(self.states, self.tied)

    def _chosen(self, states: Chosen) -> np.ndarray | None:
        """A weight of 1 for each of these states, and 0 for the others."""
        return None if states is None else with_copies(states, self.states, self._originals) * 1.0

    def _tables(
        self, table: Table, sequences: SequencesLike, device: DeviceLike, threads: int | None,
        chosen: np.ndarray | None = None,
    ) -> Ragged:  # fmt: skip
        with self._data(sequences, device, threads, 3, 8 * (len(self.states) if chosen is None else 1)) as data:
            values, log_likelihoods = self._values(data, table, chosen)
            warn_of_impossible(data.batch, log_likelihoods)
            return Ragged(values, data.batch.offsets)

    def _values(self, data: Data, table: Table, chosen: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        n_bytes = 8 * len(data.batch.codes) * (len(self.states) if chosen is None else 1)
        advice = "Give fewer or shorter records" + ", or choose states" * (table == "posterior" and chosen is None)
        check_room(data.device, n_bytes, f"the {table} tables", advice)
        return self._table(data, table) if chosen is None else self._posterior_track(data, chosen)

    def _decoding(self, data: Data, paths: np.ndarray, log_probs: np.ndarray) -> Decoding:
        offsets, possible = data.batch.offsets, warn_of_impossible(data.batch, log_probs) > -np.inf
        if not possible.all():
            paths = paths[np.repeat(possible, data.batch.lengths)]
            offsets = offsets_of(data.batch.lengths * possible)
        return Decoding(Ragged(paths, offsets), log_probs, self.states, self.tied, data.batch, repr(data.device))

    # The methods below take and give host arrays, with the records laid end to end as in the batch.
    # Each gives the records' log probabilities too, with −inf for one that the model cannot emit.

    @property
    @abstractmethod
    def _graph(self) -> Graph:
        """The plain model whose states last as long as this one's on average."""

    @abstractmethod
    def _log_likelihood(self, data: Data) -> np.ndarray: ...

    @abstractmethod
    def _viterbi(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        """The paths, of `path_dtype`, with every unknown letter read through."""

    @abstractmethod
    def _contig_viterbi(self, data: Data, log_rows: np.ndarray, opens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The paths of stretches that may start and stop in any state. Those that follow a gap are not `opens`.

        `log_rows` holds the emissions of further observations. Row i is that of stretch i's first symbol.
        """

    @abstractmethod
    def _table(self, data: Data, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Symbols × states. The posterior of an impossible record is zero."""

    @abstractmethod
    def _posterior_track(self, data: Data, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior, summed over the states where `chosen` is 1."""

    @abstractmethod
    def _posterior_paths(self, data: Data) -> tuple[np.ndarray, np.ndarray]: ...

    @abstractmethod
    def _expected_counts(self, data: Data) -> tuple[Counts, np.ndarray]:
        """Summed over the records."""

    @abstractmethod
    def _path_counts(self, data: Data, paths: np.ndarray, labelled: bool) -> Counts:
        """The counts along the user's labels, which the model may forbid, or else along Viterbi's paths."""

    def _remembered_length(self) -> float:
        """About how long a gap may be, for a segment's age on one side to matter on the other."""
        return 0

    def _segment_lengths(self) -> list[tuple[np.ndarray, float]]:
        """For each state, the probabilities of the lengths 1, 2, ..., and that of the last one growing by 1."""
        return [(np.ones(1), 0.0)] * len(self.states)

    def _arguments(self) -> dict[str, Any]:
        """The constructor's arguments. Those that a model does without are left out."""
        optional = {"end": self.end, "silent": self.silent or None, "tied": self.tied or None}
        return {
            "start": self.start,
            "transitions": self.transitions,
            "emissions": self.emissions,
            "alphabet": self.alphabet,
            "states": self.states,
            "order": self.order,
        } | {name: value for name, value in optional.items() if value is not None}

    def _estimates(self, counts: Counts, prior: Prior) -> dict[str, Any]:
        """The arguments of the constructor that the counts change."""
        emitted = counts.emissions.astype(np.float64)
        for group in map(list, self.tied):
            emitted[group] = emitted[group].sum(axis=0)
        moved = counts.transitions if self.end is None else np.column_stack([counts.transitions, counts.end])
        to_start, to_moves, to_emissions = _pseudocounts(prior)
        return self._split_moves(estimate(self._moves, moved, to_moves)) | {
            "start": estimate(self.start, counts.start, to_start),
            "emissions": estimate(self.emissions, emitted, to_emissions),
        }

    def _random_values(self, rng: np.random.Generator) -> dict[str, Any]:
        """Arguments of the constructor for a random start with the same topology."""
        emissions = random_rows(self.emissions, rng)
        for first, *others in self.tied:
            emissions[others] = emissions[first]
        # States that persist can tell stretches apart at once. With even transitions, EM starts on a plateau.
        weights = rng.standard_exponential(self._moves.shape) * (self._moves > 0)
        np.fill_diagonal(weights, weights.sum(axis=1) * rng.uniform(1, 20, len(weights)))
        moves = self._split_moves(estimate(self._moves, weights, 0.0))
        return moves | {"start": random_rows(self.start, rng), "emissions": emissions}

    def _split_moves(self, moves: np.ndarray) -> dict[str, Any]:
        return {"transitions": moves} if self.end is None else {"transitions": moves[:, :-1], "end": moves[:, -1]}

    def _log_prior(self, prior: Prior) -> float:
        """The log of the prior that these pseudocounts stand for, up to a constant."""
        distinct = self.emissions.copy()
        distinct[[state for group in self.tied for state in group[1:]]] = 0
        return sum(map(weighted_logs, (self.start, self._moves, distinct), _pseudocounts(prior)))

    def _saved_fields(self, state: int) -> dict[str, Any]:
        """The values of `state_fields` for one state, as JSON holds them."""
        return {}


def _pseudocounts(prior: Prior) -> tuple[Any, ...]:
    """Those of the start, the moves and the emissions."""
    return (prior.start, prior._moves, prior.emissions) if isinstance(prior, Model) else (prior,) * 3


def _implied_alphabet(emissions: Any) -> str | int:
    symbols = np.atleast_1d(numbers_array("emissions", emissions)).shape[-1]
    return "dna" if symbols == 4 else "protein" if symbols == 20 else symbols
