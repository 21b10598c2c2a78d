"""Cutting a matrix into tiles."""

from collections.abc import Iterator
from typing import NamedTuple

from gpukern.jobs.matrix import TiledMatrix, TileMaker

_TILE_VALUES = {"cpu": 1 << 22, "cuda": 1 << 27}


class Tile(NamedTuple):
    rows: slice
    columns: slice

    @property
    def size(self) -> int:
        return (self.rows.stop - self.rows.start) * (self.columns.stop - self.columns.start)


def spans(start: int, stop: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def tiles(matrix: TiledMatrix, maker: TileMaker) -> Iterator[Tile]:
    """Tiles along the maker's strips that cover the matrix, or its lower triangle if it is symmetric."""
    values = min(_TILE_VALUES[maker.device.kind], maker.device.free_memory() // 64)
    across, along = matrix.shape[maker.strip_axis], matrix.shape[1 - maker.strip_axis]
    width = min(maker.strip_width, across)
    for strip in spans(0, across, width):
        for span in spans(strip.start if matrix.symmetric else 0, along, max(1, values // width)):
            yield Tile(span, strip) if maker.strip_axis else Tile(strip, span)
