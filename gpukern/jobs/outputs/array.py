"""Computing a matrix into an array."""

import math

import numpy as np

from gpukern.devices import Array, CpuDevice, Device, DeviceLike, Estimate, choose_device
from gpukern.errors import InputError, LimitError
from gpukern.jobs.grid import Grid
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.outputs.base import Output, describe, what_fits
from gpukern.jobs.tiles import Tile
from gpukern.jobs.worker import Worker, share, shares, working
from gpukern.report import size_text

_COPIED_VALUES = 1 << 24
_SURELY_FITS = 1 << 26  # Asking how much memory is free takes as long as a small matrix does.


class NewArray(Output):
    def check(self, shape: tuple[int, int], dtype: np.dtype, host: CpuDevice) -> None:
        needed = math.prod(shape) * dtype.itemsize
        if needed > _SURELY_FITS and needed > (free := host.free_memory()):
            raise LimitError(
                f"a {describe(shape, dtype)} takes {size_text(needed)}, and {size_text(free)} of memory is free: "
                f"{what_fits(shape, free / needed, dtype)}. Write it to a .npy or .zarr path, or use "
                "nearest_neighbors or kernel_operator"
            )

    def compute(self, matrix: TiledMatrix, devices: list[Device]) -> np.ndarray:
        return GivenArray(np.empty(matrix.shape, matrix.dtype)).compute(matrix, devices)


class GivenArray(Output):
    """A NumPy or CuPy array of any layout."""

    def __init__(self, array: Array) -> None:
        self.array, self.dtype = array, array.dtype
        self.device = None if isinstance(array, np.ndarray) else f"cuda:{array.device.id}"

    def check(self, shape: tuple[int, int], dtype: np.dtype, host: CpuDevice) -> None:
        if self.array.shape != shape:
            raise InputError(f"out has the shape {self.array.shape}, but the matrix is {shape}")
        if self.dtype != dtype:
            raise InputError(f"out holds {self.dtype}, but dtype is {dtype}")
        if self.device is None and not self.array.flags.writeable:
            raise InputError("out is read-only")
        if any(stride == 0 and length > 1 for stride, length in zip(self.array.strides, shape, strict=True)):
            raise InputError("out is a broadcast view, whose elements share memory")

    def choose_devices(self, device: DeviceLike, threads: int | None, seconds: Estimate) -> list[Device]:
        return super().choose_devices(self.device if self.device and device == "auto" else device, threads, seconds)

    def compute(self, matrix: TiledMatrix, devices: list[Device]) -> Array:
        array = self.array if self.device else np.asarray(self.array)  # Numba takes no subclasses.
        if matrix.symmetric and not _has_rows(array):
            array = array.T
        home = next((device for device in (devices[0].host, *devices) if device.owns(array)), None)
        direct = _has_rows(array) and (self.device is None or devices == [home])
        whole = Tile.whole(matrix.shape)
        with working(matrix, devices, whole.lower_size if direct and matrix.symmetric else whole.size) as workers:
            if direct:
                fill_arrays(workers, whole, array, array if matrix.symmetric else None)
            else:
                _copy_blocks(workers, array, home or choose_device(str(self.device)))
        return self.array


def _has_rows(array: Array) -> bool:
    """Whether operations can write to it."""
    aligned = not isinstance(array, np.ndarray) or array.flags.aligned
    return aligned and array.strides[1] == array.itemsize and array.strides[0] > 0


def fill_arrays(workers: list[Worker], part: Tile, straight: Array | None, mirrored: Array | None) -> None:
    """`Worker.fill`, shared among workers. If both arrays are given, the part is all of a symmetric matrix."""

    def fill(worker: Worker, place: Tile) -> None:
        with worker.device.active():
            own = None if straight is None else straight[place.rows, place.columns]
            mirror = None if mirrored is None else mirrored[place.columns, place.rows]
        worker.fill(place.moved_into(part), own, mirror)

    share(workers, shares(workers, Grid(part.shape, straight is not None and mirrored is not None)), fill)


def _copy_blocks(workers: list[Worker], array: Array, home: Device) -> None:
    """Fill an array that the workers cannot write to themselves."""

    def fill(worker: Worker, block: Tile) -> None:
        values = np.empty(block.shape, array.dtype)
        worker.fill(block, values)
        with home.active():
            array[tuple(block)] = home.upload(values)

    grid, strips = Grid(array.shape, lower=False), (workers[0].strip_axis, workers[0].strip_width)
    share(workers, grid.blocks(grid.needed(), *strips, len(workers), _COPIED_VALUES), fill)
