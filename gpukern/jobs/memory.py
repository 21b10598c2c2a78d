"""Computing a matrix into an array."""

from collections.abc import Callable

import numpy as np

from gpukern.devices import Array, Device
from gpukern.errors import InputError, LimitError
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.storing import store_tile
from gpukern.jobs.tiles import Tile, tiles
from gpukern.report import progress, size_text


def check_fits_memory(shape: tuple[int, int], dtype: np.dtype, host: Device) -> None:
    needed, free = shape[0] * shape[1] * dtype.itemsize, host.free_memory()
    if needed > free:
        raise LimitError(
            f"a {shape[0]:,} × {shape[1]:,} {dtype} matrix takes {size_text(needed)}, and {size_text(free)} of "
            "memory is free; write it to a .npy or .zarr path, or use nearest_neighbors or kernel_operator"
        )


def compute_in_memory(matrix: TiledMatrix, device: Device, out: Array | None = None) -> Array:
    """The matrix, in `out` or a new NumPy array. Each tile is stored while the next is computed."""
    out = np.empty(matrix.shape, matrix.dtype) if out is None else out
    if out.shape != matrix.shape:
        raise InputError(f"out has the shape {out.shape}, but the matrix is {matrix.shape}")
    if 0 in matrix.shape:
        return out
    writer = device if device.owns(out) else device.host

    def store(tile: Tile, sums: Callable[[], Array]) -> None:
        mirrored = out[tile.columns, tile.rows] if matrix.symmetric else None
        store_tile(writer, matrix, tile, sums(), out[tile.rows, tile.columns], mirrored)
        bar.update(tile.size)

    with device.active():
        maker = matrix.on(device)
        todo = list(tiles(matrix, maker))
        with progress(sum(tile.size for tile in todo), "matrix", " values") as bar:
            waiting = None
            for tile in todo:
                sums = maker.sums(*tile, matrix.symmetric)
                if writer is device:
                    store(tile, lambda sums=sums: sums)
                    continue
                arriving = tile, device.start_download(sums)
                if waiting:
                    store(*waiting)
                waiting = arriving
            if waiting:
                store(*waiting)
    return out
