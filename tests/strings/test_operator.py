import contextlib
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.linalg import LinearOperator, eigsh

import gpukern as gk
from gpukern.devices import CpuDevice
from gpukern.jobs import tile_values, worker
from gpukern.sequences import as_sequences
from gpukern.strings import Problem
from gpukern.strings.operator import blas, explicit, masks, table
from gpukern.strings.operator.cover import CoverProduct
from gpukern.strings.operator.planner import WAYS, cheapest
from tests.learn.reference import matrix, random_records

CASES = [
    ("dna", gk.Spectrum(3)),
    ("dna", gk.Mismatch(5, 1, both_strands=True)),
    ("dna", gk.Gapped(4, 2)),
    ("dna", gk.EstimatedLmer(6, 4, max_mismatches=2, both_strands=True)),
    ("dna", gk.DistanceKernel(2, [0, -1.5, 3])),
    ("protein", gk.Mismatch(3, 1)),
    ("xyz", gk.Mismatch(5, 2)),
    ("x", gk.Gapped(3, 2)),
]


@pytest.mark.parametrize(("alphabet", "kernel"), CASES, ids=str)
@pytest.mark.parametrize("method", ["table", "masks"])
def test_products_follow_the_definition(device, method, alphabet, kernel):
    x, y = random_records(7, alphabet, seed=1), random_records(4, alphabet, seed=2)
    whole = all(w.denominator == 1 for w in kernel.distance_weights(as_sequences(x, alphabet).alphabet))
    for columns in None, y:
        expected = matrix(x, columns or x, kernel, alphabet)
        op = gk.kernel_operator(x, columns, kernel, alphabet=alphabet, device=device, method=method)
        vectors = np.random.default_rng(0).integers(-50, 50, (op.shape[1], 2))
        error = np.abs(op @ vectors - expected @ vectors).max()
        assert error <= (0 if whole else 1e-9 * np.abs(expected @ vectors).max())


@pytest.mark.parametrize(
    ("alphabet", "kernel", "letters"),
    [
        ("dna", gk.Gapped(7, 3), 5),
        ("dna", gk.Gapped(6, 2, both_strands=True, center_weights=(9, 3)), 3),
        ("dna", gk.Gapped(5, 3, both_strands=True), 3),
        ("dna", gk.EstimatedLmer(6, 3, truncated=False, both_strands=True), 4),
        ("protein", gk.Gapped(4, 1), 2),
        ("xyz", gk.DistanceKernel(3, [2, 2, 2, 2]), 1),
    ],
    ids=str,
)
def test_a_cover_follows_the_definition(device, alphabet, kernel, letters):
    x, y = (as_sequences(random_records(n, alphabet, seed=n), alphabet) for n in (7, 4))
    for columns in None, y:
        problem = Problem.of(kernel, x, columns, device.host)
        expected = gk.kernel_matrix(x, columns, kernel, dtype=np.float64)
        vector = np.random.default_rng(0).integers(-50, 50, problem.shape[1]).astype(float)
        with device.active():
            found = device.download(CoverProduct(problem, device, letters).times(device.upload(vector)))
        assert np.abs(found - expected @ vector).max() <= (0 if problem.is_whole else 1e-9 * np.abs(found).max())


@given(st.integers(2, 8), st.data(), st.booleans())
def test_any_cover(window, data, both_strands):
    kept = data.draw(st.integers(1, window - 1))
    x, kernel = random_records(3, seed=window), gk.Gapped(window, kept, both_strands=both_strands)
    problem = Problem.of(kernel, as_sequences(x, "dna"), None, host := CpuDevice(1))
    product = CoverProduct(problem, host, data.draw(st.integers(kept, window - 1)))
    assert (product.times(np.eye(3)) == matrix(x, x, kernel)).all()


@pytest.mark.parametrize(
    ("alphabet", "kernel"),
    [("dna", gk.Gapped(3, 2, both_strands=True, center_weights=(9, 3))), ("xyz", gk.Spectrum(3))],
    ids=str,
)
def test_a_table_in_parts(device, alphabet, kernel, monkeypatch):
    monkeypatch.setitem(table._CACHED_ENTRIES, device.kind, 10)
    x = [*random_records(9, alphabet), random_records(1, alphabet, (9000, 9001))[0]]
    op = gk.kernel_operator(x, kernel=kernel, alphabet=alphabet, device=device, method="table")
    assert len(op._product._columns) > 2
    assert (op @ np.arange(10) == gk.kernel_matrix(x, None, kernel, alphabet) @ np.arange(10)).all()


@pytest.mark.parametrize("window", [1, 2, 7, 8])
def test_a_table_adds_each_window_to_its_reverse_complement(device, window):
    x, kernel = random_records(5, lengths=(20, 40)), gk.Spectrum(window, both_strands=True)
    x.append(x[0][::-1].translate(str.maketrans("ACGT", "TGCA")))
    op = gk.kernel_operator(x, kernel=kernel, device=device, method="table")
    assert (op @ np.arange(1, 7) == matrix(x, x, kernel) @ np.arange(1, 7)).all()


@pytest.mark.parametrize(
    "kernel", [gk.Spectrum(4), gk.Gapped(31, 30, both_strands=True, center_weights=(200, 9))], ids=str
)
def test_features_of_many_sizes_across_chunks(device, kernel, monkeypatch):
    monkeypatch.setattr(masks, "_CHUNK", 100)
    x = [*random_records(12, lengths=(40, 80), unknown=0) * 2, "A" * 90, "AC" * 40]
    for y in None, x[20:]:
        expected = gk.kernel_matrix(x, y, kernel)
        op, vector = gk.kernel_operator(x, y, kernel, device=device, method="masks"), np.arange(expected.shape[1]) - 3
        assert (op @ vector == expected @ vector).all()


@pytest.mark.parametrize("method", WAYS)
def test_normalised_operator_and_its_transpose(device, method):
    x, y, kernel = random_records(6, seed=3), random_records(5, seed=4), gk.Gapped(5, 3, both_strands=True)
    op = gk.kernel_operator(x, y, kernel, normalize=True, device=device, method=method)
    expected, v = matrix(x, y, kernel, normalize=True), np.random.default_rng(0).normal(size=6)
    assert isinstance(op, LinearOperator) and op.shape == (6, 5)
    np.testing.assert_allclose(op @ v[:5], expected @ v[:5], atol=1e-13)
    np.testing.assert_allclose(op.T @ v, expected.T @ v, atol=1e-13)
    np.testing.assert_allclose(op.rmatvec(v * 1j), expected.T @ v * 1j, atol=1e-13)


@pytest.mark.parametrize("kernel", [gk.Spectrum(32), gk.Mismatch(20, 1, both_strands=True)], ids=str)
def test_windows_too_long_for_a_table(device, kernel):
    core = random_records(1, lengths=(60, 61), unknown=0)[0]
    x = [core, core[5:] + "ACGT", core[:30] + "A" + core[31:], "C" + core[1:], "T" * 40]
    op = gk.kernel_operator(x, kernel=kernel, device=device, method="masks")
    assert (op @ np.eye(5) == matrix(x, x, kernel)).all()
    with pytest.raises(gk.LimitError, match="too large for the table method"):
        gk.kernel_operator(x, kernel=kernel, device=device, method="table")


def test_a_table_of_several_passes(device):
    x, kernel = random_records(5, lengths=(20, 40)), gk.Gapped(9 if device.kind == "cuda" else 11, 6)
    op = gk.kernel_operator(x, kernel=kernel, device=device, method="table")
    assert (op @ np.arange(5) == matrix(x, x, kernel) @ np.arange(5)).all()


@pytest.mark.parametrize("method", ["table", "masks"])
def test_long_records_are_cut_into_chunks(device, method):
    op = gk.kernel_operator(["A" * 70_000, "AAC", "CC"], kernel=gk.Spectrum(2), device=device, method=method)
    assert (op @ np.array([1, 0, 2])).tolist() == [4_899_860_001, 69_999, 2]


@pytest.mark.parametrize("method", ["matrix", "tiles"])
def test_the_explicit_matrix_in_small_tiles(device, method, monkeypatch):
    monkeypatch.setitem(worker._TILE_VALUES, device.kind, 30)
    x, kernel = random_records(9), CASES[1][1]
    op = gk.kernel_operator(x, kernel=kernel, device=device, method=method)
    assert (op @ np.eye(9) == matrix(x, x, kernel)).all()


@pytest.mark.parametrize("room", [0, 200, 10_000])
def test_tiles_that_fit_the_room_are_not_made_again(device, room, monkeypatch):
    monkeypatch.setitem(worker._TILE_VALUES, device.kind, 20)
    x, kernel, made = random_records(9), CASES[1][1], []
    monkeypatch.setattr(explicit, "tile_values", lambda *arguments: made.append(1) or tile_values(*arguments))
    with device.active():
        product = explicit.TileProduct(Problem.of(kernel, as_sequences(x, "dna"), None, device.host), device, room)
        for _ in range(2):
            made.clear()
            assert (device.download(product.times(device.upload(np.eye(9)))) == matrix(x, x, kernel)).all()
    assert len(made) == {0: 5, 200: 4, 10_000: 0}[room]  # A tile of two rows has 144 bytes.


@given(
    st.lists(st.text("ACGTN", max_size=20), max_size=5),
    st.lists(st.sampled_from([-2, 0, 0.5, 1, 3]), min_size=1, max_size=5).filter(any),
    st.booleans(),
    st.sampled_from([way for way in WAYS if way != "cover"]),
)
@pytest.mark.filterwarnings("ignore::gpukern.GpukernWarning")
def test_any_records_and_weights(records, weights, both_strands, method):
    x, kernel = [*records, "ACGTA"], gk.DistanceKernel(4, weights, both_strands=both_strands)
    for y in None, x[::-1]:
        op = gk.kernel_operator(x, y, kernel, alphabet="dna", method=method)
        assert (op @ np.eye(len(x)) == matrix(x, y or x, kernel)).all()


@pytest.mark.parametrize(
    ("method", "weights", "rectangular"),
    [("table", [1, 1e-12], True), ("table", [1e-12, 1], False), ("masks", [1e-12, 1], False)],
)
def test_a_method_whose_rounding_would_drown_the_result_is_refused(method, weights, rectangular):
    x, kernel = random_records(5, unknown=0), gk.DistanceKernel(9, weights)
    y = [x[0][:4] + "AC"[x[0][4] == "A"] + x[0][5:9]] if rectangular else None
    with pytest.raises(gk.LimitError, match=f"too many orders for the {method} method"):
        gk.kernel_operator(x, y, kernel, method=method)
    expected = matrix(x, y or x, kernel)
    v = np.random.default_rng(0).normal(size=expected.shape[1])
    np.testing.assert_allclose(gk.kernel_operator(x, y, kernel, products=10**9) @ v, expected @ v, rtol=1e-9)


@pytest.mark.parametrize("method", ["table", "masks"])
def test_weights_of_many_orders_keep_eleven_digits_or_are_refused(method):
    rng, errors = np.random.default_rng(0), []
    for seed in range(80):
        kernel = gk.DistanceKernel(rng.integers(4, 10), 10 ** rng.uniform(-12, 0, 3) * rng.choice([1, -1], 3))
        x = random_records(6, unknown=0, seed=seed)
        y = random_records(4, unknown=0, seed=seed + 100) if seed % 2 else x
        v = rng.normal(size=len(y))
        if (expected := matrix(x, y, kernel) @ v).any():
            with contextlib.suppress(gk.LimitError):
                found = gk.kernel_operator(x, y, kernel, method=method) @ v
                errors.append(np.abs(found - expected).max() / np.abs(expected).max())
    assert len(errors) > 20
    assert max(errors) < 1e-11


def test_threads_change_no_bit():
    x, v = np.random.default_rng(0).integers(0, 4, (3000, 40)), np.random.default_rng(1).normal(size=3000)
    one, three = (gk.kernel_operator(x, kernel=gk.Gapped(6, 4), alphabet="dna", threads=n) for n in (1, 3))
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(three.matvec, [v] * 8):
            assert (found == one @ v).all()


def test_overlapping_limits_give_blas_its_threads_back():
    def threads():
        return {pool["num_threads"] for pool in blas._thread_pools().info()}

    before, first, second = threads(), blas.blas_threads(3), blas.blas_threads(1)
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert threads() <= {1}
    second.__exit__(None, None, None)
    assert threads() == before


def test_eigsh_and_pickling():
    x, kernel = random_records(30, lengths=(30, 50)), gk.Gapped(6, 4)
    op = pickle.loads(pickle.dumps(gk.kernel_operator(x, kernel=kernel, normalize=True)))
    expected = np.linalg.eigvalsh(matrix(x, x, kernel, normalize=True))[-3:]
    np.testing.assert_allclose(eigsh(op, 3, return_eigenvectors=False), expected, rtol=1e-10)
    assert repr(op) == "<KernelOperator: 30 × 30, Gapped(length=6, k=4)>"


@pytest.mark.parametrize(
    ("records", "alphabet", "kernel", "products", "way"),
    [
        (5000, "dna", gk.Gapped(10, 6), 100, "table"),
        (200, "dna", gk.Gapped(13, 6), 100, "matrix"),
        (200, "dna", gk.Gapped(16, 8), 1, "tiles"),
        (30_000, "dna", gk.Gapped(16, 6), 50, "cover"),
        (10_000, "protein", gk.Spectrum(8), 100, "masks"),
    ],
)
def test_the_planner(records, alphabet, kernel, products, way):
    x = np.random.default_rng(0).integers(0, 4 if alphabet == "dna" else 20, (records, 100))
    task = Problem.of(kernel, as_sequences(x, alphabet), None, host := CpuDevice(2))
    assert cheapest(task, host, products)[0].name == way


def test_bad_input():
    x = random_records(3)
    with pytest.raises(gk.InputError, match="infinite or NaN"):
        gk.kernel_operator(x) @ np.array([1, np.nan, 0])
    with pytest.raises(gk.InputError, match="method must be"):
        gk.kernel_operator(x, method="trie")
    with pytest.raises(gk.InputError, match="no sequences"):
        gk.kernel_operator([], alphabet="dna")
    with pytest.raises(gk.InputError, match="shorter than the window"):
        gk.kernel_operator(["ACG"])
    with pytest.warns(gk.GpukernWarning, match="record 4"):
        assert (gk.kernel_operator([*x, "ACG"], normalize=True) @ np.ones(4))[3] == 0
