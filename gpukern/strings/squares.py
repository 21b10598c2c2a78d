"""K(x, x) of long records on the CPU, for a string kernel of one term: the sum of the squares of its words' counts.

That takes linear time, with however many masks. The words of a *wider* mask, which keeps one more position, are counted
once. Adding up their counts over any one of its letters then gives those of a mask of the term.
"""

import functools
import math

import numpy as np

from gpukern.devices import Array, jit
from gpukern.strings.masks import Mask, masks_ignoring, spell, word_fields
from gpukern.strings.problem import Problem
from gpukern.strings.windows import Windows, weight_at

_BATCH = 1024  # Windows that are spelled together.
_MOST_WORDS, _MOST_MASKS = 1 << 22, 1 << 18
_WINDOW_SECONDS, _WORD_SECONDS, _MASK_SECONDS = 3e-10, 1.5e-9, 1e-5  # For each mask of the term.


@functools.lru_cache(maxsize=8)
def _wider_masks(window: int, ignored: int) -> tuple[tuple[Mask, ...], np.ndarray]:
    """Few that cover the term's masks, and for each of their letters whether to add up over it."""
    left, chosen = set(masks := masks_ignoring(window, ignored)), {}

    def uncovered(wider: Mask) -> list[bool]:
        return [wider[:letter] + wider[letter + 1 :] in left for letter in range(len(wider))]

    for mask in filter(left.__contains__, masks):
        choices = (tuple(sorted((*mask, position))) for position in range(window) if position not in mask)
        wider = max(choices, key=lambda wider: sum(uncovered(wider)))
        chosen[wider] = uncovered(wider)
        left -= {wider[:letter] + wider[letter + 1 :] for letter in range(len(wider))}
    return tuple(chosen), np.array(list(chosen.values()))


@jit
def _sum_squares(first: int, last: int, windows: Windows, fields: Array, summed: Array, size: int, sums: Array) -> None:
    """An item is one record's wider mask."""
    words, counts = np.empty(_BATCH, np.uint32), np.empty(size ** summed.shape[1], np.uint32)
    for item in range(first, last):
        record, mask = divmod(item, len(fields))
        counts.fill(0)
        for start in range(windows.starts[record], windows.ends[record], _BATCH):
            n = min(_BATCH, windows.ends[record] - start)
            spell(windows.keys, start, n, fields[mask], words)
            for i in range(n):
                counts[words[i]] += weight_at(windows.counts, np.uint64(start + i))
        step, total = len(counts), np.uint64(0)
        for letter in range(summed.shape[1]):
            step //= size  # Between words that differ only in this letter.
            for before in range(0, len(counts) if summed[mask, letter] else 0, step * size):
                for word in range(before, before + step):
                    count = np.uint64(0)
                    for code in range(size):
                        count += counts[np.uint64(word + code * step)]
                    total += count * count
        sums[record, mask] = total


def squaring_seconds(problem: Problem) -> float:
    """The time that all threads take; infinite if the string kernel does not allow it."""
    ignored, size, window = max(problem.terms, default=0), problem.alphabet.size, problem.window
    masks, words = math.comb(window, ignored), size ** (window - ignored)
    if len(problem.terms) > 1 or not ignored or words * size > _MOST_WORDS or masks > _MOST_MASKS:
        return math.inf
    work = problem.strands * problem.x.n_windows * _WINDOW_SECONDS + len(problem.x) * words * _WORD_SECONDS
    return masks * (_MASK_SECONDS + work / problem.host.workers)


def summed_squares(problem: Problem) -> np.ndarray:
    """For integer weights, each row's sum with itself. The counts of both strands together give twice that."""
    ((ignored, weight),), columns = problem.terms.items(), problem.columns
    masks, summed = _wider_masks(problem.window, ignored)
    sums, fields = np.empty((len(columns), len(masks)), np.uint64), word_fields(columns.form, masks)
    problem.host.split(_sum_squares, sums.size, columns.listed, fields, summed, problem.alphabet.size, sums)
    return (sums.sum(axis=1) // problem.strands).astype(np.int64) * int(weight)
