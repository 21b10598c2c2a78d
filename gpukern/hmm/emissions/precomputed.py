"""Emissions that the user has computed, as a network's outputs are."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from gpukern.errors import InputError
from gpukern.hmm.data import Data
from gpukern.hmm.emissions.emitted import Rows
from gpukern.hmm.emissions.family import Family, Update
from gpukern.hmm.emissions.numeric import LARGEST
from gpukern.hmm.emissions.rows_loop import Formula, in_bands
from gpukern.hmm.probabilities import log
from gpukern.report import counted
from gpukern.sequences import Batch, Ragged, Tracks, as_tracks


class Precomputed(Family):
    """A record is its log-likelihoods, length × states. −inf rules a state out, and a row with a NaN is missing.

    There is nothing to learn, so training changes only how the states follow one another.
    """

    name = "precomputed"
    parameter_names = ()

    def __init__(self, columns: Any = None) -> None:
        """`columns` gives each state's column of the records. By default each has its own, in the states' order."""
        self.columns = None if columns is None else np.array(columns)
        if self.columns is not None and not (
            self.columns.ndim == 1 and self.columns.dtype.kind in "iu" and (self.columns >= 0).all()
        ):
            raise InputError(f"the columns must be a list of numbers from 0, not {repr(columns)[:60]}")
        self.__setstate__({})

    def __repr__(self) -> str:
        return "Precomputed()" if self.columns is None else f"Precomputed(columns={self.columns.tolist()})"

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        return {} if self.columns is None else {"columns": self.columns}

    @property
    def tracks(self) -> int:
        return int(self.parameters["columns"].max()) + 1

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(self.parameters | changes))

    def checked(self, names: Sequence[str], silent: Sequence[int]) -> Self:
        if self.columns is None:
            return self.replace(columns=np.arange(len(names)))
        if (count := len(self.columns)) != len(names):
            raise InputError(f"the emissions have {counted(count, 'column')}, for {counted(len(names), 'state')}")
        return self

    def summary(self) -> str:
        return counted(self.tracks, "track")

    def batch_of(self, records: Any) -> Tracks:
        batch = as_tracks(records, self.tracks)
        if batch.extremes.greatest > LARGEST:
            raise InputError(f"{batch.first_of(batch.values > np.float64(LARGEST))}, which is not a log-likelihood")
        return batch

    def emitted(self, data: Data, states: np.ndarray) -> Rows:
        columns = self.parameters["columns"][states].astype(np.int64)
        return Rows(data, states, Formula(columns=in_bands(columns)), data.floats)

    def counts(self, data: Data, sums: np.ndarray, labelled: bool = False) -> None:
        return None

    def fitted(self, counts: None, update: Update) -> Self:
        return self

    def log_prior(self, update: Update, states: np.ndarray) -> float:
        return 0.0

    def n_parameters(self, states: np.ndarray) -> int:
        return 0

    def randomised(self, rng: np.random.Generator, batch: Batch | None) -> Self:
        return self

    def drawn(self, rng: np.random.Generator, paths: Ragged, codes: np.ndarray) -> Tracks:
        """What a perfect observer would compute: 0 for the true state, and −inf for the others."""
        return Tracks(log(np.eye(self.tracks))[self.parameters["columns"][paths.values]], paths.offsets)
