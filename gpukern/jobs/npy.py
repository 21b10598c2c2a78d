"""A matrix as a .npy file."""

import numpy as np

from gpukern.devices import CpuDevice, Device
from gpukern.files import FilePath, replacing
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.memory import GivenArray
from gpukern.jobs.output import Output


class NpyFile(Output):
    def __init__(self, path: FilePath) -> None:
        self.path = path

    def check(self, shape: tuple[int, int], dtype: np.dtype, host: CpuDevice) -> None:
        pass

    def compute(self, matrix: TiledMatrix, devices: list[Device]) -> np.ndarray:
        with replacing(self.path) as temporary:
            array = np.lib.format.open_memmap(temporary, "w+", matrix.dtype, matrix.shape)
            GivenArray(array).compute(matrix, devices)
        return np.load(self.path, mmap_mode="r")
