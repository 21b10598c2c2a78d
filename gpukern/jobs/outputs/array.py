"""Computing a matrix into an array."""

import math

import numpy as np

from gpukern.checks import check_room
from gpukern.devices import Array, CpuDevice, Device, DeviceLike, Estimate, choose_device
from gpukern.errors import InputError
from gpukern.jobs.grid import Grid
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.outputs.base import Output, describe, what_fits
from gpukern.jobs.storing import ArrayWriter
from gpukern.jobs.team import Team
from gpukern.jobs.tiles import Tile
from gpukern.jobs.worker import Worker

_COPIED_VALUES = 1 << 24  # In a block that is made on the host, and then copied to an array.


def fill_array(array: Array, matrix: TiledMatrix, devices: list[Device]) -> Array:
    """Compute a matrix into an array with contiguous rows, which is on the host or on the only device."""
    with Team(matrix, devices) as team:
        team.scan(matrix.whole, ArrayWriter(matrix.whole, array, array if matrix.symmetric else None))
    return array


class NewArray(Output):
    def check(self, shape: tuple[int, int], dtype: np.dtype, host: CpuDevice) -> None:
        needed = math.prod(shape) * dtype.itemsize
        others = "Write it to a .npy or .zarr path, or use nearest_neighbors or kernel_operator"
        check_room(
            host,
            needed,
            f"a {describe(shape, dtype)}",
            lambda free: f"{what_fits(shape, free / needed, dtype)}. {others}",
        )

    def compute(self, matrix: TiledMatrix, devices: list[Device]) -> np.ndarray:
        return fill_array(np.empty(matrix.shape, matrix.dtype), matrix, devices)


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
        if _has_rows(array) and (self.device is None or devices == [home]):
            fill_array(array, matrix, devices)
        else:
            _copy_blocks(array, home or choose_device(str(self.device)), matrix, devices)
        return self.array


def _has_rows(array: Array) -> bool:
    """Whether operations can write to it."""
    aligned = not isinstance(array, np.ndarray) or array.flags.aligned
    return aligned and array.strides[1] == array.itemsize and array.strides[0] > 0


def _copy_blocks(array: Array, home: Device, matrix: TiledMatrix, devices: list[Device]) -> None:
    """Fill an array on the device `home` that the workers cannot write to themselves."""

    def fill(worker: Worker, block: Tile) -> None:
        values = np.empty(block.shape, array.dtype)
        worker.scan(block, ArrayWriter(block, values))
        with home.active():
            array[tuple(block)] = home.upload(values)

    grid = Grid(array.shape, lower=False)
    with Team(matrix, devices, array.size) as team:
        team.share(grid.blocks(grid.needed(), team.workers[0].strips, len(devices), _COPIED_VALUES), fill)
