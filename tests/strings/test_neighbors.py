import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpukern as gk
from gpukern.devices import CpuDevice
from gpukern.jobs import worker
from gpukern.jobs.top_n import best_of_rows
from tests.emulator.arrays import memory
from tests.jobs.known import Known
from tests.strings.definition import random_strings

X = random_strings(0, 70, 6, 25)
KERNEL = gk.Spectrum(3)


def check(found, matrix, n, symmetric):
    order = np.argsort(-matrix, axis=1, kind="stable")
    if symmetric:
        order = order[order != np.arange(len(order))[:, None]].reshape(len(order), -1)
    index, value = found
    assert np.array_equal(index, order[:, :n])
    assert np.array_equal(value, np.take_along_axis(matrix, index, 1))


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("y", [None, X[:40]])
def test_neighbors_are_the_best_of_the_matrix(device, y, normalize):
    found = gk.nearest_neighbors(X, y, KERNEL, n=5, normalize=normalize, device=device)
    check(found, gk.kernel_matrix(X, y, KERNEL, normalize=normalize), 5, y is None)
    assert found[0].dtype == np.int64 and found[1].dtype == (np.float64 if normalize else np.int64)


sizes = st.integers(2, 150)


@settings(max_examples=15)
@given(sizes, st.none() | sizes, st.integers(10, 150), st.integers(0, 1), sizes, st.sampled_from([2, 8, 1000]))
def test_ties_go_to_the_lowest_index_in_any_tiling(device, rows, columns, width, axis, n, most):
    matrix = Known(rows, columns, width, axis, most=most)
    n = min(n // 8 + 1, matrix.shape[1] - 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(worker._TILE_VALUES, device.kind, 3000)
        check(best_of_rows(matrix, [device], n), matrix.values, n, matrix.symmetric)


def test_a_copy_is_a_neighbor_and_a_record_without_windows_scores_zero(device):
    x = ["ACGTT", "AC", "GGGGG", "ACGTT"]
    with pytest.warns(gk.GpukernWarning) as caught:
        index, value = gk.nearest_neighbors(x, kernel=KERNEL, device=device)
    assert "only 3 neighbours, not 10" in str(caught[-1].message)
    assert index.tolist() == [[3, 1, 2], [0, 2, 3], [0, 1, 3], [0, 1, 2]]
    assert value.tolist() == [[1, 0, 0], [0, 0, 0], [0, 0, 0], [1, 0, 0]]


def test_fractional_and_negative_weights():
    kernel = gk.DistanceKernel(3, [1.5, -0.25])
    check(gk.nearest_neighbors(X, kernel=kernel, n=69), gk.kernel_matrix(X, kernel=kernel, normalize=True), 69, True)


def test_two_gpus_with_little_memory(emulated_cuda, monkeypatch, caplog):
    x = random_strings(1, 200, 8, 12)
    expected = gk.kernel_matrix(x, kernel=KERNEL, normalize=True, device="cpu")
    check(gk.nearest_neighbors(x, kernel=KERNEL, n=4, device="cuda:all"), expected, 4, True)
    monkeypatch.setattr(memory, "reported", 1 << 30)
    monkeypatch.setattr(memory, "capacity", memory.used[0] + 120_000)
    with caplog.at_level("DEBUG", "gpukern"):
        check(gk.nearest_neighbors(x, kernel=KERNEL, n=4, device="cuda"), expected, 4, True)
    assert "out of memory" in caplog.text


def test_refusals(monkeypatch):
    with pytest.raises(gk.InputError, match="n must be a whole number"):
        gk.nearest_neighbors(X, n=0)
    with pytest.raises(gk.InputError, match="a single record has no neighbours"):
        gk.nearest_neighbors(X[:1], kernel=KERNEL)
    monkeypatch.setattr(CpuDevice, "free_memory", lambda self: 300_000)
    with pytest.raises(gk.LimitError, match="n=2 would fit"):
        gk.nearest_neighbors(X * 30, n=1000)
