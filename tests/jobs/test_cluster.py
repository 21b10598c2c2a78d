"""A real Dask cluster: a scheduler and two worker processes, on loopback."""

import os
import signal

import distributed
import numpy as np
import pytest
import zarr

import gpukern as gk
from gpukern.jobs.outputs import dask as cluster
from tests import emulator
from tests.strings.definition import random_strings

X = random_strings(0, 70, 10, 30)
KERNEL = gk.Spectrum(3)


@pytest.fixture(scope="module")
def client():
    gk.kernel_matrix(X, kernel=KERNEL)  # Compiles once for all three processes.
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    http = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options, **http) as local,
        distributed.Client(local, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture
def before_each_write(client):
    """Has the workers that run now call a function with the number of blocks that they have written."""

    def install(hook):
        def patch():
            from gpukern.jobs.outputs import dask as cluster
            from gpukern.jobs.outputs import zarr as chunks

            written = []

            def write(*arguments):
                hook(len(written))
                written.append(chunks.write_chunks(*arguments))

            cluster.write_chunks = write

        client.run(patch)

    yield install
    install(lambda count: None)


def test_the_command_gives_the_matrix_in_memory(client, cli, tmp_path):
    (tmp_path / "x.txt").write_text("\n".join(X))
    (tmp_path / "y.txt").write_text("\n".join(X[:30]))
    address = client.scheduler.address
    result = cli(
        "matrix", "x.txt", "--against", "y.txt", "-k", 3, "--normalize", "--scheduler", address, "-o", "K.zarr"
    )
    assert f"on 2 Dask workers of {address}" in result.stderr
    assert np.array_equal(zarr.open("K.zarr")[:], gk.kernel_matrix(X, X[:30], KERNEL, normalize=True))


def test_a_failed_write_stops_the_job_and_it_resumes_without_the_cluster(client, before_each_write, tmp_path, caplog):
    def fill_disk(count):
        if count >= 3:
            raise OSError(28, "No space left on device")

    before_each_write(fill_disk)
    with pytest.raises(gk.LimitError, match="No space left"):
        gk.kernel_matrix(X, kernel=KERNEL, out=tmp_path / "K.zarr", client=client)
    with caplog.at_level("INFO", "gpukern"):
        result = gk.kernel_matrix(X, kernel=KERNEL, out=tmp_path / "K.zarr")
    assert "resuming" in caplog.text
    assert np.array_equal(result[:], gk.kernel_matrix(X, kernel=KERNEL))


def test_workers_use_their_own_gpus(client, emulated_cuda, tmp_path):
    with pytest.raises(gk.DeviceError, match=r"no NVIDIA driver|there is no cuda:99"):
        gk.kernel_matrix(X, kernel=KERNEL, out=tmp_path / "K.zarr", client=client, device="cuda:99")
    gk.kernel_matrix(X, kernel=KERNEL, device="cuda")  # Compiles the CUDA kernels.
    client.run(emulator.install)
    result = gk.kernel_matrix(X, kernel=KERNEL, out=tmp_path / "K.zarr", client=client, device="cuda:1")
    assert np.array_equal(result[:], gk.kernel_matrix(X, kernel=KERNEL, device="cpu"))


def test_a_lost_worker_costs_only_its_block(client, before_each_write, tmp_path):
    def note_and_die_once(count):
        with open(tmp_path / "started", "a") as started:
            started.write(".")
        if count == 2 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)

    (tmp_path / "killed").touch()
    before_each_write(note_and_die_once)
    gk.kernel_matrix(X, kernel=KERNEL, out=tmp_path / "calm.zarr", client=client, device="cpu")
    n_blocks = len((tmp_path / "started").read_text())

    (tmp_path / "killed").unlink()
    before_each_write(note_and_die_once)
    result = gk.kernel_matrix(X, kernel=KERNEL, out=tmp_path / "K.zarr", client=client, device="cpu")
    assert (tmp_path / "killed").exists()
    assert np.array_equal(result[:], gk.kernel_matrix(X, kernel=KERNEL))
    assert len((tmp_path / "started").read_text()) <= 2 * n_blocks + 3


def test_a_worker_that_cannot_see_the_output_says_so(client, tmp_path):
    task = client.submit(cluster._write_block, (0, 1, 0, 1), None, str(tmp_path / "elsewhere"))
    with pytest.raises(gk.InputError, match="that all workers share"):
        task.result()


def test_a_client_must_be_one(tmp_path):
    with pytest.raises(gk.InputError, match="a Dask client or a scheduler's address, not int"):
        gk.kernel_matrix(X, out=tmp_path / "K.zarr", client=8786)


def test_a_worker_with_other_code_is_refused(client, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_source_digest", lambda: b"newer")
    with pytest.raises(gk.DeviceError, match="another version of gpukern"):
        gk.kernel_matrix(X, kernel=KERNEL, out=tmp_path / "K.zarr", client=client)
