"""Ways to sum a string kernel. All give the same integers; the planner takes the cheapest."""

import math
from collections.abc import Callable
from functools import partial

from gpukern.devices import Device
from gpukern.strings.methods.base import IndexMethod, Method
from gpukern.strings.methods.bitmaps import BitmapMethod
from gpukern.strings.methods.int8 import Int8Method
from gpukern.strings.methods.planes import PlanesMethod
from gpukern.strings.methods.split import Split
from gpukern.strings.methods.table import TableMethod
from gpukern.strings.methods.trie import TrieMethod
from gpukern.strings.problem import Problem

METHODS = ("table", "planes", "trie", "dense")  # As users name them.
_DENSE: dict[str, type[IndexMethod]] = {"cpu": BitmapMethod, "cuda": Int8Method}


def candidates(problem: Problem, device: Device, name: str, rival: float = math.inf, margin: float = 1) -> list[Method]:
    """The ways to do a problem with the method `name`, or with any for auto.

    Those that are sure to take over `margin` times as long as another, or as `rival` seconds, may be left out.
    """
    allowed = METHODS if name == "auto" else [name]
    for_terms = [_DENSE[device.kind]] * ("dense" in allowed and not problem.only_diagonal) + [TrieMethod] * (
        "trie" in allowed
    )
    # The pigeonhole filter is last, because it is the slowest to plan and can often give up at once.
    makers: list[tuple[object, Callable[..., Method]]] = [
        ("table" in allowed, TableMethod),
        (Int8Method in for_terms and problem.radius, Int8Method),
        (for_terms, partial(Split.cheapest, kinds=for_terms)),
        ("planes" in allowed, PlanesMethod),
        ("trie" in allowed and problem.radius, TrieMethod),
    ]
    methods = []
    for make in (make for wanted, make in makers if wanted):
        if (method := make(problem, device, rival=margin * rival)).seconds < math.inf:
            methods.append(method)
            rival = min(rival, method.seconds)
    return methods


__all__ = ["METHODS", "Method", "candidates"]
