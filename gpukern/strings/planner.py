"""Choosing the method that will finish soonest."""

import math
from dataclasses import replace
from typing import NamedTuple

from gpukern.devices import Device
from gpukern.errors import InputError, LimitError
from gpukern.strings.methods import METHODS, Job, Method

_TRANSPOSE_SECONDS = {"cpu": 2e-9, "cuda": 1e-11}  # For one value.


class Plan(NamedTuple):
    method: Method
    swapped: bool  # The method indexes the job's rows, and its tiles are transposed.
    seconds: float

    def __str__(self) -> str:
        return f"{self.method}, about {self.seconds:.2g} s"


def check_method(name: str) -> None:
    if name != "auto" and name not in METHODS:
        raise InputError(f"the method must be auto or one of {', '.join(METHODS)}, not {name!r}")


def plan(job: Job, device: Device, name: str = "auto") -> Plan:
    """The cheapest plan, among those of the method `name` unless that is auto."""
    kinds = list(METHODS.values()) if name == "auto" else [METHODS[name]]
    plans = [Plan(method := kind(job, device), False, method.seconds) for kind in kinds]
    if job.x is not job.y:
        swapped = replace(job, x=job.y, y=job.x)
        transposing = len(job.x) * len(job.y) * _TRANSPOSE_SECONDS[device.kind]
        plans += [Plan(method := kind(swapped, device), True, method.seconds + transposing) for kind in kinds]
    best = min(plans, key=lambda plan: plan.seconds)
    if math.isinf(best.seconds):
        raise LimitError(
            f"this window and alphabet are too large for the {name} method; leave method as auto"
        )
    return best
