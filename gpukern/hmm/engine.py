"""What a kind of model implements: the dynamic programs, and what they cost."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np

from gpukern.devices import DeviceLike
from gpukern.hmm.costs import Cost
from gpukern.hmm.data import Data
from gpukern.hmm.parameters import Parameters
from gpukern.hmm.results import Counts
from gpukern.sequences import SequencesLike, as_sequences

Trellis = Literal["forward", "backward", "posterior"]


class Engine(Parameters, ABC):
    """The methods take and give host arrays, with the records laid end to end as in the batch.

    Where one gives a pair, the second is each record's log probability, or −inf if the model cannot emit it.
    The posterior of such a record is zero.
    """

    @contextmanager
    def _data(
        self, sequences: SequencesLike, device: DeviceLike, threads: int | None, passes: int = 1, result_bytes: int = 0
    ) -> Iterator[Data]:
        """The batch on the device that suits the job, which is described as for `Cost.choose_device`."""
        batch = as_sequences(sequences, self.alphabet)
        chosen = self.cost().choose_device(device, threads, batch.lengths, passes, result_bytes)
        with chosen.active():
            yield Data(batch, self.order, chosen)

    @abstractmethod
    def cost(self) -> Cost:
        """What a forward pass costs on each device."""

    @abstractmethod
    def _log_likelihood(self, data: Data) -> np.ndarray:
        """The forward algorithm's total for each record."""

    @abstractmethod
    def _viterbi(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        """The best paths, of `path_dtype`. The paths through a gap are summed over."""

    @abstractmethod
    def _trellis(self, data: Data, trellis: Trellis, chosen: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Log alpha, log beta or gamma, as symbols × states; or gamma summed over the states where `chosen` is 1."""

    @abstractmethod
    def _posterior_paths(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        """The most probable state at each position, where a state's copies count for it."""

    @abstractmethod
    def _expected_counts(self, data: Data) -> tuple[Counts, np.ndarray]:
        """The E step of Baum-Welch, summed over the records."""

    @abstractmethod
    def _path_counts(self, data: Data, paths: np.ndarray, labelled: bool) -> Counts:
        """The counts along the user's paths, which the model may forbid, or else along Viterbi's."""
