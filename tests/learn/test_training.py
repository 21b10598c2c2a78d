"""Training with centre weights, the RBF and several costs, against LIBSVM on the explicit matrix."""

import warnings

import numpy as np
import pytest
from sklearn.svm import SVC

import gpukern as gk
from gpukern.learn import Examples, Trainer
from gpukern.strings import LSGKM_KERNEL
from gpukern.strings.operator import planner
from tests.strings.definition import random_strings

KERNEL = gk.Gapped(3, 2, both_strands=True, center_weights=(20, 4))
X, NEW = random_strings(0, 36, 25, 45), random_strings(1, 5, 20, 40)
Y = np.array([x[10:25].count("C") > 3 for x in X])


def libsvm(x, y, new, C, gamma):
    peer = SVC(kernel="precomputed", C=C, tol=1e-9).fit(gk.kernel_matrix(x, None, KERNEL, None, True, gamma=gamma), y)
    return peer.decision_function(gk.kernel_matrix(new, x, KERNEL, None, True, gamma=gamma)), len(peer.support_)


@pytest.fixture(params=[("table", None), ("matrix", None), ("matrix", 3.0), ("tiles", 3.0)], ids=str)
def gamma(request, monkeypatch):
    """With just one way of multiplying left to choose from."""
    way, gamma = request.param
    monkeypatch.setattr(planner, "WAYS", {way: planner.WAYS[way]})
    return gamma


def test_the_model_is_libsvms(device, gamma):
    model = Trainer(Examples.of_classes(X, Y), KERNEL, tol=1e-7, gamma=gamma, device=device).fit(10)
    expected, support_vectors = libsvm(X, Y, NEW, 10, gamma)
    np.testing.assert_allclose(model.scores(NEW, device=device), expected, atol=2e-3)
    assert gamma is None or len(model.support) == support_vectors < len(X)


def test_held_out_scores_for_several_costs(gamma):
    folds, costs = np.arange(len(X)) % 3, [10, 0.5, 3]
    found = Trainer(Examples.of_classes(X, Y), KERNEL, tol=1e-8, gamma=gamma).held_out(folds, costs)
    for fold, cost in np.ndindex(3, 3):
        own, x = folds == fold, np.array(X)
        expected, _ = libsvm(x[~own], Y[~own], x[own], costs[cost], gamma)
        np.testing.assert_allclose(found[cost, own, 0], expected, atol=2e-3)


def test_lsgkms_default_trains_without_a_warning():
    with warnings.catch_warnings(action="error"):
        assert Trainer(Examples.of_classes(X, Y), LSGKM_KERNEL).fit().scores(X)[Y].min() > -1
    with pytest.warns(gk.GpukernWarning, match="indefinite"):
        Trainer(Examples.of_classes(X, Y), gk.EstimatedLmer(11, 7, max_mismatches=1))


@pytest.mark.parametrize(("cost", "positives"), [(1e-300, 18), (1e-20, 10)])
def test_a_c_that_rounding_swallows_gives_a_warning(cost, positives):
    trainer = Trainer(Examples.of_classes(X, np.arange(len(X)) < positives), KERNEL)
    assert np.ptp(trainer.fit(1e-9).scores(X)) > 0
    with pytest.warns(gk.GpukernWarning, match="the model is a constant; raise C"):
        trainer.fit(cost)
