"""Jobs in which many records are copies: sum the distinct ones once, and gather from those."""

from dataclasses import replace

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array
from gpukern.strings.methods import Job, Method
from gpukern.strings.windows import Side

_MOST_BYTES = 512 << 20


def _distinct_records(side: Side) -> tuple[np.ndarray, np.ndarray]:
    """The first record with each sequence, and for every record its place among those."""
    codes, offsets, first_seen = side.batch.codes.tobytes(), side.batch.offsets.tolist(), dict[bytes, int]()
    firsts = [first_seen.setdefault(codes[offsets[i] : offsets[i + 1]], i) for i in range(len(side))]
    return np.unique(firsts, return_inverse=True)


def without_repeats(job: Job) -> tuple[Job, np.ndarray, np.ndarray] | None:
    """The job on distinct records and the place of each row and column in it, if that halves the work."""
    found = {side: _distinct_records(side) for side in dict.fromkeys((job.x, job.y))}
    values = len(found[job.x][0]) * len(found[job.y][0])
    if 2 * values > len(job.x) * len(job.y) or values * job.sum_type.itemsize > _MOST_BYTES:
        return None
    sides = {side: side[firsts] for side, (firsts, _) in found.items()}
    return replace(job, x=sides[job.x], y=sides[job.y]), found[job.x][1], found[job.y][1]


class Gathered:
    """Stands in for a method, with the sums of another on the distinct records."""

    name = "gathered"
    lanes = 1
    width = 1024

    def __init__(self, inner: Method, rows: np.ndarray, columns: np.ndarray) -> None:
        self.inner, self.device, self.rows, self.columns = inner, inner.device, rows, columns

    def __str__(self) -> str:
        return f"{self.inner} on {len(self.inner.job.x):,} × {len(self.inner.job.y):,} distinct records"

    @cached_property
    def _distinct(self) -> Array:
        job = self.inner.job
        sums = self.inner.sums(slice(0, len(job.x)), slice(0, len(job.y)), lower=job.x is job.y)
        return self.device.xp.where(self.device.xp.tri(len(sums), dtype=bool), sums, sums.T) if job.x is job.y else sums

    def sums(self, rows: slice, columns: slice, lower: bool = False) -> Array:
        strip = self._distinct.take(self.device.upload(self.columns[columns]), axis=1)
        return strip.take(self.device.upload(self.rows[rows]), axis=0)
