"""What every destination of a matrix offers."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gpukern.devices import CpuDevice, Device
from gpukern.jobs.matrix import TiledMatrix


class Output(ABC):
    dtype: np.dtype | None = None  # If the destination settles it,
    device: str | None = None  # and the device that "auto" then means.

    @abstractmethod
    def check(self, shape: tuple[int, int], dtype: np.dtype, host: CpuDevice) -> None:
        """Refuse, before any work, a matrix that cannot go here."""

    @abstractmethod
    def compute(self, matrix: TiledMatrix, devices: list[Device]) -> Any:
        """Put the matrix here, and return what `kernel_matrix` does."""


def describe(shape: tuple[int, int], dtype: np.dtype) -> str:
    return f"{shape[0]:,} × {shape[1]:,} {dtype} matrix"
