"""What a kind of model implements: the dynamic programs, and what they cost."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from gpukern.devices import Array, DeviceLike
from gpukern.hmm.costs import Cost
from gpukern.hmm.data import Data
from gpukern.hmm.emissions import Emitted
from gpukern.hmm.parameters import Parameters
from gpukern.hmm.results import Counts

Trellis = Literal["forward", "backward", "posterior"]

# Computing emissions: the cost of one track of one state, and how many of those an exponential is worth.
_CPU_SECONDS, _WARP_INSTRUCTIONS, _EXP_WORK = 2e-10, 0.5, 6


class Engine(Parameters, ABC):
    """The methods take and give host arrays, with the records laid end to end as in the batch.

    Where one gives a pair, the second is each record's log probability, or −inf if the model cannot emit it.
    The posterior of such a record is zero.
    """

    @contextmanager
    def _data(
        self, records: Any, device: DeviceLike, threads: int | None, passes: int = 1, result_bytes: int = 0
    ) -> Iterator[Data]:
        """The batch on the device that suits the job, which is described as for `Cost.choose_device`."""
        batch = self.batch_of(records)
        chosen = self.cost().choose_device(device, threads, batch.lengths, passes, result_bytes)
        with chosen.active():
            yield Data(batch, self.order, chosen)

    def _emitted(self, data: Data) -> Emitted:
        return self.family.emitted(data, self._emitters)

    def _log_emissions(self, data: Data, places: slice = slice(None)) -> Array:
        """Positions × states, on the device. A silent state has −inf."""
        logs = self._emitted(data).unshifted_logs(slice(*places.indices(data.positions)[:2]))
        if not self.silent:
            return logs
        widened = data.device.xp.full((len(logs), len(self.states)), -np.inf)
        widened[:, self._emitters] = logs
        return widened

    def cost(self) -> Cost:
        """What a forward pass costs on each device."""
        cost, tracks, states = self._cost_of_states(), getattr(self.family, "tracks", 0), len(self._emitters)
        if not tracks:
            return cost
        work = states * (_EXP_WORK + (tracks if self.family.parameter_names else 1))
        return cost._replace(
            cpu_seconds=cost.cpu_seconds + _CPU_SECONDS * work,
            instructions=cost.instructions + _WARP_INSTRUCTIONS * work / cost.warps,
            device_bytes=cost.device_bytes + 8 * tracks,
        )

    @abstractmethod
    def _cost_of_states(self) -> Cost:
        """The same, if the emissions are only looked up."""

    @abstractmethod
    def _log_likelihood(self, data: Data) -> np.ndarray:
        """The forward algorithm's total for each record."""

    @abstractmethod
    def _viterbi(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        """The best paths, of `path_dtype`. The paths through a gap are summed over."""

    @abstractmethod
    def _trellis(self, data: Data, trellis: Trellis, chosen: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Log alpha, log beta or gamma, as symbols × states; or gamma summed over the states where `chosen` is 1.

        Alpha and beta are those of the shifted emissions.
        """

    @abstractmethod
    def _posterior_paths(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        """The most probable state at each position, where a state's copies count for it."""

    @abstractmethod
    def _expected_counts(self, data: Data) -> tuple[Counts, np.ndarray]:
        """The E step of Baum-Welch, summed over the records."""

    @abstractmethod
    def _path_counts(self, data: Data, paths: np.ndarray, labelled: bool) -> Counts:
        """The counts along the user's paths, which the model may forbid, or else along Viterbi's."""
