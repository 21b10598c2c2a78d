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


def _cheapest(job: Job, device: Device, name: str, rival: float = math.inf) -> Method:
    methods = []
    for kind in METHODS.values() if name == "auto" else [METHODS[name]]:
        methods.append(kind(job, device, rival))
        rival = min(rival, methods[-1].seconds)
    return min(methods, key=lambda method: method.seconds)


def plan(job: Job, device: Device, name: str = "auto") -> Plan:
    """The cheapest plan, among those of the method `name` unless that is auto."""
    copying = len(job.x) * len(job.y) * job.share * _COPY_SECONDS[device.kind]
    best = Plan(method := _cheapest(job, device, name), False, method.seconds)
    if job.x is not job.y:
        method = _cheapest(replace(job, x=job.y, y=job.x), device, name, best.seconds)
        best = min(best, Plan(method, True, method.seconds + 2 * copying), key=lambda plan: plan.seconds)
    if math.isinf(best.seconds):
        raise LimitError(f"this window and alphabet are too large for the {name} method; leave method as auto")
    hashing = sum(len(s) * _HASH_SECONDS[0] + len(s.batch.codes) * _HASH_SECONDS[1] for s in {job.x, job.y})
    if name == "auto" and best.seconds > 3 * copying + 30 * hashing and (reduced := without_repeats(job)):
        inner = _cheapest(reduced[0], device, name)
        if inner.seconds + copying < best.seconds:
            return Plan(Gathered(inner, *reduced[1:]), False, inner.seconds + copying)
    return best
