import numpy as np
import pytest

from gpukern.devices import CpuDevice, cuda_transfers
from tests.emulator import emulated_gpu, streams
from tests.emulator.storage import memory

VALUES = np.arange(3000).reshape(100, 30)


@pytest.fixture(autouse=True)
def small_staging(monkeypatch):
    for name, value in ("PART_BYTES", 2048), ("STAGING_BYTES", 8192), ("_THREAD_BYTES", 300):
        monkeypatch.setattr(cuda_transfers, name, value)


@pytest.mark.parametrize("array", [VALUES, VALUES.T, VALUES[::2, 3], VALUES[:0], VALUES > 9, VALUES.astype(">f4")])
def test_an_array_comes_back_as_it_went(device, array):
    there = device.upload(array)
    assert there.flags.c_contiguous
    np.testing.assert_array_equal(device.start_download(there)(), array)
    np.testing.assert_array_equal(device.download(device.upload(there)), array)


def test_an_upload_waits_only_when_the_staging_is_full(monkeypatch):
    gpu, stream = emulated_gpu(), streams.main[0]
    gpu.host = CpuDevice(1)  # Another thread might let go of a buffer a moment late.
    gpu.synchronize()
    gpu.upload(VALUES[0])  # This drops the buffers of earlier tests.
    doubled, waited = gpu.upload(VALUES[0]) * 2, stream.waited
    gpu.upload(VALUES[:30])
    assert stream.waited == waited
    monkeypatch.setattr(memory, "pinned_capacity", memory.pinned + 8192)
    there = gpu.upload(VALUES)
    assert stream.waited > waited
    assert len(stream.copies) == 4  # None was a plain copy, as a refusal would have made it.
    np.testing.assert_array_equal(gpu.download(there + doubled), VALUES + 2 * VALUES[0])


def test_without_pinned_memory(monkeypatch):
    monkeypatch.setattr(memory, "pinned_capacity", 0)
    gpu = emulated_gpu()
    np.testing.assert_array_equal(gpu.start_download(gpu.upload(VALUES)[:, 5:] + 1)(), VALUES[:, 5:] + 1)


def test_a_download_follows_the_work_that_makes_its_array(monkeypatch):
    gpu = emulated_gpu()
    np.testing.assert_array_equal(gpu.start_download(gpu.upload(VALUES) + 1)(), VALUES + 1)
    monkeypatch.setattr(streams.Stream, "wait_event", lambda stream, event: None)
    assert (gpu.start_download(gpu.upload(VALUES) + 1)() != VALUES + 1).all()


def interrupt(*arguments):
    raise KeyboardInterrupt


def test_a_dropped_download_is_waited_for(monkeypatch):
    gpu = emulated_gpu()
    wait = gpu.start_download(gpu.upload(VALUES))
    assert len(gpu._copy_stream.copies) == 1
    del wait
    assert not gpu._copy_stream.copies
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(gpu._copy_stream, "record", interrupt)
        gpu.start_download(gpu.upload(VALUES))
    assert not gpu._copy_stream.copies
