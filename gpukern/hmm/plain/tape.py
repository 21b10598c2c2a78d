"""A sparse graph's step as a tape for a warp to play, so that its 32 lanes are busy whatever the graph's shape.

The tape is made of slices, which have an entry for each lane. An entry sets one cell to the weighted sum of three
others, which earlier slices have finished. The cells are the row's nodes, then `predicted`, a true zero, and any that
the tape needs for partial sums. A cell with more than three terms takes two more in each further entry.

Two things would leave most lanes idle, and are rewritten first: a chain of silent nodes, such as a profile's deletes,
and a hub, which is a node with very many edges.
"""

from typing import NamedTuple

import numpy as np

from gpukern.devices import ceil_div
from gpukern.hmm.plain.arguments import TAPE_ROUND, WARP, Edges
from gpukern.hmm.plain.semirings import SCALED
from gpukern.sequences import offsets_of, ranges, spread

_SHORTEST_CHAIN, _SHORTEST_RUN = 16, 4  # A shorter chain gains nothing from being cut into runs.
_RUNS = 28  # All but the last of a chain's runs take part in the scan, and 27 take three rounds.
_LEAST_HUB, _HUB_SHARES = 9, 256  # A hub has more edges than the first, and more than a share of them all.


def most_cells(nodes: int) -> int:
    return 2 * nodes + 1 + WARP + 3 * _HUB_SHARES


class Tape(NamedTuple):
    weights: np.ndarray  # Entries × 3.
    places: np.ndarray  # Entries × 4: the three cells that are read, and the one that is written.
    cells: int

    def packed(self, unit: int) -> np.ndarray:
        """Slices × 2 × lanes × 16 bytes: two weights, and then the third with each cell's number times `unit`."""
        places = (self.places * unit).astype(np.uint16).view(np.float64)
        return np.hstack([self.weights, places]).reshape(-1, WARP, 2, 2).swapaxes(1, 2).ravel()


class _Sums:
    """Cell `targets[i]` has the term `weights[i]` × cell `sources[i]`. At first these are one direction's edges."""

    def __init__(self, edges: Edges, semiring: int) -> None:
        nodes, self.emitting = len(edges.firsts), edges.n_emitting
        self.times: np.ufunc = np.multiply if semiring == SCALED else np.add
        self.one = float(self.times.identity)
        self.zero_cell = nodes + self.emitting
        self.cells = self.zero_cell + 1 + WARP  # Each lane has a cell to write when it is idle.
        self.firsts, self.degrees = offsets_of(edges.degrees)[:-1], edges.degrees
        self.targets = np.repeat(np.r_[nodes : self.zero_cell, self.emitting : nodes], edges.degrees)
        own = ranges(edges.firsts, edges.degrees)
        self.sources, self.weights = edges.sources[own].astype(np.int64), edges.weights[own]

    def _new_cells(self, count: int) -> np.ndarray:
        self.cells += count
        return np.arange(self.cells - count, self.cells)

    def _add(self, targets: np.ndarray, sources: np.ndarray, weights: np.ndarray | float) -> None:
        self.targets, self.sources = np.append(self.targets, targets), np.append(self.sources, sources)
        self.weights = np.append(self.weights, np.broadcast_to(weights, len(targets)))

    def chains(self) -> list[list[int]]:
        """The silent nodes in chains. A node's last edge, its link, comes from the one before it."""
        by_end: dict[int, list[int]] = {}
        for node in range(self.emitting, len(self.firsts)):
            linked = int(self.sources[self.firsts[node] + self.degrees[node] - 1]) if self.degrees[node] else -1
            by_end[node] = by_end.pop(linked, [])
            by_end[node].append(node)
        return list(by_end.values())

    def cut_chain(self, chain: np.ndarray) -> None:
        """Let runs of the chain go side by side, by finding the value at each run's end beforehand.

        That is what the run gathers by itself, plus the end before it times the run's links: a scan over the runs.
        """
        length = max(_SHORTEST_RUN, ceil_div(len(chain), _RUNS))
        runs, links = (len(chain) - 1) // length, self.firsts[chain] + self.degrees[chain] - 1
        inner = chain[: runs * length]
        # [run, i] is the product of the links from node i's own up to the run's end. The chain's first node has none.
        weights = np.append(self.one, self.weights[links[1 : len(inner)]]).reshape(runs, length)
        through = self.times.accumulate(weights[:, ::-1], axis=1)[:, ::-1]
        to_end = np.column_stack([through[:, 1:], np.full(runs, self.one)]).ravel()
        counts = self.degrees[inner] - (inner != chain[0])
        owners, others = spread(counts)[0], ranges(self.firsts[inner], counts)
        ends, across, span = self._new_cells(runs), through[:, 0].copy(), 1
        self._add(ends[owners // length], self.sources[others], self.times(self.weights[others], to_end[owners]))
        while span < runs:  # Each end has taken in `span` runs, and `across` is the product of their links.
            wider, reach = self._new_cells(runs), across.copy()
            self._add(wider, ends, self.one)
            for back in span, 2 * span:
                self._add(wider[back:], ends[:-back], reach[back:])
                reach[back:] = self.times(reach[back:], across[:-back])
            ends, across, span = wider, reach, 3 * span
        self.sources[links[length::length]] = ends

    def _by_target(self) -> tuple[np.ndarray, np.ndarray]:
        """Sort the terms by their cells. Gives each cell's number of terms, and each term's rank among them."""
        order = np.argsort(self.targets, kind="stable")
        self.targets, self.sources, self.weights = self.targets[order], self.sources[order], self.weights[order]
        degrees = np.bincount(self.targets, minlength=self.cells)
        return degrees, spread(degrees)[1]

    def split_hubs(self) -> None:
        """Give each hub's terms to several partial sums, until no cell is a hub."""
        most = max(_LEAST_HUB, ceil_div(len(self.targets), _HUB_SHARES))
        while True:
            degrees, ranks = self._by_target()
            of_hubs = degrees[self.targets] > most
            if not of_hubs.any():
                return
            opens = ranks[of_hubs] % most == 0
            hubs, parts = self.targets[of_hubs][opens], self._new_cells(int(opens.sum()))
            self.targets[of_hubs] = parts[opens.cumsum() - 1]
            self._add(hubs, parts, self.one)

    def _first_levels(self, entries: np.ndarray) -> np.ndarray:
        """How many entries must come, one after another, before each cell's first."""
        waits = self.sources >= self.emitting
        targets, sources, levels = self.targets[waits], self.sources[waits], np.zeros(self.cells, np.int64)
        while (levels[targets] < (ready := (levels + entries)[sources])).any():
            np.maximum.at(levels, targets, ready)
        return levels

    def tape(self) -> Tape:
        degrees, ranks = self._by_target()
        entries = np.maximum(degrees // 2, 1)
        entries[: self.emitting] = entries[self.zero_cell : self.zero_cell + 1 + WARP] = 0
        cells, turns = spread(entries)

        levels = self._first_levels(entries)[cells] + turns
        predicts = (len(self.firsts) <= cells) & (cells < self.zero_cell)
        slots = _slots(levels, awaited=~predicts | (turns < entries[cells] - 1))
        size = (ceil_div(int(slots.max()) + 1, TAPE_ROUND * WARP) * TAPE_ROUND + 1) * WARP
        weights, places = np.full((size, 3), self.one), np.full((size, 4), self.zero_cell)
        places[:, 3] += 1 + np.arange(size) % WARP
        places[slots, 3], places[slots[turns > 0], 0] = cells, cells[turns > 0]
        term_turns = np.maximum(ranks - 1, 0) // 2
        where = slots[offsets_of(entries)[self.targets] + term_turns], ranks - 2 * term_turns
        weights[where], places[where] = self.weights, self.sources
        return Tape(weights, places, self.cells)


def _slots(levels: np.ndarray, awaited: np.ndarray) -> np.ndarray:
    """Each entry's place on the tape. A level has slices of its own, and those that none waits for fill the gaps."""
    order = np.argsort(levels, kind="stable")
    first, others, slots = order[awaited[order]], order[~awaited[order]], np.empty(len(levels), np.int64)
    sizes = np.bincount(levels[first], minlength=levels.max() + 1)
    offsets = offsets_of(ceil_div(sizes, WARP) * WARP)
    slots[first] = ranges(offsets[:-1], sizes)
    free, ranks = np.delete(np.arange(offsets[-1] + len(others)), slots[first]), np.arange(len(others))
    earliest = free.searchsorted(offsets[levels[others]])
    slots[others] = free[np.maximum.accumulate(earliest - ranks) + ranks]
    return slots


def tape_of(edges: Edges, semiring: int) -> Tape:
    """The tape of one direction's edges."""
    sums = _Sums(edges, semiring)
    for chain in sums.chains():
        if len(chain) >= _SHORTEST_CHAIN:
            sums.cut_chain(np.array(chain))
    sums.split_hubs()
    return sums.tape()
