"""A batch as the engines take it, and the records in it that a model cannot emit."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device
from gpukern.errors import warn
from gpukern.hmm.emissions import observations_of
from gpukern.hmm.gaps import LEAST_GAP, Gaps, gaps_of
from gpukern.report import counted
from gpukern.sequences import Sequences


@dataclass(frozen=True, eq=False)
class Data:
    """A batch and the device that works on it. Training keeps one, so the batch is uploaded once."""

    batch: Sequences
    order: int  # Of the emissions.
    device: Device
    least_gap: int = LEAST_GAP
    kept: dict[str, Any] = field(default_factory=dict)  # What a kind of model prepares once for the batch.

    @cached_property
    def gaps(self) -> Gaps:
        return gaps_of(self.batch, self.least_gap)

    @cached_property
    def symbols_outside_gaps(self) -> int:
        return len(self.batch.codes) - int(self.gaps.lengths.sum())

    @cached_property
    def host_observations(self) -> np.ndarray:
        return observations_of(self.batch, self.order, self.device.host)

    @cached_property
    def observations(self) -> Array:
        return self.device.upload(self.host_observations)


def impossible_records(batch: Sequences, log_probs: np.ndarray) -> str:
    """How a message names the records whose probability is zero; empty if there are none."""
    records = np.flatnonzero(log_probs == -np.inf).tolist()
    others = f" and {counted(len(records) - 1, 'other')}" if len(records) > 1 else ""
    return batch.label(records[0]) + others if records else ""


def warn_of_impossible(batch: Sequences, log_probs: np.ndarray) -> np.ndarray:
    if named := impossible_records(batch, log_probs):
        warn(f"the model cannot emit {named}: the probability is zero")
    return log_probs
