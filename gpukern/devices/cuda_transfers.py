"""Copies between the host and the current GPU that the host does not wait for.

They go through pinned memory, which CuPy pools and reuses as soon as it is dropped. So each buffer is held until
its copy has ended. Where the system refuses to pin memory, the copy is a plain one, and the host waits.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.devices.device import Array, CpuDevice
from gpukern.devices.operation import ceil_div

PART_BYTES = 16 << 20  # Of one pinned buffer. CuPy would round any other size up to a power of two.
STAGING_BYTES = 256 << 20  # For each GPU. An upload waits only when this much is queued before it.
_THREAD_BYTES = 1 << 20  # The least that is worth a thread.


def _pinned(cupy: Any, n_bytes: int) -> np.ndarray | None:
    try:
        return np.frombuffer(cupy.cuda.alloc_pinned_memory(n_bytes), np.uint8, n_bytes)
    except cupy.cuda.runtime.CUDARuntimeError:
        return None


class _Staging:
    """The pinned buffers that one GPU has yet to read, oldest first."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._queued: deque[tuple[Any, np.ndarray]] = deque()
        self._n_bytes = 0

    def make_room(self, n_bytes: int) -> None:
        while self._queued and (self._n_bytes + n_bytes > STAGING_BYTES or self._queued[0][0].done):
            self._queued[0][0].synchronize()
            self._n_bytes -= self._queued.popleft()[1].nbytes

    def hold(self, buffer: np.ndarray, copied: Any) -> None:
        self._queued.append((copied, buffer))
        self._n_bytes += buffer.nbytes


# By CuPy's module and the GPU's index, because a copy may outlive the Device that started it.
_staging: defaultdict[tuple[Any, int], _Staging] = defaultdict(_Staging)


def _copy(first: int, last: int, source: np.ndarray, target: np.ndarray) -> None:
    part = slice(first * _THREAD_BYTES, last * _THREAD_BYTES)
    target[part] = source[part]


def upload(cupy: Any, array: np.ndarray, host: CpuDevice) -> Array:
    """A copy of `array` that is ready for whatever is queued after it on the current stream."""
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    uploaded = cupy.empty(array.shape, array.dtype)
    if not array.size:
        return uploaded
    source, target = array.reshape(-1).view(np.uint8), uploaded.reshape(-1).view(np.uint8)
    staging, stream = _staging[cupy, uploaded.device.id], cupy.cuda.get_current_stream()
    for start in range(0, len(source), PART_BYTES):
        part, place = source[start : start + PART_BYTES], target[start : start + PART_BYTES]
        with staging.lock:
            staging.make_room(len(part))
            buffer = _pinned(cupy, len(part))
            if buffer is None:
                place.set(part)
                continue
            if len(part) <= _THREAD_BYTES:
                buffer[:] = part
            else:
                host.split(_copy, ceil_div(len(part), _THREAD_BYTES), part, buffer)
            place.set(buffer)
            staging.hold(buffer, stream.record())
    return uploaded


class _Download:
    """A copy on its way to the host. Calling it waits for the copy."""

    def __init__(self, cupy: Any, source: Array, target: np.ndarray, stream: Any) -> None:
        self._source, self._target = source, target
        self._copied = stream  # Until the copy has an event of its own.
        stream.wait_event(cupy.cuda.get_current_stream().record())
        source.get(stream=stream, out=target, blocking=False)
        self._copied = stream.record()

    def __call__(self) -> np.ndarray:
        self._copied.synchronize()
        self._source = None
        return self._target

    def __del__(self) -> None:
        """A copy that is dropped, as on Ctrl-C, must still end before its arrays return to their pools."""
        if self._source is not None:
            self()


def start_download(cupy: Any, array: Array, stream: Any) -> Callable[[], np.ndarray]:
    """Copy `array` on `stream`, once the current stream has made it. The returned function waits for the copy."""
    buffer = _pinned(cupy, array.nbytes) if array.size else None
    if buffer is None:
        copy = array.get()
        return lambda: copy
    return _Download(cupy, cupy.ascontiguousarray(array), buffer.view(array.dtype).reshape(array.shape), stream)
