"""A batch as the engines take it, and the records in it that a model cannot emit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.checks import check_room
from gpukern.devices import Array, Device
from gpukern.errors import warn
from gpukern.hmm.gaps import Gaps, gaps_of, missing_positions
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
from gpukern.sequences import Batch, Residence, Sequences, Tracks, gather_spans, offsets_of, ranges, spans_of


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
    """Each position's observation. Weighted positions get further ones, which are numbered after the usual."""

    observations: np.ndarray
    usual: np.ndarray  # For each further observation, the one that it would be without its weights.
    weight_rows: np.ndarray  # And its row of those.


@dataclass(frozen=True, eq=False)
class Data:
    """A batch and the device that works on it. Training keeps one, so the batch is prepared and uploaded once."""

    batch: Batch
    order: int  # Of the emissions.
    device: Device
    weights: Weights | None = None
    kept: dict[str, Any] = field(default_factory=dict)  # What an engine prepares once for the batch.
    keeps_results: bool = False  # Whether results for each position stay on the device.

    @cached_property
    def residence(self) -> Residence | None:
        """The batch's, if that is on this device."""
        home = self.batch.residence
        is_here = home and home.source is contents(self.batch) and home.device.name == self.device.name
        return home if is_here and not self.weights else None

    def resident(self, array: Array) -> Array:
        """One of this object's arrays for each position: on the device if the batch stays there, or else as it is."""
        return self.residence.copy_of(array) if self.residence else array

    @contextmanager
    def remembered(self) -> Iterator[None]:
        """What the block works out from a batch that stays on the device is there for later jobs too."""
        prepared = self.residence.prepared.setdefault(self.order, {}) if self.residence else {}
        vars(self).update(prepared)
        try:
            yield
        finally:
            prepared.update({name: value for name, value in vars(self).items() if name not in self.__match_args__})
            prepared.pop("residence", None)  # It would refer to itself, and so keep the GPU's memory for longer.

    def check_room(self, n_bytes: float, what: str, advice: str) -> None:
        """Refuse a result that is too large for where it is wanted."""
        check_room(self.device if self.keeps_results else self.device.host, n_bytes, what, advice)

    def new_result(self, *columns: int, dtype: Any = np.float64) -> Array:
        """An array with a row for each position, where the results are wanted."""
        return (self.device.xp if self.keeps_results else np).empty((self.positions, *columns), dtype)

    def result(self, array: Array) -> Array:
        """An array of the host or of the device, where the results are wanted."""
        if self.keeps_results:
            return self.device.upload(array)
        return array if isinstance(array, np.ndarray) else self.device.download(array)

    @property
    def positions(self) -> int:
        return int(self.batch.offsets[-1])

    @cached_property
    def gaps(self) -> Gaps:
        return gaps_of(self.batch)

    def are_blank(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Whether each span has only missing positions, and no weights. Unlike `gaps`, it reads few of the others."""
        if isinstance(self.batch, Tracks) and not self.batch.extremes.has_missing:
            return np.zeros(len(starts), bool)
        codes, unknown = missing_positions(self.batch)
        if (blank := codes[starts] == unknown).any():
            gathered = gather_spans(codes, starts[blank], lengths[blank])
            blank[blank] = np.minimum.reduceat(gathered, offsets_of(lengths[blank])[:-1]) == unknown
        if self.weights:
            blank &= np.equal(*self.weights.places.searchsorted([starts, starts + lengths]))
        return blank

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
        return levels_of(self.tracks, self.device.host)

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

    def spans(self, starts: np.ndarray, lengths: np.ndarray, further: Weights | None = None) -> "Data":
        """These spans of positions as records, with their weights and any `further` ones."""
        weights = self.weights and self.weights.within(starts, lengths)
        weights = weights.times(further) if weights and further else weights or further
        return Data(spans_of(self.batch, starts, lengths), self.order, self.device, weights)


def contents(batch: Batch) -> Array:
    """The array that holds all the records."""
    return batch.values if isinstance(batch, Tracks) else batch.codes


def impossible_records(batch: Batch, log_probs: np.ndarray) -> str:
    """How a message names the records whose probability is zero; empty if there are none."""
    records = np.flatnonzero(log_probs == -np.inf).tolist()
    others = f" and {counted(len(records) - 1, 'other')}" if len(records) > 1 else ""
    return batch.label(records[0]) + others if records else ""


def warn_of_impossible(batch: Batch, log_probs: np.ndarray) -> np.ndarray:
    if named := impossible_records(batch, log_probs):
        warn(f"the model cannot emit {named}: the probability is zero")
    return log_probs
