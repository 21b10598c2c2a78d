"""Running several solvers on one matrix, with their vectors multiplied together where that is cheaper."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeVar

from gpukern.devices import Array, Device

_Result = TypeVar("_Result")


def run_together(
    solvers: Iterable[Generator[Array, Array, _Result]],
    multiply: Callable[[Array], Array],
    at_once: int,
    device: Device,
) -> Iterator[tuple[int, _Result]]:
    """Each solver's number and result, as it finishes. Up to `at_once` of them run, as the columns of each product."""
    waiting = enumerate(solvers)
    # What each running solver gets next: None to start it.
    products: dict[tuple[int, Generator[Array, Array, _Result]], Array] = {}
    while True:
        products |= dict.fromkeys(itertools.islice(waiting, at_once - len(products)))
        if not products:
            return
        vectors = {}
        for (number, solver), product in products.items():
            try:
                vectors[number, solver] = solver.send(product)
            except StopIteration as finished:
                yield number, finished.value
        products = {}
        if vectors:
            columns = multiply(device.xp.stack(list(vectors.values()), axis=1))
            products = dict(zip(vectors, device.xp.ascontiguousarray(columns.T), strict=True))
