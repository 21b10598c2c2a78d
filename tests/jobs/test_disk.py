import errno
import fcntl
import multiprocessing
import os
import shutil
import signal
import socket
import stat
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import gpukern as gk
from gpukern.devices import CpuDevice, choose_devices
from gpukern.jobs import choose_output
from gpukern.jobs.grid import Grid
from gpukern.jobs.outputs import blocks, claim, npy, resume
from gpukern.jobs.outputs.npy import NpyFile
from gpukern.jobs.outputs.zarr import ZarrArray
from tests.jobs.known import Known
from tests.strings.definition import random_strings

X = random_strings(0, 40, 10, 30)
KERNEL = gk.Spectrum(3)


@pytest.fixture(params=["K.npy", "K.zarr"])
def path(request, tmp_path):
    return tmp_path / request.param


def write(matrix, path, devices=None):
    return choose_output(path).compute(matrix, devices or [CpuDevice()])[:]


def interrupt(matrix, path, after):
    def stop():
        if len(matrix.asked) == after:
            raise KeyboardInterrupt

    matrix.before_tile = stop
    with pytest.raises(KeyboardInterrupt):
        write(matrix, path)


def names(folder):
    return sorted(entry.name for entry in folder.iterdir())


@pytest.mark.parametrize("y", [None, X[:21]])
def test_a_file_equals_the_matrix_in_memory(device, path, y):
    options = {"kernel": KERNEL, "normalize": y is None}
    expected, result = (gk.kernel_matrix(X, y, **options), gk.kernel_matrix(X, y, out=path, device=device, **options))
    assert result.dtype == expected.dtype and np.array_equal(result[:], expected)
    assert names(path.parent) == [path.name]


sizes = st.integers(1, 150)


@settings(max_examples=40)
@given(sizes, st.none() | sizes, sizes, st.integers(0, 1), st.sampled_from([0, np.inf]), st.integers(1, 40))
def test_any_blocks_give_the_bytes_that_numpy_saves(tmp_path, rows, columns, width, axis, seconds, pages):
    matrix = Known(rows, columns, width, axis, seconds)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "_BUFFER_BYTES", pages * 4096)
        patch.setattr(npy, "_outgrows_cache", lambda matrix: pages % 2 == 0)
        patch.setattr(os, "fsync", lambda descriptor: None)
        write(matrix, tmp_path / "K.npy")
    np.save(tmp_path / "saved.npy", matrix.values.astype(np.int64))
    assert (tmp_path / "K.npy").read_bytes() == (tmp_path / "saved.npy").read_bytes()


def test_two_gpus_write_one_file(emulated_cuda, path):
    matrix, both = Known(70), threading.Barrier(2, timeout=30)
    matrix.before_tile = lambda: len(matrix.asked) or both.wait()
    assert np.array_equal(write(matrix, path, choose_devices("cuda:all")), matrix.values)
    assert {name for name, _ in matrix.asked} == {"cuda:0", "cuda:1"}


@pytest.mark.parametrize("shape", [(100_000, 5), (5, 100_000)])
def test_a_thin_matrix_is_not_cut_into_tiny_files(shape):
    assert 12 <= Grid(shape, lower=False).needed().size <= 100


def test_zarr_holds_the_names_and_the_parameters(tmp_path):
    (tmp_path / "x.fa").write_text(">a\nACGTAC\n>b\nGGGTAC\n")
    x, kernel = gk.read_sequences(tmp_path / "x.fa"), gk.DistanceKernel(3, [4, 1])
    gk.kernel_matrix(x, x[1:], kernel, out=tmp_path / "K.zarr")
    assert dict(zarr.open(tmp_path / "K.zarr").attrs) == {
        "row_names": ["a", "b"],
        "column_names": ["b"],
        "gpukern": {
            "format_version": 1,
            "kernel": {"name": "DistanceKernel", "k": 3, "weights": [4, 1], "both_strands": False},
            "alphabet": "dna",
            "normalize": False,
        },
    }


@pytest.mark.parametrize("columns", [None, 50])
def test_ctrl_c_loses_no_finished_block_and_spares_the_old_file(path, columns):
    whole, first, second = (Known(70, columns, width=16), Known(70, columns, width=16), Known(70, columns, width=16))
    old = write(Known(3), path).copy()
    interrupt(first, path, after=3)
    assert np.array_equal((np.load(path) if path.suffix == ".npy" else zarr.open(path))[:], old)
    assert np.array_equal(write(second, path), second.values)
    write(whole, path)
    assert first.work() + second.work() == whole.work()
    assert names(path.parent) == [path.name]


def test_finished_blocks_are_recorded_however_late_the_saving_thread_starts(path, monkeypatch):
    monkeypatch.setattr("gpukern.process.threads._free_thread", lambda: None)
    first, again = Known(60), Known(60)
    interrupt(first, path, after=2)
    assert np.array_equal(write(again, path), again.values) and first.asked[0] not in again.asked


@pytest.mark.parametrize("seconds", [(0, np.inf), (np.inf, 0), (0, 0)])
def test_other_devices_finish_the_job_in_other_blocks(tmp_path, seconds, monkeypatch):
    monkeypatch.setattr(blocks, "_BUFFER_BYTES", 7 * 100 * 8)  # Bands are thinner than cells.
    interrupt(Known(100, width=7, seconds=seconds[0]), tmp_path / "K.npy", after=30 if seconds[0] else 8)
    again = Known(100, width=40, seconds=seconds[1])
    assert np.array_equal(write(again, tmp_path / "K.npy"), again.values)
    assert again.work() < 100 * 100


def run_slowly(path):
    resume.SAVE_SECONDS = 0.004
    matrix = Known(90)
    matrix.before_tile = lambda: time.sleep(0.01)
    write(matrix, path)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_sigkill_at_any_moment(path):
    expected, rng = Known(90), np.random.default_rng(0)
    write(expected, path.with_stem("warm"))
    kills = 0
    while not path.exists():
        job = multiprocessing.get_context("fork").Process(target=run_slowly, args=(path,))
        job.start()
        job.join(rng.uniform(0, 0.03 * 1.3**kills))
        job.kill()
        job.join()
        assert job.exitcode in (0, -signal.SIGKILL) and kills < 25
        kills += job.exitcode != 0
    assert kills >= 3
    assert np.array_equal((np.load(path) if path.suffix == ".npy" else zarr.open(path))[:], expected.values)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_what_was_saved_before_a_sigkill_is_not_done_again(path, monkeypatch):
    def die_once_saved():
        if len(doomed.asked) == 3:
            while sum(next(path.parent.glob("*.partial/*/done")).read_bytes()) < 10:
                time.sleep(0.002)
            os.kill(os.getpid(), signal.SIGKILL)

    whole, doomed, again = (Known(90, 90, width=16) for _ in range(3))
    write(whole, path)
    monkeypatch.setattr(resume, "SAVE_SECONDS", 0.002)
    doomed.before_tile = die_once_saved
    job = multiprocessing.get_context("fork").Process(target=write, args=(doomed, path), daemon=True)
    job.start()
    job.join(60)
    assert job.exitcode == -signal.SIGKILL
    assert np.array_equal(write(again, path), whole.values)
    assert again.work() <= whole.work() - 10 * 16 * 16


@pytest.mark.parametrize("failing", [1, 3, -1])
def test_a_full_disk_keeps_what_is_finished(path, failing, monkeypatch):
    kind, calls = NpyFile if path.suffix == ".npy" else ZarrArray, []
    whole, again, real = Known(60, width=16), Known(60, width=16), kind._write
    write(whole, path.with_stem("whole"))

    def write_half(self, draft, matrix, rectangles):
        calls.append(rectangles)
        if len(calls) == failing % (len(whole.asked) + 1):
            real(self, draft, matrix, [(tile, values * 0) for tile, values in rectangles])
            raise OSError(errno.ENOSPC, "No space left on device")
        real(self, draft, matrix, rectangles)

    with monkeypatch.context() as patch, pytest.raises(gk.LimitError, match="No space left"):
        patch.setattr(kind, "_write", write_half)
        write(Known(60, width=16), path)
    assert not path.exists()
    assert np.array_equal(write(again, path), whole.values)
    finished = whole.asked[: failing % (len(whole.asked) + 1) - 1]
    assert again.work() <= whole.work() - sum(tile.size for _, tile in finished)


def test_values_that_could_not_be_flushed_are_not_recorded(tmp_path, monkeypatch):
    def fail(file):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch, pytest.raises(gk.LimitError, match="Input/output error"):
        patch.setattr("gpukern.jobs.outputs.disk.flush", fail)
        write(Known(40), tmp_path / "K.npy")
    assert not any(any(done.read_bytes()) for done in tmp_path.glob("*/*/done"))


def test_leftovers_of_another_job_are_kept_apart(path):
    first, other, again = Known(60), Known(60, seed=1), Known(60)
    interrupt(first, path, after=2)
    with pytest.warns(gk.GpukernWarning, match="other sequences or parameters"):
        interrupt(other, path, after=3)
    with pytest.warns(gk.GpukernWarning):
        assert np.array_equal(write(again, path), again.values)
    assert first.asked[0] not in again.asked
    assert names(path.parent) == [path.name]


def test_everything_that_settles_a_value_is_in_the_fingerprint(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(NpyFile, "compute", lambda self, matrix, devices: seen.append(resume.fingerprint(matrix, 16)))
    x = ["ACGTAC", "GGTACA"]
    for changed in (
        {},
        {"x": ["ACGTAC", "GGTACT"]},
        {"x": ["ACGTA", "CGGTACA"]},
        {"y": list(x)},
        {"y": x[::-1]},
        {"kernel": gk.Spectrum(2)},
        {"kernel": gk.Spectrum(3, both_strands=True)},
        {"alphabet": "protein"},
        {"dtype": "float64"},
        {"normalize": True},
        {"gamma": 1},
        {"gamma": 2},
        {"kernel": gk.Spectrum(3, center_weights=(50, 50))},
        {"kernel": gk.Spectrum(3, center_weights=(50, 2))},
        {"threads": 1, "method": "trie"},
    ):
        gk.kernel_matrix(**{"x": x, "kernel": KERNEL, "out": tmp_path / "K.npy"} | changed)
    assert len(set(seen)) == len(seen) - 1 and seen[-1] == seen[0]


@pytest.mark.parametrize("lost", ["done", "matrix.npy", "matrix.zarr/zarr.json", "matrix.zarr/c/0/1"])
def test_a_file_that_vanished_from_the_leftovers_is_made_again(lost, tmp_path):
    path = tmp_path / ("K.zarr" if "zarr" in lost else "K.npy")
    interrupt(Known(60), path, after=2)
    next(tmp_path.glob(f"*.partial/*/{lost}")).unlink()
    assert np.array_equal(write(Known(60), path), Known(60).values)


@pytest.mark.parametrize("cut", ["c/0/0", "c/1/0", "zarr.json"])
@pytest.mark.parametrize("length", [0, 10, -1])
def test_a_cut_file_in_the_leftovers_is_made_again(cut, length, tmp_path):
    interrupt(Known(60), tmp_path / "K.zarr", after=2)
    file = next(tmp_path.glob(f"*.partial/*/matrix.zarr/{cut}"))
    file.write_bytes(file.read_bytes()[:length])
    assert np.array_equal(write(Known(60), tmp_path / "K.zarr"), Known(60).values)


@pytest.fixture(params=["working", "local", errno.ENOLCK, errno.ENOSYS])
def locks(request, monkeypatch):
    """Local locks are those of a file system that does not show them to other machines."""

    def flock(file, operation):
        if request.param != "local":
            raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(claim, "BEAT_SECONDS", 0.05)
    if request.param != "working":
        monkeypatch.setattr(fcntl, "flock", flock)


def test_a_job_that_died_on_another_host_is_resumed(path, locks):
    first, again = Known(60), Known(60)
    interrupt(first, path, after=2)
    (resume.partial_folder(path) / "owner").write_text("elsewhere 1234 0")
    assert np.array_equal(write(again, path), again.values)
    assert first.asked[0] not in again.asked and names(path.parent) == [path.name]


def test_a_job_that_was_taken_for_dead_publishes_nothing(path):
    matrix = Known(60)
    matrix.before_tile = lambda: (resume.partial_folder(path) / "owner").write_text("elsewhere 1234 0")
    with pytest.raises(gk.InputError, match="another job has taken over"):
        write(matrix, path)
    assert not path.exists()


@pytest.mark.parametrize("seconds", [0, np.inf])
def test_a_system_without_pwrite(tmp_path, monkeypatch, seconds):
    monkeypatch.delattr(os, "pwrite")
    assert np.array_equal(write(Known(60, seconds=seconds), tmp_path / "K.npy"), Known(60).values)


def test_a_file_that_cannot_be_mapped_has_not_failed(cli, tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    monkeypatch.setattr("mmap.mmap", refuse)
    with pytest.warns(gk.GpukernWarning, match="is whole"):
        assert gk.kernel_matrix(X, kernel=KERNEL, out="K.npy") is None
    result = cli("matrix", "-", "-k", 3, "-o", "L.npy", input="\n".join(X))
    assert result.exit_code == 0 and "Warning" not in result.stderr
    assert np.array_equal(np.load("K.npy"), np.load("L.npy")) and names(tmp_path) == ["K.npy", "L.npy"]


@pytest.mark.parametrize("mode", [0o700, 0o775])
def test_a_replaced_matrix_keeps_its_mode(path, mode):
    write(Known(3), path)
    path.chmod(mode)
    write(Known(4), path)
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_a_read_only_matrix_is_not_replaced(path):
    write(Known(3), path)
    path.chmod(0o555)
    with pytest.raises(gk.InputError, match="read-only"):
        gk.kernel_matrix(X, kernel=KERNEL, out=path)


def test_two_jobs_cannot_write_one_output(path, locks, monkeypatch):
    def intrude():
        monkeypatch.setattr(socket, "gethostname", lambda: "elsewhere")
        with pytest.raises(gk.InputError, match="another job is writing"):
            write(Known(20, seed=1), path)

    matrix = Known(20)
    matrix.before_tile = intrude
    assert np.array_equal(write(matrix, path), matrix.values)


@pytest.mark.parametrize("name", ["K.npy", "K.zarr", "K.tsv"])
def test_what_the_disk_cannot_hold_is_refused_with_what_it_can(name, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=800))
    fitting = "10" if name == "K.npy" else r"\d+"
    with pytest.raises(gk.LimitError, match=f"has room for 800B: at most {fitting} records would fit"):
        gk.kernel_matrix(X, kernel=KERNEL, out=tmp_path / name)
    assert names(tmp_path) == []


def test_zarr_is_written_if_it_fits_once_compressed(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=40 * 40 * 4))
    assert gk.kernel_matrix(X, kernel=KERNEL, out=tmp_path / "K.zarr").shape == (40, 40)


def test_too_little_memory_is_refused(path, monkeypatch):
    monkeypatch.setattr(CpuDevice, "free_memory", lambda self: 1000)
    with pytest.raises(gk.LimitError, match=r"of memory, and 1\.00kB is free"):
        gk.kernel_matrix(X, kernel=KERNEL, out=path)


def test_a_folder_of_other_files_is_never_replaced(path):
    path.mkdir()
    (path / "thesis.tex").write_text("mine")
    with pytest.raises(gk.InputError, match="cannot write"):
        gk.kernel_matrix(X, kernel=KERNEL, out=path)
    assert names(path) == ["thesis.tex"]


def test_a_column_is_indexed_once_if_its_strip_fits_the_buffer(path):
    matrix = Known(200, width=8)
    write(matrix, path)
    assert sorted(tile.columns.start for _, tile in matrix.asked) == list(range(0, 200, 8))
