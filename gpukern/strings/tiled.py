"""A string-kernel matrix, as a job sees it."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from gpukern.devices import Array, CpuDevice, Device
from gpukern.errors import InputError, LimitError, warn
from gpukern.jobs import TiledMatrix, TileMaker
from gpukern.report import counted, logger
from gpukern.sequences import Sequences
from gpukern.strings.bounds import integer_terms
from gpukern.strings.diagonal import norms_of
from gpukern.strings.kernels import Kernel, kernel_document
from gpukern.strings.methods import Job
from gpukern.strings.planner import Plan, check_method, plan
from gpukern.strings.windows import Side

_STORE_SECONDS = 2e-9  # To write one value of the result, on one thread.
_FETCH_SECONDS = {"cpu": 0, "cuda": 1e-10}  # To bring it to the host.


class WeightedMatrix(TiledMatrix):
    """Sums of any weights between the windows of two sides, or within one side given twice."""

    def __init__(
        self, x: Side, y: Side, weights: Sequence[Fraction], strands: int, dtype: np.dtype, method: str = "auto"
    ) -> None:
        check_method(method)
        self.sides, self.dtype, self.method = (x, y), dtype, method
        self.shape, self.symmetric = (len(x), len(y)), x is y
        terms = integer_terms(x, y, weights, strands)
        self.units, self.jobs = [unit for unit, _ in terms], [Job(x, y, part, strands) for _, part in terms]
        self.unit = self.units[0] if len(terms) == 1 else 1.0

    def seconds(self, device: Device) -> float:
        """The estimated time, until the values are in the host's memory."""
        summing = sum(plan(job, device).seconds for job in self.jobs)
        return summing + self.jobs[0].size * (_STORE_SECONDS / device.host.workers + _FETCH_SECONDS[device.kind])

    def parameters(self) -> dict[str, Any]:
        job = self.jobs[0]
        terms = [[unit, list(job.weights)] for unit, job in zip(self.units, self.jobs, strict=True)]
        return {"window": job.x.window, "strands": job.strands, "terms": terms}

    def inputs(self) -> tuple[Sequences, Sequences]:
        return self.sides[0].batch, self.sides[1].batch

    def on(self, device: Device) -> TileMaker:
        plans = [plan(job, device, self.method, trials=True) for job in self.jobs]
        logger.debug("method on %s: %s", device.name, "; ".join(map(str, plans)))
        return _Tiles(self, list(zip(self.units, plans, strict=True)))


class KernelMatrix(WeightedMatrix):
    """The values of `kernel` between x and y, or within x if y is None. Neither may be empty."""

    def __init__(
        self, x: Sequences, y: Sequences | None, kernel: Kernel, dtype: np.dtype, method: str, host: CpuDevice
    ) -> None:
        self.x, self.y, self.kernel = x, y, kernel
        weights = kernel.distance_weights(x.alphabet)
        sides = [Side(batch, kernel.window, host) for batch in (x, y) if batch is not None]
        check_windows(*sides)
        super().__init__(sides[0], sides[-1], weights, 1 + kernel.both_strands, dtype, method)

    def normalize(self, device: Device) -> None:
        """Divide each value by the geometric mean of its two records' values with themselves."""
        norms = {side: norms_of(side, self.kernel, device) for side in dict.fromkeys(self.sides)}
        self.norms = norms[self.sides[0]], norms[self.sides[1]]

    def parameters(self) -> dict[str, Any]:
        kernel = kernel_document(self.kernel, self.x.alphabet)
        return {"kernel": kernel, "alphabet": self.x.alphabet.spec, "normalize": self.norms is not None}


class _Tiles(TileMaker):
    def __init__(self, matrix: TiledMatrix, terms: list[tuple[float, Plan]]) -> None:
        self.dtype, self.terms = matrix.dtype, terms
        self.seconds = sum(plan.seconds for _, plan in terms)
        method, swapped, _ = terms[0][1]
        self.device, self.strip_axis, self.strip_width = method.device, int(not swapped), method.width
        self.least_length = method.height
        is_plain = matrix.unit == 1 and matrix.norms is None and len(terms) == 1 and not swapped
        self.sums_are_values = is_plain and matrix.dtype == method.job.sum_type

    def write(self, rows: slice, columns: slice, lower: bool, out: Array) -> None:
        self.terms[0][1].method.sums(rows, columns, lower, out)

    def sums(self, rows: slice, columns: slice, lower: bool) -> Array:
        if len(self.terms) > 1:
            return sum(self._term(plan, rows, columns, lower) * unit for unit, plan in self.terms)
        sums = self._term(self.terms[0][1], rows, columns, lower)
        if self.dtype == np.int32 and sums.dtype != np.int32:
            valid = self.device.xp.tril(sums, rows.start - columns.start) if lower else sums
            if (largest := int(abs(valid).max())) > np.iinfo(np.int32).max:
                raise LimitError(f"the matrix holds {largest:,}, which int32 cannot; ask for int64")
        return sums

    def _term(self, plan: Plan, rows: slice, columns: slice, lower: bool) -> Array:
        if plan.swapped:
            return self.device.xp.ascontiguousarray(plan.method.sums(columns, rows).T)
        return plan.method.sums(rows, columns, lower)


def check_windows(*sides: Side) -> None:
    """Refuse if every record is shorter than the window, and name those that have no window to count."""
    window, longest = sides[0].window, max(side.batch.lengths.max() for side in sides)
    if longest < window:
        raise InputError(f"every record is shorter than the window of {window} letters; the longest has {longest}")
    empty = [(side.batch, np.flatnonzero(side.totals == 0)) for side in sides]
    if total := sum(len(records) for _, records in empty):
        names = [batch.label(record) for batch, records in empty for record in records[:3].tolist()][:3]
        warn(
            f"{counted(total, 'record')} without {window} known letters in a row will score 0 against "
            f"everything: {', '.join(names)}{', ...' * (total > 3)}"
        )
