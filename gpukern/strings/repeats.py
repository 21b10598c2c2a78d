"""Problems in which many records are copies: sum the distinct ones once, and gather from those."""

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array
from gpukern.strings.methods import Method
from gpukern.strings.problem import Problem
from gpukern.strings.side import Side

_MOST_BYTES = 512 << 20
_HASH_SECONDS = 5e-7, 5e-10  # To look for copies: a record, and a letter.


def _distinct_records(side: Side) -> tuple[np.ndarray, np.ndarray]:
    """The first record with each sequence and weights, and for every record its place among those."""
    letters = side.codes if side.weights is None else np.stack([side.codes, side.weights], axis=1)
    codes, first_seen = letters.tobytes(), dict[bytes, int]()
    offsets = (side.batch.offsets * letters.ndim).tolist()
    firsts = [first_seen.setdefault(codes[offsets[i] : offsets[i + 1]], i) for i in range(len(side))]
    return np.unique(firsts, return_inverse=True)


def worth_gathering(problem: Problem, seconds: float) -> tuple[Problem, np.ndarray, np.ndarray] | None:
    """The problem on distinct records and the place of each row and column in it, if that halves the work.

    Copies are looked for only if that takes a small part of the `seconds` to be saved, or a sample shows many.
    """
    both = problem.sides
    hashing = sum(len(side) * _HASH_SECONDS[0] + len(side.batch.codes) * _HASH_SECONDS[1] for side in both)
    if seconds < hashing or problem.only_diagonal:
        return None
    if seconds < 100 * hashing and all(2 * len(_distinct_records(side.sample)[0]) > len(side.sample) for side in both):
        return None
    found = {side: _distinct_records(side) for side in both}
    values = len(found[problem.x][0]) * len(found[problem.y][0])
    if 2 * values > problem.size or values * problem.sum_type.itemsize > _MOST_BYTES:
        return None
    sides = {side: side[firsts] for side, (firsts, _) in found.items()}
    return problem.between(sides[problem.x], sides[problem.y]), found[problem.x][1], found[problem.y][1]


class Gathered(Method):
    """The sums of another method on the distinct records."""

    name = "gathered"
    width = 1024

    def __init__(self, problem: Problem, inner: Method, rows: np.ndarray, columns: np.ndarray) -> None:
        self.problem, self.inner, self.device, self.rows, self.columns = problem, inner, inner.device, rows, columns

    def redone(self, problem: Problem) -> Method:
        return self.inner.redone(problem)

    def __str__(self) -> str:
        return f"{self.inner} on {len(self.inner.problem.x):,} × {len(self.inner.problem.y):,} distinct records"

    @cached_property
    def _distinct(self) -> Array:
        problem, xp = self.inner.problem, self.device.xp
        sums = self.inner.sums(slice(0, len(problem.x)), slice(0, len(problem.y)), lower=problem.symmetric)
        return xp.where(xp.tri(len(sums), dtype=bool), sums, sums.T) if problem.symmetric else sums

    def write(self, rows: slice, columns: slice, lower: bool, sums: Array, fresh: bool) -> None:
        strip = self._distinct.take(self.device.upload(self.columns[columns]), axis=1)
        sums[...] = strip.take(self.device.upload(self.rows[rows]), axis=0)
