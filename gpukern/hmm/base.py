"""What users call on every kind of model."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from gpukern.checks import check_room
from gpukern.devices import Device, DeviceLike
from gpukern.errors import InputError
from gpukern.formats import FilePath, writing
from gpukern.hmm import sampling, storage, training
from gpukern.hmm.data import Data, warn_of_impossible
from gpukern.hmm.engine import Engine, Trellis
from gpukern.hmm.results import Decoding
from gpukern.hmm.states import Chosen, StateLike, with_copies
from gpukern.sequences import Ragged, Sequences, SequencesLike, as_sequences, offsets_of


class Model(Engine):
    """A hidden Markov or semi-Markov model. It never changes: `fit` and `replace` give a new one."""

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
        return self._against(null, as_sequences(sequences, self.alphabet), device, threads)["log_odds"]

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
        return self._by_record("forward", None, sequences, device, threads)

    def backward(self, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None) -> Ragged:
        """For each record, [t, s] is log P(the symbols after t | state s at t)."""
        return self._by_record("backward", None, sequences, device, threads)

    def posterior(
        self,
        sequences: SequencesLike,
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
        options = training.Options(method, pseudocount, max_iter, tol, restarts, seed)
        return training.fit(self, as_sequences(sequences, self.alphabet), labels, options, device, threads)

    def sample(self, n: int, length: int | None = None, seed: int = 0) -> tuple[Sequences, Ragged]:
        """`n` random sequences and their paths. A model with an end picks its own lengths."""
        return sampling.sample(self, n, length, seed)

    def save(self, path: FilePath) -> None:
        """Write the model as JSON, which `load_model` reads."""
        with writing(path, ".json") as stream:
            stream.write(storage.to_json(self).encode())

    def choose_device(self, batch: Sequences, device: DeviceLike, threads: int | None, passes: int) -> Device:
        """The device for a job that costs about as much as `passes` forward passes over the batch."""
        return self.cost().choose_device(device, threads, batch.lengths, passes)

    def _against(
        self, null: "Model", batch: Sequences, device: DeviceLike, threads: int | None = None
    ) -> dict[str, np.ndarray]:
        """Each record's `log_likelihood`, that under the null model (`against`), and their `log_odds`.

        A model with an end gives P(length) × P(letters | length), and one without gives only the second factor. If the
        two differ in this, the null's first factor is made the model's. Otherwise the length alone would decide.
        """
        if null.alphabet != self.alphabet:
            raise InputError(f"the two models have different alphabets, {self.alphabet} and {null.alphabet}")
        scores, against = (model.log_likelihood(batch, device=device, threads=threads) for model in (self, null))
        if (self.end is None) != (null.end is None):
            with_end, sign = (self, 1) if null.end is None else (null, -1)
            possible = np.isfinite(scores) & np.isfinite(against)
            lengths, which = np.unique(batch.lengths[possible], return_inverse=True)
            # P(length) is the probability of a record of so many unknown letters.
            blank = Sequences(np.full(lengths.sum(), self.alphabet.size, np.uint8), offsets_of(lengths), self.alphabet)
            against[possible] += sign * with_end.log_likelihood(blank, device=device, threads=threads)[which]
        with np.errstate(invalid="ignore"):  # The odds of a record that neither model can emit are NaN.
            return {"log_likelihood": scores, "against": against, "log_odds": scores - against}

    def _decoding(self, data: Data, paths: np.ndarray, log_probs: np.ndarray) -> Decoding:
        offsets, possible = data.batch.offsets, warn_of_impossible(data.batch, log_probs) > -np.inf
        if not possible.all():
            paths = paths[np.repeat(possible, data.batch.lengths)]
            offsets = offsets_of(data.batch.lengths * possible)
        return Decoding(Ragged(paths, offsets), log_probs, self.states, self.tied, data.batch, repr(data.device))

    def _chosen(self, states: Chosen | None) -> np.ndarray | None:
        """A weight of 1 for each of these states and their copies, and 0 for the others."""
        return None if states is None else with_copies(states, self.states, self._originals).astype(np.float64)

    def _columns(self, chosen: np.ndarray | None) -> int:
        return len(self.states) if chosen is None else 1

    def _by_record(
        self, trellis: Trellis, chosen: np.ndarray | None, sequences: SequencesLike, device: DeviceLike,
        threads: int | None,
    ) -> Ragged:  # fmt: skip
        with self._data(sequences, device, threads, passes=3, result_bytes=8 * self._columns(chosen)) as data:
            values, log_likelihoods = self._trellis_or_track(data, trellis, chosen)
            warn_of_impossible(data.batch, log_likelihoods)
            return Ragged(values, data.batch.offsets)

    def _trellis_or_track(
        self, data: Data, trellis: Trellis, chosen: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The whole trellis, or the posterior track of the chosen states, if the host's memory can hold it."""
        advice = "give fewer or shorter records" + ", or choose states" * (trellis == "posterior" and chosen is None)
        check_room(data.device.host, 8 * len(data.batch.codes) * self._columns(chosen), f"the {trellis} values", advice)
        return self._trellis(data, trellis, chosen)
