"""What the families over tracks of numbers share. Their parameters are states × tracks."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from gpukern.errors import InputError
from gpukern.hmm.emissions.clusters import cluster_moments
from gpukern.hmm.emissions.family import Family, Update
from gpukern.hmm.emissions.moments import Moments
from gpukern.hmm.probabilities import numbers_array
from gpukern.report import counted
from gpukern.sequences import Batch, Ragged, Tracks, as_tracks

LARGEST = 1e40  # Above any float32. The squared distance of two such values, over the least variance, is finite.
_NO_WEIGHT = 1e-200  # A state with less keeps its parameters.
_PLACEHOLDER = 1.0  # A valid value of every parameter, which silent states get.
_FIRST_TRIES = 4  # Of k-means, for a model that starts from data.


class Numeric(Family):
    """Given the state, the tracks are independent. `titles` may name them."""

    value_range: ClassVar[tuple[float, float]]  # Of what a state may emit.
    # Values have no bounds, so even one made up from a poor guess could outweigh all the real ones.
    usual_pseudocount: ClassVar[float] = 0.01
    # Every family has these two, as parameters or derived from them.
    means: np.ndarray
    variances: np.ndarray

    def __init__(self, titles: Iterable[str] | None, **parameters: tuple[Any, float, float]) -> None:
        """Each parameter comes with the least and the most that it may be."""
        shape = None
        for name, (given, least, most) in parameters.items():
            values = numbers_array(f"the {name}", given)
            values = values[:, None] if values.ndim == 1 else values
            if values.ndim != 2 or not values.size or values.shape != (shape := shape or values.shape):
                wanted = f"the shape {shape}" if values.ndim == 2 and values.size else "one row for each state"
                raise InputError(f"the {name} must have {wanted} (states × tracks), not the shape {values.shape}")
            for state, track in np.argwhere(~((values >= least) & (values <= most))):
                found = values[state, track]
                raise InputError(f"the {name} must be from {least:g} to {most:g}, but [{state}, {track}] is {found:g}")
            setattr(self, name, values)
        self.titles = None if titles is None else self._checked_titles(titles)
        self.__setstate__({})

    def _checked_titles(self, given: Any) -> tuple[str, ...]:
        titles = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else ()
        if not all(isinstance(title, str) for title in titles) or not len(set(titles)) == len(titles) == self.tracks:
            raise InputError(f"the titles must be {counted(self.tracks, 'distinct name')}, not {repr(given)[:60]}")
        return titles

    def __repr__(self) -> str:
        shown = {name: np.array2string(rows, precision=4, separator=", ") for name, rows in self.parameters.items()}
        arguments = [f"{name}={value}" for name, value in (shown | {"titles": self.titles}).items() if value]
        return f"{type(self).__name__}({', '.join(arguments)})"

    @property
    def tracks(self) -> int:
        return self.means.shape[1]

    @classmethod
    def from_data(cls, records: Any, states: int, rng: np.random.Generator, tries: int = _FIRST_TRIES) -> Self:
        """The emissions of the clusters that k-means finds among the rows, from the lowest to the highest."""
        batch = cls._within_range(as_tracks(records))
        family = cls._like(cluster_moments(batch, states, cls._spread_evenly, rng, tries))
        return family.titled_as(batch)

    def titled_as(self, batch: Tracks) -> Self:
        """With the batch's titles, unless it has its own."""
        usable = batch.titles and len(set(batch.titles)) == len(batch.titles)
        return self.replace(titles=batch.titles) if usable and not self.titles else self

    def replace(self, **changes: Any) -> Self:
        return type(self)(**({"titles": self.titles} | self.parameters | changes))  # type: ignore[arg-type]

    def checked(self, names: Sequence[str], silent: Sequence[int]) -> Self:
        if (rows := len(self.means)) != len(names):
            raise InputError(f"the emissions have {counted(rows, 'row')}, for {counted(len(names), 'state')}")
        if not silent:
            return self
        emits = ~np.isin(range(len(names)), silent)[:, None]
        return self.replace(**{name: np.where(emits, old, _PLACEHOLDER) for name, old in self.parameters.items()})

    def summary(self) -> str:
        return counted(self.tracks, "track")

    def batch_of(self, records: Any) -> Tracks:
        return self._within_range(as_tracks(records, self.tracks, self.titles))

    @classmethod
    def _within_range(cls, batch: Tracks) -> Tracks:
        (least, most), found = cls.value_range, batch.extremes
        if found.least < least or found.greatest > most:
            wrong = batch.first_of((batch.values < np.float64(least)) | (batch.values > np.float64(most)))
            raise InputError(f"{wrong}, but {cls.name} values go from {least:g} to {most:g}, with NaN if missing")
        return batch

    def fitted(self, counts: Moments, update: Update) -> Self:
        counts, pseudo = counts.pooled(update.tied), update.prior._pseudo_sample(update.pseudocount)
        found = self._estimates(counts, pseudo, update)
        used = counts.weights + pseudo.weights > _NO_WEIGHT
        return self.replace(**{name: np.where(used, rows, getattr(self, name)) for name, rows in found.items()})

    def _pseudo_sample(self, pseudocount: float | None) -> Moments:
        """The prior, as so many values that each state has emitted already."""
        weights = np.full(self.means.shape, self.usual_pseudocount if pseudocount is None else pseudocount)
        return Moments(weights, self.means, self.variances)

    def log_prior(self, update: Update, states: np.ndarray) -> float:
        pseudo = update.prior._pseudo_sample(update.pseudocount)
        logs = self._mean_log_density(pseudo)[states]
        return float((pseudo.weights[states] * np.where(logs > -np.inf, logs, 0)).sum())

    def n_parameters(self, states: np.ndarray) -> int:
        return sum(rows[states].size for rows in self.parameters.values())

    def randomised(self, rng: np.random.Generator, batch: Batch | None) -> Self:
        found = self.from_data(batch, len(self.means), rng, tries=1)
        return self.replace(**found[rng.permutation(len(self.means))].parameters)

    def drawn(self, rng: np.random.Generator, paths: Ragged, codes: np.ndarray) -> Tracks:
        return Tracks(self._draw(rng, paths.values), paths.offsets, titles=self.titles)

    @staticmethod
    def _spread_evenly(values: np.ndarray) -> np.ndarray:
        """The values on a scale where their spread does not depend on their mean, as k-means assumes."""
        return values

    @classmethod
    @abstractmethod
    def _like(cls, moments: Moments) -> Self:
        """Emissions with about these means and variances."""

    @abstractmethod
    def _estimates(self, moments: Moments, pseudo: Moments, update: Update) -> dict[str, np.ndarray]:
        """The most likely parameters, given the real sample and the `pseudo` one."""

    @abstractmethod
    def _mean_log_density(self, sample: Moments) -> np.ndarray:
        """The log density of a value of a pseudo-sample, on average."""

    @abstractmethod
    def _draw(self, rng: np.random.Generator, states: np.ndarray) -> np.ndarray:
        """A row of values from each of these states."""
