"""A batch as the engines take it, and the records in it that a model cannot emit."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device
from gpukern.errors import warn
from gpukern.hmm.gaps import LEAST_GAP, Gaps, gaps_of
from gpukern.hmm.observations import (
    DistinctRows,
    Levels,
    distinct_rows,
    index_dtype,
    levels_of,
    observation_count,
    observations_of,
    ranked,
)
from gpukern.report import counted
from gpukern.sequences import Batch, Sequences, Tracks, offsets_of, ranges, spans_of


class Weights(NamedTuple):
    """Factors on the emissions at some positions: partial labels, or what a contig owes to the rest of its record."""

    places: np.ndarray  # In rising order.
    rows: np.ndarray  # For each, its row of `logs`.
    logs: np.ndarray  # Rows × states. None is above 0.

    def within(self, starts: np.ndarray, lengths: np.ndarray) -> "Weights":
        """Those of these spans, when they are laid end to end."""
        firsts, lasts = np.searchsorted(self.places, [starts, starts + lengths])
        chosen, moves = ranges(firsts, lasts - firsts), np.repeat(offsets_of(lengths)[:-1] - starts, lasts - firsts)
        return Weights(self.places[chosen] + moves, self.rows[chosen], self.logs)

    def times(self, other: "Weights") -> "Weights":
        """Both together. Each of the other's places must have a row of its own."""
        logs, alone = other.logs[other.rows], ~np.isin(self.places, other.places)
        logs[np.isin(other.places, self.places)] += self.logs[self.rows[~alone]]
        places = np.append(self.places[alone], other.places)
        rows, ranking = np.append(self.rows[alone], len(self.logs) + np.arange(len(logs))), np.argsort(places)
        return Weights(places[ranking], rows[ranking], np.vstack([self.logs, logs]))


class Observed(NamedTuple):
    """Each position's observation. Under weights, further ones follow the usual, each for a pair of the last two."""

    observations: np.ndarray
    usual: np.ndarray
    weight_rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Data:
    """A batch and the device that works on it. Training keeps one, so the batch is prepared and uploaded once."""

    batch: Batch
    order: int  # Of the emissions.
    device: Device
    least_gap: int = LEAST_GAP
    weights: Weights | None = None
    kept: dict[str, Any] = field(default_factory=dict)  # What an engine prepares once for the batch.

    @property
    def positions(self) -> int:
        return int(self.batch.offsets[-1])

    @cached_property
    def gaps(self) -> Gaps:
        return gaps_of(self.batch, self.least_gap)

    @cached_property
    def positions_outside_gaps(self) -> int:
        return self.positions - int(self.gaps.lengths.sum())

    @property
    def tracks(self) -> Tracks:
        assert isinstance(self.batch, Tracks)
        return self.batch

    @cached_property
    def floats(self) -> Array:
        values = self.tracks.values
        return values if values.dtype.kind == "f" else values.astype(np.float64)

    @cached_property
    def levels(self) -> Levels:
        return levels_of(self.tracks)

    @cached_property
    def distinct_rows(self) -> DistinctRows | None:
        return distinct_rows(self.levels, self.tracks.extremes.has_missing, self.device.host)

    @cached_property
    def observed(self) -> Observed:
        """For sequences, and for counts that have `distinct_rows`."""
        if isinstance(self.batch, Sequences):
            observations = observations_of(self.batch, self.order, self.device.host)
            count = observation_count(self.batch.alphabet.size, self.order)
        else:
            assert self.distinct_rows
            observations, count = self.distinct_rows.observations, len(self.distinct_rows.rows)
        if self.weights is None:
            return Observed(observations, np.zeros(0, np.int64), np.zeros(0, np.int64))
        places, rows, logs = self.weights
        pairs, further = ranked(rows * np.int64(count) + observations[places], len(logs) * count)
        observations = observations.astype(index_dtype(count + len(pairs)))
        observations[places] = count + further
        return Observed(observations, pairs % count, pairs // count)

    @property
    def host_observations(self) -> np.ndarray:
        return self.observed.observations

    @cached_property
    def observations(self) -> Array:
        return self.device.upload(self.host_observations)

    def spans(self, starts: np.ndarray, lengths: np.ndarray, further: Weights | None = None) -> "Data":
        """These spans of positions as records, with their weights and any `further` ones."""
        weights = self.weights and self.weights.within(starts, lengths)
        weights = weights.times(further) if weights and further else weights or further
        return Data(spans_of(self.batch, starts, lengths), self.order, self.device, self.least_gap, weights)


def impossible_records(batch: Batch, log_probs: np.ndarray) -> str:
    """How a message names the records whose probability is zero; empty if there are none."""
    records = np.flatnonzero(log_probs == -np.inf).tolist()
    others = f" and {counted(len(records) - 1, 'other')}" if len(records) > 1 else ""
    return batch.label(records[0]) + others if records else ""


def warn_of_impossible(batch: Batch, log_probs: np.ndarray) -> np.ndarray:
    if named := impossible_records(batch, log_probs):
        warn(f"the model cannot emit {named}: the probability is zero")
    return log_probs
