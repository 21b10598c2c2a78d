"""Durations: the distributions of the lengths of segments.

Every distribution is a table for the lengths 1 to `width`, and then a geometric tail. A dynamic program pays
for the table's width at each position, and nothing for the tail, so no length need be impossible.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.checks import real_number, whole_number
from gpukern.errors import GpukernError, InputError, LimitError
from gpukern.hmm.probabilities import distributions, free_in_rows, log, numbers_array, weighted_logs

MAX_WIDTH = 100_000
MAX_MEAN = 1e12
_SMOOTHED_WIDTH = 2000  # A smoothed table ends here if it can, since every entry costs time at every position.
# How far a geometric tail's P(length > d) may be from the true one's. A small sample is off by the first anyway.
_SMOOTHED_TOLERANCE, _NEGATIVE_BINOMIAL_TOLERANCE = 0.1, 0.01
_LEAST_ENTRY = 1e-250  # So that no length of a narrow distribution underflows, and becomes impossible.


class DurationCounts(NamedTuple):
    """Segments of one state. Those in a geometric tail may be given as one length, their mean."""

    lengths: np.ndarray
    weights: np.ndarray
    censored: np.ndarray  # The lengths of segments that a record's end cut short.

    def any(self) -> bool:
        return bool(self.weights.any() or len(self.censored))

    def completed(self) -> tuple[np.ndarray, np.ndarray]:
        """Lengths and weights, with each censored segment shared among the longer ones."""
        lengths, index = np.unique(np.concatenate([self.lengths, self.censored]), return_inverse=True)
        ended = np.bincount(index[: len(self.lengths)], self.weights, len(lengths))
        censored = np.bincount(index[len(self.lengths) :], minlength=len(lengths))
        return lengths, _kaplan_meier(ended, censored, np.zeros(len(lengths)), -1) * (ended + censored).sum()


def _from_the_end(values: np.ndarray) -> np.ndarray:
    return np.cumsum(values[::-1])[::-1]


def _kaplan_meier(ended: np.ndarray, censored: np.ndarray, hazards: np.ndarray, last: int) -> np.ndarray:
    """The probability of ending in each bin, up to the `last`. `hazards` stand in for bins that no segment reaches."""
    at_risk = _from_the_end(ended + censored) - censored
    hazards = np.divide(ended, at_risk, out=hazards, where=at_risk > 0)
    hazards[last] = hazards[-1] = 1
    return hazards * np.cumprod(np.append(1, np.maximum(1 - hazards[:-1], 0)))


class LengthTable:
    """`probabilities[d - 1]` is that of the length d.

    `tail` is the probability of all longer lengths, which pass the table's end by `tail_mean` on average.
    """

    kind: ClassVar[str] = "table"
    takes_pseudocounts: ClassVar[bool] = True

    def __init__(self, probabilities: Any, tail: float = 0.0, tail_mean: float = 1.0) -> None:
        table = numbers_array("the length probabilities", probabilities)
        if table.ndim != 1:
            raise InputError(f"the length probabilities must be one list of numbers, not {table.ndim}-D")
        if len(table) > MAX_WIDTH:
            raise LimitError(f"a length table may have {MAX_WIDTH:,} entries, not {len(table):,}; use a tail")
        whole = distributions(np.append(table, real_number("tail", tail, 0, 1)), lambda: "the length probabilities")
        self.tail, self.tail_mean = float(whole[-1]), real_number("tail_mean", tail_mean, 1, MAX_MEAN)
        self.probabilities = whole[:-1] if self.tail else np.trim_zeros(whole, "b")
        self.probabilities.flags.writeable = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: mean {self.mean:.6g}, table to {self.width:,}, tail {self.tail:.3g}>"

    @property
    def width(self) -> int:
        return len(self.probabilities)

    @property
    def bins(self) -> np.ndarray:
        """The table's probabilities, and last the tail's."""
        return np.append(self.probabilities, self.tail)

    @property
    def stay(self) -> float:
        """The probability that a segment in the tail goes on for one more position."""
        return 1 - 1 / self.tail_mean

    @property
    def mean(self) -> float:
        within = self.probabilities @ np.arange(1, self.width + 1)
        return float(within + self.tail * (self.width + self.tail_mean))

    @property
    def n_parameters(self) -> int:
        """How many numbers training may choose freely."""
        return free_in_rows(self.bins) + (self.tail > 0)

    @property
    def tabulated(self) -> "LengthTable":
        """The table and the tail, which are what the dynamic programs and sampling use."""
        return self

    def log_probability(self, lengths: Any) -> np.ndarray:
        """The log probability of each length."""
        return self._logs(np.append(self.probabilities, self.tail / self.tail_mean), lengths)

    def log_survival(self, lengths: Any) -> np.ndarray:
        """The log probability of lasting at least each length."""
        return self._logs(_from_the_end(self.bins), lengths)

    def _logs(self, table: np.ndarray, lengths: Any) -> np.ndarray:
        index = np.asarray(lengths) - 1
        beyond = np.maximum(index - self.width, 0)
        decayed = beyond * np.where(beyond > 0, log(self.stay), 0)
        return np.where(index < 0, -np.inf, log(table[np.clip(index, 0, self.width).astype(np.int64)]) + decayed)

    def document(self) -> dict[str, Any]:
        """The kind and the constructor's arguments, as JSON holds them."""
        tail = {"tail": self.tail, "tail_mean": self.tail_mean} if self.tail else {}
        return {"kind": self.kind, "probabilities": self.probabilities.tolist()} | tail

    def log_prior(self, prior: "DurationPrior") -> float:
        """The log of the prior that these pseudocounts stand for, up to a constant."""
        if not self.takes_pseudocounts:
            return 0.0
        entries, steps = _pseudocounts(prior)
        return weighted_logs(self.bins, entries) + weighted_logs(np.array([1 / self.tail_mean, self.stay]), steps)

    def fitted(self, counts: DurationCounts, prior: "DurationPrior") -> "LengthTable":
        """The most likely distribution of this kind. Impossible lengths stay so."""
        old, size = self.bins, self.width + 1
        ended = np.bincount(np.minimum(counts.lengths, size).astype(np.int64) - 1, counts.weights, size)
        ended = np.where(old > 0, ended + _pseudocounts(prior)[0], 0)
        censored = np.bincount(np.minimum(counts.censored, size) - 1, minlength=size)
        *table, tail = _kaplan_meier(ended, censored, old / _from_the_end(old).clip(1e-300), np.flatnonzero(old)[-1])
        return LengthTable(table, tail, self._fitted_tail_mean(counts, prior))

    def _fitted_tail_mean(self, counts: DurationCounts, prior: "DurationPrior") -> float:
        ends, stays = _pseudocounts(prior)[1]
        ends += counts.weights[counts.lengths > self.width].sum()
        stays += np.maximum(counts.lengths - self.width - 1, 0) @ counts.weights
        stays += np.maximum(counts.censored - self.width - 1, 0).sum()
        return 1 + stays / max(ends, stays / (MAX_MEAN / 2)) if ends + stays > 0 else self.tail_mean

    def _better(self, other: "LengthTable", counts: DurationCounts) -> "LengthTable":
        """`other`, unless its table and tail fit the counts less well: EM must never lower the likelihood."""
        used = counts.weights > 0

        def fit(model: LengthTable) -> float:
            ended = LengthTable.log_probability(model, counts.lengths[used]) @ counts.weights[used]
            return ended + LengthTable.log_survival(model, counts.censored).sum()

        return other if fit(other) >= fit(self) else self


DurationPrior = float | LengthTable  # A pseudocount for each entry of a table, or a distribution that shares out one.


def _pseudocounts(prior: DurationPrior) -> tuple[Any, np.ndarray]:
    """Those of the table's entries and the tail; and, within the tail, those of ending and of going on."""
    if not isinstance(prior, LengthTable):
        return prior, np.zeros(2)
    return prior.bins, np.array([1 / prior.tail_mean, prior.stay]) * (prior.tail > 0)


class Geometric(LengthTable):
    """The lengths of a plain HMM's state that stays with probability 1 − 1 / mean."""

    kind = "geometric"

    def __init__(self, mean: float) -> None:
        super().__init__([], 1.0, real_number("mean", mean, 1, MAX_MEAN))

    def __repr__(self) -> str:
        return f"Geometric(mean={self.tail_mean:g})"

    def document(self) -> dict[str, Any]:
        return {"kind": self.kind, "mean": self.tail_mean}

    def fitted(self, counts: DurationCounts, prior: DurationPrior) -> LengthTable:
        return Geometric(self._fitted_tail_mean(counts, prior))


class NegativeBinomial(LengthTable):
    """1 plus a negative binomial. Shape 1 is geometric, and larger shapes gather the lengths around the mean.

    The table ends where 0.01% is left, and the tail keeps the mean. With a `width`, the distribution is one that
    follows the negative binomial only so far, and then has that tail.
    """

    kind = "negative-binomial"
    n_parameters = 2
    takes_pseudocounts = False

    def __init__(self, mean: float, shape: float, width: int | None = None) -> None:
        self.given_mean, self.shape = real_number("mean", mean, 1, MAX_MEAN), real_number("shape", shape, 1e-3, 1e6)
        self.given_width = None if width is None else whole_number("width", width, 1, MAX_WIDTH)
        far_out = int(min(mean + 20 * (mean / shape + math.sqrt(mean * (1 + mean / shape))), MAX_WIDTH))
        extra = np.arange((width or far_out) - 1)
        goes_on = (mean - 1) / (mean - 1 + shape)
        ratios = log(goes_on * (extra + shape) / (extra + 1))  # Of each length's probability to that of the one before.
        table = np.exp(np.cumsum(np.append(shape * math.log1p(-goes_on), ratios)))
        if width is None:
            table = table[: np.searchsorted(np.cumsum(table), 1 - 1e-4) + 1]
        tail = max(1 - table.sum(), 1e-9)
        tail_mean = (mean - table @ np.arange(1, len(table) + 1)) / tail - len(table)
        table = np.maximum(table * (1 - tail) / table.sum().clip(1e-300), _LEAST_ENTRY)
        super().__init__(table, tail, np.clip(tail_mean, 2, MAX_MEAN))

    def __repr__(self) -> str:
        return f"NegativeBinomial(mean={self.given_mean:g}, shape={self.shape:g})"

    @cached_property
    def tabulated(self) -> LengthTable:
        table = LengthTable(self.probabilities, self.tail, self.tail_mean)
        if self.tail > _NEGATIVE_BINOMIAL_TOLERANCE and not self.given_width:
            lengths = self.width + np.rint(self.tail_mean * np.geomspace(1e-3, 10, 100))
            errors = np.exp(table.log_survival(lengths)) - np.exp(self.log_survival(lengths))
            if np.abs(errors).max() > _NEGATIVE_BINOMIAL_TOLERANCE:
                raise LimitError(
                    f"{self!r} needs a table of more than {MAX_WIDTH:,} lengths. Use a geometric length, or give "
                    "it a width, past which it is geometric"
                )
        return table

    def log_probability(self, lengths: Any) -> np.ndarray:
        return super().log_probability(lengths) if self.given_width else self._exact().logpmf(lengths)

    def log_survival(self, lengths: Any) -> np.ndarray:
        return super().log_survival(lengths) if self.given_width else self._exact().logsf(np.asarray(lengths) - 1)

    def _exact(self) -> Any:
        from scipy.stats import nbinom  # Slow to import.

        return nbinom(self.shape, self.shape / (self.shape + self.given_mean - 1), loc=1)

    def document(self) -> dict[str, Any]:
        width = {"width": self.given_width} if self.given_width else {}
        return {"kind": self.kind, "mean": self.given_mean, "shape": self.shape} | width

    def fitted(self, counts: DurationCounts, prior: DurationPrior) -> LengthTable:
        from scipy.optimize import minimize_scalar  # Slow to import.
        from scipy.special import gammaln

        lengths, weights = counts.completed()
        extra = max(float(np.average(lengths - 1, weights=weights)), 1e-9)

        def loss(log_shape: float) -> float:  # The mean negative log-likelihood, up to a constant.
            shape = math.exp(log_shape)
            choices = np.average(gammaln(lengths - 1 + shape), weights=weights) - gammaln(shape)
            return shape * math.log1p(extra / shape) + extra * math.log(extra + shape) - choices

        shape = math.exp(minimize_scalar(loss, bounds=(-6, 12), method="bounded").x)
        return self._better(NegativeBinomial(1 + extra, shape, self.given_width), counts)


class Smoothed(LengthTable):
    """A length table that is smoothed again whenever it is fitted. Make one with `Smoothed.of(lengths)`."""

    kind = "smoothed"
    takes_pseudocounts = False

    @classmethod
    def of(cls, lengths: Any, weights: Any = None, width: int | None = None, shortest: int = 1) -> "Smoothed":
        """A Gaussian kernel density estimate on the logarithms of `lengths`.

        Every length from `shortest` up is possible. The table ends at `width`: by default past nine in ten of the
        lengths, or sooner if a geometric tail fits.
        """
        lengths = numbers_array("the lengths", lengths).ravel()
        weights = np.ones(len(lengths)) if weights is None else numbers_array("weights", weights, lengths.shape)
        shortest = whole_number("shortest", shortest, 1, MAX_WIDTH)
        if not (((lengths >= shortest) & (lengths < MAX_MEAN) & (weights >= 0)).all() and weights.sum() > 0):
            raise InputError(f"smoothing needs lengths of at least {shortest}, and weights that are not negative")
        logs = np.log(lengths)
        spread = math.sqrt(np.cov(logs, aweights=weights, ddof=0))
        bandwidth = max(0.9 * spread * max(weights.sum(), 1) ** -0.2, 0.05)  # Silverman's rule
        edges = np.arange(math.log(0.5), logs.max() + 6 * bandwidth, bandwidth / 8)
        bell = np.exp(-0.5 * (np.arange(-40, 41) / 8) ** 2)  # Eight bins to a bandwidth, out to five bandwidths.
        masses = np.convolve(np.histogram(logs, edges, weights=weights)[0], bell)[40:-40]
        cumulative = np.append(0, np.cumsum(masses)) / masses.sum()
        width = max(shortest, _smoothed_width(edges, cumulative)) if width is None else width
        width = whole_number("width", width, shortest, MAX_WIDTH)
        table = np.diff(np.interp(np.log(np.arange(width + 1) + 0.5), edges, cumulative))
        beyond = np.maximum(np.exp(edges[1:] - bandwidth / 16) - width, 0)
        # A share as small as one more segment would have is spread over every length.
        spare = 1 / (weights.sum() + 2)
        whole = np.append(table, max(1 - table.sum() - cumulative[0], 0)) + spare / (width + 1)
        whole[: shortest - 1] = 0
        whole /= whole.sum()
        tail_mean = np.average(np.append(beyond, width), weights=np.append(masses * (beyond > 0), spare))
        return cls(whole[:-1], whole[-1], np.clip(tail_mean, 2, MAX_MEAN))

    def fitted(self, counts: DurationCounts, prior: DurationPrior) -> LengthTable:
        lengths, weights = counts.completed()
        shortest = int(np.argmax(self.probabilities > 0)) + 1
        smoothed = Smoothed.of(np.maximum(lengths, shortest), weights, max(self.width, 1), shortest)
        return self._better(smoothed, counts)


def _smoothed_width(log_lengths: np.ndarray, cumulative: np.ndarray) -> int:
    """Where a table ends, given the cumulative distribution at these logarithms of lengths."""
    most = math.ceil(math.exp(np.interp(0.9, cumulative, log_lengths)))
    if not _SMOOTHED_WIDTH < most <= MAX_WIDTH:
        return min(most, _SMOOTHED_WIDTH)
    beyond = np.geomspace(1, math.exp(log_lengths[-1]), 1000)
    survival = 1 - np.interp(np.log(_SMOOTHED_WIDTH + beyond), log_lengths, cumulative)
    tail_mean = np.diff(beyond) @ survival[1:] / survival[0] + 1
    error = np.abs(survival - survival[0] * np.exp(-beyond / tail_mean)).max()
    return _SMOOTHED_WIDTH if error < _SMOOTHED_TOLERANCE else most


_KINDS = {kind.kind: kind for kind in (LengthTable, Geometric, NegativeBinomial, Smoothed)}


def as_durations(given: Any, names: Sequence[str]) -> tuple[LengthTable, ...]:
    """A distribution for each state, from distributions, rows of probabilities or the model file's objects."""
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str | dict) else []
    if len(items) != len(names):
        raise InputError(f"durations must give a length distribution for each of the {len(names)} states")
    durations = []
    for name, item in zip(names, items, strict=True):
        try:
            durations.append(as_duration(item))
        except GpukernError as error:
            raise type(error)(f"the duration of state {name!r}: {error}") from None
    return tuple(durations)


def as_duration(item: Any) -> LengthTable:
    if not isinstance(item, dict):
        return item if isinstance(item, LengthTable) else LengthTable(item)
    fields = dict(item)
    kind = fields.pop("kind", None)
    if not isinstance(kind, str) or kind not in _KINDS:
        raise InputError(f'its "kind" must be one of {", ".join(_KINDS)}, not {repr(kind)[:60]}')
    try:
        return _KINDS[kind](**fields)
    except TypeError as error:
        raise InputError(f"the fields do not suit the kind {kind} ({str(error).partition('() ')[2]})") from None
