"""A kernel as the sum of its terms (see masks.py), each done by the method that suits it.

A term whose masks spell few words is dense, and one whose masks spell many belongs in tries.
"""

import math
from collections.abc import Sequence

from gpukern.devices import Array, Device
from gpukern.strings.methods.base import IndexMethod, Method
from gpukern.strings.problem import Problem


class Split(Method):
    name = "split"

    def __init__(self, terms: Sequence[Method]) -> None:
        self.terms, self.problem, self.device = terms, terms[0].problem, terms[0].device
        self.seconds = sum(term.seconds for term in terms)
        if self.seconds < math.inf:
            if self.device is not self.device.host:  # The host builds the later terms' tries during a GPU's first.
                self.seconds -= min(terms[0].seconds - terms[0].building, sum(term.building for term in terms[1:]))
            self.width, self.height = min(term.width for term in terms), max(term.height for term in terms)

    @classmethod
    def cheapest(cls, problem: Problem, device: Device, kinds: Sequence[type[IndexMethod]], rival: float) -> "Split":
        """With the quickest of these kinds for each term. It gives up once it is sure to exceed `rival` seconds."""
        terms: list[Method] = []
        for ignored in reversed(problem.terms):  # The densest first.
            left, tried = rival - sum(term.seconds for term in terms), list[Method]()
            for kind in kinds:
                tried.append(kind(problem, device, min([left, *(method.seconds for method in tried)]), ignored))
            terms.append(min(tried, key=lambda method: method.seconds))
            if terms[-1].seconds == math.inf:
                break
        return cls(terms)

    def __str__(self) -> str:
        return " + ".join(map(str, self.terms))

    def redone(self, problem: Problem) -> "Split":
        return Split([term.redone(problem) for term in self.terms])

    def write(self, rows: slice, columns: slice, lower: bool, sums: Array, fresh: bool) -> None:
        for term in self.terms:
            term.write(rows, columns, lower, sums, fresh and term is self.terms[0])
