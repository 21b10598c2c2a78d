"""A CUDA emulator: the real launcher and the shipped .cu files, on a stand-in for CuPy.

It checks every array index, alignment, argument type and size, finds deadlocks, and runs threads in a random
order. It says nothing about speed.
"""

from gpukern.devices import CpuDevice, CudaDevice, choice
from tests.emulator import cupy


def emulated_gpu(index=0):
    return CudaDevice(cupy, index, CpuDevice())


def install(set_attribute=setattr):
    """Make "cuda", "cuda:1" and "cuda:all" mean the emulated GPUs."""
    set_attribute(choice, "import_cupy", lambda: cupy)
    set_attribute(choice, "driver_version", lambda: 13)
