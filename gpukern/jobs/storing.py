"""Turning a tile of sums into values, and writing them and their mirror image in one pass."""

from typing import Any

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, every, inline, jit, simd
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.tiles import Tile

VALUE_TYPES = tuple(map(np.dtype, ("int32", "int64", "float32", "float64")))
_HEIGHT, _WIDTH = 128, 512  # A block, which is transposed in the cache. Long runs suit the memory.
_CUDA_SIDE = 64

_low_halves = simd.shuffler(0, 8, 1, 9, 2, 10, 3, 11)
_high_halves = simd.shuffler(4, 12, 5, 13, 6, 14, 7, 15)


@simd.unrolled
@inline
def _load_rows(i: int, band: Array, column: int) -> Any:
    return simd.load(band, (i, column), 8)


@simd.unrolled
@inline
def _interleave(i: int, rows: Any) -> Any:
    """Three rounds of this transpose eight vectors."""
    return _high_halves(rows[i // 2], rows[i // 2 + 4]) if i % 2 else _low_halves(rows[i // 2], rows[i // 2 + 4])


@inline
def _write(values: Array, target: Array, start: int, stop: int) -> None:
    """Whole cache lines go straight to memory: the result is large, and is not read again soon."""
    if start >= stop:
        return
    head = min(stop, start + np.int64(-target[start:].ctypes.data & 63) // target.itemsize)
    tail = head + (stop - head) // 8 * 8
    for j in range(np.uint64(start), np.uint64(head)):
        target[j] = values[j]
    for j in range(head, tail, 8):
        simd.stream(target, j, simd.load(values, j, 8))
    for j in range(np.uint64(tail), np.uint64(stop)):
        target[j] = values[j]


@inline
def _store_block(
    sums: Array, unit: float, row_norms: Array, column_norms: Array, diagonal: int, straight: Array, mirrored: Array,
    top: int, left: int, band: Array, transposed: Array,
) -> None:  # fmt: skip
    """A helper counts no references to its arrays. Each count would wait for the lines on their way to memory."""
    height = min(_HEIGHT, len(sums) - top)
    width = min(_WIDTH, sums.shape[1] - left, top + height + diagonal - left)
    for i in range(height):
        source, values = sums[top + i, left:], band[i % 8]
        valid = min(width, top + i + diagonal + 1 - left)
        for j in range(0, width, 16):
            simd.prefetch(sums, (top + i + 2, left + j))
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
        if len(straight):
            _write(values, straight[top + i, left:], 0, valid)
        if len(mirrored) and (i % 8 == 7 or i == height - 1):
            for j in range(0, valid, 8):
                rows = _interleave(8, (_interleave(8, (_interleave(8, (_load_rows(8, (band, j)),)),)),))
                for row in range(8):
                    simd.store(transposed, (j + row, i // 8 * 8), rows[row])
    for j in range(width if len(mirrored) else 0):
        _write(transposed[j], mirrored[left + j, top:], max(0, left + j - diagonal - top), height)


@jit
def _store(
    first: int, last: int, sums: Array, unit: float, row_norms: Array, column_norms: Array, diagonal: int,
    straight: Array, mirrored: Array,
) -> None:  # fmt: skip
    """An item is a block. Row i of `sums` is valid up to column i + diagonal."""
    band, transposed = np.empty((8, _WIDTH + 8), straight.dtype), np.empty((_WIDTH, _HEIGHT + 8), straight.dtype)
    across = (sums.shape[1] + _WIDTH - 1) // _WIDTH
    for item in range(first, last):
        top, left = item // across * _HEIGHT, item % across * _WIDTH
        _store_block(sums, unit, row_norms, column_norms, diagonal, straight, mirrored, top, left, band, transposed)


def _launch(call: Any) -> Launch:
    return Launch(ceil_div(call.sums.shape[0], _CUDA_SIDE) * ceil_div(call.sums.shape[1], _CUDA_SIDE), 256)


def _variants() -> list[dict[str, Any]]:
    integers = every(Sum=VALUE_TYPES[:2], Value=VALUE_TYPES)
    return integers + every(Sum=VALUE_TYPES[3:], Value=VALUE_TYPES[2:])


TILE_STORE = Operation("tile_store", _store, _launch, _variants())


def store_tile(
    device: Device, matrix: TiledMatrix, tile: Tile, sums: Array, straight: Array | None, mirrored: Array | None,
    lower: bool,
) -> None:  # fmt: skip
    """Write a tile's values to `straight` and their transpose to `mirrored`; with `lower`, the lower triangle's."""
    rows, columns = tile
    norms = (np.empty(0),) * 2 if matrix.norms is None else (matrix.norms[0][rows], matrix.norms[1][columns])
    diagonal = rows.start - columns.start if lower else sums.shape[1]
    given = [target for target in (straight, mirrored) if target is not None]
    targets = [given[0][:0] if target is None else target for target in (straight, mirrored)]
    blocks = ceil_div(sums.shape[0], _HEIGHT) * ceil_div(sums.shape[1], _WIDTH)
    device.run(TILE_STORE, blocks, sums, matrix.unit, *map(device.upload, norms), diagonal, *targets)
