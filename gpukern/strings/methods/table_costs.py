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


_DENSE_CELL = {19: 5.5, 22: 6.5, 26: 4.5}  # By the bytes of a group's table.
_DENSE_WINDOW = 3
_SPARSE_KEY, _SPARSE_CELL, _SPARSE_MATCH, _SPARSE_SCAN = 9, 0.6, 1.5, 0.6  # The last two: a window and a prefix.
_CUDA_KEY, _CUDA_CELL, _CUDA_SCAN = 6, 0.02, 0.3


def _cpu_expanding(problem: Problem, windows: float, lanes: int) -> tuple[float, bool]:
    window, radix = problem.window, 1 << problem.x.bits
    cells = sum(math.comb(window, j) * radix ** (window - j) for j in range(problem.radius + 1))
    dense = cells * by_size(GROUP_BYTES["cpu"] * radix**window, _DENSE_CELL) + windows * _DENSE_WINDOW
    if radix != 4 or (prefix := window - BLOCK_LETTERS) < 0:
        return dense, False
    adding = _cells_reached(problem, prefix, WILD_LETTERS) * _SPARSE_CELL * 32 / lanes
    finding = _cells_reached(problem, prefix, 0) * _SPARSE_MATCH + 4**prefix * _SPARSE_SCAN
    return min((dense, False), (4**window * _SPARSE_KEY + windows * (adding + finding), True))


def _cuda_expanding(problem: Problem, windows: float, lanes: int) -> tuple[float, bool]:
    radix, wild = 1 << problem.x.bits, CUDA_SUFFIX[problem.x.bits]
    prefix = max(problem.window - wild, 0)
    each = _cells_reached(problem, prefix, wild) * _CUDA_CELL + radix**prefix * _CUDA_SCAN
    return radix**problem.window * _CUDA_KEY + windows * each, True


class Costs(NamedTuple):
    expanding: Callable[[Problem, float, int], tuple[float, bool]]  # A group's windows and lanes; and whether sparsely.
    lookup: dict[int, float]  # By the bytes of a group's table.
    fresh_byte: float  # To get a byte of new memory.
    paired_byte: float  # To make a byte of a table of pairs, and fetch it again.
    block_groups: int  # The most groups in a block. On the CPU, a power of two would alias in the cache.
    block_bytes: int  # The most bytes in a block, for each worker.


COSTS = {
    "cpu": Costs(
        _cpu_expanding, lookup={15: 0.6, 16: 0.75, 20: 1.3, 22: 2.5, 24: 4, 26: 7},
        fresh_byte=0.15, paired_byte=0.1, block_groups=22, block_bytes=8 << 20,
    ),
    "cuda": Costs(
        _cuda_expanding, lookup={17: 1.2, 19: 3.5, 24: 3.5, 26: 7},
        fresh_byte=0.001, paired_byte=math.inf, block_groups=64, block_bytes=64 << 20,
    ),
}  # fmt: skip
