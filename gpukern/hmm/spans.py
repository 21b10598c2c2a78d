"""Index arithmetic on runs that lie end to end."""

import numpy as np

from gpukern.sequences import spread


def cut_evenly(lengths: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Item i as counts[i] pieces: each piece's item, and its start and length there."""
    items, ranks = spread(counts)
    starts, ends = (lengths[items] * (ranks + i) // counts[items] for i in (0, 1))
    return items, starts, ends - starts
