"""String kernels straight from their definitions, with no code in common with the library."""

import itertools
import math
from collections import Counter

import numpy as np


def windows(sequence, k, letters):
    found = (sequence[i : i + k] for i in range(len(sequence) - k + 1))
    return [window for window in found if set(window) <= set(letters)]


def distance(a, b):
    return sum(p != q for p, q in zip(a, b, strict=True))


def reverse_complement(sequence):
    return sequence[::-1].translate(str.maketrans("ACGT", "TGCA"))


def mismatch_features(sequence, k, m, letters):
    own = windows(sequence, k, letters)
    return [sum(distance(word, window) <= m for window in own) for word in itertools.product(letters, repeat=k)]


def gapped_features(sequence, length, k, letters):
    return Counter(
        (read, tuple(window[i] for i in read))
        for window in windows(sequence, length, letters)
        for read in itertools.combinations(range(length), k)
    )


def by_distance(xs, ys, k, weights, letters, both_strands=False):
    """The sum over all pairs of windows, in Python's own numbers."""

    def table(sequence):
        return np.array([list(map(ord, window)) for window in windows(sequence, k, letters)]).reshape(-1, k)

    def value(a, b):
        pairs = np.bincount((a[:, None] != b).sum(axis=2).ravel(), minlength=len(weights))
        return sum(weight * count for weight, count in zip(weights, pairs.tolist(), strict=False))

    columns = [table(f"{y} {reverse_complement(y)}" if both_strands else y) for y in ys]
    return [[value(row, column) for column in columns] for row in map(table, xs)]


def centered(xs, ys, k, weights, center, both_strands=False):
    """For DNA: as `by_distance`, with each window weighted by its distance from the middle one."""
    peak, half_life = center

    def table(sequence, both):
        n, found = len(sequence) - k + 1, []
        for i in range(n):
            weight = min(peak, math.floor(peak * 2 ** (-abs(n // 2 - i) / half_life)) + 1)
            for window in windows(sequence[i : i + k], k, "ACGT"):
                found += [[weight, *map(ord, form)] for form in (window, reverse_complement(window))[: 1 + both]]
        return np.array(found, np.int64).reshape(-1, k + 1)

    def value(a, b):
        distances, pairs = (a[:, None, 1:] != b[:, 1:]).sum(axis=2), a[:, None, 0] * b[:, 0]
        return sum(weight * int(pairs[distances == h].sum()) for h, weight in enumerate(weights))

    columns = [table(y, both_strands) for y in ys]
    return [[value(row, column) for column in columns] for row in (table(x, False) for x in xs)]


def random_strings(seed, n, shortest, longest, letters="ACGT"):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list(letters), rng.integers(shortest, longest + 1))) for _ in range(n)]


def related_strings(seed, n, length, letters="ACGT", changed=0.1):
    """Copies of one sequence with some letters changed, so that long windows still have close pairs."""
    rng = np.random.default_rng(seed)
    parent = rng.choice(list(letters), length)
    return [
        "".join(np.where(rng.random(length) < changed, rng.choice(list(letters), length), parent)) for _ in range(n)
    ]
