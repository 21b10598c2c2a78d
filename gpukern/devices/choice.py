"""Turning `device=` into devices, and saying what to do about a GPU that cannot be used."""

import ctypes
import importlib
import re
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

from gpukern.devices.cuda import CudaDevice
from gpukern.devices.device import CpuDevice, Device
from gpukern.errors import DeviceError, InputError, warn
from gpukern.report import size_text

DeviceLike: TypeAlias = str | Device | list[Device]
Estimate: TypeAlias = Callable[[Device], float]

# These two are allowances, not measurements.
_GPU_START_SECONDS = 1.0  # Importing CuPy and making a context.
_GPU_JOB_SECONDS = 0.005  # The launches and copies of a small job.
_OLDEST_CAPABILITY = (7, 5)
_LEAST_FREE_BYTES = 256 << 20  # With less, auto takes a GPU to be full.


def driver_version() -> int | None:
    """The newest major version of CUDA that the NVIDIA driver supports; None without a driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


def import_cupy() -> Any:
    return importlib.import_module("cupy")


def count_gpus() -> int:
    """How many GPUs are visible; an error that names the fix if CUDA cannot be used."""
    driver = driver_version()
    if driver is None:
        raise DeviceError("no NVIDIA driver was found; install one (in Docker, run with --gpus all)")
    if driver < 12:
        raise DeviceError(f"the NVIDIA driver supports only CUDA {driver}; update it to one for CUDA 12 or 13")
    install = f"install gpukern with its cuda{min(driver, 13)} extra, as in pip install '.[cuda{min(driver, 13)}]'"
    try:
        cupy = import_cupy()
    except ImportError as error:
        raise DeviceError(f"CuPy cannot be imported ({str(error).strip()}); {install}") from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        cupy.cuda.nvrtc.getVersion()
    except Exception as error:  # CuPy's libraries each raise their own class.
        fix = install
        if "NoDevice" in str(error):
            fix = "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        elif "Initialization" in str(error):
            fix = "CUDA cannot be used after a fork: start processes with the spawn method"
        raise DeviceError(f"CUDA does not start ({error}); {fix}") from error
    return count


def open_gpu(index: int, host: CpuDevice) -> Device:
    """A GPU on which this process can run; an error that says why if it cannot."""
    if index >= (count := count_gpus()):
        raise DeviceError(f"there is no cuda:{index}: the visible GPUs are numbered 0 to {count - 1}")
    try:
        gpu = CudaDevice(import_cupy(), index, host)
        gpu.free_memory()  # The first call that needs the GPU itself.
    except (RuntimeError, MemoryError) as error:  # The bases of CuPy's errors.
        raise DeviceError(
            f"cuda:{index} is busy, full or kept for another process ({error}); "
            "see what uses it with nvidia-smi, or choose another with CUDA_VISIBLE_DEVICES"
        ) from error
    if gpu.capability < _OLDEST_CAPABILITY:
        raise DeviceError(f"{gpu} is older than compute capability 7.5; use another GPU, or the CPU")
    return gpu


def _quickest(cpu: CpuDevice, seconds: float, gpu_seconds: Estimate | None) -> Device:
    """The first GPU if it would beat the CPU's `seconds`, and otherwise the CPU."""
    overhead = _GPU_JOB_SECONDS if "cupy" in sys.modules else _GPU_START_SECONDS
    if seconds < overhead or driver_version() is None:
        return cpu
    try:
        gpu = open_gpu(0, cpu)
        if (free := gpu.free_memory()) < _LEAST_FREE_BYTES:
            raise DeviceError(f"{gpu} is full, with {size_text(free)} free; see what uses it with nvidia-smi")
    except DeviceError as error:
        warn(f"running on the CPU, because {error}")
        return cpu
    return cpu if gpu_seconds and gpu_seconds(gpu) + _GPU_JOB_SECONDS > seconds else gpu


def choose_devices(
    device: DeviceLike, threads: int | None = None, cpu_seconds: float = 0.0, gpu_seconds: Estimate | None = None
) -> list[Device]:
    """The devices that `device` names.

    For auto, `cpu_seconds` is the job's time on one thread, and `gpu_seconds` gives its time on a GPU, with the
    host's share. Without it, any job that is worth starting a GPU for is taken to be quicker there.
    """
    if not isinstance(device, str):
        devices = device if isinstance(device, list) else [device]
        if devices and all(isinstance(item, Device) for item in devices):
            return devices
    cpu = CpuDevice(threads)
    if device == "cpu":
        return [cpu]
    if device == "auto":
        return [_quickest(cpu, cpu_seconds / cpu.workers, gpu_seconds)]
    match = re.fullmatch(r"cuda(?::(all|\d+(?:,\d+)*))?", str(device))
    if match is None:
        raise InputError(f"the device must be auto, cpu, cuda, cuda:N, cuda:N,M or cuda:all, not {device!r}")
    indices = range(count_gpus()) if match[1] == "all" else dict.fromkeys(map(int, (match[1] or "0").split(",")))
    return [open_gpu(index, cpu) for index in indices]


def choose_device(
    device: DeviceLike, threads: int | None = None, cpu_seconds: float = 0.0, gpu_seconds: Estimate | None = None
) -> Device:
    """As `choose_devices`, for a job that runs on one device."""
    first, *others = choose_devices(device, threads, cpu_seconds, gpu_seconds)
    if others:
        warn(f"this job runs on one device, and takes {first.name}")
    return first
