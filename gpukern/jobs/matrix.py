"""What a job needs to know of a matrix."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gpukern.devices import Array, Device
from gpukern.jobs.formula import Formula
from gpukern.jobs.tiles import Tile
from gpukern.sequences import Sequences


class TileMaker(ABC):
    """Computes tiles on one device, for one thread at a time.

    It indexes a strip of up to `strip_width` columns, or rows if `strip_axis` is 0, and keeps the latest index.
    So any tile is right, but tiles are cheapest when they go along one such strip after another.
    """

    device: Device
    strip_axis: int
    strip_width: int
    least_length: int = 1  # Along a strip, a tile that is shorter than this repeats too much work.
    sums_are_values: bool = False  # They have the matrix's dtype, and its formula is the identity.
    seconds: float = math.inf  # The estimate for the whole matrix, or one triangle if it is symmetric.

    @abstractmethod
    def sums(self, rows: slice, columns: slice, lower: bool, out: Array | None = None) -> Array:
        """A new contiguous int32, int64 or float64 array. With `lower`, sums above the diagonal are not valid.

        Only if `sums_are_values` may `out` be given, an array with contiguous rows that then takes the sums.
        """


class TiledMatrix(ABC):
    """A matrix whose `TileMaker`s give sums, which its formula turns into values."""

    shape: tuple[int, int]
    symmetric: bool
    dtype: np.dtype
    formula: Formula = Formula()

    @property
    def whole(self) -> Tile:
        return Tile.whole(self.shape)

    @abstractmethod
    def on(self, device: Device) -> TileMaker: ...

    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """What the matrix is, for JSON."""

    @abstractmethod
    def inputs(self) -> tuple[Sequences, Sequences]:
        """The records of the rows and of the columns. With the parameters and dtype, they settle every value."""
