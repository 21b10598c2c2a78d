"""What users call on every kind of model."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpukern.checks import whole_number
from gpukern.devices import DeviceLike
from gpukern.errors import InputError
from gpukern.formats import FilePath, writing
from gpukern.hmm import sampling, storage, textbook, training
from gpukern.hmm.data import Data, warn_of_impossible
from gpukern.hmm.emissions import Numeric, family_class
from gpukern.hmm.engine import Engine, Trellis
from gpukern.hmm.gaps import missing_positions
from gpukern.hmm.labels import Labels, as_labels
from gpukern.hmm.observations import ranked
from gpukern.hmm.results import Counts, Decoding
from gpukern.hmm.states import MAX_STATES, Chosen, with_copies
from gpukern.sequences import Batch, Ragged, Sequences, Tracks, offsets_of, on_host

Records = Any  # Sequences, or records of numbers: whatever the model's emissions take.


class Model(Engine):
    """A hidden Markov or semi-Markov model. It never changes: `fit` and `replace` give a new one."""

    def log_likelihood(
        self, sequences: Records, *, device: DeviceLike = "auto", threads: int | None = None
    ) -> np.ndarray:
        """The natural logarithm of each record's probability."""
        with self._data(sequences, device, threads) as data:
            return data.result(warn_of_impossible(data.batch, self._log_likelihood(data)))

    def log_odds(
        self, sequences: Records, null: "Model", *, device: DeviceLike = "auto", threads: int | None = None
    ) -> np.ndarray:
        """Each record's log-likelihood less that under `null`, which pays for its length just what this model does."""
        with self._data(sequences, device, threads) as data:
            return data.result(self._against(null, data.batch, data.device)["log_odds"])

    def viterbi(self, sequences: Records, *, device: DeviceLike = "auto", threads: int | None = None) -> Decoding:
        """The most probable path of each record, and the log probability of the record with that path.

        The paths through a gap, which is a run of 10 or more unknown letters, are summed over.
        """
        return self._best_paths(sequences, device, threads, fills_gaps=True)

    def posterior_decode(
        self, sequences: Records, *, device: DeviceLike = "auto", threads: int | None = None
    ) -> Decoding:
        """The most probable state at each position, and each record's log-likelihood. Copies count as one state."""
        with self._data(sequences, device, threads, passes=3, result_bytes=8 * len(self.states)) as data:
            return self._decoding(data, *self._posterior_paths(data))

    def forward(self, sequences: Records, *, device: DeviceLike = "auto", threads: int | None = None) -> Ragged:
        """For each record, [t, s] is log P(the symbols up to and including t, state s at t)."""
        return self._by_record("forward", None, sequences, device, threads)

    def backward(self, sequences: Records, *, device: DeviceLike = "auto", threads: int | None = None) -> Ragged:
        """For each record, [t, s] is log P(the symbols after t | state s at t)."""
        return self._by_record("backward", None, sequences, device, threads)

    def posterior(
        self,
        sequences: Records,
        states: Chosen | None = None,
        *,
        device: DeviceLike = "auto",
        threads: int | None = None,
    ) -> Ragged:
        """For each record, [t, s] is the probability that state s emitted symbol t.

        With `states`, [t] is the probability that any of them did, and no whole trellis is kept. A state's name
        stands for its copies too.
        """
        return self._by_record("posterior", self._chosen(states), sequences, device, threads)

    def expected_counts(
        self, sequences: Records, per_record: bool = False, *, device: DeviceLike = "auto",
        threads: int | None = None,
    ) -> Counts:  # fmt: skip
        """The expected uses of each probability, in all or by each record. Tied states count apart."""
        with self._data(sequences, device, threads, passes=4) as data:
            counts, log_likelihoods = self._counts(data, per_record)
            warn_of_impossible(data.batch, log_likelihoods)
            return counts

    def edge_counts(self, sequences: Records, *, device: DeviceLike = "auto", threads: int | None = None) -> Counts:
        """Each record's expected counts, with transitions in the order of `np.nonzero(transitions)`."""
        with self._data(sequences, device, threads, passes=4) as data:
            counts, log_likelihoods = self._edge_counts(data)
            warn_of_impossible(data.batch, log_likelihoods)
            return counts

    def path_log_probability(
        self, sequences: Records, paths: Any, *, device: DeviceLike = "auto", threads: int | None = None
    ) -> np.ndarray:
        """log P(record, path) for each record, with paths as `fit` takes its labels; −inf if a path is impossible.

        What the paths leave open is summed over: silent states, gaps, and positions with a set of states or None.
        """
        with self._data(sequences, device, threads) as data:
            labels = as_labels(on_host(paths), data.batch, self.states, self.silent)
            if isinstance(labels, Ragged):
                used, indices = ranked(labels.values, len(self.states))
                labels = Labels(Ragged(indices, labels.offsets), used[:, None] == np.arange(len(self.states)))
            return data.result(self._log_likelihood(replace(data, weights=labels.weights(data.gaps, self._originals))))

    def viterbi_table(self, sequences: Records, *, device: DeviceLike = "auto", threads: int | None = None) -> Ragged:
        """For each record, [t, s] is log P(the symbols up to and including t, their best path that ends in s)."""
        with self._data(sequences, device, threads, passes=4, result_bytes=8 * len(self.states)) as data:
            return Ragged(textbook.viterbi_table(self, data), data.batch.offsets)

    def sample_paths(
        self, sequences: Records, n: int = 1, seed: int = 0, *, device: DeviceLike = "auto", threads: int | None = None
    ) -> list[np.ndarray]:
        """For each record, `n` × length: paths drawn from the posterior. An impossible record's are empty."""
        n, seed = whole_number("n", n, 1), whole_number("seed", seed)
        with self._data(sequences, device, threads, passes=3 + n, result_bytes=n) as data:
            return textbook.sample_paths(self, data, n, seed)

    def fit(
        self,
        sequences: Records,
        labels: Any = None,
        method: str = "baum-welch",
        pseudocount: float | None = None,
        max_iter: int = 100,
        tol: float = 1e-6,
        *,
        frozen: Iterable[str] | str = (),
        restarts: int = 0,
        seed: int = 0,
        device: DeviceLike = "auto",
        threads: int | None = None,
    ) -> Self:
        """A new model with this one's topology, fitted to the sequences.

        With `labels`, a state for each symbol, it counts. Otherwise it iterates, by "baum-welch" or
        "viterbi", until the objective gains less than `tol` a symbol. Labels that are None, or a set of states, leave
        that much to the iterations. `restarts` more runs start from random probabilities, and the best run wins.
        The parameters that are named in `frozen`, such as "start" or "emissions", stay as they are.

        By default each row of probabilities gets one more count, shared out as in this model, so that nothing becomes
        impossible. A `pseudocount` is added to every count instead, and 0 gives plain maximum likelihood.
        """
        options = training.Options(method, max_iter, tol, restarts, seed)
        prior = training.checked_prior(self, pseudocount, frozen)
        return training.fit(prior, self.batch_of(sequences), on_host(labels), options, device, threads)

    def aic(self, sequences: Records, *, device: DeviceLike = "auto", threads: int | None = None) -> float:
        """Akaike's information criterion, 2 × `n_parameters` − 2 × the log-likelihood. Lower is better."""
        return 2 * self.n_parameters - 2 * float(self._scores(sequences, device, threads).sum())

    def bic(self, sequences: Records, *, device: DeviceLike = "auto", threads: int | None = None) -> float:
        """The Bayesian information criterion: as `aic`, but a parameter costs the log of the positions observed."""
        batch = self.batch_of(sequences)
        codes, unknown = missing_positions(batch)
        if not (observed := np.count_nonzero(codes != unknown)):
            raise InputError("there are no symbols to judge the model by")
        log_likelihood = self._scores(batch, device, threads).sum()
        return float(np.log(observed) * self.n_parameters - 2 * log_likelihood)

    def log_emissions(self, sequences: Records, *, device: DeviceLike = "auto", threads: int | None = None) -> Ragged:
        """For each record, [t, s] is the log probability or density with which state s emits what is at t."""
        with self._data(sequences, device, threads, result_bytes=8 * len(self.states)) as data:
            data.check_room(8 * data.positions * len(self.states), "the emissions", "give fewer records")
            logs = data.new_result(len(self.states))
            for window in self._emitted(data).windows():
                logs[window] = data.result(self._log_emissions(data, window))
            return Ragged(logs, data.batch.offsets)

    def sample(self, n: int, length: int | None = None, seed: int = 0) -> tuple[Any, Ragged]:
        """`n` random records and their paths. A model with an end picks its own lengths."""
        return sampling.sample(self, n, length, seed)

    def save(self, path: FilePath) -> None:
        """Write the model as JSON, which `load_model` reads."""
        with writing(path, ".json") as stream:
            stream.write(storage.to_json(self).encode())

    def _scores(self, records: Records, device: DeviceLike, threads: int | None) -> np.ndarray:
        return on_host(self.log_likelihood(records, device=device, threads=threads))

    def _against(
        self, null: "Model", batch: Batch, device: DeviceLike, threads: int | None = None
    ) -> dict[str, np.ndarray]:
        """Each record's `log_likelihood`, that under the null model (`against`), and their `log_odds`.

        A model with an end gives P(length) × P(letters | length), and one without gives only the second factor. If the
        two differ in this, the null's first factor is made the model's. Otherwise the length alone would decide.
        """
        if null.alphabet != self.alphabet:
            own, other = (model.alphabet or "numbers" for model in (self, null))
            raise InputError(f"the two models have different alphabets, {own} and {other}")
        scores, against = (model._scores(batch, device, threads) for model in (self, null))
        if (self.end is None) != (null.end is None):
            with_end, sign = (self, 1) if null.end is None else (null, -1)
            possible = np.isfinite(scores) & np.isfinite(against)
            lengths, which = np.unique(batch.lengths[possible], return_inverse=True)
            # P(length) is the probability of a record of so many unknown letters.
            blank = with_end._blank(offsets_of(lengths))
            against[possible] += sign * with_end._scores(blank, device, threads)[which]
        with np.errstate(invalid="ignore"):  # The odds of a record that neither model can emit are NaN.
            return {"log_likelihood": scores, "against": against, "log_odds": scores - against}

    def _blank(self, offsets: np.ndarray) -> Batch:
        """Records in which everything is missing."""
        if self.alphabet is None:
            return Tracks(np.full((offsets[-1], self.emissions.tracks), np.nan, np.float32), offsets)
        return Sequences(np.full(offsets[-1], self.alphabet.size, np.uint8), offsets, self.alphabet)

    @staticmethod
    def _emissions_from(records: Records, states: int, family: Any, seed: int) -> Numeric:
        count, chosen = whole_number("the number of states", states, 1, MAX_STATES), family_class(family)
        if not issubclass(chosen, Numeric):
            raise InputError(f"{chosen.name} emissions have no means to start from data; give them, or use HMM.random")
        # A stream of its own, so that `fit` with the same seed does not restart from this model.
        return chosen.from_data(records, count, np.random.default_rng([whole_number("seed", seed), 1]))

    def _best_paths(self, records: Records, device: DeviceLike, threads: int | None, fills_gaps: bool) -> Decoding:
        with self._data(records, device, threads, passes=2, result_bytes=1) as data:
            return self._decoding(data, *self._viterbi(data, fills_gaps))

    def _decoding(self, data: Data, paths: np.ndarray, log_probs: np.ndarray) -> Decoding:
        offsets, possible = data.batch.offsets, warn_of_impossible(data.batch, log_probs) > -np.inf
        if not possible.all():
            paths = on_host(paths)[np.repeat(possible, data.batch.lengths)]
            offsets = offsets_of(data.batch.lengths * possible)
        paths, log_probs = data.result(paths), data.result(log_probs)
        return Decoding(Ragged(paths, offsets), log_probs, self.states, self.tied, data.batch, repr(data.device))

    def _chosen(self, states: Chosen | None) -> np.ndarray | None:
        """A weight of 1 for each of these states and their copies, and 0 for the others."""
        return None if states is None else with_copies(states, self.states, self._originals).astype(np.float64)

    def _columns(self, chosen: np.ndarray | None) -> int:
        return len(self.states) if chosen is None else 1

    def _by_record(
        self, trellis: Trellis, chosen: np.ndarray | None, sequences: Records, device: DeviceLike,
        threads: int | None,
    ) -> Ragged:  # fmt: skip
        with self._data(sequences, device, threads, passes=3, result_bytes=8 * self._columns(chosen)) as data:
            values, log_likelihoods = self._trellis_or_track(data, trellis, chosen)
            warn_of_impossible(data.batch, log_likelihoods)
            return Ragged(values, data.batch.offsets)

    def _trellis_or_track(
        self, data: Data, trellis: Trellis, chosen: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The whole trellis, or the posterior track of the chosen states, if the memory can hold it."""
        advice = "give fewer or shorter records" + ", or choose states" * (trellis == "posterior" and chosen is None)
        data.check_room(8 * data.positions * self._columns(chosen), f"the {trellis} values", advice)
        values, log_likelihoods = self._trellis(data, trellis, chosen)
        return self._unshifted(data, data.result(values), trellis), log_likelihoods
