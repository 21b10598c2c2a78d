import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.devices import CpuDevice, choose_devices
from gpukern.jobs import choose_output, worker
from gpukern.jobs.storing import ArrayWriter
from gpukern.jobs.tiles import Tile
from gpukern.sequences import DNA, Sequences
from gpukern.strings import Problem
from gpukern.strings import matrix as kernel_matrix_module
from tests.emulator import cupy
from tests.emulator.arrays import memory
from tests.jobs.known import Known
from tests.strings.definition import random_strings

X = random_strings(0, 50, 10, 30)
KERNEL = gk.Spectrum(3)
sizes = st.integers(1, 90)


@pytest.fixture(scope="module")
def expected():
    features = gk.feature_matrix(X, kernel=KERNEL).toarray()
    return features @ features.T


@given(sizes, st.none() | sizes, sizes, st.integers(0, 1), st.integers(200, 2000), st.integers(1, 3))
def test_any_tiling_gives_the_matrix(rows, columns, width, axis, tile_values, n_devices):
    matrix = Known(rows, columns, width, axis)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(worker._TILE_VALUES, "cpu", tile_values)
        result = choose_output(None).compute(matrix, [CpuDevice(1) for _ in range(n_devices)])
    assert np.array_equal(result, matrix.values)


@given(sizes, sizes, sizes, sizes)
def test_a_tile_counts_its_part_of_the_lower_triangle(top, height, left, width):
    tile = Tile(slice(top, top + height), slice(left, left + width))
    assert tile.n_computed(lower=True) == np.tri(200)[tuple(tile)].sum()
    assert tile.n_computed(lower=False) == height * width


def layouts(rows, columns, folder):
    yield np.zeros((rows, columns), np.int64)
    yield np.zeros((rows, columns), np.int64, order="F")
    yield np.zeros((rows + 2, columns + 3), np.int64)[1:-1, 2:-1]
    yield np.zeros((rows * 2, columns * 3), np.int64)[::2, ::3]
    yield np.zeros((rows, columns), np.int64)[::-1, ::-1]
    yield np.zeros(rows * columns * 8 + 1, np.uint8)[1:].view(np.int64).reshape(rows, columns)
    yield np.lib.format.open_memmap(folder / "K.npy", "w+", np.int64, (rows, columns))


@pytest.mark.parametrize("columns", [50, 7])
def test_out_may_have_any_layout(device, columns, expected, tmp_path):
    for out in layouts(50, columns, tmp_path):
        assert gk.kernel_matrix(X, X[:7] if columns == 7 else None, KERNEL, out=out, device=device) is out
        assert np.array_equal(out, expected[:, :columns])
        assert not isinstance(out.base, np.ndarray) or np.count_nonzero(out.base) <= 8 * out.size


@pytest.mark.parametrize("strided", [False, True])
def test_out_on_the_device(device, strided, expected):
    with device.active():
        out = device.xp.zeros((50, 100), np.int64)[:, ::2] if strided else device.xp.zeros((50, 50), np.int64)
    assert gk.kernel_matrix(X, kernel=KERNEL, out=out, device=device) is out
    assert np.array_equal(device.download(out), expected)


@pytest.mark.parametrize("name", ["auto", "cpu", "cuda:0", "cuda:all"])
def test_out_on_a_gpu_settles_auto_and_takes_any_other_device(emulated_cuda, name, expected, caplog):
    with cupy.cuda.Device(1):
        out = cupy.empty((50, 50), np.int64)
    with caplog.at_level("DEBUG", "gpukern"):
        gk.kernel_matrix(X, kernel=KERNEL, out=out, device=name)
    assert np.array_equal(out.get(), expected)
    assert f"on {({'auto': 'cuda:1', 'cuda:all': 'cuda:1'}).get(name, name)}:" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": np.zeros((50, 49), np.int64)}, r"shape \(50, 49\), but the matrix is \(50, 50\)"),
        ({"out": np.zeros(2500, np.int64)}, "shape"),
        ({"out": np.zeros((50, 50), np.int16)}, "int16"),
        ({"out": np.zeros((50, 50), ">i8")}, ">i8"),
        ({"out": np.zeros((50, 50), np.int64), "normalize": True}, "not whole numbers"),
        ({"out": np.zeros((50, 50), np.int64), "dtype": "float64"}, "out holds int64, but dtype is float64"),
        ({"out": np.broadcast_to(np.int64(0), (50, 50))}, "read-only"),
        ({"out": np.lib.stride_tricks.as_strided(np.zeros(50), (50, 50), (0, 8))}, "share memory"),
        ({"out": [[0]]}, "not list"),
        ({"out": "K.h5"}, "cannot tell the format"),
        ({"out": "K.npy.gz"}, "cannot be compressed"),
        ({"out": "no/such/K.npy"}, "folder is missing"),
        ({"out": "K.libsvm"}, "needs a label"),
        ({"out": "K.libsvm", "labels": [1, 0]}, "there are 50 rows"),
        ({"out": "K.libsvm", "labels": ["yes", "no"] * 25}, "must be finite numbers"),
        ({"out": "K.npy", "labels": [1] * 50}, "only in LIBSVM"),
        ({"out": "K.npy", "client": "tcp://127.0.0.1:1"}, "only Zarr"),
    ],
)
def test_a_wrong_out_is_refused_before_any_work(options, message, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kernel_matrix_module, "KernelMatrix", None)
    with pytest.raises(gk.InputError, match=message):
        gk.kernel_matrix(X, kernel=KERNEL, **options)
    assert not any(tmp_path.iterdir())


def test_half_a_million_records_are_refused_at_once(monkeypatch):
    monkeypatch.setattr(kernel_matrix_module, "KernelMatrix", None)
    monkeypatch.setattr(CpuDevice, "free_memory", lambda self: 8 * 10**10)
    many = Sequences(np.zeros(5_000_000, np.uint8), np.arange(500_001) * 10, DNA)
    with pytest.raises(gk.LimitError, match=r"2\.00TB.*100,000 records would fit.*\.npy or \.zarr"):
        gk.kernel_matrix(many)


def test_the_last_row_of_46341_records_equals_that_row_alone(tmp_path):
    """Its values lie past 2**31 in the array, which is a sparse file here."""
    n, host = 46_341, CpuDevice()
    x = Sequences(np.random.default_rng(0).integers(0, 4, n * 8, np.uint8), np.arange(n + 1) * 8, DNA)
    out = np.asarray(np.lib.format.open_memmap(tmp_path / "K.npy", "w+", np.int64, (n, n)))
    matrix = kernel_matrix_module.KernelMatrix(Problem.of(KERNEL, x, None, host), out.dtype)
    last, corner = Tile(slice(n - 3, n), slice(0, n)), Tile(slice(n - 3, n), slice(n - 100, n))
    worker.Worker(matrix, host).scan(last, ArrayWriter(last, out[tuple(last)]))
    worker.Worker(matrix, host).scan(corner, ArrayWriter(corner, out[tuple(corner)], out[tuple(corner.mirror)]))
    alone = gk.kernel_matrix(x[n - 1 :], x, KERNEL)[0]
    assert np.array_equal(out[-1], alone) and np.array_equal(out[-100:, -1], alone[-100:])
    (tmp_path / "K.npy").unlink()


@pytest.mark.parametrize("columns", [None, 70])
def test_two_gpus_share_the_work(emulated_cuda, columns):
    matrix, both = Known(100, columns), threading.Barrier(2, timeout=30)
    matrix.before_tile = lambda: len(matrix.asked) or both.wait()
    assert np.array_equal(choose_output(None).compute(matrix, choose_devices("cuda:all")), matrix.values)
    assert {name for name, _ in matrix.asked} == {"cuda:0", "cuda:1"}


def test_two_gpus_give_the_same_string_kernel(emulated_cuda):
    on_cpu = gk.kernel_matrix(X, kernel=KERNEL, normalize=True, device="cpu")
    assert np.array_equal(gk.kernel_matrix(X, kernel=KERNEL, normalize=True, device="cuda:1,0"), on_cpu)


def test_running_out_of_gpu_memory_means_smaller_tiles(emulated_cuda, monkeypatch, caplog):
    x = random_strings(1, 200, 8, 12)
    monkeypatch.setattr(memory, "reported", 1 << 30)
    monkeypatch.setattr(memory, "capacity", memory.used[0] + 100_000)
    with caplog.at_level("DEBUG", "gpukern"):
        result = gk.kernel_matrix(x, kernel=KERNEL, device="cuda")
    assert "out of memory" in caplog.text
    assert np.array_equal(result, gk.kernel_matrix(x, kernel=KERNEL, device="cpu"))

    monkeypatch.setattr(memory, "capacity", memory.used[0] + 100)
    with pytest.raises(gk.LimitError, match="too little memory"):
        gk.kernel_matrix(x, kernel=KERNEL, device="cuda")
