"""scikit-learn estimators whose samples are sequences."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partialmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpukern.devices import DeviceLike
from gpukern.errors import GpukernWarning, InputError
from gpukern.learn.examples import EPSILON, Examples
from gpukern.learn.model import StringModel
from gpukern.learn.training import MAX_ITER, TOL, Trainer
from gpukern.sequences import AlphabetLike, SequencesLike, as_sequences
from gpukern.strings import DEFAULT_KERNEL, Kernel, as_kernel, kernel_matrix


class NotConvergedWarning(GpukernWarning, ConvergenceWarning):
    """The solver stopped at max_iter."""


@dataclass(repr=False, eq=False)
class _SequenceEstimator(BaseEstimator):
    """Offers the fields of its kernel as parameters, such as `kernel__k`, although a kernel cannot be changed."""

    kernel: Kernel = DEFAULT_KERNEL
    _: KW_ONLY
    gamma: float | None = None
    alphabet: AlphabetLike | None = None
    device: DeviceLike = "auto"
    threads: int | None = None

    @property
    def _kernel_fields(self) -> dict[str, Any]:
        return vars(self.kernel) if isinstance(self.kernel, Kernel) else {}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        nested = self._kernel_fields if deep else {}
        return super().get_params(deep) | {f"kernel__{name}": value for name, value in nested.items()}

    def set_params(self, **params: Any) -> Self:
        changes = {key.removeprefix("kernel__"): params.pop(key) for key in list(params) if key.startswith("kernel__")}
        super().set_params(**params)
        if changes:
            if strangers := sorted(changes.keys() - self._kernel_fields.keys()):
                raise InputError(f"{self.kernel!r} has no parameter {strangers[0]!r}")
            # Only `fit` refuses fields that do not fit together, so a search scores them NaN and goes on.
            self.kernel = self.kernel.with_unchecked(**changes)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags

    @property
    def _where(self) -> dict[str, Any]:
        return {"device": self.device, "threads": self.threads}


@dataclass(repr=False, eq=False)
class StringKernel(TransformerMixin, _SequenceEstimator):
    """Turns sequences into their kernel values against those it was fitted to, for `kernel="precomputed"`."""

    normalize: bool = True

    def fit(self, X: SequencesLike, y: Any = None) -> Self:
        if not len(batch := as_sequences(X, self.alphabet)):
            raise InputError("there are no sequences")
        as_kernel(self.kernel).distance_weights(batch.alphabet)  # Refuses a kernel that does not suit the alphabet.
        self.sequences_ = batch
        return self

    def transform(self, X: SequencesLike) -> np.ndarray:
        check_is_fitted(self)
        y = self.sequences_
        return kernel_matrix(X, y, self.kernel, y.alphabet, self.normalize, np.float64, gamma=self.gamma, **self._where)

    def fit_transform(self, X: SequencesLike, y: Any = None) -> np.ndarray:
        return self.fit(X).transform(self.sequences_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([f"stringkernel{i}" for i in range(len(self.sequences_))], object)


@dataclass(repr=False, eq=False)
class _Machine(_SequenceEstimator):
    """What a support-vector classifier and regressor share. `model_` is the fitted StringModel."""

    C: float = 1.0
    normalize: bool = True
    _: KW_ONLY
    tol: float = TOL
    max_iter: int = MAX_ITER

    def _fit(self, examples: Examples) -> Self:
        options = {name: getattr(self, name) for name in ("normalize", "gamma", "tol", "max_iter")} | self._where
        trainer = Trainer(examples, self.kernel, **options)
        trainer.unconverged = NotConvergedWarning
        self.model_, self.n_iter_ = trainer.fit(), trainer.iterations
        self.intercept_ = self.model_.intercepts
        return self

    def _ask(self, method: Callable[..., Any], *sequences: SequencesLike) -> Any:
        check_is_fitted(self)
        return method(self.model_, *sequences, **self._where)

    def predict(self, X: SequencesLike) -> np.ndarray:
        scores = self._ask(StringModel.scores, X)
        return self.model_.predictions(scores)

    contributions = partialmethod(_ask, StringModel.contributions)
    hypothetical = partialmethod(_ask, StringModel.hypothetical)
    letter_effects = partialmethod(_ask, StringModel.letter_effects)
    lmer_weights = partialmethod(_ask, StringModel.lmer_weights)
    lmer_scores = partialmethod(_ask, StringModel.lmer_scores)


@dataclass(repr=False, eq=False, kw_only=True)
class KernelClassifier(ClassifierMixin, _Machine):
    """The support-vector machine of scikit-learn's SVC, trained without the kernel's matrix.

    With more than two classes, each is set against the rest. `class_weight` is "balanced" or a dict of factors on
    C. Training stops when its relative error is `tol`, and warns if `max_iter` comes first.
    """

    class_weight: Any = None

    def fit(self, X: SequencesLike, y: Any, sample_weight: Any = None) -> Self:
        self._fit(Examples.of_classes(as_sequences(X, self.alphabet), y, self.C, self.class_weight, sample_weight))
        self.classes_ = self.model_.classes
        return self

    def decision_function(self, X: SequencesLike) -> np.ndarray:
        return self._ask(StringModel.scores, X)


@dataclass(repr=False, eq=False, kw_only=True)
class KernelRegressor(RegressorMixin, _Machine):
    """The support-vector regression of scikit-learn's SVR, trained without the kernel's matrix.

    Errors up to `epsilon` cost nothing. Both it and C are in the targets' units.
    """

    epsilon: float = EPSILON

    def fit(self, X: SequencesLike, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(Examples.of_numbers(as_sequences(X, self.alphabet), y, self.C, self.epsilon, sample_weight))
