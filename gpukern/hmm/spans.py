"""Index arithmetic on runs that lie end to end."""

from itertools import pairwise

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


def grouped(offsets: np.ndarray, most: int) -> list[slice]:
    """Runs of items that span `most` at most, or else are one item."""
    bounds = [0]
    while bounds[-1] < len(offsets) - 1:
        fitting = int(np.searchsorted(offsets, offsets[bounds[-1]] + most, "right")) - 1
        bounds.append(max(bounds[-1] + 1, fitting))
    return [slice(first, last) for first, last in pairwise(bounds)]
