"""The methods that can do a problem."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from gpukern.devices import Device
from gpukern.strings.methods.base import IndexMethod, Method
from gpukern.strings.methods.bitmaps import BitmapMethod
from gpukern.strings.methods.cells import CellMethod
from gpukern.strings.methods.int8 import Int8Method
from gpukern.strings.methods.layers import Layered
from gpukern.strings.methods.nibbles import NibbleMethod
from gpukern.strings.methods.planes import PlanesMethod
from gpukern.strings.methods.split import Split
from gpukern.strings.methods.table import TableMethod
from gpukern.strings.methods.trie import TrieMethod
from gpukern.strings.problem import Problem

METHODS = ("table", "planes", "trie", "dense")  # As users name them.
_LIKELY_TABLE_BITS = 20


def _makers(problem: Problem, device: Device, allowed: set[str]) -> Iterator[Callable[..., Method]]:
    """Those that are likely to win come first, so that the others can give up before they study the sequences."""
    small_table = problem.window * problem.x.bits <= _LIKELY_TABLE_BITS
    if "table" in allowed and small_table:
        yield TableMethod
    for_terms: list[type[IndexMethod]] = []
    if "dense" in allowed and not problem.only_diagonal:
        for_terms.append(Int8Method if device.kind == "cuda" else BitmapMethod)
        if problem.is_weighted:
            yield partial(Layered, make=partial(Split.cheapest, kinds=[for_terms.pop()]), takes_rows=False)
        elif device.kind == "cuda" and problem.radius:
            yield Int8Method
    if "trie" in allowed:
        for_terms.append(TrieMethod)
    if for_terms:
        yield partial(Split.cheapest, kinds=for_terms)
    if "table" in allowed and not small_table:
        yield TableMethod
    if "planes" in allowed and device.kind == "cpu":
        yield NibbleMethod
    if "planes" in allowed:
        yield partial(Layered, make=PlanesMethod, takes_rows=True) if problem.y.is_weighted else PlanesMethod
    if "trie" in allowed and problem.radius:
        yield TrieMethod
    if "trie" in allowed and device.kind == "cpu":
        yield CellMethod


def candidates(problem: Problem, device: Device, name: str, rival: float = math.inf, margin: float = 1) -> list[Method]:
    """The ways to do a problem with the method `name`, or with any for auto.

    Those that are sure to take over `margin` times as long as another, or as `rival` seconds, may be left out.
    """
    allowed, methods = set(METHODS) if name == "auto" else {name}, []
    for make in _makers(problem, device, allowed):
        if (method := make(problem, device, rival=margin * rival)).seconds < math.inf:
            methods.append(method)
            rival = min(rival, method.seconds)
    return methods
