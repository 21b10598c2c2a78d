"""A trained model: its scores and their explanations."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from gpukern.devices import CpuDevice, Device, DeviceLike, choose_device
from gpukern.errors import InputError, LimitError
from gpukern.learn import explaining
from gpukern.learn.examples import class_index
from gpukern.learn.lmers import LmerWeights, lmer_norms
from gpukern.learn.scoring import Scorer
from gpukern.learn.storage import StoredModel
from gpukern.report import counted
from gpukern.sequences import Alphabet, Ragged, Sequences, SequencesLike, as_sequences, slices
from gpukern.strings import Problem, normalized
from gpukern.strings.operator import windows_at

MAX_LMERS = 1 << 26
_LMERS_AT_ONCE = 1 << 22
_NORM_SECONDS, _LMER_SECONDS = 1e-8, 1e-8  # For each letter of a record or of an l-mer, on one thread.


@dataclass(frozen=True, eq=False, repr=False)
class StringModel(StoredModel):
    """A record x scores Σ coefficients[i] K(x, support[i]), over sqrt(K(x, x)) if normalised, plus the intercept.

    With more than two classes, each has a column of coefficients, and every result has a last axis for them.
    """

    _scorers: dict[str, Scorer] = field(default_factory=dict, init=False)  # One for each device.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, each.name) for each in fields(self) if each.init)

    def __repr__(self) -> str:
        task = "regression" if self.classes is None else f"{len(self.classes)} classes"
        normalised = ", normalised" * self.normalize
        support = counted(len(self.support), "weighted sequence")
        return f"<StringModel: {task}, {self.kernel!r}{normalised}, alphabet {self.alphabet}, {support}>"

    @property
    def alphabet(self) -> Alphabet:
        return self.support.alphabet

    @property
    def class_names(self) -> list[str]:
        return [] if self.classes is None else list(map(str, self.classes.tolist()))

    def for_class(self, label: Any) -> "StringModel":
        """The model of one class against the rest, whose classes are False and True. For None, its only score."""
        if label is None and len(self.intercepts) > 1:
            raise InputError(f"say which class to explain, with --class: {', '.join(self.class_names)}")
        if label is None:
            return self
        index = class_index(self.classes, label)
        column, sign = (0, 2 * index - 1) if len(self.intercepts) == 1 else (index, 1)
        coefficients, intercepts = sign * self.coefficients[:, [column]], sign * self.intercepts[[column]]
        return replace(self, coefficients=coefficients, intercepts=intercepts, classes=np.array([False, True]))

    def scores(
        self, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None
    ) -> np.ndarray:
        problem, scorer = self._prepare(sequences, device, threads)
        return self._squeezed(scorer(problem.x.batch) * problem.scales[0][:, None] + self.intercepts)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """The class or number that each score stands for."""
        return scores if self.classes is None else self.classes[self.winners(scores)]

    @staticmethod
    def winners(scores: np.ndarray) -> np.ndarray:
        """The index of the class that each score stands for."""
        return scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(np.intp)

    def contributions(
        self, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None
    ) -> Ragged:
        """For each record, an array with each letter's share of the score.

        A pair of windows shares its weight equally among the letters in which it agrees, as in GkmExplain. Each
        array sums to the score less the intercept, and an unknown letter has no share.
        """
        problem, scorer = self._prepare(sequences, device, threads, explaining=True)
        return Ragged(self._squeezed(explaining.contributions(problem, scorer)), problem.x.batch.offsets)

    def letter_effects(
        self, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None
    ) -> Ragged:
        """For each record, an array of length × letters: the score with that one letter there, minus the score."""
        problem, scorer = self._prepare(sequences, device, threads, explaining=True)
        return Ragged(self._squeezed(explaining.letter_effects(problem, scorer)), problem.x.batch.offsets)

    def lmer_weights(self, *, device: DeviceLike = "auto", threads: int | None = None) -> LmerWeights:
        """The weight of every possible window. Their sum over a record is its score before the norm and intercept."""
        window, total = self.kernel.window, self.alphabet.size**self.kernel.window
        if total * len(self.intercepts) > MAX_LMERS:
            raise LimitError(
                f"there are {total * len(self.intercepts):,} l-mer weights, and the limit is {MAX_LMERS:,}; "
                "ask for the effects of single letters, which work for any window"
            )
        scorer = self._scorer(self.choose_device(None, device, threads))
        runs = (np.arange(run.start, run.stop, dtype=np.uint32) for run in slices(0, total, _LMERS_AT_ONCE))
        weights = np.concatenate([scorer(windows_at(run, window, self.alphabet)) for run in runs])
        return LmerWeights(self._squeezed(weights), window, self.alphabet)

    def lmer_scores(self, *, device: DeviceLike = "auto", threads: int | None = None) -> LmerWeights:
        """The score of every possible window as a record of its own: the weights that deltaSVM takes."""
        table = self.lmer_weights(device=device, threads=threads)
        scores = table.weights.reshape(len(table.weights), -1)
        if self.normalize:
            scores /= np.sqrt(lmer_norms(Problem.of(self.kernel, self.support, None, CpuDevice(1))))[:, None]
        scores += self.intercepts
        return table._replace(weights=self._squeezed(scores))

    def choose_device(
        self, batch: Sequences | None, device: DeviceLike = "auto", threads: int | None = None, explaining: bool = False
    ) -> Device:
        """For scoring or explaining a batch, or for weighing every l-mer if that is None."""
        host, window, size, seconds = CpuDevice(threads), self.kernel.window, self.alphabet.size, 0.0
        if batch is None:
            seconds = min(size**window, MAX_LMERS) * window * _LMER_SECONDS
        elif device == "auto" and len(batch):
            norms = self.normalize * len(batch.codes) * _NORM_SECONDS
            seconds = (self._scorer(host).seconds(batch) * host.workers + norms) * (window * size if explaining else 1)
        return choose_device(device, threads, seconds)

    def _scorer(self, device: Device) -> Scorer:
        if repr(device) not in self._scorers:
            support = Problem.of(self.kernel, self.support, None, device.host)
            self._scorers[repr(device)] = Scorer(support, self.coefficients, device)
        return self._scorers[repr(device)]

    def _prepare(
        self, sequences: SequencesLike, device: DeviceLike, threads: int | None, explaining: bool = False
    ) -> tuple[Problem, Scorer]:
        """The problem of the sequences among themselves, with their norms if they are needed, and the scorer."""
        batch = as_sequences(sequences, self.alphabet)
        chosen = self.choose_device(batch, device, threads, explaining)
        problem = Problem.from_user(self.kernel, batch, None, self.alphabet, chosen.host)
        return normalized(problem, chosen) if self.normalize else problem, self._scorer(chosen)

    def _squeezed(self, values: np.ndarray) -> np.ndarray:
        return values[..., 0] if len(self.intercepts) == 1 else values
