"""What a kind of model implements."""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from gpukern.hmm.costs import Cost
from gpukern.hmm.data import Data
from gpukern.hmm.parameters import Parameters
from gpukern.hmm.results import Counts

Trellis = Literal["forward", "backward", "posterior"]


class Engine(Parameters, ABC):
    @abstractmethod
    def cost(self) -> Cost:
        """What a forward pass costs on each device."""

    # The methods below take and give host arrays, with the records laid end to end as in the batch.
    # Each gives the records' log probabilities too, with −inf for one that the model cannot emit.

    @abstractmethod
    def _log_likelihood(self, data: Data) -> np.ndarray: ...

    @abstractmethod
    def _viterbi(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        """The paths, of `path_dtype`, with the paths through gaps summed over."""

    @abstractmethod
    def _trellis(self, data: Data, table: Trellis) -> tuple[np.ndarray, np.ndarray]:
        """Symbols × states. The posterior of an impossible record is zero."""

    @abstractmethod
    def _posterior_track(self, data: Data, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior, summed over the states where `chosen` is 1."""

    @abstractmethod
    def _posterior_paths(self, data: Data) -> tuple[np.ndarray, np.ndarray]: ...

    @abstractmethod
    def _expected_counts(self, data: Data) -> tuple[Counts, np.ndarray]:
        """Summed over the records."""

    @abstractmethod
    def _path_counts(self, data: Data, paths: np.ndarray, labelled: bool) -> Counts:
        """The counts along the user's labels, which the model may forbid, or else along Viterbi's paths."""
