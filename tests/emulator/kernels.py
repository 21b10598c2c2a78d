"""CuPy's RawKernel, compiled by g++ and run by scheduler.cpp."""

import ctypes
import functools
import hashlib
import subprocess
from pathlib import Path

import numpy as np
from filelock import FileLock

from tests.emulator.storage import KernelFault
from tests.emulator.streams import current_stream

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache" / "emulator"
SHARED_BYTES = 64 * 1024  # As on compute capability 7.5, the least of any supported GPU.
FLAGS = ["-std=c++17", "-O1", "-shared", "-fPIC", "-fno-strict-aliasing", "-fwrapv", "-U_FORTIFY_SOURCE"]
FLAGS += ["-ffp-contract=off", "-fno-gnu-unique", "-fno-extern-tls-init"]

launched = set()  # The names of the CUDA kernels that have run.


def _library(text, mode=ctypes.RTLD_LOCAL):
    """PyDLL holds the GIL, which keeps launches from different threads apart."""
    CACHE.mkdir(parents=True, exist_ok=True)
    path = CACHE / f"{hashlib.sha256(repr((text, FLAGS)).encode()).hexdigest()[:24]}.so"
    with FileLock(f"{path}.lock"):
        if not path.exists():
            command = ["g++", *FLAGS, "-x", "c++", "-", "-o", f"{path}.partial"]
            built = subprocess.run(command, input=text, text=True, capture_output=True)
            assert built.returncode == 0, built.stderr
            Path(f"{path}.partial").replace(path)
    return ctypes.PyDLL(str(path), mode)


@functools.cache
def _launcher():
    launch = _library((HERE / "scheduler.cpp").read_text(), ctypes.RTLD_GLOBAL).launch
    launch.restype = ctypes.c_char_p
    return launch


class RawKernel:
    shared_size_bytes = 0

    def __init__(self, code, name, options=()):
        self.name = name
        self.max_dynamic_shared_size_bytes = 48 * 1024
        self.launch = _launcher()
        self.library = _library(f"""{(HERE / "cuda.h").read_text().replace("#pragma once", "")}
            {code}
            extern "C" void entry(void** arguments) {{ emulator::call({name}, arguments); }}
            extern "C" int parameter_size(int index) {{ return emulator::parameter_size({name}, index); }}
        """)

    def __call__(self, grid, block, args, shared_mem=0):
        (threads,) = block
        assert 0 < threads <= 1024 and 0 < grid[0] < 2**31 and all(0 < n < 2**16 for n in grid[1:])
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= SHARED_BYTES
        values = [np.array(argument) for argument in args]
        assert [v.nbytes for v in values] + [0] == list(map(self.library.parameter_size, range(len(args) + 1)))
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        shape = (ctypes.c_uint * 3)(*(*grid, 1, 1)[:3])
        launched.add(self.name)
        current_stream().start_work()
        if failure := self.launch(self.library.entry, pointers, shape, threads, shared_mem):
            raise KernelFault(f"{self.name}: {failure.decode()}")
