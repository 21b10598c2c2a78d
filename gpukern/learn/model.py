"""A trained model: its scores and their explanations."""

import codecs
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, BinaryIO, Self

import numpy as np

from gpukern.devices import CpuDevice, Device, DeviceLike, choose_device
from gpukern.errors import InputError, LimitError
from gpukern.formats import (
    FilePath,
    GenomeLike,
    is_lmer_table,
    is_lsgkm,
    naming_errors,
    output_format,
    parse_lmer_table,
    parse_lsgkm,
    read_bytes,
    refuse_format,
    write_lsgkm,
    writing,
)
from gpukern.learn import explaining
from gpukern.learn.examples import class_index
from gpukern.learn.genome import VariantEffects, scan, variant_effects
from gpukern.learn.lmers import LmerWeights, distinct_lmers, from_lmer_table, lmer_scales
from gpukern.learn.lsgkm import from_lsgkm, to_lsgkm
from gpukern.learn.scoring import RbfScorer, Scorer
from gpukern.learn.storage import StoredModel, parse_archive, write_archive
from gpukern.report import counted
from gpukern.sequences import Alphabet, Ragged, Sequences, SequencesLike, as_sequences, slices
from gpukern.strings import Problem, normalized
from gpukern.strings.operator import reverse_complements, windows_at

MODEL_FILES = ".npz", ".txt"  # Ours, and LS-GKM's.
MAX_LMERS = 1 << 26
_LMERS_AT_ONCE = 1 << 22
_NORM_SECONDS, _LMER_SECONDS = 1e-8, 1e-8  # For each letter of a record or of an l-mer, on one thread.


def _unknown_format(content: bytes) -> InputError:
    refuse_format(content, wanted := "a model from gpukern train or LS-GKM")
    start = f"begins {content[:50].decode(errors='replace')!r}" if content else "is empty"
    cause = "is UTF-16 or binary" if b"\0" in content else start
    return InputError(f"this is neither {wanted} nor a table whose rows are an l-mer and a plain number: it {cause}")


@dataclass(frozen=True, eq=False, repr=False)
class StringModel(StoredModel):
    """A record x scores Σ coefficients[i] K(x, support[i]), over sqrt(K(x, x)) if normalised, plus the intercept.

    With `gamma` it scores Σ coefficients[i] exp(gamma (K̂(x, support[i]) − 1)) plus the intercept, for the normalised K̂.
    With more than two classes, each has a column of coefficients, and every result has a last axis for them.
    """

    _scorers: dict[str, Scorer | RbfScorer] = field(default_factory=dict, init=False)  # One for each device.
    _explainers: dict[str, Any] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, each.name) for each in fields(self) if each.init)

    def __repr__(self) -> str:
        task = "regression" if self.classes is None else f"{len(self.classes)} classes"
        form = ", normalised" * self.normalize if self.gamma is None else f", RBF with gamma {self.gamma:g}"
        support = counted(len(self.support), "weighted sequence")
        return f"<StringModel: {task}, {self.kernel!r}{form}, alphabet {self.alphabet}, {support}>"

    @classmethod
    def load(cls, path: FilePath, *, threads: int | None = None) -> Self:
        """From our own file, one of LS-GKM's or a deltaSVM table, whichever the content is. Each may be compressed."""
        host = CpuDevice(threads)
        with naming_errors(path):
            content = read_bytes(path).removeprefix(codecs.BOM_UTF8)
            if content.startswith(b"PK\3"):
                stored = parse_archive(content)
            elif is_lsgkm(content):
                stored = from_lsgkm(parse_lsgkm(content), host)
            elif is_lmer_table(content):
                stored = from_lmer_table(*parse_lmer_table(content, host))
            else:
                raise _unknown_format(content)
        return cls(**vars(stored))

    def save(self, path: FilePath, *, threads: int | None = None) -> None:
        """In LS-GKM's format if the name ends in .txt or .txt.gz, and otherwise in our own."""
        with writing(path, *MODEL_FILES) as stream:
            self.write(stream, output_format(path, *MODEL_FILES), threads=threads)

    def write(self, stream: BinaryIO, suffix: str = ".npz", *, threads: int | None = None) -> None:
        if suffix == ".txt":
            write_lsgkm(stream, to_lsgkm(self, CpuDevice(threads)))
        else:
            write_archive(stream, self)

    @property
    def alphabet(self) -> Alphabet:
        return self.support.alphabet

    @property
    def class_names(self) -> list[str]:
        return [] if self.classes is None else list(map(str, self.classes.tolist()))

    def titles(self, title: str) -> list[str]:
        """For a table's columns, one for each output."""
        return [title] if len(self.intercepts) == 1 else [f"{title}_{name}" for name in self.class_names]

    def for_class(self, label: Any) -> "StringModel":
        """The model of one class against the rest, whose classes are False and True. For None, its only score."""
        if label is None and len(self.intercepts) > 1:
            raise InputError(
                f"choose one of the model's classes, with `label` or --class: {', '.join(self.class_names)}"
            )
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

    def scan(
        self, sequences: SequencesLike, window: int, step: int = 1, *, device: DeviceLike = "auto",
        threads: int | None = None,
    ) -> Ragged:  # fmt: skip
        """For each record, the scores of its windows, which begin `step` apart. One without a known l-mer has NaN."""
        return scan(self, sequences, window, step, device, threads)

    def variant_effects(
        self, vcf: FilePath, genome: GenomeLike, window: int | None = None, *, device: DeviceLike = "auto",
        threads: int | None = None,
    ) -> VariantEffects:  # fmt: skip
        """Alternative minus reference for each ALT: in deltaSVM's sum or, with `window`, in that window's score."""
        return variant_effects(self, vcf, genome, window, device, threads)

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
        return self._explain(partial(explaining.letter_shares, hypothetical=False), sequences, device, threads)

    def hypothetical(
        self, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None
    ) -> Ragged:
        """For each record, an array of length × letters: the share that each letter would have there.

        These are GkmExplain's hypothetical scores, which TF-MoDISco takes. The letter there has its contribution.
        """
        return self._explain(partial(explaining.letter_shares, hypothetical=True), sequences, device, threads)

    def letter_effects(
        self, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None
    ) -> Ragged:
        """For each record, an array of length × letters: the score with that one letter there, minus the score."""
        return self._explain(explaining.letter_effects, sequences, device, threads)

    def lmer_weights(self, *, device: DeviceLike = "auto", threads: int | None = None) -> LmerWeights:
        """The weight of every possible window. Their sum over a record is its score before the norm and intercept.

        With centre weights, each window's is multiplied by the weight of its position first.
        """
        scorer = self._lmer_scorer(device, threads)
        if isinstance(scorer, RbfScorer):
            raise InputError("the score of an RBF is no sum over windows; lmer_scores gives each one's own score")
        if (tables := scorer.tables()) is None:
            raise LimitError(f"the l-mer weights do not fit in the memory of {scorer.device!r}")
        entries = self.alphabet.size**self.kernel.window
        with scorer.device.active():
            weights = np.stack([scorer.device.download(table)[:entries] for table in tables], axis=1)
        return LmerWeights(self._squeezed(weights), self.kernel.window, self.alphabet)

    def lmer_scores(self, *, device: DeviceLike = "auto", threads: int | None = None) -> LmerWeights:
        """The score of every possible window as a record of its own: the weights that deltaSVM takes."""
        kernel, window, outputs = self.kernel, self.kernel.window, len(self.intercepts)
        if self.gamma is None:
            scores = self.lmer_weights(device=device, threads=threads).weights.reshape(-1, outputs)
            peak = kernel.center_weights[0] if kernel.center_weights else 1  # The weight of a record's only window.
            scores *= lmer_scales(kernel, self.alphabet)[:, None] if self.normalize else peak
        else:
            scorer, scores = self._lmer_scorer(device, threads), np.empty((self.alphabet.size**window, outputs))
            places = distinct_lmers(window, self.alphabet, kernel.both_strands)
            for run in slices(0, len(places), _LMERS_AT_ONCE):
                scores[places[run]] = scorer(windows_at(places[run], window, self.alphabet))
            if kernel.both_strands:
                scores[reverse_complements(window)[places]] = scores[places]
        scores += self.intercepts
        return LmerWeights(self._squeezed(scores), window, self.alphabet)

    def _lmer_scorer(self, device: DeviceLike, threads: int | None) -> Scorer | RbfScorer:
        if (total := self.alphabet.size**self.kernel.window * len(self.intercepts)) > MAX_LMERS:
            raise LimitError(
                f"there are {total:,} l-mer weights, and the limit is {MAX_LMERS:,}; "
                "ask for the effects of single letters, which work for any window"
            )
        return self._scorer(self.choose_device(None, device, threads))

    def choose_device(
        self, batch: Sequences | None, device: DeviceLike = "auto", threads: int | None = None, explains: bool = False
    ) -> Device:
        """For scoring or explaining a batch, or for weighing every l-mer if that is None."""
        host, window, size, seconds = CpuDevice(threads), self.kernel.window, self.alphabet.size, 0.0
        if batch is None:
            seconds = min(size**window, MAX_LMERS) * _LMER_SECONDS * (len(self.support) if self.gamma else window)
        elif device == "auto" and len(batch):
            norms = self.normalize * len(batch.codes) * _NORM_SECONDS
            seconds = (self._scorer(host).seconds(batch) * host.workers + norms) * (window * size if explains else 1)
        return choose_device(device, threads, seconds)

    def _scorer(self, device: Device) -> Scorer | RbfScorer:
        if repr(device) not in self._scorers:
            support = Problem.of(self.kernel, self.support, None, device.host)
            self._scorers[repr(device)] = (
                Scorer(support, self.coefficients, device)
                if self.gamma is None
                else RbfScorer(support, self.coefficients, self.gamma, device)
            )
        return self._scorers[repr(device)]

    def _prepare(
        self, sequences: SequencesLike, device: DeviceLike, threads: int | None, explains: bool = False
    ) -> tuple[Problem, Scorer | RbfScorer]:
        """The problem of the sequences among themselves, with their norms if they are needed, and the scorer."""
        batch = as_sequences(sequences, self.alphabet)
        chosen = self.choose_device(batch, device, threads, explains)
        problem = Problem.from_user(self.kernel, batch, None, self.alphabet, chosen.host)
        needs_norms = self.normalize if self.gamma is None else explains  # An RBF's scorer finds its own.
        return normalized(problem, chosen) if needs_norms else problem, self._scorer(chosen)

    def _explain(
        self, explain: Callable[..., np.ndarray], sequences: SequencesLike, device: DeviceLike, threads: int | None
    ) -> Ragged:
        problem, scorer = self._prepare(sequences, device, threads, explains=True)
        sums = self._explainers.setdefault(repr(scorer.device), explaining.LetterSums(scorer))
        return Ragged(self._squeezed(explain(problem, sums)), problem.x.batch.offsets)

    def _squeezed(self, values: np.ndarray) -> np.ndarray:
        return values[..., 0] if len(self.intercepts) == 1 else values
