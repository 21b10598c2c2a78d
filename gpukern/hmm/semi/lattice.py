"""The semi-Markov engine's general inputs.

A record is a row of *sites*. At each site, in this order, segments may end, segments may begin, and those
still open take a step. A site's *kind* says which states may end and begin there, and what each one's step
scores. The steps add up to a state's prefix-score track, so a segment scores the difference of two prefixes
and its length. A step of −inf is a barrier that no segment of the state crosses.

In a plain model every symbol is a site, its kind is the observation, and everything is allowed everywhere.
In the gene finder the sites are start and stop codons, each with a position and a score of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device, ceil_div
from gpukern.hmm.probabilities import log
from gpukern.hmm.semi.durations import LengthTable

MAX_STATES = 128
LANES = 8  # The CPU's loops take states and lengths eight at a time.
MAY_END, MAY_BEGIN = 1, 2
LENGTH, SURVIVAL = 0, 1  # A record's last segment is censored: it scores "at least this long".


@dataclass(frozen=True, eq=False)
class Sites:
    """The sites of a batch, on the device. Record i has those from `offsets[i]` to `offsets[i + 1]`."""

    kinds: Array  # int32
    offsets: np.ndarray  # On the host.
    # Without these two, sites lie one apart and score nothing. Only Viterbi takes them.
    positions: Array | None = None  # int64, never falling. A state may begin only once at each.
    scores: Array | None = None  # Added to a path that changes state at the site.
    spacing: float = 1.0  # The usual distance between sites.
    # For each record, on the host: False if it may begin within a segment of any state and age. None is all True.
    opens: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Grammar:
    """The states, in natural logarithms. The tables need not be normalised."""

    start: np.ndarray
    transitions: np.ndarray
    durations: Sequence[LengthTable]
    steps: np.ndarray  # kinds × states
    allowed: np.ndarray | None = None  # kinds × states, of MAY_END and MAY_BEGIN; None allows everything.

    @property
    def states(self) -> int:
        return len(self.start)

    @cached_property
    def widths(self) -> np.ndarray:
        """How many lengths each state looks up before its tail takes over."""
        return np.array([LANES * ceil_div(duration.width, LANES) for duration in self.durations], np.int64)

    @cached_property
    def lengths(self) -> np.ndarray:
        """[LENGTH or SURVIVAL, state, length − 1], with at least the first length of each tail."""
        lengths = np.arange(self.widths.max() + LANES) + 1
        by_state = [(d.log_probability(lengths), d.log_survival(lengths)) for d in self.durations]
        return np.array(by_state).swapaxes(0, 1)

    @property
    def ring_size(self) -> int:
        """A power of two that holds a state's open segments twice over, so that they seldom have to slide."""
        return 2 << (max(int(self.widths.max()), 64) + 2 * LANES).bit_length()

    @cached_property
    def decay(self) -> np.ndarray:
        """What one more position scores in each state's tail."""
        return log([duration.stay * (duration.tail > 0) for duration in self.durations])

    @cached_property
    def forgets(self) -> bool:
        """Whether every state leads to every other, as it must if the far past is to stop mattering."""
        reach = (self.transitions > -np.inf) | np.eye(self.states, dtype=bool)
        for _ in range(self.states.bit_length()):
            reach = reach @ reach
        return bool(reach.all())


def padded(table: np.ndarray, fill: float = -np.inf) -> np.ndarray:
    """`table` with its last axis, the states, filled up to whole vectors."""
    out = np.full((*table.shape[:-1], LANES * ceil_div(table.shape[-1], LANES)), fill, table.dtype)
    out[..., : table.shape[-1]] = table
    return out


def upload_aligned(device: Device, table: np.ndarray) -> Array:
    """A vector that straddles two cache lines takes twice as long to load."""
    aligned = device.host.aligned_empty(table.shape, table.dtype)
    aligned[...] = table
    return device.upload(aligned)
