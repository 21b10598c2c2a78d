"""A problem's matrix, as jobs/ sees it."""

from typing import Any

import numpy as np

from gpukern.devices import Array, Device
from gpukern.errors import InputError, LimitError
from gpukern.jobs import Formula, TiledMatrix, TileMaker
from gpukern.report import logger
from gpukern.sequences import Sequences
from gpukern.strings.kernels import kernel_document
from gpukern.strings.methods import METHODS
from gpukern.strings.planner import Plan, plan
from gpukern.strings.problem import Problem

_STORE_SECONDS = 2e-9  # To write one value of the result, on one thread.
_FETCH_SECONDS = {"cpu": 0, "cuda": 1e-10}  # To bring it to the host.


class KernelMatrix(TiledMatrix):
    """The values of a problem, neither of whose sides may be empty."""

    def __init__(self, problem: Problem, dtype: np.dtype, method: str = "auto") -> None:
        if method != "auto" and method not in METHODS:
            raise InputError(f"the method must be auto or one of {', '.join(METHODS)}, not {method!r}")
        self.problem, self.dtype, self.method = problem, dtype, method
        self.shape, self.symmetric = problem.shape, problem.symmetric
        self.parts = problem.integer_parts()
        unit = self.parts[0][0] if len(self.parts) == 1 else 1.0  # The tiles of several parts have their units in them.
        row_norms, column_norms = problem.norms or (None, None)
        self.formula = Formula(unit, row_norms, column_norms, problem.gamma or 0.0)

    def seconds(self, device: Device) -> float:
        """The estimated time, until the values are in the host's memory."""
        summing = sum(plan(part, device).seconds for _, part in self.parts)
        return summing + self.problem.size * (_STORE_SECONDS / device.host.workers + _FETCH_SECONDS[device.kind])

    def parameters(self) -> dict[str, Any]:
        kernel, alphabet = self.problem.kernel, self.problem.alphabet
        about = {"kernel": kernel_document(kernel, alphabet), "alphabet": alphabet.spec}
        rbf = {} if self.problem.gamma is None else {"gamma": self.problem.gamma}
        return about | {"normalize": self.problem.norms is not None} | rbf

    def inputs(self) -> tuple[Sequences, Sequences]:
        return self.problem.x.batch, self.problem.y.batch

    def on(self, device: Device) -> TileMaker:
        plans = [(unit, plan(part, device, self.method, trials=True)) for unit, part in self.parts]
        logger.debug("method on %s: %s", device.name, "; ".join(str(plan) for _, plan in plans))
        return _Tiles(self, plans)


class _Tiles(TileMaker):
    """Tiles by one plan for each of a problem's integer parts. Nearly every problem has just one."""

    def __init__(self, matrix: TiledMatrix, plans: list[tuple[float, Plan]]) -> None:
        self.dtype, self.plans = matrix.dtype, plans
        self.seconds = sum(plan.seconds for _, plan in plans)
        method, swapped, _ = self.first = plans[0][1]
        self.device, self.strip_axis, self.strip_width = method.device, int(not swapped), method.width
        self.least_length = method.height
        is_plain = matrix.formula.is_identity and len(plans) == 1 and not swapped
        self.sums_are_values = is_plain and matrix.dtype == method.problem.sum_type

    def sums(self, rows: slice, columns: slice, lower: bool, out: Array | None = None) -> Array:
        if out is not None:
            return self.first.method.sums(rows, columns, lower, out)
        if len(self.plans) > 1:
            return sum(plan.sums(rows, columns, lower) * unit for unit, plan in self.plans)
        sums = self.first.sums(rows, columns, lower)
        if self.dtype == np.int32 and sums.dtype != np.int32:
            valid = self.device.xp.tril(sums, rows.start - columns.start) if lower else sums
            if (largest := int(abs(valid).max())) > np.iinfo(np.int32).max:
                raise LimitError(f"the matrix holds {largest:,}, which int32 cannot; ask for int64")
        return sums
