"""What a kind of model implements: the dynamic programs, and what they cost."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from gpukern.devices import Array, Device, DeviceLike
from gpukern.hmm.costs import Cost
from gpukern.hmm.data import Data, contents
from gpukern.hmm.emissions import Emitted, Moments, Numeric
from gpukern.hmm.parameters import Parameters
from gpukern.hmm.results import Counts
from gpukern.sequences import Batch, Residence, gpu_of, on_host

Trellis = Literal["forward", "backward", "posterior"]

# Computing emissions: the cost of one track of one state, and how many of those an exponential is worth.
_CPU_SECONDS, _WARP_INSTRUCTIONS, _EXP_WORK = 2e-10, 0.5, 6


class Engine(Parameters, ABC):
    """The methods give host arrays or, if the data `keeps_results`, perhaps the device's; records lie end to end.

    Where one gives a pair, the second is each record's log probability, or −inf if the model cannot emit it.
    The posterior of such a record is zero.
    """

    def batch_of(self, records: Any) -> Any:
        """The records as `Sequences` or as `Tracks`, checked to be what the model emits.

        Arrays that are on a GPU give a batch that stays there, with its results.
        """
        if (gpu := gpu_of(records)) is None:
            return self.family.batch_of(records)
        with gpu.active():
            batch = self.family.batch_of(records)
        if batch.residence and batch.residence.source is contents(batch):
            return batch
        return replace(batch, residence=Residence(gpu, contents(batch), keeps_results=True))

    def choose_device(
        self, batch: Batch, device: DeviceLike, threads: int | None, passes: float, result_bytes: int = 0
    ) -> Device:
        """The device for a job that is described as for `Cost.choose_device`. `auto` takes that of the batch."""
        device = batch.residence.device if batch.residence and device == "auto" else device
        return self.cost().choose_device(device, threads, batch.lengths, passes, result_bytes)

    @contextmanager
    def _data(
        self, records: Any, device: DeviceLike, threads: int | None, passes: int = 1, result_bytes: int = 0
    ) -> Iterator[Data]:
        """The batch on the device that suits the job."""
        batch = self.batch_of(records)
        chosen = self.choose_device(batch, device, threads, passes, result_bytes)
        if batch.residence and batch.residence.device.name != chosen.name:
            batch = batch.to("cpu")
        data = Data(batch, self.order, chosen, keeps_results=bool(batch.residence and batch.residence.keeps_results))
        with chosen.active(), data.remembered():
            yield data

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

    def _unshifted(self, data: Data, values: Array, trellis: Trellis) -> Array:
        """What `_trellis` gave, with the emissions' shifts put back. It is overwritten."""
        if trellis != "posterior" and (emitted := self._emitted(data)).is_shifted:
            sums = values if isinstance(values, np.ndarray) else np.zeros((len(values), 1))
            emitted.unshift(sums, forward=trellis == "forward")
            if sums is not values:
                values += data.device.upload(sums)
        return values

    def _moments_by_record(self, data: Data) -> Moments | None:
        """The counts of each record's numbers. Precomputed emissions have none."""
        if not isinstance(self.family, Numeric):
            return None
        return Moments.by_record(data.tracks, on_host(self._trellis(data, "posterior", None)[0]))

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
    def _viterbi(self, data: Data, fills_gaps: bool) -> tuple[np.ndarray, np.ndarray]:
        """The best paths, of `path_dtype`. The paths through a gap are summed over.

        With `fills_gaps`, each position of a gap gets its most probable state, and otherwise any.
        """

    @abstractmethod
    def _trellis(self, data: Data, trellis: Trellis, chosen: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Log alpha, log beta or gamma, as symbols × states; or gamma summed over the states where `chosen` is 1.

        Alpha and beta are those of the shifted emissions.
        """

    @abstractmethod
    def _posterior_paths(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        """The most probable state at each position, where a state's copies count for it."""

    @abstractmethod
    def _counts(self, data: Data, per_record: bool) -> tuple[Counts, np.ndarray]:
        """The E step of Baum-Welch: summed over the records, or along a first axis."""

    @abstractmethod
    def _edge_counts(self, data: Data) -> tuple[Counts, np.ndarray]:
        """The same for each record, with only the transitions that are not zero."""

    @abstractmethod
    def _path_counts(self, data: Data, paths: np.ndarray, labelled: bool) -> Counts:
        """The counts along the user's paths, which the model may forbid, or else along Viterbi's."""
