"""The solver against LIBSVM, on explicit matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC, SVR

from gpukern import InputError
from gpukern.devices import CpuDevice
from gpukern.learn import directions
from gpukern.learn.examples import Examples
from gpukern.learn.paths import run_together
from gpukern.learn.solver import Stopping, mean_diagonal, solve_path
from gpukern.learn.training import MAX_ITER, TOL


def solved_paths(matrix, losses, costs, device=None, tol=1e-10, max_iter=MAX_ITER, sparse=False):
    device = device or CpuDevice(1)
    multiply = device.upload(matrix).__matmul__
    diagonal = mean_diagonal(multiply, losses[0].highs > losses[0].lows, device)
    solvers = [solve_path(loss, costs, diagonal, Stopping(tol, max_iter, sparse), device) for loss in losses]
    return dict(run_together(solvers, multiply, 2, device))


def solved(matrix, loss, *arguments, **options):
    return solved_paths(matrix, [loss], [1], *arguments, **options)[0][0]


def records(n):
    """The solver sees only the matrix, so any records will do."""
    return ["ACGT"] * n


def problem(n=40, rank=8, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(n, rank)) + 1
    return features @ features.T, features[:, 0] + 0.5 * rng.normal(size=n)


def test_the_same_machine_as_libsvm(device):
    matrix, values = problem()
    labels = values > 1.3
    found = solved(matrix, Examples.of_classes(records(40), labels, 0.5).loss(1), device)
    expected = SVC(kernel="precomputed", C=0.5, tol=1e-9).fit(matrix, labels).decision_function(matrix)
    np.testing.assert_allclose(found.scores, expected, atol=1e-3)
    np.testing.assert_allclose(matrix @ found.coefficients + found.intercept, found.scores, atol=1e-9)
    found = solved(matrix, Examples.of_numbers(records(40), values + 100, 0.5, 0.2).loss(0), device)
    expected = SVR(kernel="precomputed", C=0.5, epsilon=0.2, tol=1e-9).fit(matrix, values + 100).predict(matrix)
    np.testing.assert_allclose(found.scores, expected, atol=1e-3)


@pytest.mark.parametrize("regression", [False, True])
def test_shared_work_gives_the_solutions_of_each_alone(regression):
    matrix, values = problem(rank=30)
    examples = Examples.of_numbers(records(40), values) if regression else Examples.of_classes(records(40), values > 1)
    losses, costs = [examples.loss(1, np.arange(40) % 3 != fold) for fold in range(3)], [1e-3, 0.02, 0.02, 5]
    found = solved_paths(matrix, losses, costs, tol=1e-8)
    for fold, loss in enumerate(losses):
        for cost, solution in zip(costs, found[fold], strict=True):
            np.testing.assert_allclose(solution.scores, solved(matrix, loss.times(cost)).scores, atol=2e-3)
        assert found[fold][2].iterations < found[fold][1].iterations


def test_a_sparse_solution_has_libsvms_support_vectors():
    matrix, values = problem(200, rank=30)
    found = solved(matrix, Examples.of_classes(records(200), values > 1, 0.1).loss(1), tol=1e-7, sparse=True)
    peer = SVC(kernel="precomputed", C=0.1, tol=1e-9).fit(matrix, values > 1)
    assert np.flatnonzero(found.coefficients).tolist() == sorted(peer.support_)
    np.testing.assert_allclose(matrix @ found.coefficients + found.intercept, peer.decision_function(matrix), atol=2e-3)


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
    examples = (
        Examples.of_numbers(records(n), labels, cost, 0.1)
        if regression
        else Examples.of_classes(records(n), labels, cost)
    )
    found = solved(matrix, loss := examples.loss(1), tol=1e-6)
    peer = (SVR if regression else SVC)(kernel="precomputed", C=cost).fit(matrix, labels)
    coefficients = np.bincount(peer.support_, peer.dual_coef_[0], n)
    best = objective(matrix, loss, coefficients, peer.intercept_[0])
    assert found.error <= 1e-6
    assert objective(matrix, loss, found.coefficients, found.intercept) <= best * (1 + 1e-3) + 1e-12 * cost


def scaled_problem(seed, n=60):
    """Features, labels and costs in ordinary units, with the faults of real data; the last `n` rows are new records."""
    rng = np.random.default_rng(seed)
    features = rng.poisson(1.0, (2 * n, rng.choice([2 * n, 8 * n]))) * rng.lognormal(
        0, rng.choice([0, 0.5]), (2 * n, 1)
    )
    signal = features[:n, :9].sum(axis=1) + rng.normal(size=n)
    regression, labels = rng.random() < 0.5, (signal > np.quantile(signal, rng.choice([0.5, 0.8]))).astype(float)
    if rng.random() < 0.5:  # Copies with the other label.
        features[:6], labels[:6] = features[6:12], 1 - labels[6:12]
    cost = 10.0 ** rng.integers(-8, 7)
    if regression:
        labels += rng.choice([0, 0.3]) * rng.normal(size=n)
        labels[-1] += rng.choice([0, 1e7, -1e12]) * (cost <= 100)
    matrix = features @ features[:n].T / features.shape[1]
    return matrix, labels, cost, rng.choice([0, 0.1]) if regression else None, rng.lognormal(0, rng.choice([0, 2]), n)


def libsvm_scores(matrix, labels, cost, epsilon, weights):
    """LIBSVM's tolerance is absolute and its matrix is float32, so it needs ordinary units and a centred matrix."""
    n, options = len(labels), {"kernel": "precomputed", "C": cost, "tol": 1e-6 * min(cost, 1), "max_iter": 10**6}
    matrix = matrix - matrix[:n].mean(axis=0)
    matrix -= matrix.mean(axis=1, keepdims=True)
    peer = (SVC(**options) if epsilon is None else SVR(epsilon=epsilon, **options)).fit(matrix[:n], labels, weights)
    return getattr(peer, "decision_function", peer.predict)(matrix)


def scaled_error(seed, n=60):
    """The solution with the labels and the kernel in random units, and its worst score's error over their spread."""
    matrix, labels, cost, epsilon, weights = problem = scaled_problem(seed, n)
    kernel_unit, unit = 10.0 ** np.random.default_rng([seed, 1]).integers(-12, 13, 2)
    if epsilon is None:
        examples, unit = Examples.of_classes(records(n), labels, cost / kernel_unit, None, weights), 1
    else:
        examples = Examples.of_numbers(records(n), labels * unit, cost * unit / kernel_unit, epsilon * unit, weights)
    found, expected = solved(matrix[:n] * kernel_unit, examples.loss(1), tol=TOL), libsvm_scores(*problem)
    scores = (matrix * kernel_unit @ found.coefficients + found.intercept) / unit
    return found, np.abs(scores - expected).max() / np.ptp(expected)


@pytest.mark.parametrize("seed", range(40))
def test_the_default_tolerance_gives_libsvms_scores_at_any_scale(seed):
    found, error = scaled_error(seed)
    assert found.error <= TOL
    assert error < 0.02
    assert found.iterations < 2000


def test_the_best_model_may_be_a_constant():
    features = np.random.default_rng(0).normal(size=(200, 3))
    found = solved(features @ features.T, Examples.of_classes(records(200), np.arange(200) < 20, 1.0).loss(1), tol=TOL)
    assert found.error <= TOL
    np.testing.assert_allclose(found.scores, -1, atol=1e-5)


@pytest.mark.parametrize("outlier", [1e7, -1e12, 1e40])
def test_an_outlier_with_most_of_the_weight_takes_the_intercept_with_it(outlier):
    matrix, values = problem()
    examples = Examples.of_numbers(records(40), [outlier, *values[1:]], 1e-3, 0.1, [100] + [1] * 39)
    found = solved(matrix, examples.loss(0), tol=TOL, max_iter=100)
    assert found.error <= TOL
    assert found.intercept == pytest.approx(outlier, rel=1e-6)


def test_a_hard_margin_converges():
    matrix, values = problem(rank=60)
    found = solved(matrix, Examples.of_classes(records(40), values > 1, 1e9).loss(1), tol=1e-4)
    assert found.error <= 1e-4
    assert np.abs(found.scores).min() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("matrix", [np.zeros((6, 6)), np.ones((6, 6))])
def test_a_kernel_that_tells_nothing_leaves_the_intercept(matrix):
    found = solved(matrix, Examples.of_classes(records(6), [0, 0, 1, 1, 1, 1], 1.0).loss(1), tol=1e-6)
    assert found.error <= 1e-6
    np.testing.assert_allclose(found.scores, 1, atol=1e-4)


@pytest.mark.parametrize("epsilon", [0, 0.1])
def test_constant_targets(epsilon):
    found = solved(problem()[0], Examples.of_numbers(records(40), np.full(40, 0.3), 1.0, epsilon).loss(0))
    assert found.error == 0
    assert (found.scores == 0.3).all()


def test_an_indefinite_matrix_is_refused():
    matrix, values = problem()
    with pytest.raises(InputError, match="indefinite"):
        solved(matrix - 3 * np.eye(40), Examples.of_classes(records(40), values > 1, 1.0).loss(1))


def test_a_subspace_saves_products_where_a_few_eigenvalues_stand_out(device, monkeypatch):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 600)) / np.sqrt(np.minimum(np.arange(1, 601), 30) ** 2 / 30)
    matrix, loss = features @ features.T, Examples.of_classes(records(300), rng.random(300) < 0.5).loss(1)
    found = solved(matrix, loss, device, tol=1e-6)
    monkeypatch.setattr(directions, "_MOST_ERROR", 0)
    conjugate = solved(matrix, loss, device, tol=1e-6)
    assert directions._MOST_DIRECTIONS < found.iterations < 0.7 * conjugate.iterations
    np.testing.assert_allclose(found.scores, conjugate.scores, atol=0.01)


@pytest.mark.parametrize(("n", "rank"), [(40, 30), (40, 8), (200, 3)])
@pytest.mark.parametrize("regression", [False, True])
def test_rounding_errors_do_not_grow_at_a_low_rank(n, rank, regression):
    matrix, values = problem(n, rank)
    examples = Examples.of_numbers(records(n), values) if regression else Examples.of_classes(records(n), values > 1)
    loss = examples.loss(1, np.arange(n) % 3 != 0)
    for found in solved_paths(matrix, [loss], [1e-3, 0.02, 5], tol=1e-9, max_iter=500)[0]:
        assert found.error <= 1e-9
        np.testing.assert_allclose(matrix @ found.coefficients + found.intercept, found.scores, atol=1e-9)
