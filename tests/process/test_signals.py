"""Ctrl-C and SIGTERM, in a command and in Python."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import event

from gpukern.devices import CpuDevice, jit
from gpukern.jobs import choose_output
from tests.jobs.known import Known

ROOT = Path(__file__).parents[2]
# A command whose third tile never ends. Like a compiled loop, the C call lets no handler of Python's run.
ENDLESS = """
import ctypes, sys, time
from pathlib import Path
import gpukern.cli, gpukern.__main__

def main(prog_name):
    from gpukern.devices import CpuDevice
    from gpukern.jobs import choose_output
    from tests.jobs.known import Known

    def hang():
        if len(matrix.asked) == 2:
            while any(not any(done.read_bytes()) for done in Path(sys.argv[1] + ".partial").glob("*/done")):
                time.sleep(0.01)
            print("hanging", flush=True)
            mutex = ctypes.create_string_buffer(128)
            while True:
                ctypes.CDLL(None).pthread_mutex_lock(mutex)

    matrix = Known(60, width=16)
    matrix.before_tile = hang
    choose_output(sys.argv[1]).compute(matrix, [CpuDevice()])

gpukern.cli.main = main
gpukern.__main__.run()
"""


def signalled(path, number):
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # If pytest ignores it.
    with subprocess.Popen([sys.executable, "-c", restore + ENDLESS, path], stdout=subprocess.PIPE, cwd=ROOT) as job:
        try:
            assert job.stdout.readline() == b"hanging\n"
            job.send_signal(number)
            return job.wait(60)
        finally:
            job.kill()


def test_ctrl_c_ends_a_command_inside_a_loop_and_spares_the_old_file(tmp_path):
    (tmp_path / "K.tsv").write_text("old")
    assert signalled(tmp_path / "K.tsv", signal.SIGINT) == -signal.SIGINT
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_sigterm_ends_a_command_inside_a_loop_and_the_job_resumes(tmp_path):
    assert signalled(tmp_path / "K.npy", signal.SIGTERM) == -signal.SIGTERM
    assert len(os.listdir(tmp_path / "K.npy.partial")) == 1
    again = Known(60, width=16)
    assert np.array_equal(choose_output(tmp_path / "K.npy").compute(again, [CpuDevice()]), again.values)
    assert again.asked[0][1].columns.start > 0


@pytest.fixture
def ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


def test_ctrl_c_in_a_callback_of_the_compiler_is_not_lost(ctrl_c, monkeypatch, tmp_path):
    class Dying:
        def __del__(self):  # Python drops an exception here, as it does in a callback from LLVM.
            ctrl_c()

    class Interrupter(event.Listener):
        def on_start(self, started):
            dying.clear()

        def on_end(self, ended):
            pass

    monkeypatch.setattr("gpukern.devices.compile_cache._folders", lambda: [tmp_path])
    dying, double = [Dying()], jit(lambda x: 2 * x)
    with event.install_listener("numba:llvm_lock", Interrupter()), pytest.raises(KeyboardInterrupt):
        double(1)
    assert not numba.core.compiler_lock.global_compiler_lock.is_locked()
    assert double(2) == 4


def test_ctrl_c_stops_the_nested_work_of_other_threads_and_waits_for_it(ctrl_c):
    host, began, left = CpuDevice(2), threading.Event(), []

    def work(_):
        if threading.current_thread() is threading.main_thread():
            began.wait(30)
            ctrl_c()
        try:
            while threading.current_thread() is not threading.main_thread():
                host.split(lambda first, last: began.set(), 100)
        finally:
            left.append(True)

    with pytest.raises(KeyboardInterrupt):
        host.each(work, range(2))
    assert left == [True]
