"""Turning tiles of sums into values, and writing them and their mirror image to arrays in one pass."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, every, inline, jit, simd
from gpukern.jobs.formula import VALUE_TYPES, Formula, rbf, value_of
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.tiles import Tile
from gpukern.jobs.worker import Sink, Worker

_HEIGHT, _WIDTH = 128, 512  # The CPU transposes this much at a time in its cache, so that it writes long runs.
_CUDA_SIDE, _CUDA_THREADS = 64, 256
_WRITES_IN_PLACE = {"cpu": False, "cuda": True}  # The CPU is quicker through a tile that stays in its cache.


class _Store(NamedTuple):
    """The arguments of `tile_store`. Row i of `sums` is valid up to column i + diagonal."""

    sums: Array
    formula: Formula
    diagonal: int
    straight: Array | None
    mirrored: Array | None


@inline
def _write(values: Array, target: Array, start: int, stop: int) -> None:
    """Copy a run. Whole cache lines bypass the cache: the result is large, and is not read again soon."""
    simd.keep_loops()
    if start >= stop:
        return
    head = min(stop, start + np.int64(-target[start:].ctypes.data & simd.CACHE_LINE - 1) // target.itemsize)
    tail = head + (stop - head) // 8 * 8
    for j in range(np.uint64(start), np.uint64(head)):
        target[j] = values[j]
    for j in range(head, tail, 8):
        simd.stream(target, j, simd.load(values, j, 8))
    for j in range(np.uint64(tail), np.uint64(stop)):
        target[j] = values[j]


@inline
def _store_block(store: _Store, top: int, left: int, band: Array, transposed: Array) -> None:
    """Convert eight rows at a time into `band`, and collect their transposes for the mirror image.

    It must stay an `inline` helper, in which Numba counts no references to arrays. A count is an atomic operation,
    and would wait for all the cache lines that are on their way to memory.
    """
    simd.keep_loops()
    sums, formula, diagonal = store.sums, store.formula, store.diagonal
    height = min(_HEIGHT, len(sums) - top)
    width = min(_WIDTH, min(sums.shape[1], top + height + diagonal) - left)
    for i in range(height):
        source, values = sums[top + i, left:], band[i % 8]
        valid = min(width, top + i + diagonal + 1 - left)
        for j in range(0, width, 16):
            simd.prefetch(sums, (top + i + 2, left + j))
        if formula.row_norms is not None and formula.gamma:
            for j in range(valid):
                quotient = value_of(formula, source[j], top + i, np.uint64(left + j), formula.row_norms)
                values[j] = rbf(formula.gamma, quotient)
        else:
            for j in range(valid):
                values[j] = value_of(formula, source[j], top + i, np.uint64(left + j), band)
        if store.straight is not None:
            _write(values, store.straight[top + i, left:], 0, valid)
        if store.mirrored is not None and (i % 8 == 7 or i == height - 1):
            for j in range(0, valid, 8):
                simd.transpose(band, (0, j), transposed, (j, i // 8 * 8), 8)
    if store.mirrored is not None:
        for j in range(width):
            _write(transposed[j], store.mirrored[left + j, top:], max(0, left + j - diagonal - top), height)


@jit
def _store(first: int, last: int, store: _Store) -> None:
    """An item is _HEIGHT rows by _WIDTH columns."""
    target: Array = store.straight if store.straight is not None else store.mirrored
    band, transposed = np.empty((8, _WIDTH + 8), target.dtype), np.empty((_WIDTH, _HEIGHT + 8), target.dtype)
    across = (store.sums.shape[1] + _WIDTH - 1) // _WIDTH
    for item in range(first, last):
        _store_block(store, item // across * _HEIGHT, item % across * _WIDTH, band, transposed)


def _launch(call: Any) -> Launch:
    height, width = call.store.sums.shape
    return Launch(ceil_div(height, _CUDA_SIDE) * ceil_div(width, _CUDA_SIDE), _CUDA_THREADS)


TILE_STORE = Operation(
    "tile_store",
    _store,
    _launch,
    every(Sum=VALUE_TYPES[:2], Value=VALUE_TYPES) + every(Sum=VALUE_TYPES[3:], Value=VALUE_TYPES[2:]),
    constants={"SIDE": _CUDA_SIDE, "THREADS": _CUDA_THREADS},
)


def _run(device: Device, store: _Store) -> None:
    device.run(TILE_STORE, ceil_div(len(store.sums), _HEIGHT) * ceil_div(store.sums.shape[1], _WIDTH), store)


class ArrayWriter(Sink):
    """Writes the values of a part of a matrix to `straight`, and their transpose to `mirrored`.

    The arrays are on the workers' device or on the host. If both are given, only the lower triangle is computed.
    """

    def __init__(self, part: Tile, straight: Array | None, mirrored: Array | None = None) -> None:
        self.part, self.straight, self.mirrored = part, straight, mirrored
        self.lower = straight is not None and mirrored is not None
        self._downloads = defaultdict[Worker, deque[tuple[Tile, Callable[[], Array]]]](deque)

    def add(self, worker: Worker, tile: Tile) -> None:
        device, maker, formula = worker.device, worker.maker, worker.matrix.formula
        if not device.owns(self.mirrored if self.straight is None else self.straight):
            self._downloads[worker].append((tile, device.start_download(maker.sums(*tile, self.lower))))
            self.flush(worker, leave=1)  # The tile before is stored while this one is computed and copied.
        elif _WRITES_IN_PLACE[device.kind] and maker.sums_are_values and self.straight is not None:
            values = maker.sums(*tile, self.lower, self.straight[tile.within(self.part)])
            if self.lower:  # The sums above the diagonal are not valid, but this or a later mirror image covers them.
                self._store(device, formula, tile, values, None)
        else:
            self._store(device, formula, tile, maker.sums(*tile, self.lower), self.straight)

    def flush(self, worker: Worker, leave: int = 0) -> None:
        downloads = self._downloads[worker]
        while len(downloads) > leave:
            tile, wait_for_sums = downloads[0]
            self._store(worker.device.host, worker.matrix.formula, tile, wait_for_sums(), self.straight)
            downloads.popleft()  # Only now, in case storing runs out of memory.

    def _store(self, device: Device, formula: Formula, tile: Tile, sums: Array, straight: Array | None) -> None:
        rows, columns = tile.within(self.part)
        straight = None if straight is None else straight[rows, columns]
        mirrored = None if self.mirrored is None else self.mirrored[columns, rows]
        _run(device, _Store(sums, formula.for_tile(tile, device), tile.diagonal(self.lower), straight, mirrored))


def tile_values(worker: Worker, tile: Tile, lower: bool) -> Array:
    """A new array on the worker's device. With `lower`, the values above the matrix's diagonal are not valid."""
    device, sums = worker.device, worker.maker.sums(*tile, lower)
    values, formula = device.xp.empty(tile.shape, worker.matrix.dtype), worker.matrix.formula.for_tile(tile, device)
    _run(device, _Store(sums, formula, tile.diagonal(lower), values, None))
    return values


def rows_writer(matrix: TiledMatrix, band: Tile, values: Array) -> ArrayWriter:
    """For all of a band of rows. Those of a symmetric matrix are computed as columns, to be indexed only once."""
    return ArrayWriter(band.mirror, None, values) if matrix.symmetric else ArrayWriter(band, values)
