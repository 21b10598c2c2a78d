"""Choosing the method that will finish soonest."""

import math
import time
from typing import NamedTuple

from gpukern.devices import Array, Device
from gpukern.errors import LimitError
from gpukern.report import logger
from gpukern.sequences import slices
from gpukern.strings.methods import Method, candidates
from gpukern.strings.problem import Problem
from gpukern.strings.repeats import Gathered, worth_gathering

_COPY_SECONDS = {"cpu": 1e-9, "cuda": 1e-11}  # To transpose or gather one sum.
_TILE_VALUES = 1 << 24  # In a trial.
_STRIP_SHARE, _STRIP_SECONDS = 1 / 50, 0.5  # The most of a job that one trial takes, and the most time.


class _Trials(NamedTuple):
    least_seconds: float  # A shorter job would not repay them, with the compiling that they may bring.
    margin: float  # How far estimates may be off. A GPU's come from counts of operations.


_TRIALS = {"cpu": _Trials(least_seconds=30, margin=1.5), "cuda": _Trials(least_seconds=2, margin=4)}


class Plan(NamedTuple):
    method: Method
    swapped: bool  # The method indexes the problem's rows, and its tiles are transposed.
    seconds: float

    def __str__(self) -> str:
        return f"{self.method}, about {self.seconds:.2g} s"

    def sums(self, rows: slice, columns: slice, lower: bool) -> Array:
        if self.swapped:
            return self.method.device.xp.ascontiguousarray(self.method.sums(columns, rows).T)
        return self.method.sums(rows, columns, lower)


def _plans(problem: Problem, device: Device, name: str, margin: float = 1) -> list[Plan]:
    """The plans whose estimates are within `margin` times the least, quickest first."""
    plans = [Plan(method, False, method.seconds) for method in candidates(problem, device, name, margin=margin)]
    if not problem.symmetric:
        rival = min((plan.seconds for plan in plans), default=math.inf)
        copying = 2 * problem.size * _COPY_SECONDS[device.kind]
        swapped = candidates(problem.transposed(), device, name, rival, margin)
        plans += [Plan(method, True, method.seconds + copying) for method in swapped]
    if not plans:
        raise LimitError(f"this window and alphabet are too large for the {name} method; leave method as auto")
    plans.sort(key=lambda plan: plan.seconds)
    return [plan for plan in plans if plan.seconds <= margin * plans[0].seconds]


def _timed(plan: Plan) -> Plan:
    """The plan, with its estimate corrected by the time that a strip of its problem really takes."""
    problem, device = plan.method.problem, plan.method.device
    share = min(_STRIP_SHARE, _STRIP_SECONDS / plan.seconds)
    # Evenly spread records. A triangle's column meets half of the rows, and a strip keeps that if it can.
    column_step = max(1, min(round(1 / share), len(problem.y) // max(4 * plan.method.lanes, 256)))
    row_step = max(1, round(1 / (share * column_step * problem.share)))
    strip = problem.between(problem.x[::row_step], problem.y[::column_step])
    if (method := plan.method.redone(strip)).seconds > plan.seconds / 8:  # A few long records cannot be sampled.
        return plan
    plan.method.redone(strip).sums(slice(0, 1), slice(0, 1))  # Compiles.
    device.synchronize()
    began = time.perf_counter()
    for columns in slices(0, len(strip.y), method.width):
        for rows in slices(0, len(strip.x), max(method.height, _TILE_VALUES // (columns.stop - columns.start))):
            method.sums(rows, columns)
    device.synchronize()
    ratio = (time.perf_counter() - began) / method.seconds
    logger.debug("a strip by %s took %.2g times its estimate", method, ratio)
    return plan._replace(seconds=plan.seconds * ratio)


def plan(problem: Problem, device: Device, name: str = "auto", trials: bool = False) -> Plan:
    """The cheapest plan, among those of the method `name` unless that is auto.

    With `trials`, a long job with close candidates times a strip of each. The device must then be active.
    """
    best, *_ = _plans(problem, device, name)
    copying = problem.size * problem.share * _COPY_SECONDS[device.kind]
    if name == "auto" and (reduced := worth_gathering(problem, best.seconds - 3 * copying)):
        inner = min(candidates(reduced[0], device, name), key=lambda method: method.seconds)
        if inner.seconds + copying < best.seconds:
            return Plan(Gathered(problem, inner, *reduced[1:]), False, inner.seconds + copying)
    if trials and best.seconds > _TRIALS[device.kind].least_seconds:
        close = _plans(problem, device, name, _TRIALS[device.kind].margin)
        if len(close) > 1:
            return min(map(_timed, close[:3]), key=lambda plan: plan.seconds)
    return best
