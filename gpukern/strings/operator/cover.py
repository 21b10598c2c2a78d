"""Products through several small tables, for windows that are too long for one but whose masks are short.

A *block* is a choice of a window's positions, and the blocks are a covering design: every mask lies within one. The
masks that are given to a block make a string kernel on the block's words, which a table of those words multiplies by.
So 23 tables of 10 letters do the work of the 1,716 masks of gapped (13,6), or of one table that is 64 times as large.
"""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from gpukern.devices import Array, Device
from gpukern.strings.masks import Mask
from gpukern.strings.operator.accumulator import Accumulator, Amounts
from gpukern.strings.operator.base import Product
from gpukern.strings.operator.places import blank_lists, fill_lists
from gpukern.strings.operator.table import table_seconds
from gpukern.strings.operator.terms import (
    mask_counts,
    masks_keeping,
    mirrored,
    stranded_sides,
    summed_sizes,
    weighted_masks,
)
from gpukern.strings.operator.transform import Transform
from gpukern.strings.problem import Problem

_MOST_MASKS, _MOST_LETTERS = 1 << 18, 16
_OVERLAP = 2.6  # On average, a mask lies within about this many blocks of a greedy design.
_BLOCK_SECONDS = 4e-4  # For the launches of one block.
_LETTER_SECONDS = {"cpu": 5e-11, "cuda": 5e-11}  # To spell a window's place, for each of its letters, on one worker.


def _covering_design(problem: Problem, letters: int) -> Iterator[int]:
    """Blocks of so many letters, as masks. Each drops in turn the position that the fewest of its masks need."""
    window, positions = problem.window, np.arange(problem.window)
    left = masks_keeping(window, max(mask_counts(problem)))
    while len(left):
        block, within = (1 << window) - 1, left[:, None] >> positions & 1 == 1
        for _ in range(window - letters):
            dropped = int(np.where(block >> positions & 1, within.sum(axis=0), np.inf).argmin())
            block, within = block ^ 1 << dropped, within[~within[:, dropped]]
        yield block
        left = left[left & ~block != 0]
        if problem.strands == 2:
            left = left[left & ~mirrored(np.array(block), window) != 0]


def _eigenvalues(masks: np.ndarray, weights: np.ndarray, block: Mask, size: int) -> np.ndarray:
    """By support. A mask adds to the supports within it: its weight, times `size` for each position that it ignores."""
    values = np.bincount((masks[:, None] >> block & 1) @ (1 << np.arange(len(block))), weights, 1 << len(block))
    for axis in range(len(block)):
        ignoring, keeping = values.reshape(-1, 2, 1 << axis).swapaxes(0, 1)
        ignoring[:] = size * ignoring + keeping
    return values


def _blocks(problem: Problem, letters: int) -> Iterator[tuple[Mask, np.ndarray]]:
    """Each block's positions, and the eigenvalues of the masks that lie within it and within no block before it."""
    window, (masks, weights) = problem.window, weighted_masks(problem)
    images = mirrored(masks, window) if problem.strands == 2 else masks
    for block in _covering_design(problem, letters):
        fitting = np.where(masks & ~block == 0, masks, images)
        own, positions = fitting & ~block == 0, tuple(i for i in range(window) if block >> i & 1)
        yield positions, _eigenvalues(fitting[own], weights[own], positions, problem.alphabet.size)
        masks, images, weights = masks[~own], images[~own], weights[~own]


def _quickest(problem: Problem, device: Device) -> tuple[float, int]:
    """The estimated seconds of a product, and the letters of a block that give them."""
    window, size, counts = problem.window, problem.alphabet.size, mask_counts(problem)
    if size == 1 or not 0 < sum(counts.values()) <= _MOST_MASKS:
        return math.inf, 0
    kept, places = max(counts), (problem.x.n_windows + problem.y.n_windows) * problem.strands
    spelling = places / (1 + problem.symmetric) * window * _LETTER_SECONDS[device.kind] / device.workers

    def seconds(letters: int) -> float:
        blocks = counts[kept] * min(1, _OVERLAP / math.comb(letters, kept)) / problem.strands
        axes = letters if letters > min(counts) else 0
        return blocks * (table_seconds(size**letters, axes, places, device) + spelling + _BLOCK_SECONDS)

    choices = range(max(kept, 1), min(window, _MOST_LETTERS + 1))
    return min(((seconds(letters), letters) for letters in choices), default=(math.inf, 0))


class CoverProduct(Product):
    name = "cover"

    def __init__(self, problem: Problem, device: Device, letters: int | None = None) -> None:
        super().__init__(problem, device)
        size, letters = problem.alphabet.size, letters or _quickest(problem, device)[1]
        self._sides = {side: blank_lists(side, device) for side in stranded_sides(problem)}
        self._accumulator = Accumulator(size**letters, problem.columns.n_windows, device)
        self._transform = Transform(letters, size, device, by_support=True)
        # A block whose only mask is the whole block has one eigenvalue, and needs no transform.
        self._blocks = [
            (block, float(values[0]), None) if np.ptp(values) == 0 else (block, 1.0, device.upload(values))
            for block, values in _blocks(problem, letters)
        ]

    @staticmethod
    def seconds(problem: Problem, device: Device, products: int, rival: float) -> float:
        return products * _quickest(problem, device)[0]

    @staticmethod
    def term_sizes(problem: Problem) -> list[Fraction]:
        """The transform mixes the weights of all masks into every entry."""
        return [max(summed_sizes(problem))] * len(problem.weights)

    def _raw_times(self, vector: Array) -> Array:
        lists_of_sides = list(self._sides.values())
        rows, columns = lists_of_sides[0], lists_of_sides[-1]
        amounts, sums = Amounts.of(vector, columns), self.device.xp.zeros(self.problem.shape[0])
        for block, factor, eigenvalues in self._blocks:
            for side, lists in self._sides.items():
                fill_lists(lists, side, block)
            table = self._accumulator.add_up(columns, amounts, factor)
            if eigenvalues is not None:
                self._transform.apply(table, eigenvalues)
            for strand in rows:
                sums += strand.gather(table)
        return sums
