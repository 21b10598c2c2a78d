"""Turning a tile of sums into values, and writing them and their mirror image in one pass."""

from typing import Any

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, every, jit
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.tiles import Tile

VALUE_TYPES = tuple(map(np.dtype, ("int32", "int64", "float32", "float64")))
_BLOCK = 64  # The side of the squares that are transposed in the cache, or in shared memory.


@jit
def _store(
    first: int, last: int, sums: Array, unit: float, row_norms: Array, column_norms: Array, diagonal: int,
    straight: Array, mirrored: Array,
) -> None:  # fmt: skip
    """An item is a square. Row i of `sums` is valid up to column i + diagonal."""
    square = np.empty((_BLOCK, _BLOCK + 8), straight.dtype)
    across = (sums.shape[1] + _BLOCK - 1) // _BLOCK
    for item in range(first, last):
        top, left = item // across * _BLOCK, item % across * _BLOCK
        height, width = min(_BLOCK, len(sums) - top), min(_BLOCK, sums.shape[1] - left)
        for i in range(height):
            source, values = sums[top + i, left:], square[i]
            valid = min(width, top + i + diagonal + 1 - left)
            if len(row_norms):
                row_norm, norms = row_norms[top + i], column_norms[left:]
                for j in range(valid):
                    values[j] = source[j] * unit / np.sqrt(row_norm * norms[j])
            elif unit != 1:
                for j in range(valid):
                    values[j] = source[j] * unit
            else:
                for j in range(valid):
                    values[j] = source[j]
            target = straight[top + i, left:]
            for j in range(valid):
                target[j] = values[j]
        for j in range(width if len(mirrored) else 0):
            target = mirrored[left + j, top:]
            for i in range(np.uint64(min(height, max(0, left + j - diagonal - top))), np.uint64(height)):
                target[i] = square[i, j]


def _variants() -> list[dict[str, Any]]:
    integers = every(Sum=VALUE_TYPES[:2], Value=VALUE_TYPES)
    return integers + every(Sum=VALUE_TYPES[3:], Value=VALUE_TYPES[2:])


TILE_STORE = Operation("tile_store", _store, lambda call: Launch(call.items, 256), _variants())


def store_tile(
    device: Device, matrix: TiledMatrix, tile: Tile, sums: Array, straight: Array, mirrored: Array | None
) -> None:
    """Write a tile's values to `straight`. If `mirrored` is given, write its lower part and, there, the transpose."""
    rows, columns = tile
    norms = (np.empty(0),) * 2 if matrix.norms is None else (matrix.norms[0][rows], matrix.norms[1][columns])
    diagonal = sums.shape[1] if mirrored is None else rows.start - columns.start
    squares = ceil_div(sums.shape[0], _BLOCK) * ceil_div(sums.shape[1], _BLOCK)
    mirrored = straight[:0] if mirrored is None else mirrored
    device.run(
        TILE_STORE, squares, sums, matrix.unit, *map(device.upload, norms), diagonal, straight, mirrored
    )
