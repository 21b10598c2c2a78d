"""The two forms in which the plain engine takes emissions. Both have a column for each emitting state.

Among probabilities a true zero is −0.0, and one that underflowed is +0.0. No entry is above probability 1.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpukern.devices import Array
from gpukern.hmm.probabilities import log


class Table(NamedTuple):
    """A row for each observation, on the host."""

    probabilities: np.ndarray
    logs: np.ndarray

    @classmethod
    def of(cls, probabilities: np.ndarray) -> "Table":
        return cls(np.where(probabilities > 0, probabilities, -0.0), log(probabilities))

    def extended(self, logs: np.ndarray) -> "Table":
        """The table with further observations, which have these log probabilities."""
        probabilities = np.where(logs > -np.inf, np.exp(logs), -0.0)
        return Table(np.vstack([self.probabilities, probabilities]), np.vstack([self.logs, logs]))


class Rows(Protocol):
    """A row for each position of the batch, made on the device when it is wanted."""

    @property
    def position_bytes(self) -> int:
        """What making a row takes on the device, besides the row."""

    @property
    def statistics_shape(self) -> tuple[int, ...]: ...

    def fill(self, places: slice, logs: bool, out: Array) -> None:
        """Write the rows of these positions, as probabilities or as their logarithms."""

    def statistics(self, places: slice, gamma: Array) -> Array:
        """What the M step needs of these positions, given each state's posterior at each. Such arrays add up."""
