"""A stand-in for CuPy on an H100 that does no work, and a ledger of what the host does around it.

Its arrays have shapes and addresses, but nothing is written to them, so a 40 GB result costs nothing and every
value that the host reads back is 0.
"""

import contextlib
import functools
import mmap
import time
from collections import Counter
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

_MEMORY = 79 << 30
_MAP_NORESERVE = 0x4000  # Linux's.
_H100 = {"name": b"hollow H100", "major": 9, "minor": 0, "multiProcessorCount": 132, "sharedMemPerBlockOptin": 232_448}


class Ledger:
    """Seconds of processor time. The GPU counts as busy from a launch until the host has waited for it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.serial = self.parallel = self.serial_alone = self.parallel_alone = self.shared_out = 0.0
        self.uploaded = self.waits = self.waited_for = 0
        self.mappings: list[mmap.mmap] = []  # Unmapping is the stand-in's own work, so it waits for the next reset.
        self.launches: Counter[str] = Counter()
        self.threads, self._since = 1, time.process_time()

    def tick(self) -> None:
        spent, self._since = time.process_time() - self._since, time.process_time()
        alone = self.waited_for == self.launches.total()
        if self.threads == 1:
            self.serial += spent
            self.serial_alone += alone * spent
        elif self.threads:
            self.parallel += spent
            self.shared_out += spent / self.threads
            self.parallel_alone += alone * spent / self.threads

    @contextlib.contextmanager
    def shared_by(self, threads: int) -> Iterator[None]:
        """Time that this many threads would share evenly. With none, it is the stand-in's own, and is not counted."""
        self.tick()
        before, self.threads = self.threads, threads and max(threads, self.threads)
        try:
            yield
        finally:
            self.tick()
            self.threads = before

    def launch(self, name: str) -> None:
        self.tick()
        self.launches[name] += 1

    def wait(self, launches: int | None = None) -> None:
        self.tick()
        self.waits += 1
        self.waited_for = self.launches.total() if launches is None else max(launches, self.waited_for)


ledger = Ledger()


def empty(shape: Any, dtype: Any = float) -> "ndarray":
    with ledger.shared_by(0):
        form = np.broadcast_to(np.empty((), dtype), shape)
        pages = mmap.mmap(-1, form.nbytes + 1, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
        ledger.mappings.append(pages)
        return ndarray(np.ndarray(form.shape, dtype, pages))


def _call(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """One of CuPy's own functions. NumPy runs it only if there is no shorter way to its result's shape."""
    name, first = function.__name__, arguments[0]
    plain = functools.partial(_nested, lambda value: value.values if isinstance(value, ndarray) else value)
    with ledger.shared_by(0):
        if name in ("asarray", "ascontiguousarray") and first.flags.c_contiguous:
            return first
        if name in ("__setitem__", "fill") or options.get("out"):
            result = first
        elif name in ("zeros", "ones"):
            result = empty(*arguments, **options)
        elif name in ("asarray", "ascontiguousarray", "copy", "tril", "cumsum", "astype") and first.ndim > 1:
            result = empty(first.shape, arguments[1] if name == "astype" else options.get("dtype", first.dtype))
        else:
            result = function(*plain(arguments), **{key: plain(value) for key, value in options.items()})
            if (
                isinstance(first, ndarray)
                and isinstance(result, np.ndarray)
                and np.may_share_memory(result, first.values)
            ):
                return ndarray(result)
            result = _nested(lambda value: ndarray(np.asarray(value)), result)
    ledger.launch("CuPy's own")
    return result


def _nested(change: Callable[[Any], Any], value: Any) -> Any:
    return type(value)(_nested(change, item) for item in value) if isinstance(value, tuple | list) else change(value)


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    device = SimpleNamespace(id=0)
    __cuda_array_interface__ = None

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.data = values, SimpleNamespace(ptr=values.ctypes.data)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.values, name)
        if isinstance(found, np.ndarray):
            return ndarray(found)
        return functools.partial(_call, getattr(np.ndarray, name), self) if callable(found) else found

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, **options: Any) -> Any:
        return _call(ufunc if method == "__call__" else getattr(ufunc, method), *arguments, **options)

    def __getitem__(self, key: Any) -> Any:
        return _call(np.ndarray.__getitem__, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _call(np.ndarray.__setitem__, self, key, value)

    def __len__(self) -> int:
        return len(self.values)

    def __int__(self) -> int:
        return int(self.get())

    def __bool__(self) -> bool:
        return bool(self.get())

    def get(self, stream: Any = None, out: np.ndarray | None = None, blocking: bool = True) -> np.ndarray:
        if blocking:
            ledger.wait()
        if out is not None:
            return out
        with ledger.shared_by(0):  # A first read of its pages is the stand-in's own work, and the copy is the host's.
            self.values.any()
        return self.values.copy()

    def set(self, array: np.ndarray) -> None:
        ledger.uploaded += array.nbytes


class _Stream:
    def __init__(self, non_blocking: bool = False) -> None:
        self.copies_only = non_blocking

    def wait_event(self, event: Any) -> None:
        pass

    def record(self) -> Any:
        """An upload is taken to have ended by the time that its buffer is wanted again."""
        wait = functools.partial(ledger.wait, ledger.launches.total()) if self.copies_only else lambda: None
        return SimpleNamespace(done=True, synchronize=functools.cache(wait))


class _Device(contextlib.nullcontext):
    def synchronize(self) -> None:
        ledger.wait()


class RawKernel:
    shared_size_bytes = 0

    def __init__(self, code: str, name: str, options: Any) -> None:
        self.name = name

    def __call__(self, *launch: Any, shared_mem: int) -> None:
        ledger.launch(self.name)


@functools.cache
def _pinned(bits: int) -> np.ndarray:
    """As from a pool that has been used before."""
    return np.ones(1 << bits, np.uint8)


def get_default_memory_pool() -> Any:
    return SimpleNamespace(free_bytes=lambda: 0, get_limit=lambda: 0)


def __getattr__(name: str) -> Any:
    found = getattr(np, name)
    return functools.partial(_call, found) if callable(found) and not isinstance(found, type) else found


cuda = SimpleNamespace(
    Device=_Device,
    Stream=_Stream,
    get_current_stream=_Stream,
    alloc_pinned_memory=lambda n_bytes: _pinned(n_bytes.bit_length()),
    get_cublas_handle=lambda: 0,
    cublas=SimpleNamespace(
        **dict.fromkeys(["CUBLAS_OP_N", "CUBLAS_OP_T", "CUBLAS_COMPUTE_32I", "CUBLAS_GEMM_DEFAULT"]),
        CUBLAS_POINTER_MODE_HOST=None,
        setPointerMode=lambda handle, mode: None,
        gemmEx=lambda *arguments: ledger.launch("int8_product"),
    ),
    runtime=SimpleNamespace(getDeviceProperties=lambda index: _H100, memGetInfo=lambda: (_MEMORY, _MEMORY)),
)
