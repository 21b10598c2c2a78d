import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpukern as gk
from gpukern.devices import CpuDevice, choice, choose_device, choose_devices
from tests.emulator import cupy
from tests.emulator.storage import CUDARuntimeError, current, memory


def names(*arguments, **options):
    return [device.name for device in choose_devices(*arguments, **options)]


def test_names(emulated_cuda):
    assert [names(name) for name in ("cpu", "cuda", "cuda:1")] == [["cpu"], ["cuda:0"], ["cuda:1"]]
    assert names("cuda:all") == names("cuda:0,1,0") == ["cuda:0", "cuda:1"]
    assert choose_device("cpu", threads=3).workers == 3
    for name, message in ("gpu", "must be auto, cpu"), ("cuda:2", "numbered 0 to 1"), (None, "must be auto"):
        with pytest.raises(gk.GpukernError, match=message):
            choose_device(name)


def test_auto_takes_the_device_that_finishes_sooner(emulated_cuda):
    assert names("auto", cpu_seconds=0.001) == ["cpu"]
    assert names("auto", threads=2, cpu_seconds=60) == ["cuda:0"]
    assert names("auto", threads=2, cpu_seconds=60, gpu_seconds=lambda gpu: 29) == ["cuda:0"]
    assert names("auto", threads=2, cpu_seconds=60, gpu_seconds=lambda gpu: 31) == ["cpu"]


def fail(error):
    def call(*arguments):
        raise error

    return call


@pytest.mark.parametrize(
    ("owner", "name", "replacement", "fix"),
    [
        (choice, "driver_version", lambda: 11, "update it"),
        (choice, "import_cupy", fail(ImportError("No module named 'cupy'")), r"\[cuda13\]"),
        (cupy.cuda.runtime, "getDeviceCount", fail(RuntimeError("cudaErrorNoDevice")), "CUDA_VISIBLE_DEVICES"),
        (cupy.cuda.nvrtc, "getVersion", fail(RuntimeError("no libnvrtc")), r"\[cuda13\]"),
        (cupy.cuda.runtime, "memGetInfo", fail(CUDARuntimeError("cudaErrorMemoryAllocation")), "full.*MemoryAlloc"),
        (cupy.cuda.Device, "__enter__", fail(CUDARuntimeError("cudaErrorDevicesUnavailable")), "busy.*Unavailable"),
        (cupy.cuda.runtime, "getDeviceProperties", fail(CUDARuntimeError("cudaErrorUnknown")), "nvidia-smi"),
    ],
)
def test_an_unusable_gpu_comes_with_its_fix(emulated_cuda, monkeypatch, cli, owner, name, replacement, fix):
    monkeypatch.setattr(owner, name, replacement)
    with pytest.raises(gk.DeviceError, match=fix):
        choose_device("cuda")
    with pytest.warns(gk.GpukernWarning, match=fix):
        assert names("auto", threads=2, cpu_seconds=60) == ["cpu"]


def test_auto_leaves_a_full_gpu_alone(emulated_cuda, monkeypatch):
    monkeypatch.setattr(memory, "capacity", memory.used[0] + 5_000_000)
    with pytest.warns(gk.GpukernWarning, match=r"on the CPU, because cuda:0 .* is full, with 5\.\d+MB free"):
        assert names("auto", threads=2, cpu_seconds=60) == ["cpu"]
    assert names("cuda") == ["cuda:0"]


def test_a_busy_gpu_does_not_hide_the_others(emulated_cuda, monkeypatch, cli):
    free, busy = cupy.cuda.runtime.memGetInfo, fail(CUDARuntimeError("cudaErrorDevicesUnavailable"))
    monkeypatch.setattr(cupy.cuda.runtime, "memGetInfo", lambda: free() if current.index else busy())
    _, first, second = cli("devices").stdout.splitlines()
    assert first.startswith("cuda:0  not available: cuda:0 is busy")
    assert second.startswith("cuda:1") and second.endswith("ok")


def test_the_devices_command_checks_each_device(emulated_cuda, monkeypatch, cli):
    result = cli("devices")
    assert [(line.split()[0], line.split()[-1]) for line in result.stdout.splitlines()] == [
        (name, "ok") for name in ("cpu", "cuda:0", "cuda:1")
    ]
    monkeypatch.setattr(cupy.RawKernel, "__call__", lambda *arguments, **options: None)
    result = cli("devices")
    assert (result.exit_code, result.stdout.count("FAILED")) == (1, 2)
    monkeypatch.setattr(choice, "driver_version", lambda: None)
    result = cli("devices")
    assert result.exit_code == 0
    assert "no NVIDIA driver" in result.stdout


def test_an_error_in_any_thread_reaches_the_caller():
    meeting = threading.Barrier(2)

    def work(task):
        meeting.wait()
        if threading.current_thread() is not threading.main_thread():
            raise KeyError(task)

    with pytest.raises(KeyError):
        CpuDevice(2).each(work, range(2))


def matrix():
    return gk.kernel_matrix(["ACGTAC", "CGTACG"] * 40, kernel=gk.Mismatch(5, 1), device="cpu", threads=3).tolist()


def test_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: matrix(), range(8))) == [matrix()] * 8


@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork():
    expected = matrix()
    if not (child := os.fork()):
        try:
            os._exit(int(matrix() != expected))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
