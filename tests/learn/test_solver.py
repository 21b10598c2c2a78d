"""The solver against LIBSVM, on explicit matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC, SVR

from gpukern import InputError
from gpukern.devices import CpuDevice
from gpukern.learn.solver import solve
from gpukern.learn.targets import Targets, area_under_roc


def solved(matrix, loss, device=None, tol=1e-10, max_iter=5000):
    device = device or CpuDevice(1)
    uploaded = device.upload(matrix)
    return solve(lambda vector: uploaded @ vector, loss, tol, max_iter, device)


def problem(n=40, rank=8, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(n, rank)) + 1
    return features @ features.T, features[:, 0] + 0.5 * rng.normal(size=n)


def test_the_same_machine_as_libsvm(device):
    matrix, values = problem()
    labels = values > 1.3
    found = solved(matrix, Targets.of_classes(labels, 40, 0.5).loss(1), device)
    expected = SVC(kernel="precomputed", C=0.5, tol=1e-9).fit(matrix, labels).decision_function(matrix)
    np.testing.assert_allclose(found.scores, expected, atol=1e-3)
    np.testing.assert_allclose(matrix @ found.coefficients + found.intercept, found.scores, atol=1e-9)
    found = solved(matrix, Targets.of_numbers(values + 100, 40, 0.5, 0.2).loss(0), device)
    expected = SVR(kernel="precomputed", C=0.5, epsilon=0.2, tol=1e-9).fit(matrix, values + 100).predict(matrix)
    np.testing.assert_allclose(found.scores, expected, atol=1e-3)


def objective(matrix, loss, coefficients, intercept):
    residuals = loss.targets - matrix @ coefficients - intercept
    losses = np.maximum(loss.highs * (residuals - loss.epsilon), loss.lows * (residuals + loss.epsilon))
    return coefficients @ matrix @ coefficients / 2 + losses.clip(0).sum()


@given(
    st.integers(2, 40), st.integers(1, 50), st.integers(-4, 1), st.integers(-6, 6), st.booleans(), st.integers(0, 99)
)
def test_any_problem_reaches_libsvms_objective(n, rank, cost_exponent, scale_exponent, regression, seed):
    matrix, values = problem(n, rank, seed)
    matrix, cost = matrix * 10.0**scale_exponent, 10.0 ** (cost_exponent - scale_exponent)
    labels = values if regression else values > np.sort(values)[n // 5]
    targets = Targets.of_numbers(labels, n, cost, 0.1) if regression else Targets.of_classes(labels, n, cost)
    found = solved(matrix, loss := targets.loss(1), tol=1e-6)
    peer = (SVR if regression else SVC)(kernel="precomputed", C=cost).fit(matrix, labels)
    coefficients = np.bincount(peer.support_, peer.dual_coef_[0], n)
    best = objective(matrix, loss, coefficients, peer.intercept_[0])
    assert found.gap <= 1e-6
    assert objective(matrix, loss, found.coefficients, found.intercept) <= best * (1 + 1e-3) + 1e-12 * cost


def test_a_hard_margin_converges():
    matrix, values = problem(rank=60)
    found = solved(matrix, Targets.of_classes(values > 1, 40, 1e9).loss(1), tol=1e-4)
    assert found.gap <= 1e-4
    assert np.abs(found.scores).min() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("matrix", [np.zeros((6, 6)), np.ones((6, 6))])
def test_a_kernel_that_tells_nothing_leaves_the_intercept(matrix):
    found = solved(matrix, Targets.of_classes([0, 0, 1, 1, 1, 1], 6, 1.0).loss(1), tol=1e-6)
    assert found.gap <= 1e-6
    np.testing.assert_allclose(found.scores, 1, atol=1e-4)


@pytest.mark.parametrize("epsilon", [0, 0.1])
def test_constant_targets(epsilon):
    found = solved(problem()[0], Targets.of_numbers(np.full(40, 0.3), 40, 1.0, epsilon).loss(0))
    assert found.gap == 0
    assert (found.scores == 0.3).all()


def test_an_indefinite_matrix_is_refused():
    matrix, values = problem()
    with pytest.raises(InputError, match="indefinite"):
        solved(matrix - 3 * np.eye(40), Targets.of_classes(values > 1, 40, 1.0).loss(1))


def test_area_under_roc_counts_ties_half():
    rng = np.random.default_rng(0)
    scores, positive = rng.integers(0, 5, 50).astype(float), rng.random(50) < 0.3
    assert area_under_roc(scores, positive) == pytest.approx(roc_auc_score(positive, scores))
