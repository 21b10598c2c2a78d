"""The routes through silent states that the device does not follow: at a record's ends, and along given paths."""

import numpy as np


class Routes:
    """Edges, followed through silent states up to the next state that emits.

    The methods take `direct`, whose [i, s] is the log probability of a route's first edge going to state s. Each row i
    is a separate origin, such as the start.
    """

    def __init__(self, sources: np.ndarray, targets: np.ndarray, log_weights: np.ndarray, silent: list[int]) -> None:
        """The silent states come in topological order."""
        self.targets, self.log_weights = targets, log_weights
        self.leaving: list[tuple[int, np.ndarray]] = []  # Each silent state, with the edges out of it.
        if silent:
            by_source = np.argsort(sources, kind="stable")
            firsts, lasts = (np.searchsorted(sources[by_source], silent, side) for side in ("left", "right"))
            self.leaving = [(state, by_source[a:b]) for state, a, b in zip(silent, firsts, lasts, strict=True)]

    def arrivals(self, direct: np.ndarray, best: bool) -> np.ndarray:
        """The log probability of reaching each state, by all routes or by the best."""
        reached, plus = direct.copy(), np.maximum if best else np.logaddexp
        for state, edges in self.leaving:
            targets = self.targets[edges]
            reached[:, targets] = plus(reached[:, targets], reached[:, state, None] + self.log_weights[edges])
        return reached

    def apportion(self, direct: np.ndarray, counts: np.ndarray, best: bool, summed: bool) -> tuple[np.ndarray, ...]:
        """Give the counts of arrivals at each state to the routes there: in proportion, or all to the best.

        Returns the counts of first edges, and those of the edges out of silent states, which may be `summed` over the
        origins. An arrival that no route explains is counted as a first edge.
        """
        used = np.zeros((1 if summed else len(counts), len(self.targets)))
        if not self.leaving:
            return counts, used
        reached, arriving, unexplained = self.arrivals(direct, best), counts.astype(float), counts.astype(float)
        reached[reached == -np.inf] = np.inf  # Dividing by it then gives 0, and not NaN.
        for state, edges in reversed(self.leaving):
            targets = self.targets[edges]
            here = np.where(reached[:, state] == np.inf, -np.inf, reached[:, state])
            fractions = np.exp(here[:, None] + self.log_weights[edges] - reached[:, targets])
            moved = unexplained[:, targets] * (fractions == 1) if best else arriving[:, targets] * fractions
            unexplained[:, targets] -= moved
            arriving[:, state] = unexplained[:, state] = moved.sum(axis=1)
            used[:, edges] = moved.sum(axis=0) if summed else moved
        first_edges = unexplained if best else arriving * np.where(reached == np.inf, 1, np.exp(direct - reached))
        return first_edges, used
