"""A string kernel as a weighted sum over masks (see strings/masks.py). Here bit i of a mask keeps position i.

With both strands, K(x, y) is half of what it would be if x had both strands too. Then a mask and its mirror image give
the same sum, so only one of the two is needed.
"""

import itertools
import math
from fractions import Fraction

import numpy as np

from gpukern.strings.problem import Problem
from gpukern.strings.side import Side


def masks_keeping(window: int, kept: int) -> np.ndarray:
    return np.fromiter(map(sum, itertools.combinations([1 << i for i in range(window)], kept)), np.int64)


def mirrored(masks: np.ndarray, window: int) -> np.ndarray:
    return (masks[..., None] >> np.arange(window) & 1) @ (1 << np.arange(window))[::-1]


def weighted_masks(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The masks and their weights, for the windows of `stranded_sides`."""
    window, terms = problem.window, problem.terms
    by_term = [masks_keeping(window, window - ignored) for ignored in terms]
    masks, weights = np.concatenate(by_term), np.repeat(list(map(float, terms.values())), list(map(len, by_term)))
    if problem.strands == 1:
        return masks, weights
    images = mirrored(masks, window)
    return masks[masks <= images], np.where(masks == images, weights / 2, weights)[masks <= images]


def stranded_sides(problem: Problem) -> list[Side]:
    """The distinct sides, each with all of the kernel's strands."""
    return [side.with_reverse if problem.strands == 2 else side for side in problem.sides]


def mask_counts(problem: Problem) -> dict[int, int]:
    """How many masks keep each number of positions, with their mirror images."""
    return {problem.window - ignored: math.comb(problem.window, ignored) for ignored in problem.terms}


def summed_sizes(problem: Problem) -> list[Fraction]:
    """For a pair at each distance, the absolute weights of the masks that hide its mismatches, summed."""
    window, terms = problem.window, problem.terms.items()
    return [
        Fraction(sum(abs(weight) * math.comb(window - h, j - h) for j, weight in terms if j >= h))
        for h in range(len(problem.weights))
    ]
