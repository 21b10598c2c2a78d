"""Silent states: their order, and the routes through them."""

import numpy as np


class Routes:
    """Edges, followed through silent states up to the next state that emits. Each row is a separate case."""

    def __init__(self, sources: np.ndarray, targets: np.ndarray, log_weights: np.ndarray, order: list[int]) -> None:
        self.targets, self.log_weights = targets, log_weights
        self.leaving: list[tuple[int, np.ndarray]] = []
        if order:
            by_source = np.argsort(sources, kind="stable")
            firsts, lasts = (np.searchsorted(sources[by_source], order, side) for side in ("left", "right"))
            self.leaving = [(state, by_source[a:b]) for state, a, b in zip(order, firsts, lasts, strict=True)]

    def arrivals(self, direct: np.ndarray, best: bool) -> np.ndarray:
        """The log probability of reaching each state by all routes or the best, given the first edge's."""
        reached, plus = direct.copy(), np.maximum if best else np.logaddexp
        for state, edges in self.leaving:
            targets = self.targets[edges]
            reached[:, targets] = plus(reached[:, targets], reached[:, state, None] + self.log_weights[edges])
        return reached

    def spread(self, direct: np.ndarray, flows: np.ndarray, best: bool, summed: bool) -> tuple[np.ndarray, np.ndarray]:
        """Share the counts of arrivals among the routes. Gives the counts of first edges, and of the others.

        What no route explains is counted as a first edge.
        """
        used = np.zeros((1 if summed else len(flows), len(self.targets)))
        if not self.leaving:
            return flows, used
        reached, arriving, unexplained = self.arrivals(direct, best), flows.astype(float), flows.astype(float)
        reached[reached == -np.inf] = np.inf  # Then no share is NaN.
        for state, edges in reversed(self.leaving):
            targets = self.targets[edges]
            here = np.where(reached[:, state] == np.inf, -np.inf, reached[:, state])
            shares = np.exp(here[:, None] + self.log_weights[edges] - reached[:, targets])
            moved = unexplained[:, targets] * (shares == 1) if best else arriving[:, targets] * shares
            unexplained[:, targets] -= moved
            arriving[:, state] = unexplained[:, state] = moved.sum(axis=1)
            used[:, edges] = moved.sum(axis=0) if summed else moved
        first_edges = unexplained if best else arriving * np.where(reached == np.inf, 1, np.exp(direct - reached))
        return first_edges, used
