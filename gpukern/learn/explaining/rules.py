"""What a pair of windows adds to the letter sums of one of its columns."""

from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from gpukern.strings import Problem

Amounts = tuple[Fraction, ...]  # For each number g of mismatches in the other columns, from 0 to l − 1.


def _padded_weights(problem: Problem) -> list[Fraction]:
    return [*map(Fraction, problem.weights), *[Fraction(0)] * (problem.window - problem.radius)]


class Rule(NamedTuple):
    """Every letter gets `common[g]`. The support's letter gets more, by whether the record has it too."""

    agreeing: Amounts
    differing: Amounts
    common: Amounts

    @classmethod
    def of_scores(cls, problem: Problem) -> Self:
        """The sum for x is what the windows that cover the position would score with x there."""
        weights = _padded_weights(problem)
        gains = tuple(weights[g] - weights[g + 1] for g in range(problem.window))
        return cls(gains, gains, tuple(weights[1:]))

    @classmethod
    def of_shares(cls, problem: Problem, cut: int | None) -> Self:
        """The sum for x is the share that x would have there, as in GkmExplain.

        A pair shares its weight equally among the l − g columns in which it agrees, or among all if there is none.
        A pair with more than `cut` mismatches adds nothing, even if x would bring it within the cut.
        """
        weights, window = _padded_weights(problem), problem.window
        common = (*[Fraction(0)] * (window - 1), weights[window] / window)
        agreeing = tuple(weights[g] / (window - g) - common[g] for g in range(window))
        return cls(agreeing, tuple(each * (cut is None or g < cut) for g, each in enumerate(agreeing)), common)

    @property
    def radius(self) -> int:
        """The largest distance at which a pair adds anything. Where a column differs, that is g + 1."""
        distances = [g + (kind > 0) for kind, amounts in enumerate(self) for g, each in enumerate(amounts) if each]
        return max(distances, default=0)

    def by_distance(self) -> np.ndarray:
        """For each distance h, what the support's letter gets in a column that agrees and in one that differs.

        After those comes `common[h]`.
        """
        return np.array([(*self.agreeing, 0), (0, *self.differing), (*self.common, 0)], float).T[: self.radius + 1]

    def without_common(self) -> Self:
        return self._replace(common=(Fraction(0),) * len(self.common))

    def only_common(self) -> Self:
        """It gives `common` to the support's letter alone, so that all letters' sums add up to what each should get."""
        return self.without_common()._replace(agreeing=self.common, differing=self.common)
