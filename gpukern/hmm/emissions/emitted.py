"""A batch's emissions as the engines take them: a row of probabilities for each position, with a column for each state.

A density may be above 1, and an outlier's too small for a float. So the logarithms of each row are lowered by their
largest, the row's *shift*. That changes no path and no posterior, and the shifts are added to the likelihoods after.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, ceil_div, jit
from gpukern.hmm.data import Data
from gpukern.hmm.emissions.lanes import Source
from gpukern.hmm.emissions.rows_loop import EMISSION_ROWS, LOGS, PROBABILITIES, UNSHIFTED, Formula, Pieces, tile_for
from gpukern.hmm.emissions.statistics_loop import EMISSION_STATISTICS, POWERS
from gpukern.hmm.probabilities import log
from gpukern.hmm.states import widened
from gpukern.sequences import cut, record_at, slices

_PIECE = 1024
_LOW_ROW = -32.0  # A table's row is left alone unless its largest logarithm is below this.
_CACHED_BYTES = 1 << 24  # CUDA's warps add atomically, to copies of the statistics that together stay in the cache.
_BYTES_AT_ONCE = 1 << 24


class Emitted(ABC):
    """The columns are the `states`. Unless it is said otherwise, rows include the data's weights and are shifted."""

    is_shifted = True  # If it is false, every shift is 0.

    def __init__(self, data: Data, states: np.ndarray) -> None:
        self.data, self.states = data, states

    @abstractmethod
    def unshifted_logs(self, places: slice) -> Array:
        """The log emissions at these positions, without weights, on the device."""

    @abstractmethod
    def shifts(self, places: slice) -> np.ndarray:
        """The shift of each of these positions."""

    def in_lanes(self) -> "Emitted":
        """The form that the plain engine runs quickest."""
        return self

    def by_state(self, sums: np.ndarray, states: int) -> np.ndarray:
        """An engine's sums, with their last axis widened to all of a model's states."""
        return widened(sums, self.states, states)

    def windows(self) -> list[slice]:
        """The positions in runs whose rows are few enough to be held at once."""
        return slices(0, self.data.positions, ceil_div(_BYTES_AT_ONCE, 8 * len(self.states)))

    def shift_sums(self, offsets: np.ndarray) -> np.ndarray:
        """The sum of the shifts in each of these spans."""
        sums = np.zeros(len(offsets) - 1)
        for window in self.windows() if self.is_shifted else ():
            first, last = record_at(offsets, window.start), record_at(offsets, window.stop - 1)
            spans = first + np.flatnonzero(np.diff(offsets[first : last + 2]))
            sums[spans] += np.add.reduceat(self.shifts(window), np.maximum(offsets[spans] - window.start, 0))
        return sums

    def record_shifts(self) -> np.ndarray:
        """The same for the records, once an engine has run."""
        return self.shift_sums(self.data.batch.offsets)

    def unshift(self, trellis: np.ndarray, forward: bool) -> None:
        """Add to each row of log alpha the shifts up to it, or to each of log beta those after it."""
        if self.is_shifted and len(trellis):
            shifts = np.concatenate([self.shifts(window) for window in self.windows()])
            _add_running_sums(shifts, self.data.batch.offsets, forward, trellis)


@jit
def _add_running_sums(shifts: Any, offsets: Any, forward: bool, trellis: Any) -> None:
    for record in range(len(offsets) - 1):
        total = 0.0
        for step in range(offsets[record + 1] - offsets[record]):
            place = offsets[record] + step if forward else offsets[record + 1] - 1 - step
            for state in range(trellis.shape[1]):
                trellis[place, state] += total + shifts[place] * forward
            total += shifts[place]


class Table(Emitted):
    """A row for each of the data's observations."""

    def __init__(self, data: Data, states: np.ndarray, rows: np.ndarray, are_logs: bool) -> None:
        """`rows` has the usual observations and the `states`. Probabilities are taken as they are, without shifts."""
        super().__init__(data, states)
        self._rows, self._are_logs, self._shifts = rows, are_logs, np.zeros(len(rows))
        if are_logs:
            tops = rows.max(axis=1)
            self._shifts = np.where((tops < _LOW_ROW) & (tops > -np.inf), tops, 0)
        self.is_shifted = bool(self._shifts.any())

    @cached_property
    def logs(self) -> np.ndarray:
        usual = self._rows - self._shifts[:, None] if self._are_logs else log(self._rows)
        if (weights := self.data.weights) is None:
            return usual
        further = self.data.observed
        return np.vstack([usual, usual[further.usual] + weights.logs[:, self.states][further.weight_rows]])

    @cached_property
    def probabilities(self) -> np.ndarray:
        """A true zero is −0.0, and one from underflow is +0.0."""
        if self._are_logs or self.data.weights:
            return np.where(self.logs > -np.inf, np.exp(self.logs), -0.0)
        return np.where(self._rows > 0, self._rows, -0.0)

    def by_state(self, sums: np.ndarray, states: int) -> np.ndarray:
        """The sums of the further observations are also moved to the usual ones."""
        if self.data.weights:
            np.add.at(sums, self.data.observed.usual, sums[len(self._rows) :].copy())
        return super().by_state(sums[..., : len(self._rows), :], states)

    def _for_all(self, usual: np.ndarray) -> np.ndarray:
        return np.concatenate([usual, usual[self.data.observed.usual]])

    def unshifted_logs(self, places: slice) -> Array:
        upload, logs = self.data.device.upload, self._rows if self._are_logs else log(self._rows)
        return upload(self._for_all(logs))[upload(self.data.host_observations[places])]

    def shifts(self, places: slice) -> np.ndarray:
        return self._for_all(self._shifts)[self.data.host_observations[places]]


class _Cut(NamedTuple):
    """The batch in pieces, each within one record."""

    records: np.ndarray
    bounds: np.ndarray
    device_bounds: Array


class Rows(Emitted):
    """Rows that the device computes from the `values`, for one window of positions at a time."""

    def __init__(self, data: Data, states: np.ndarray, formula: Formula, values: Array) -> None:
        super().__init__(data, states)
        device, tracks, upload = data.device, values.shape[1], data.device.upload
        if "values" not in data.kept:
            if device.kind == "cpu":  # Numba would compile again for a writable array.
                values = np.broadcast_to(upload(values), values.shape)
            elif data.residence or device.owns(values) or values.nbytes < device.free_memory() // 4:
                values = upload(data.resident(values))
            data.kept["values"] = values
        self._values = data.kept["values"]
        self.formula = Formula._make(None if array is None else upload(array) for array in formula)
        # What the device holds for each position of a window, besides its row.
        self.position_bytes = values.itemsize * tracks * (not device.owns(self._values))
        self.position_bytes += 40 * len(states) * bool(data.weights)
        kinds = formula.lookup.shape[1] if formula.lookup is not None else POWERS
        self.statistics_shape = tracks * (formula.columns is None), kinds, len(states)

    @cached_property
    def _cut(self) -> _Cut:
        if "cut" not in self.data.kept:
            offsets = self.data.batch.offsets
            records, starts, _ = cut(offsets[:-1], offsets[1:], most=_PIECE)
            bounds = np.append(starts, offsets[-1])
            self.data.kept["cut"] = _Cut(records, bounds, self.data.device.upload(bounds))
        return self.data.kept["cut"]

    @cached_property
    def _piece_shifts(self) -> Array:
        return self.data.device.xp.zeros(len(self._cut.records))

    def in_lanes(self) -> Emitted:
        if self.data.device.kind != "cpu" or self.data.weights:
            return self
        return InLanes(self.data, self.states, Source(self._values, self.formula), self.statistics_shape)

    def fill(self, places: slice, logs: bool, out: Array) -> None:
        """Write the rows of these positions, as logarithms or as probabilities like a `Table`'s."""
        self._run(places, LOGS if logs else PROBABILITIES, out)
        if weights := self.data.weights:
            xp, upload = self.data.device.xp, self.data.device.upload
            some = slice(*np.searchsorted(weights.places, [places.start, places.stop]))
            at = upload(weights.places[some] - places.start)
            addends = upload(weights.logs[:, self.states])[upload(weights.rows[some])]
            out[at] = out[at] + addends if logs else xp.where(addends > -np.inf, out[at] * xp.exp(addends), -0.0)

    def _run(self, places: slice, kind: int, out: Array) -> None:
        device, bounds = self.data.device, self._cut.bounds
        if places.start < places.stop:
            first, last = record_at(bounds, places.start), record_at(bounds, places.stop - 1) + 1
            pieces = Pieces(self._cut.device_bounds[first : last + 1], self._piece_shifts[first:last])
            values = device.upload(self._values[bounds[first] : bounds[last]])
            arguments = values, self.formula, pieces, kind, int(places.start), out
            device.run(EMISSION_ROWS, last - first, *arguments, tile=tile_for(len(self.states)))

    def statistics(self, places: slice, gamma: Array, least: float = 0.0) -> Array:
        """The sums over these positions that `statistics_loop.py` describes. A gamma up to `least` counts as zero."""
        device, shape = self.data.device, self.statistics_shape
        copies = device.workers if device.kind == "cpu" else _CACHED_BYTES // (8 * int(np.prod(shape)) + 1)
        sums = device.xp.zeros((max(1, min(copies, device.workers, len(gamma) // _PIECE)), *shape))
        if sums.size and len(gamma):
            values = device.upload(self._values[places])
            device.run(EMISSION_STATISTICS, len(sums), values, self.formula, gamma, least, sums)
        return sums.sum(axis=0)

    def unshifted_logs(self, places: slice) -> Array:
        out = self.data.device.xp.empty((places.stop - places.start, len(self.states)))
        self._run(places, UNSHIFTED, out)
        return out

    def shifts(self, places: slice) -> np.ndarray:
        tops = self.data.device.download(self.unshifted_logs(places).max(axis=1))
        return np.where(tops > -np.inf, tops, 0)

    def record_shifts(self) -> np.ndarray:
        return np.bincount(self._cut.records, self.data.device.download(self._piece_shifts), len(self.data.batch))


class InLanes(Table):
    """Rows that the plain engine's CPU loops compute for themselves, and whose shifts they add.

    To the rest of that engine it is a table whose observations are the kinds of statistics of each track.
    """

    def __init__(self, data: Data, states: np.ndarray, source: Source, statistics_shape: tuple[int, int, int]) -> None:
        tracks, kinds, _ = self._statistics_shape = statistics_shape
        super().__init__(data, states, np.zeros((tracks * kinds + 1, len(states))), are_logs=True)  # Never empty.
        self.source = source

    def by_state(self, sums: np.ndarray, states: int) -> np.ndarray:
        return super().by_state(sums, states)[:-1].reshape(*self._statistics_shape[:2], states)
