"""A string-kernel matrix, as a job sees it."""

import dataclasses
from functools import cached_property
from typing import Any

import numpy as np

from gpukern.devices import Array, CpuDevice, Device
from gpukern.errors import InputError, LimitError, warn
from gpukern.jobs import TiledMatrix, TileMaker
from gpukern.report import counted, log
from gpukern.sequences import Sequences
from gpukern.strings.bounds import integer_terms
from gpukern.strings.diagonal import norms_of
from gpukern.strings.kernels import Kernel
from gpukern.strings.methods import Job
from gpukern.strings.planner import Plan, check_method, plan
from gpukern.strings.windows import Side

_STORE_SECONDS = 2e-9  # To write one value of the result, on one thread.


class KernelMatrix(TiledMatrix):
    """The values of `kernel` between x and y, or within x if y is None. Neither may be empty.

    A pickle holds the sequences and the norms; the windows are found again where they are needed.
    """

    def __init__(
        self, x: Sequences, y: Sequences | None, kernel: Kernel, dtype: np.dtype, method: str, host: CpuDevice
    ) -> None:
        check_method(method)
        self.x, self.y, self.kernel, self.dtype, self.method, self.host = x, y, kernel, dtype, method, host
        self.shape, self.symmetric = (len(x), len(x if y is None else y)), y is None
        self.weights, self.strands = kernel.distance_weights(x.alphabet), 1 + kernel.both_strands
        check_windows(*dict.fromkeys(self._sides))
        self._terms = integer_terms(*self._sides, self.weights, self.strands)
        self.unit = self._terms[0][0] if len(self._terms) == 1 else 1.0

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("host", "_sides", "jobs")}

    @cached_property
    def _sides(self) -> tuple[Side, Side]:
        x = Side(self.x, self.kernel.window, self.host)
        return x, x if self.y is None else Side(self.y, self.kernel.window, self.host)

    @cached_property
    def jobs(self) -> list[Job]:
        return [Job(*self._sides, weights, self.strands) for _, weights in self._terms]

    def cpu_seconds(self) -> float:
        """The estimated time on one thread."""
        summing = sum(plan(job, self.host).seconds for job in self.jobs) * self.host.workers
        return summing + self.shape[0] * self.shape[1] * _STORE_SECONDS

    def normalize(self, device: Device) -> None:
        """Divide each value by the geometric mean of its two records' values with themselves."""
        norms = {side: norms_of(side, self.kernel, device) for side in dict.fromkeys(self._sides)}
        self.norms = norms[self._sides[0]], norms[self._sides[1]]

    def parameters(self) -> dict[str, Any]:
        kernel = {"name": type(self.kernel).__name__, **dataclasses.asdict(self.kernel)}
        return {"kernel": kernel, "alphabet": self.x.alphabet.spec, "normalize": self.norms is not None}

    def inputs(self) -> tuple[Sequences, Sequences]:
        return self.x, self.x if self.y is None else self.y

    def on(self, device: Device) -> TileMaker:
        vars(self).setdefault("host", device.host)  # After unpickling, the threads are those of this machine.
        plans = [plan(job, device, self.method) for job in self.jobs]
        log.debug("method on %s: %s", device.name, "; ".join(map(str, plans)))
        return _Tiles(self, [(unit, chosen) for (unit, _), chosen in zip(self._terms, plans, strict=True)])


class _Tiles(TileMaker):
    def __init__(self, matrix: KernelMatrix, terms: list[tuple[float, Plan]]) -> None:
        self.dtype, self.terms = matrix.dtype, terms
        self.seconds = sum(plan.seconds for _, plan in terms)
        method, swapped, _ = terms[0][1]
        self.device, self.strip_axis, self.strip_width = method.device, int(not swapped), method.width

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
        raise InputError(
            f"every record is shorter than the window of {window} letters; the longest has {longest}"
        )
    empty = [(side.batch, np.flatnonzero(side.totals == 0)) for side in sides]
    if total := sum(len(records) for _, records in empty):
        names = [batch.label(record) for batch, records in empty for record in records[:3].tolist()][:3]
        warn(
            f"{counted(total, 'record')} without {window} known letters in a row will score 0 against "
            f"everything: {', '.join(names)}{', ...' * (total > 3)}"
        )
