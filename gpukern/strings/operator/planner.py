"""Choosing the way of multiplying, and the device, that will finish soonest."""

import math
from dataclasses import replace
from typing import NamedTuple

from gpukern.devices import Device, DeviceLike, choose_device
from gpukern.errors import InputError, LimitError, warn
from gpukern.report import logger
from gpukern.strings.diagonal import checked_gamma, normalized
from gpukern.strings.operator.base import Product
from gpukern.strings.operator.cover import CoverProduct
from gpukern.strings.operator.explicit import MatrixProduct, TileProduct
from gpukern.strings.operator.masks import MaskProduct
from gpukern.strings.operator.table import TableProduct
from gpukern.strings.problem import Problem

WAYS: dict[str, type[Product]] = {
    way.name: way for way in (TableProduct, CoverProduct, MatrixProduct, MaskProduct, TileProduct)
}
_LONG_SECONDS = 1000
# What it takes to estimate any way but the table, in all and for each window. A table that is quicker wins at once.
_STUDY_SECONDS, _WINDOW_STUDY_SECONDS = 0.02, 2e-8


class Choice(NamedTuple):
    """What the user says about a product: where it runs, about how many vectors will come, and by which way."""

    device: DeviceLike
    products: int
    method: str = "auto"


def cheapest(
    problem: Problem, device: Device, products: int, method: str = "auto", columns: int = 1
) -> tuple[type[Product], float]:
    """The best way for this many products, each with `columns` vectors, and its estimated seconds."""
    if method != "auto" and method not in WAYS:
        raise InputError(f"the method must be auto or one of {', '.join(WAYS)}, not {method!r}")
    if method != "auto" and problem.gamma and not WAYS[method].has_values:
        raise InputError(f"the {method} method cannot take gamma, since an RBF needs each value; leave method as auto")
    if method != "auto" and not WAYS[method].is_accurate(problem):
        raise LimitError(
            f"the weights span too many orders for the {method} method, whose rounding would drown the small ones; "
            "leave method as auto"
        )
    ways = [way for way in WAYS.values() if way.is_accurate(problem)] if method == "auto" else [WAYS[method]]
    ways = [way for way in ways if way.has_values or not problem.gamma]
    studying = (
        _STUDY_SECONDS + _WINDOW_STUDY_SECONDS * (problem.x.n_windows + problem.y.n_windows) / device.host.workers
    )
    best, least = None, math.inf
    for way in ways:
        seconds = way.seconds(problem, device, products * (1 if way.shares_columns else columns), least)
        if seconds < least:
            best, least = way, seconds
        if way is TableProduct and least < studying:
            break
    if best is None:
        raise LimitError(f"this job is too large for the {method} method; leave method as auto")
    return best, least


def prepare_product(problem: Problem, choice: Choice, normalize: bool = False, gamma: float | None = None) -> Product:
    """Choose the device and the way, and do its setup. Any norms are worked out there too."""
    host, products = problem.host, choice.products
    if gamma is not None:
        problem, normalize = replace(problem, gamma=checked_gamma(gamma)), True
    cpu_seconds = cheapest(problem, host, products)[1] * host.workers if choice.device == "auto" else 0
    device = choose_device(choice.device, host.workers, cpu_seconds)
    problem = normalized(problem, device, gamma) if normalize else problem
    with device.active():
        way, seconds = cheapest(problem, device, products, choice.method)
        logger.debug("products on %s: by %s, about %.2g s for %d", device.name, way.name, seconds, products)
        if way is not TileProduct or products == 1:
            return way(problem, device)
        room = device.free_memory() // 2 if choice.method == "auto" else 0
        if (seconds := seconds * (1 - room / (8 * problem.size * problem.share))) > _LONG_SECONDS:
            remedy = "no gamma" if problem.gamma else "a window short enough for a table"
            warn(
                f"the matrix does not fit in memory, so each product takes about {seconds / products:,.0f} s; "
                f"fewer records or {remedy} would be far quicker"
            )
        return TileProduct(problem, device, room)
