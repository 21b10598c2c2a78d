"""The table method's sizes and costs on each kind of device. Times are nanoseconds on one worker."""

import math
from collections.abc import Callable
from typing import NamedTuple

from gpukern.strings.methods.base import by_size
from gpukern.strings.methods.expansion import CUDA_SUFFIX, GROUP_BYTES
from gpukern.strings.methods.expansion_loops import BLOCK_LETTERS, WILD_LETTERS
from gpukern.strings.problem import Problem


def _cells_reached(problem: Problem, prefix: int, wild: int) -> float:
    """How many cells a window adds to, over all prefixes of this many letters."""
    others = (1 << problem.x.bits) - 1
    return sum(
        math.comb(prefix, used) * others**used * math.comb(wild, wildcards)
        for used in range(problem.radius + 1)
        for wildcards in range(problem.radius - used + 1)
    )


def _cpu_expanding(problem: Problem, windows: float, lanes: int) -> tuple[float, bool]:
    window, radix, keys = problem.window, 1 << problem.x.bits, 1 << problem.window * problem.x.bits
    group_bytes = GROUP_BYTES["cpu"] * keys
    cells = sum(math.comb(window, j) * radix ** (window - j) for j in range(problem.radius + 1))
    dense = cells * by_size(group_bytes, {19: 5.5, 22: 6.5, 26: 4.5}) + windows * 3
    if radix != 4 or window < BLOCK_LETTERS:
        return dense, False
    prefix, added = window - BLOCK_LETTERS, 0.6 * 32 / lanes
    each = (
        _cells_reached(problem, prefix, WILD_LETTERS) * added
        + _cells_reached(problem, prefix, 0) * 1.5
        + 4**prefix * 0.6
    )
    return min((dense, False), (keys * 9 + windows * each, True))


def _cuda_expanding(problem: Problem, windows: float, lanes: int) -> tuple[float, bool]:
    wild = CUDA_SUFFIX[problem.x.bits]
    prefix = max(problem.window - wild, 0)
    each = 0.02 * _cells_reached(problem, prefix, wild) + 0.17 * (1 << prefix * problem.x.bits)
    return 6 * (1 << problem.window * problem.x.bits) + windows * each, True


class Costs(NamedTuple):
    expanding: Callable[[Problem, float, int], tuple[float, bool]]  # A group's windows and lanes; and whether sparsely.
    lookup: dict[int, float]  # By the bytes of a group's table.
    fresh_byte: float
    paired_byte: float  # To make a byte of a table of pairs, and fetch it again.
    block_groups: int  # A block has up to this many groups (a power of two would alias in the cache),
    block_bytes: int  # within this many bytes for each worker.


COSTS = {
    "cpu": Costs(_cpu_expanding, {15: 0.6, 16: 0.75, 20: 1.3, 22: 2.5, 24: 4, 26: 7}, 0.15, 0.1, 22, 8 << 20),
    "cuda": Costs(_cuda_expanding, {17: 1.2, 19: 3.5, 24: 3.5, 26: 7}, 0.001, math.inf, 64, 64 << 20),
}
