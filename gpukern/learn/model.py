"""A trained model: its scores, their explanations and its file."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from gpukern.devices import CpuDevice, Device, DeviceLike, choose_device
from gpukern.errors import InputError, LimitError
from gpukern.formats import FilePath, writing
from gpukern.learn import explaining, storage
from gpukern.learn.lmers import LmerWeights, lmer_norms
from gpukern.learn.scoring import Scorer
from gpukern.learn.targets import class_index
from gpukern.report import counted
from gpukern.sequences import Alphabet, Ragged, Sequences, SequencesLike, as_sequences
from gpukern.strings import Kernel, Problem, normalized
from gpukern.strings.operator import windows_at

MAX_LMERS = 1 << 26
_LMERS_AT_ONCE = 1 << 22
_NORM_SECONDS = 1e-8  # For each letter, on one thread.


@dataclass(frozen=True, eq=False, repr=False)
class StringModel:
    """A record x scores Σ coefficients[i] K(x, support[i]), over sqrt(K(x, x)) if normalised, plus the intercept.

    With more than two classes, each has a column of coefficients, and every result has a last axis for them.
    """

    kernel: Kernel
    normalize: bool
    support: Sequences  # The training records, or their distinct windows where those take less room.
    coefficients: np.ndarray
    intercepts: np.ndarray
    classes: np.ndarray | None = None  # None for regression. Of two, a positive score means the second.
    _scorers: dict[Any, Scorer] = field(default_factory=dict, init=False)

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
    def positive_class(self) -> Any:
        """Of two classes, the one that a positive score means. Otherwise None."""
        return self.classes[1].item() if self.classes is not None and len(self.classes) == 2 else None

    def save(self, path: FilePath) -> None:
        with writing(path, ".npz") as stream:
            storage.write(self, stream)

    @classmethod
    def load(cls, path: FilePath) -> "StringModel":
        return cls(*storage.load(path))

    def for_class(self, label: Any) -> "StringModel":
        """The model of one class against the rest, whose classes are False and True."""
        index = class_index(self.classes, label)
        column, sign = (0, 2 * index - 1) if len(self.intercepts) == 1 else (index, 1)
        coefficients, intercepts = sign * self.coefficients[:, [column]], sign * self.intercepts[[column]]
        return replace(self, coefficients=coefficients, intercepts=intercepts, classes=np.array([False, True]))

    def scores(
        self, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None
    ) -> np.ndarray:
        batch, chosen, scales = self._prepare(sequences, device, threads)
        return self._squeezed(self.scorer(chosen)(batch) * scales[:, None] + self.intercepts)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """The class or number that each score stands for."""
        return scores if self.classes is None else self.classes[self.winners(scores)]

    @staticmethod
    def winners(scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(np.intp)

    def contributions(
        self, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None
    ) -> Ragged:
        """For each record, an array with each letter's share of the score.

        A pair of windows shares its weight equally among the letters in which it agrees, as in GkmExplain. Each
        array sums to the score less the intercept, and an unknown letter has no share.
        """
        batch, chosen, scales = self._prepare(sequences, device, threads, explaining=True)
        return Ragged(self._squeezed(explaining.contributions(self, batch, scales, chosen)), batch.offsets)

    def letter_effects(
        self, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None
    ) -> Ragged:
        """For each record, an array of length × letters: the score with that one letter there, minus the score."""
        batch, chosen, scales = self._prepare(sequences, device, threads, explaining=True)
        return Ragged(self._squeezed(explaining.letter_effects(self, batch, scales, chosen)), batch.offsets)

    def lmer_weights(self, *, device: DeviceLike = "auto", threads: int | None = None) -> LmerWeights:
        """The weight of every possible window. Their sum over a record is its score before the norm and intercept."""
        window, total = self.kernel.window, self.alphabet.size**self.kernel.window
        if total * len(self.intercepts) > MAX_LMERS:
            raise LimitError(
                f"there are {total * len(self.intercepts):,} l-mer weights, and the limit is {MAX_LMERS:,}; "
                "ask for the effects of single letters, which work for any window"
            )
        scorer = self.scorer(choose_device(device, threads, total * window * 1e-8))
        runs = np.array_split(np.arange(total, dtype=np.uint32), 1 + total // _LMERS_AT_ONCE)
        weights = np.concatenate([scorer(windows_at(run, window, self.alphabet)) for run in runs])
        return LmerWeights(self._squeezed(weights), window, self.alphabet)

    def lmer_scores(self, *, device: DeviceLike = "auto", threads: int | None = None) -> LmerWeights:
        """The score of every possible window as a record of its own: the weights that deltaSVM takes."""
        table = self.lmer_weights(device=device, threads=threads)
        scores = table.weights.reshape(len(table.weights), -1)
        if self.normalize:
            scores /= np.sqrt(lmer_norms(self.kernel, self.alphabet))[:, None]
        scores += self.intercepts
        return table._replace(weights=self._squeezed(scores))

    def choose_device(
        self, batch: Sequences, device: DeviceLike, threads: int | None, explaining: bool = False
    ) -> Device:
        host, seconds = CpuDevice(threads), 0.0
        if device == "auto" and len(batch):
            seconds = (
                self.scorer(host).seconds(batch) * host.workers + self.normalize * len(batch.codes) * _NORM_SECONDS
            )
        return choose_device(device, threads, seconds * (self.kernel.window * self.alphabet.size) ** explaining)

    def scorer(self, device: Device, weights: Any = None) -> Scorer:
        """What sums the coefficients times the kernel, or times other weights for the same window."""
        weights = tuple(self.kernel.distance_weights(self.alphabet) if weights is None else weights)
        if (key := (weights, repr(device))) not in self._scorers:
            support = Problem.of(self.kernel, self.support, None, device.host).with_weights(weights)
            self._scorers[key] = Scorer(support, self.coefficients, device)
        return self._scorers[key]

    def _prepare(
        self, sequences: SequencesLike, device: DeviceLike, threads: int | None, explaining: bool = False
    ) -> tuple[Sequences, Device, np.ndarray]:
        batch = as_sequences(sequences, self.alphabet)
        if not len(batch):
            raise InputError("there are no sequences")
        chosen = self.choose_device(batch, device, threads, explaining)
        problem = Problem.of(self.kernel, batch, None, chosen.host)
        problem.check_windows()
        return batch, chosen, (normalized(problem, chosen) if self.normalize else problem).scales[0]

    def _squeezed(self, values: np.ndarray) -> np.ndarray:
        return values[..., 0] if len(self.intercepts) == 1 else values
