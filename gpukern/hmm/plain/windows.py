"""The emissions of each launch. A `Table` is uploaded once, and `Rows` are made for a window of positions at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gpukern.devices import Array
from gpukern.hmm.emissions import InLanes, Rows, Table, lanes
from gpukern.hmm.plain.arguments import Emissions, as_bytes
from gpukern.hmm.plain.chunks import Chain, Schedule

_LEAST_WINDOW_BYTES = 1 << 22
_WINDOW_ROUNDS = 2  # A window has room for this many of the longest chunk in each lane.


class TableWindows:
    """One window for everything."""

    def __init__(self, table: Table, logs: bool, observations: Array) -> None:
        rows = table.data.device.upload(table.logs if logs else table.probabilities)
        self._emissions = Emissions(as_bytes(observations), rows)

    def hold_all(self) -> None:
        pass

    def cover(self, schedule: Schedule, width: int) -> Iterator[tuple[Schedule, Emissions]]:
        yield schedule, self._emissions


class Computed(NamedTuple):
    """What the CPU's loops take in place of `Emissions`, to compute the rows themselves."""

    observations: None
    table: Array  # Only its shape matters.
    origin: None
    source: lanes.Source


class LaneWindows(TableWindows):
    """One window for everything, on the CPU, where the whole batch is one part."""

    def __init__(self, rows: InLanes) -> None:
        self._rows = rows

    def cover(self, schedule: Schedule, width: int) -> Iterator[tuple[Schedule, Any]]:
        # Only a chain's scores are those of records. Others are compared, and an outlier's shift would drown them.
        source = self._rows.source._replace(adds_shifts=isinstance(schedule.chunks, Chain))
        yield schedule, Computed(None, self._rows.logs, None, source)


class RowWindows:
    """The rows of the batch's positions `places`, from whose start the chunks count.

    The buffer takes at most `room` bytes. It stays in `kept`, because a page's first write costs more than its rows.
    """

    def __init__(self, rows: Rows, logs: bool, places: slice, room: int, kept: dict[str, Any]) -> None:
        self._rows, self._logs, self._kept, self._emitting = rows, logs, kept, len(rows.states)
        self._origin, self._positions = places.start, places.stop - places.start
        self._row_bytes = 8 * self._emitting + rows.position_bytes
        self._fitting, self._filled = room // self._row_bytes, range(0)

    def hold_all(self) -> None:
        """Make all the rows at once if they fit, for several passes to share."""
        if self._positions <= self._fitting:
            self._emissions(0, self._positions)

    def split(self, schedule: Schedule, width: int) -> Iterator[tuple[Schedule, slice]]:
        """The chunks in windows that keep `width` lanes busy and no more, since a small window stays in the cache."""
        wanted = _WINDOW_ROUNDS * width * int(schedule.lengths.max(initial=0))
        return schedule.by_position(min(self._fitting, max(wanted, _LEAST_WINDOW_BYTES // self._row_bytes)))

    def cover(self, schedule: Schedule, width: int) -> Iterator[tuple[Schedule, Emissions]]:
        """The chunks in windows, each with rows that last until the next is asked for."""
        if len(self._filled) == self._positions:
            yield schedule, self._emissions(0, self._positions)
            return
        for some, places in self.split(schedule, width):  # Forward-backward reads one position past a chunk.
            yield some, self._emissions(places.start, min(places.stop + 1, self._positions))

    def in_batch(self, places: slice) -> slice:
        return slice(self._origin + places.start, self._origin + places.stop)

    def buffer(self, name: str, positions: int) -> Array:
        """Positions × emitting nodes, in the memory that this name last had."""
        size = positions * self._emitting
        if name not in self._kept or len(self._kept[name]) < size:
            self._kept.pop(name, None)
            self._kept[name] = self._rows.data.device.xp.empty(size + size // 16)  # Windows differ a little.
        return self._kept[name][:size].reshape(positions, self._emitting)

    def _emissions(self, first: int, last: int) -> Emissions:
        if first not in self._filled or last - 1 not in self._filled:
            self._filled = range(first, last)
            self._rows.fill(self.in_batch(slice(first, last)), self._logs, self.buffer("rows", last - first))
        return Emissions(None, self.buffer("rows", len(self._filled)), self._filled.start)
