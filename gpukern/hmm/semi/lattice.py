"""The semi-Markov engine's inputs: a grammar of states, and the sites at which they may change.

A record is a row of *sites*. At each site, in this order, segments may end, segments may begin, and those that are
open emit the site's observation. The observation says which states may end and begin there. An emission of −inf is a
barrier that no segment of that state crosses.

For a `SemiHMM` every symbol is a site, and everything is allowed everywhere. In the gene finder the sites are start
and stop codons, each with a position and a score of its own.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device, ceil_div
from gpukern.hmm.emissions import Rows
from gpukern.hmm.probabilities import log
from gpukern.hmm.semi.durations import LengthTable
from gpukern.hmm.states import strongly_connected

MAX_STATES = 128
LANES = 8  # The CPU's loops take states and durations eight at a time.
MAY_END, MAY_BEGIN = 1, 2
PROBABILITY, SURVIVAL = 0, 1  # Of a duration d: that a segment lasts exactly d, and that it lasts at least d.


@dataclass(frozen=True, eq=False)
class Sites:
    """The sites of a batch, on the device. Record i has those from `offsets[i]` to `offsets[i + 1]`."""

    observations: Array | None  # int32. Without them, each site's emissions come from the `rows`.
    offsets: np.ndarray  # On the host.
    # Without these two, sites lie one apart and score nothing. Only Viterbi takes them.
    positions: Array | None = None  # int64, never falling. A state may begin only once at each.
    scores: Array | None = None  # Added to a path that changes state at the site.
    spacing: float = 1.0  # The usual distance between sites.
    # For each record, on the host: False if it may begin within a segment of any state and age. None is all True.
    opens: np.ndarray | None = None
    keeps_results: bool = False  # Whether paths and trellises stay on the device.
    rows: Rows | None = None


@dataclass(frozen=True, eq=False)
class Grammar:
    """The states, in natural logarithms. No row need be normalised."""

    start: np.ndarray
    transitions: np.ndarray
    durations: Sequence[LengthTable]
    emissions: np.ndarray  # observations × states
    allowed: np.ndarray | None = None  # observations × states, of MAY_END and MAY_BEGIN; None allows everything.

    def with_emissions(self, emissions: np.ndarray) -> "Grammar":
        """A copy that shares all else, with what has been worked out from it."""
        grammar = copy.copy(self)
        vars(grammar).update(emissions=emissions)
        return grammar

    @property
    def states(self) -> int:
        return len(self.start)

    @cached_property
    def widths(self) -> np.ndarray:
        """How many durations each state looks up, before its geometric tail takes over."""
        return np.array([LANES * ceil_div(duration.width, LANES) for duration in self.durations], np.int64)

    @cached_property
    def log_durations(self) -> np.ndarray:
        """[PROBABILITY or SURVIVAL, state, duration − 1], with at least the first duration of each tail."""
        lengths = np.arange(self.widths.max() + LANES) + 1
        return np.array([(d.log_probability(lengths), d.log_survival(lengths)) for d in self.durations]).swapaxes(0, 1)

    @cached_property
    def log_stay(self) -> np.ndarray:
        """What one more position scores in each state's tail."""
        return log([duration.stay * (duration.tail > 0) for duration in self.durations])

    @property
    def queue_size(self) -> int:
        """A power of two that holds a state's open segments twice over, so that the CPU seldom has to move them."""
        return 2 << (max(int(self.widths.max()), 64) + 2 * LANES).bit_length()

    @cached_property
    def forgets(self) -> bool:
        """Whether the far past can stop mattering, which it must if a record is to be cut into chunks."""
        return strongly_connected(self.transitions > -np.inf)


def padded(by_state: np.ndarray, fill: float = -np.inf) -> np.ndarray:
    """The array with its last axis, the states, filled up to whole vectors."""
    out = np.full((*by_state.shape[:-1], LANES * ceil_div(by_state.shape[-1], LANES)), fill)
    out[..., : by_state.shape[-1]] = by_state
    return out


def upload_aligned(device: Device, array: np.ndarray) -> Array:
    """The array on the device, from the start of a cache line, so that no vector straddles two."""
    aligned = device.host.aligned_empty(array.shape, array.dtype)
    aligned[...] = array
    return device.upload(aligned)
