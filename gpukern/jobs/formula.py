"""How a sum becomes a value of the matrix. kernels_cuda/formula.cuh is the same for CUDA."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, inline
from gpukern.jobs.tiles import Tile

VALUE_TYPES = tuple(map(np.dtype, ("int32", "int64", "float32", "float64")))


class Formula(NamedTuple):
    """value = unit × sum / sqrt(row_norm × column_norm), or just unit × sum if there are no norms.

    With norms and a `gamma` other than 0, the matrix holds `rbf(gamma, value)`, which rises with the value.
    """

    unit: float = 1.0
    row_norms: Array | None = None  # float64. A record whose values are all zero has an infinite norm.
    column_norms: Array | None = None
    gamma: float = 0.0

    @property
    def is_identity(self) -> bool:
        return self.unit == 1 and self.row_norms is None

    def for_tile(self, tile: Tile, device: Device) -> "Formula":
        """With only the tile's norms, on the device."""
        if self.row_norms is None or self.column_norms is None:
            return self
        rows, columns = self.row_norms[tile.rows], self.column_norms[tile.columns]
        return self._replace(row_norms=device.upload(rows), column_norms=device.upload(columns))


@inline
def value_of(formula: Formula, total: Any, row: Any, column: Any, like: Array) -> Any:
    """The value for the sum `total`, in the dtype of `like`."""
    if formula.row_norms is not None and formula.column_norms is not None:
        return like.dtype.type(total * formula.unit / np.sqrt(formula.row_norms[row] * formula.column_norms[column]))
    plain = like.dtype.type(total)
    # Integers never have a unit. Saying so leaves their loop a bare copy, which is twice as quick.
    is_plain = isinstance(plain, (np.int32, np.int64)) or formula.unit == 1
    return plain if is_plain else like.dtype.type(total * formula.unit)


@inline
def rbf(gamma: float, value: float) -> float:
    return np.exp(gamma * (value - 1))
