"""Masks: choices of a window's positions to keep. The kept letters spell a *word*, a number in the alphabet's base.

Every string kernel here is a weighted sum of terms, one for each number of ignored positions. A term is the dot
product of the counts of words, summed over all masks that ignore that many (see `kernels.mask_weights`).
"""

import functools
import itertools
from typing import Any

import numpy as np

from gpukern.devices import Array, inline, simd
from gpukern.strings.windows import KeyFormat

Mask = tuple[int, ...]  # The kept positions, from 0.
SPELLED_AT_ONCE = 32


def masks_ignoring(window: int, ignored: int) -> tuple[Mask, ...]:
    return tuple(itertools.combinations(range(window), window - ignored))


@functools.lru_cache(maxsize=32)
def word_fields(form: KeyFormat, masks: tuple[Mask, ...]) -> np.ndarray:
    """For each mask, rows of (shift, bits, factor): its word is the sum of (key >> shift & bits) × factor."""
    window, size, bits, *_ = form
    spellings = []
    for mask in masks:
        fields: list[list[int]] = []
        for place, position in enumerate(reversed(mask)):
            if size == 1 << bits and position + 1 in mask:  # Neighbouring letters are a number in that base already.
                fields[-1][1] = fields[-1][1] << bits | size - 1
            else:
                fields.append([bits * (window - 1 - position), (1 << bits) - 1, size**place])
        spellings.append(fields)
    most = max(1, *map(len, spellings))
    return np.array([fields + [[0, 0, 0]] * (most - len(fields)) for fields in spellings], np.uint64)


@inline
def spelled(keys: Any, fields: Array) -> Any:
    """The words that a vector of keys spell."""
    words = (keys >> fields[0, 0] & fields[0, 1]) * fields[0, 2]
    for field in range(1, len(fields)):
        if fields[field, 1] == 0:
            break
        words += (keys >> fields[field, 0] & fields[field, 1]) * fields[field, 2]
    return words


@inline
def spell(keys: Array, start: int, n: int, fields: Array, words: Array) -> None:
    """Write the words of n keys. Both arrays are used up to the next multiple of SPELLED_AT_ONCE."""
    for at in range(0, n, SPELLED_AT_ONCE):
        simd.store(words, at, spelled(simd.load(keys, start + at, SPELLED_AT_ONCE), fields))
