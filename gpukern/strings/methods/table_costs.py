"""The table method's sizes and costs on each kind of device. Times are nanoseconds on one worker."""

import math
from collections.abc import Callable
from typing import NamedTuple

from gpukern.strings.methods.base import Job, by_size
from gpukern.strings.methods.expansion import GROUP_BYTES, SUFFIX_BITS


def _ball(letters: int, radius: int, radix: int) -> int:
    return sum(math.comb(letters, h) * (radix - 1) ** h for h in range(radius + 1))


def _blocks(letters: int, radius: int, radix: int) -> int:
    """The words of this many letters in which up to `radius` are ignored."""
    return sum(math.comb(letters, j) * radix ** (letters - j) for j in range(min(radius, letters) + 1))


def _cpu_expanding(job: Job, windows: float) -> tuple[float, int]:
    window, bits, radix, radius = job.x.window, job.x.bits, 1 << job.x.bits, job.radius
    group_bytes = GROUP_BYTES["cpu"] << window * bits
    dense = _blocks(window, radius, radix) * by_size(group_bytes, {19: 5.5, 22: 6.5, 26: 4.5}) + windows * 3
    choices, entry = [(dense, 0)], by_size(group_bytes, {19: 1.5, 22: 2.0, 26: 3.5, 28: 6.0})
    if radius and windows < 1 << 20:  # Longer lists would take more memory than the table.
        for suffix in range(1, min(window, SUFFIX_BITS // bits) + 1):
            masks = [math.comb(window - suffix, j) for j in range(radius + 1)]
            scattering = sum(n * (_ball(suffix, radius - j, radix) * 0.5 + 2) for j, n in enumerate(masks))
            leaves = _blocks(window - suffix, radius, radix) * (40 + radix**suffix * entry)
            choices.append((windows * scattering + leaves, suffix))
    return min(choices)


def _cuda_expanding(job: Job, windows: float) -> tuple[float, int]:
    window, bits = job.x.window, job.x.bits
    suffix = min(window, SUFFIX_BITS // bits)
    each = 0.2 * _ball(window, job.radius, 1 << bits) + 0.1 * (1 << (window - suffix) * bits)
    return 7 * (1 << window * bits) + windows * each, suffix


class Costs(NamedTuple):
    expanding: Callable[[Job, float], tuple[float, int]]  # A group of this many windows; and the best suffix.
    lookup: dict[int, float]  # By the bytes of a group's table.
    fresh_byte: float
    paired_byte: float  # To make a byte of a table of pairs, and fetch it again.
    block_groups: int  # A block has up to this many groups (a power of two would alias in the cache),
    block_bytes: int  # within this many bytes.
    shares_groups: bool  # Whether all workers can expand one group together.


COSTS = {
    "cpu": Costs(
        _cpu_expanding, {15: 0.55, 16: 0.65, 20: 0.8, 22: 1.3, 24: 2, 26: 4.3}, 0.15, 0.1, 22, 128 << 20, False
    ),
    "cuda": Costs(_cuda_expanding, {17: 1.2, 19: 3.5, 24: 3.5, 26: 7}, 0.001, math.inf, 64, 8 << 30, True),
}
