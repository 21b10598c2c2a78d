"""Streams whose copies happen as late as they may, so that reading early or reusing a buffer shows.

CUDA kernels run at once, on each GPU's main stream. But another stream sees their results only after it has waited
for an event that follows them, or the host has.
"""

import ctypes
import threading
import weakref
from collections import deque

import numpy as np

from tests.emulator.storage import RUBBISH, KernelFault, Pinned, allocation_of, current

_streams = weakref.WeakSet()
_lock = threading.RLock()


class Event:
    def __init__(self, stream):
        self.stream, self.place = stream, stream.queued

    @property
    def done(self):
        return self.stream.waited >= self.place

    def synchronize(self):
        self.stream.run_until(self.place)
        self.stream.waited = max(self.stream.waited, self.place)


class Stream:
    def __init__(self, non_blocking=False, index=None):
        self.index = current.index if index is None else index
        self.copies = deque()
        self.queued = self.waited = 0  # Places in this stream: its end, and how far the host has waited.
        self.followed = 0  # The place in the main stream that this one has waited for.
        self.last_work = threading.local()  # The place of each host thread's last work.
        _streams.add(self)

    def record(self):
        return Event(self)

    def wait_event(self, event):
        event.stream.run_until(event.place)
        self.followed = event.place

    def synchronize(self):
        Event(self).synchronize()

    def run_until(self, place):
        with _lock:
            while self.copies and self.copies[0][0] <= place:
                self.copies.popleft()[1]()

    def _queue(self, copy):
        with _lock:
            self.last_work.place = self.queued = self.queued + 1
            self.copies.append((self.queued, copy))

    def start_work(self):
        """Make way for a CUDA kernel or a library call."""
        self._queue(lambda: None)
        self.run_until(self.queued)

    def upload(self, source, target):
        if not isinstance(allocation_of(source), Pinned):  # The driver has the host wait.
            self.synchronize()
            np.copyto(target, source)
            return
        reading, writing = _while_allocated(source), _while_allocated(target)

        def copy():
            if (address := reading()) is None:
                raise KernelFault("pinned memory was dropped before its upload had ended")
            if place := writing():
                ctypes.memmove(place, address, n_bytes)

        n_bytes = source.nbytes
        self._queue(copy)

    def download(self, source, target, blocking):
        maker = main[self.index]
        early = self is not maker and max(self.followed, maker.waited) < getattr(maker.last_work, "place", 0)
        if blocking or not isinstance(allocation_of(target), Pinned):
            self.synchronize()
            np.copyto(target, source)
            return
        assert source.flags.c_contiguous
        reading, writing, n_bytes = _while_allocated(source), _while_allocated(target), source.nbytes

        def copy():
            if not (reading() and writing()):
                raise KernelFault("an array was dropped before its download had ended")
            ctypes.memset(writing(), RUBBISH, n_bytes) if early else ctypes.memmove(writing(), reading(), n_bytes)

        self._queue(copy)


def _while_allocated(array):
    """A function that gives the array's address, or None once it is freed. Like a GPU, it keeps nothing alive."""
    allocation, address = weakref.ref(allocation_of(array)), array.ctypes.data
    return lambda: None if allocation() is None else address


main = [Stream(index=index) for index in (0, 1)]


def current_stream():
    return main[current.index]


def synchronize(index):
    for stream in list(_streams):
        if stream.index == index:
            stream.synchronize()
