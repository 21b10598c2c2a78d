"""Index arithmetic on runs that lie end to end."""

import numpy as np

from gpukern.sequences import offsets_of


def spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For items that have these numbers of members: each member's item, and its rank there."""
    items = np.repeat(np.arange(len(counts)), counts)
    return items, np.arange(len(items)) - offsets_of(counts)[items]


def ranges(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The runs firsts[i], firsts[i] + 1, ... of counts[i] numbers, laid end to end."""
    offsets = offsets_of(counts)
    return np.repeat(firsts - offsets[:-1], counts) + np.arange(offsets[-1])


def cut_evenly(lengths: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Item i as counts[i] pieces: each piece's item, and its start and length there."""
    items, ranks = spread(counts)
    starts, ends = (lengths[items] * (ranks + i) // counts[items] for i in (0, 1))
    return items, starts, ends - starts
