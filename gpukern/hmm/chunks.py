"""Cutting long records into chunks, which either engine then runs side by side like short records."""

import numpy as np

from gpukern.hmm.spans import cut_evenly


def cut_records(begins: np.ndarray, lengths: np.ndarray, longest: int | np.ndarray) -> tuple[np.ndarray, ...]:
    """Cut each record evenly into chunks of at most `longest` positions. An empty record has none.

    Gives the number of chunks of each record, and each chunk's first position and length.
    """
    counts = -(-lengths // longest)
    records, starts, lengths = cut_evenly(lengths, counts)
    return counts, begins[records] + starts, lengths


def longest_first(lengths: np.ndarray) -> np.ndarray | slice:
    """An index that ranks chunks by falling length. Neighbours then finish together, and no long one comes last."""
    if not (lengths[1:] > lengths[:-1]).any():
        return slice(None)
    narrow = lengths.astype(np.min_scalar_type(lengths.max()))  # Up to 16 bits, NumPy uses a radix sort.
    return np.argsort(~narrow, kind="stable")
