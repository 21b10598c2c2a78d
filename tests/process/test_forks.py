"""A fork while another thread is inside gpukern."""

import multiprocessing
import sys
import threading
import time

import pytest
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

from gpukern.cached import cached_property
from gpukern.devices import CpuDevice, jit
from gpukern.report import progress

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def fork_beside(other, child):
    """`other` runs on a thread, and is given a function to call where the fork should find it."""
    inside = threading.Event()
    thread = threading.Thread(target=other, args=[lambda: (inside.set(), time.sleep(0.3))])
    thread.start()
    assert inside.wait(30)
    job = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    job.start()
    job.join(30)
    job.kill()
    thread.join()
    assert job.exitcode == 0


def test_inside_a_cached_property():
    class Lazy:
        def __init__(self, pause):
            self.pause = pause

        @cached_property
        def value(self):
            return self.pause()

    fork_beside(lambda pause: Lazy(pause).value, lambda: Lazy(int).value)


@pytest.mark.parametrize("lock", [global_compiler_lock, ffi.lib._lock, progress(1, "", "").get_lock()])
def test_inside_a_lock(lock):
    def other(pause):
        with lock:
            pause()

    def child():
        with progress(1, "", ""):
            assert jit(lambda x: x + 1)(1) == 2

    fork_beside(other, child)


def test_inside_an_import(tmp_path, monkeypatch):
    (tmp_path / "slow_library.py").write_text("import sys\nsys.pause()\nwhole = True\n")
    monkeypatch.syspath_prepend(tmp_path)

    def other(pause):
        monkeypatch.setattr(sys, "pause", pause, raising=False)
        CpuDevice(1).each(__import__, ["slow_library"])

    fork_beside(other, lambda: __import__("slow_library").whole)
    del sys.modules["slow_library"]


def test_inside_the_pool_of_threads():
    def child():
        both = threading.Barrier(2, timeout=20)
        CpuDevice(2).each(lambda _: both.wait(), range(2))

    child()
    fork_beside(lambda pause: CpuDevice(2).each(lambda _: pause(), range(2)), child)
