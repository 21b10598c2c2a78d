"""Choosing the method that will finish soonest."""

import math
from dataclasses import replace
from typing import NamedTuple

from gpukern.devices import Device
from gpukern.errors import InputError, LimitError
from gpukern.strings.methods import METHODS, Job, Method
from gpukern.strings.repeats import Gathered, without_repeats

_COPY_SECONDS = {"cpu": 1e-9, "cuda": 1e-11}  # To transpose or gather one sum.
_HASH_SECONDS = 5e-7, 5e-10  # To look for copies: a record, and a letter.


class Plan(NamedTuple):
    method: Method | Gathered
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
    copying = len(job.x) * len(job.y) * job.share * _COPY_SECONDS[device.kind]
    plans = [Plan(method := kind(job, device), False, method.seconds) for kind in kinds]
    if job.x is not job.y:
        swapped = replace(job, x=job.y, y=job.x)
        plans += [Plan(method := kind(swapped, device), True, method.seconds + 2 * copying) for kind in kinds]
    best = min(plans, key=lambda plan: plan.seconds)
    if math.isinf(best.seconds):
        raise LimitError(
            f"this window and alphabet are too large for the {name} method; leave method as auto"
        )
    hashing = sum(len(s) * _HASH_SECONDS[0] + len(s.batch.codes) * _HASH_SECONDS[1] for s in {job.x, job.y})
    if name == "auto" and best.seconds > 3 * copying + 30 * hashing and (reduced := without_repeats(job)):
        inner = min((kind(reduced[0], device) for kind in kinds), key=lambda method: method.seconds)
        if inner.seconds + copying < best.seconds:
            return Plan(Gathered(inner, *reduced[1:]), False, inner.seconds + copying)
    return best
