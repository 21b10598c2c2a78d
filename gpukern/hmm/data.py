"""A batch on its device, and the room that its results need."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gpukern.devices import Array, Device
from gpukern.errors import LimitError
from gpukern.hmm.emissions import observations_of
from gpukern.report import counted, size_text
from gpukern.sequences import Sequences


@dataclass(frozen=True, eq=False)
class Data:
    """A batch and the device that works on it. Training keeps one, so the batch is uploaded once."""

    batch: Sequences
    order: int
    device: Device
    kept: dict[str, Any] = field(default_factory=dict)  # What a kind of model prepares once for the batch.

    @cached_property
    def host_observations(self) -> np.ndarray:
        return observations_of(self.batch, self.order, self.device.host)

    @cached_property
    def observations(self) -> Array:
        return self.device.upload(self.host_observations)

    def name_records(self, records: np.ndarray) -> str:
        others = f" and {counted(len(records) - 1, 'other')}" if len(records) > 1 else ""
        return self.batch.label(int(records[0])) + others


def check_room(device: Device, n_bytes: int, what: str, advice: str) -> None:
    """Refuse a result that the host's memory cannot hold."""
    if n_bytes > 1 << 28 and n_bytes > (free := device.host.free_memory()):
        raise LimitError(f"{what} need {size_text(n_bytes)}, and {size_text(free)} is free. {advice}")
