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
# What it takes to estimate the matrix and the ways after it, in all and for each window. A quicker way wins at once.
_STUDY_SECONDS, _WINDOW_STUDY_SECONDS = 0.02, 2e-8


class Choice(NamedTuple):
    """Where to multiply, about how often, by which way, and by how many vectors at a time."""

    device: DeviceLike
    products: int
    method: str = "auto"
    columns: int = 1


def _allowed_ways(problem: Problem, method: str) -> list[type[Product]]:
    if method == "auto":
        return [way for way in WAYS.values() if way.is_accurate(problem) and (way.has_values or not problem.gamma)]
    if (way := WAYS.get(str(method))) is None:
        raise InputError(f"the method must be auto or one of {', '.join(WAYS)}, not {method!r}")
    if problem.gamma and not way.has_values:
        raise InputError(f"the {method} method cannot take gamma, since an RBF needs each value; leave method as auto")
    if not way.is_accurate(problem):
        raise LimitError(
            f"the weights span too many orders for the {method} method, whose rounding would drown the small ones; "
            "leave method as auto"
        )
    return [way]


def cheapest(
    problem: Problem, device: Device, products: int, method: str = "auto", columns: int = 1
) -> tuple[type[Product], float]:
    """The best way for this many products, each with `columns` vectors, and its estimated seconds."""
    windows, best, least = problem.x.n_windows + problem.y.n_windows, None, math.inf
    for way in _allowed_ways(problem, method):
        if way is MatrixProduct and least < _STUDY_SECONDS + _WINDOW_STUDY_SECONDS * windows / device.host.workers:
            break
        seconds = way.seconds(problem, device, products * (1 if way.shares_columns else columns), least)
        if seconds < least:
            best, least = way, seconds
    if best is None:
        raise LimitError(f"this job is too large for the {method} method, or does not suit it; leave method as auto")
    return best, least


def _kept_tiles(problem: Problem, device: Device, products: int, seconds: float) -> TileProduct:
    """With as many tiles kept as half of the free memory holds, and a warning if the others will take long."""
    room = device.free_memory() // 2
    if (seconds := seconds * (1 - room / (8 * problem.size * problem.share))) > _LONG_SECONDS:
        is_cut = getattr(problem.kernel, "max_mismatches", None) is not None
        remedy = "no gamma" if problem.gamma else "no max_mismatches (-d)" if is_cut else "a shorter window"
        warn(
            f"the matrix does not fit in memory, so each product takes about {seconds / products:,.0f} s; "
            f"fewer records or {remedy} would be far quicker"
        )
    return TileProduct(problem, device, room)


def prepare_product(problem: Problem, choice: Choice, normalize: bool = False, gamma: float | None = None) -> Product:
    """Choose the device and the way, and do its setup. Any norms are worked out there too."""
    host, (wanted, products, method, columns) = problem.host, choice
    if gamma is not None:
        problem, normalize = replace(problem, gamma=checked_gamma(gamma)), True
    on_host = cheapest(problem, host, products, columns=columns) if wanted == "auto" else None
    device = choose_device(wanted, host.workers, on_host[1] * host.workers if on_host else 0)
    problem = normalized(problem, device, gamma) if normalize else problem
    with device.active():
        is_planned = device.kind == "cpu" and method == "auto"
        way, seconds = on_host if on_host and is_planned else cheapest(problem, device, products, method, columns)
        logger.debug("products on %s: by %s, about %.2g s for %d", device.name, way.name, seconds, products)
        if way is TileProduct and products > 1 and method == "auto":
            return _kept_tiles(problem, device, products, seconds)
        product = way(problem, device)
        product.expect(products * columns)
        return product
