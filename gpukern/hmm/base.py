"""What every kind of model offers. A kind supplies the dynamic programs, as the methods named with a `_`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np

from gpukern.checks import whole_number
from gpukern.devices import Device, DeviceLike, choose_device
from gpukern.errors import InputError
from gpukern.formats import FilePath, writing
from gpukern.hmm import sampling, storage, training
from gpukern.hmm.data import Data, check_room, warn_of_impossible
from gpukern.hmm.decoding import Decoding
from gpukern.hmm.engine import Engine, Trellis
from gpukern.hmm.gaps import without_last_gaps
from gpukern.hmm.odds import compared
from gpukern.hmm.states import Chosen, StateLike, with_copies
from gpukern.sequences import Ragged, Sequences, SequencesLike, as_sequences, grouped, offsets_of

_VALUES_AT_ONCE = 1 << 25


class Model(Engine):
    """States that start, follow one another and emit symbols. It never changes: `fit` gives a new model."""

    def save(self, path: FilePath) -> None:
        """Write the model as JSON, which `load_model` reads."""
        with writing(path, ".json") as stream:
            stream.write(storage.to_json(self).encode())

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
            return self._decoding(data, *self._viterbi(data))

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

    @contextmanager
    def _data(
        self, sequences: SequencesLike, device: DeviceLike, threads: int | None, passes: int = 1, result_bytes: int = 0
    ) -> Iterator[Data]:
        batch = as_sequences(sequences, self.alphabet)
        chosen = self.cost().choose_device(device, threads, batch.lengths, passes, result_bytes)
        with chosen.active():
            yield Data(batch, self.order, chosen)

    def _chosen(self, states: Chosen) -> np.ndarray | None:
        """A weight of 1 for each of these states, and 0 for the others."""
        return None if states is None else with_copies(states, self.states, self._originals) * 1.0

    def _tables(
        self, table: Trellis, sequences: SequencesLike, device: DeviceLike, threads: int | None,
        chosen: np.ndarray | None = None,
    ) -> Ragged:  # fmt: skip
        with self._data(sequences, device, threads, 3, 8 * (len(self.states) if chosen is None else 1)) as data:
            values, log_likelihoods = self._values(data, table, chosen)
            warn_of_impossible(data.batch, log_likelihoods)
            return Ragged(values, data.batch.offsets)

    def _values(self, data: Data, table: Trellis, chosen: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        n_bytes = 8 * len(data.batch.codes) * (len(self.states) if chosen is None else 1)
        advice = "Give fewer or shorter records" + ", or choose states" * (table == "posterior" and chosen is None)
        check_room(data.device, n_bytes, f"the {table} tables", advice)
        return self._trellis(data, table) if chosen is None else self._posterior_track(data, chosen)

    def _decoding(self, data: Data, paths: np.ndarray, log_probs: np.ndarray) -> Decoding:
        offsets, possible = data.batch.offsets, warn_of_impossible(data.batch, log_probs) > -np.inf
        if not possible.all():
            paths = paths[np.repeat(possible, data.batch.lengths)]
            offsets = offsets_of(data.batch.lengths * possible)
        return Decoding(Ragged(paths, offsets), log_probs, self.states, self.tied, data.batch, repr(data.device))
