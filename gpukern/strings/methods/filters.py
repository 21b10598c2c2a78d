"""Which masks a forest has, so that every pair of windows within D mismatches meets in one of its tries.

A pair meets in each trie whose mask ignores all of its mismatches. It *belongs* to the first, and the others skip it.
"""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.strings.masks import word_fields
from gpukern.strings.methods.trie_dot import PACKED_LETTERS, REST_TYPES, mismatch_pattern
from gpukern.strings.windows import KeyFormat, field_masks

_MOST_CHOICES = 1 << 19  # Pairs of a mask and a set of mismatches, which a cover is chosen from.


class Layout(NamedTuple):
    """A row for each trie."""

    fields: np.ndarray  # Those that spell its words,
    rest_fields: np.ndarray  # and its rests.
    belonging: np.ndarray  # What tells whether a pair belongs to it: see trie_dot.Search.
    distances: np.ndarray | None = None  # In a cover, by the XOR of two rests; D + 1 if they do not belong here.


@dataclass(frozen=True)
class Filter(ABC):
    form: KeyFormat

    @property
    @abstractmethod
    def tries_by_letters(self) -> Counter[int]:
        """How many tries keep each number of letters."""

    @abstractmethod
    def layout(self) -> Layout: ...

    @property
    def tries(self) -> int:
        return self.tries_by_letters.total()

    @property
    def n_words(self) -> int:
        return self.form.size ** max(self.tries_by_letters)

    @property
    def rest_type(self) -> np.dtype:
        bits = (self.form.window - min(self.tries_by_letters)) * self.form.bits
        return next(dtype for dtype in REST_TYPES if bits <= 8 * dtype.itemsize)


@dataclass(frozen=True)
class Parts(Filter):
    """A pigeonhole filter: cut the window into `total` parts, and D mismatches leave `kept` = total − D of them whole.

    There is a trie for each choice of those. With a part for each letter, these are the masks of one term.
    """

    total: int
    kept: int

    @cached_property
    def tries_by_letters(self) -> Counter[int]:
        short, longer = divmod(self.form.window, self.total)
        counts = {
            short * self.kept + n: math.comb(longer, n) * math.comb(self.total - longer, self.kept - n)
            for n in range(min(longer, self.kept) + 1)
        }
        return +Counter(counts)

    @functools.lru_cache(maxsize=32)  # noqa: B019
    def layout(self) -> Layout:
        window, total = self.form.window, self.total
        positions = [range(window * part // total, window * (part + 1) // total) for part in range(total)]
        masks, rests, skipped = [], [], []
        for kept in itertools.combinations(range(total), self.kept):
            ignored = [part for part in range(total) if part not in kept]
            masks.append(tuple(position for part in kept for position in positions[part]))
            rests.append(tuple(position for part in ignored for position in positions[part]))
            widths = [self.form.bits * len(positions[part]) for part in ignored]
            shifts = [sum(widths[i + 1 :]) for i, part in enumerate(ignored) if part < max(kept, default=0)]
            skipped.append(field_masks(widths[: len(shifts)], shifts))
        as_keys = self.form._replace(size=1 << self.form.bits)
        return Layout(word_fields(self.form, tuple(masks)), word_fields(as_keys, tuple(rests)), np.array(skipped))


def _sets_of(window: int, size: int) -> np.ndarray:
    """Each set of this many positions, as bits."""
    return np.array([sum(1 << position for position in each) for each in itertools.combinations(range(window), size)])


@functools.cache
def _covering_design(window: int, size: int, radius: int) -> np.ndarray:
    """Few *blocks* of `size` positions, so that every set of `radius` lies within one.

    Each next block covers the most sets that are left. Of equals, it takes those that other good blocks cover least.
    """
    blocks = _sets_of(window, size)
    within = _sets_of(window, radius)[:, None] & ~blocks == 0
    holders, chosen = np.nonzero(within)[1].reshape(len(within), -1), []  # For each set, the blocks that it lies in.
    while len(holders):
        gains = np.bincount(holders.ravel())
        urgency = 1 / (gains[holders] ** 2).sum(axis=1)
        ties = np.bincount(holders.ravel(), urgency.repeat(holders.shape[1]))
        chosen.append(np.where(gains == gains.max(), ties, 0).argmax())
        holders = holders[(holders != chosen[-1]).all(axis=1)]
    return blocks[chosen]


@dataclass(frozen=True)
class Cover(Filter):
    """A covering design: every mask ignores `ignored` letters, and any `radius` positions are among those of one.

    Its words are longer than those of as many parts, and its rests are short enough for packed postings (see
    strings/trie.py). It is for alphabets of two bits a letter.
    """

    ignored: int
    radius: int

    @classmethod
    def choices(cls, form: KeyFormat, radius: int) -> Iterable["Cover"]:
        for ignored in range(radius + 1, min(PACKED_LETTERS + 1, form.window) if radius and form.bits == 2 else 0):
            if math.comb(form.window, ignored) * math.comb(form.window, radius) <= _MOST_CHOICES:
                yield cls(form, ignored, radius)

    @property
    def rest_type(self) -> np.dtype:
        return np.dtype(np.uint32)

    @property
    def _blocks(self) -> np.ndarray:
        return _covering_design(self.form.window, self.ignored, self.radius)

    @property
    def tries_by_letters(self) -> Counter[int]:
        return Counter({self.form.window - self.ignored: len(self._blocks)})

    @functools.lru_cache(maxsize=32)  # noqa: B019
    def layout(self) -> Layout:
        window, blocks, differences = self.form.window, self._blocks, np.arange(4**PACKED_LETTERS)
        patterns = mismatch_pattern.py_func(differences)
        differs = patterns[:, None] >> np.arange(self.ignored) & 1
        masks, rest_fields, belonging, distances = [], [], [], []
        for trie, block in enumerate(blocks.tolist()):
            ignored = [position for position in range(window) if block >> position & 1]
            masks.append(tuple(position for position in range(window) if position not in ignored))
            rest_fields.append([
                (2 * (window - 1 - position) + bit, 1, 1 << letter + bit * PACKED_LETTERS)
                for letter, position in enumerate(ignored) for bit in range(2)
            ])  # fmt: skip
            mismatches = differs @ (1 << np.array(ignored))
            belongs = (np.bitwise_count(patterns) <= self.radius) & (mismatches[:, None] & ~blocks[:trie] != 0).all(1)
            belonging.append([np.bitwise_or.reduce(1 << 31 - patterns[belongs])])
            distances.append(np.where(belongs, np.bitwise_count(patterns), self.radius + 1))
        tables = np.array(rest_fields, np.uint64), np.array(belonging, np.uint64), np.array(distances)
        return Layout(word_fields(self.form, tuple(masks)), *tables)
