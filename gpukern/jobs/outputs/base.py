"""What every destination of a matrix offers."""

import math
import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np

from gpukern.devices import CpuDevice, Device, DeviceLike, Estimate, choice, choose_devices
from gpukern.errors import LimitError
from gpukern.jobs.matrix import TiledMatrix
from gpukern.report import size_text


class Output(ABC):
    dtype: np.dtype | None = None  # If the destination settles it.

    @abstractmethod
    def check(self, shape: tuple[int, int], dtype: np.dtype, host: CpuDevice) -> None:
        """Refuse, before any work, a matrix that cannot go here."""

    def choose_devices(self, device: DeviceLike, threads: int | None, seconds: Estimate) -> list[Device]:
        """This process's devices for the job. `seconds` estimates its time on a device."""
        if device != "auto" or choice.driver_version() is None:  # Estimating takes a millisecond.
            return choose_devices(device, threads)
        cpu = CpuDevice(threads)
        return choose_devices(device, threads, seconds(cpu) * cpu.workers, seconds)

    @abstractmethod
    def compute(self, matrix: TiledMatrix, devices: list[Device]) -> Any:
        """Put the matrix here, and return what `kernel_matrix` does."""

    def where(self, devices: list[Device]) -> str:
        """What computed the matrix."""
        return ", ".join(map(repr, devices))


def describe(shape: tuple[int, int], dtype: np.dtype) -> str:
    return f"{shape[0]:,} × {shape[1]:,} {dtype} matrix"


def what_fits(shape: tuple[int, int], share: float, dtype: np.dtype | None) -> str:
    """Advice for a matrix of which there is room for only this share. `dtype` is given if it settles the size."""
    square, share = shape[0] == shape[1], max(share, 0)
    fewer = f"{int(shape[0] * math.sqrt(share)):,} records" if square else f"{int(shape[0] * share):,} rows"
    if dtype is not None and dtype.itemsize == 8 and share >= 0.5:
        return f"at most {fewer} would fit, or all of them as {dtype.name[:-2]}32"
    return f"at most {fewer} would fit"


def check_disk(target: Path, shape: tuple[int, int], dtype: np.dtype, n_bytes: int, held: int = 0) -> None:
    """Refuse a file that takes `n_bytes`, of which it already has `held`, if the disk lacks the room."""
    room = shutil.disk_usage(target.parent).free + held
    if n_bytes > room:
        advice = what_fits(shape, room / n_bytes, dtype if target.suffix == ".npy" else None)
        raise LimitError(
            f"as {target.name}, a {describe(shape, dtype)} takes at least {size_text(n_bytes)}, and the disk has "
            f"room for {size_text(room)}: {advice}. "
            + "A .zarr output is compressed; " * (target.suffix != ".zarr")
            + "nearest_neighbors and kernel_operator need no matrix"
        )
