"""What both engines do with the chunks that `sequences.cut` makes of long records."""

import numpy as np


def longest_first(lengths: np.ndarray) -> np.ndarray | slice:
    """An index that ranks chunks by falling length. Neighbours then finish together, and no long one comes last."""
    if not (lengths[1:] > lengths[:-1]).any():
        return slice(None)
    narrow = lengths.astype(np.min_scalar_type(lengths.max()))  # Up to 16 bits, NumPy uses a radix sort.
    return np.argsort(~narrow, kind="stable")
