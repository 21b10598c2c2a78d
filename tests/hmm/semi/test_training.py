import numpy as np
import pytest
from scipy.special import softmax

import gpukern as gk
from gpukern.hmm import Geometric, LengthTable, NegativeBinomial, SemiHMM, Smoothed
from tests.hmm.semi import reference
from tests.hmm.semi.reference import random_model

SWAP = [[0, 1], [1, 0]]
DISTINCT = [[0.7, 0.1, 0.1, 0.1], [0.1, 0.1, 0.1, 0.7]]


@pytest.mark.parametrize(("seed", "zeros"), [(0, 0.0), (1, 0.0), (2, 0.2)])
def test_an_em_step_equals_counting_over_all_segmentations(device, seed, zeros):
    model = random_model(np.random.default_rng(seed), zeros=zeros)
    codes = model.sample(1, 6, seed)[0].codes
    paths, scores = reference.all_paths(model, codes)
    start, moved, emitted, lasted = np.zeros(3), np.zeros((3, 3)), np.zeros((3, 3)), np.zeros((3, 400))
    every = np.arange(400)
    for path, weight in zip(paths[scores > -np.inf], softmax(scores[scores > -np.inf]), strict=True):
        states, lengths = np.array(reference.runs(path)).T
        start[path[0]] += weight
        np.add.at(moved, (states[:-1], states[1:]), weight)
        np.add.at(emitted, (path, codes), weight)
        np.add.at(lasted, (states[:-1], lengths[:-1]), weight)
        last = model.durations[states[-1]]
        lasted[states[-1], lengths[-1] :] += weight * softmax(last.log_probability(every[lengths[-1] :]))
    fitted = model.fit([codes], pseudocount=0, max_iter=1, tol=-np.inf, device=device)
    np.testing.assert_allclose(fitted.start, start, atol=1e-12)
    np.testing.assert_allclose(fitted.transitions, moved / moved.sum(axis=1, keepdims=True), atol=1e-12)
    np.testing.assert_allclose(fitted.emissions, emitted / emitted.sum(axis=1, keepdims=True), atol=1e-12)
    for duration, seen in zip(fitted.durations, lasted / lasted.sum(axis=1, keepdims=True), strict=True):
        np.testing.assert_allclose(duration.probabilities, seen[1 : duration.width + 1], atol=1e-12)
        assert duration.mean == pytest.approx(seen @ every)


def test_the_casino_with_geometric_lengths_is_the_plain_casino(device):
    plain, semi = gk.load_model("casino"), gk.load_model("semi-casino")
    rolls = plain.sample(2, 200)[0]
    np.testing.assert_allclose(semi.log_likelihood(rolls, device=device), plain.log_likelihood(rolls), 1e-13)
    np.testing.assert_array_equal(semi.viterbi(rolls, device=device).paths.values, plain.viterbi(rolls).paths.values)
    for table in "forward", "backward", "posterior":
        found, expected = getattr(semi, table)(rolls, device=device), getattr(plain, table)(rolls)
        np.testing.assert_allclose(found.values, expected.values, atol=1e-11)


@pytest.mark.parametrize("method", ["baum-welch", "viterbi"])
@pytest.mark.filterwarnings("ignore:training has not converged")
@pytest.mark.parametrize("pseudocount", [None, 0, 0.5])
@pytest.mark.parametrize(
    "first",
    [Geometric(9), NegativeBinomial(9, 2), Smoothed.of([3, 8, 9, 20]), LengthTable([0.1] * 8, 0.2, 4)],
    ids=repr,
)
def test_training_never_lowers_its_objective(method, pseudocount, first):
    truth = SemiHMM([0.5, 0.5], SWAP, DISTINCT, [NegativeBinomial(25, 8), Geometric(10)])
    fitted = truth.replace(durations=[first, Geometric(30)]).fit(truth.sample(20, 150)[0], None, method, pseudocount, 8)
    assert np.diff(fitted.history).min() > -1e-6 and fitted.history[-1] > fitted.history[0] + 10
    assert type(fitted.durations[0]) is type(first)


def test_em_recovers_a_model_from_its_samples():
    truth = SemiHMM([0.5, 0.5], SWAP, DISTINCT, [NegativeBinomial(40, 10), Geometric(15)])
    guess = truth.replace(
        emissions=[[0.4, 0.2, 0.2, 0.2], [0.25] * 4], durations=[NegativeBinomial(20, 1), Geometric(50)]
    )
    fitted = guess.fit(truth.sample(20, 3000)[0])
    assert fitted.converged
    np.testing.assert_allclose(fitted.emissions, DISTINCT, atol=0.015)
    np.testing.assert_allclose([duration.mean for duration in fitted.durations], [40, 15], rtol=0.08)
    assert fitted.durations[0].shape == pytest.approx(10, rel=0.25)


def test_labels_are_counted_with_the_last_segment_censored():
    model = SemiHMM([0.5, 0.5], SWAP, np.full((2, 2), 0.5), [[0.25] * 4, Geometric(5)], "xy", states=["a", "b"])
    fitted = model.fit(["xyyxxxyxx", "yyy"], labels=["abbaaabaa", "bbb"], pseudocount=0)
    np.testing.assert_allclose(fitted.durations[0].probabilities, [1 / 3, 0, 2 / 3])  # The last "aa" must be a 3.
    assert fitted.durations[1].mean == pytest.approx(2.5)  # Three stays and two leaves.
    np.testing.assert_array_equal(fitted.emissions, np.eye(2))
    with pytest.raises(gk.InputError, match="'a' last 5"):
        model.fit(["xxxxxy"], labels=["aaaaab"])


@pytest.mark.parametrize("method", ["baum-welch", "viterbi"])
def test_the_two_casinos_get_the_same_pseudocounts(method):
    plain, semi = gk.load_model("casino"), gk.load_model("semi-casino")
    rolls = plain.sample(1, 300)[0]
    plain, semi = (model.fit(rolls, method=method, max_iter=2000, tol=1e-12) for model in (plain, semi))
    np.testing.assert_allclose(semi.emissions, plain.emissions, atol=1e-4)
    np.testing.assert_allclose([1 / d.mean for d in semi.durations], 1 - plain.transitions.diagonal(), atol=1e-4)


@pytest.mark.parametrize(
    "duration",
    [Geometric(9), NegativeBinomial(9, 2), Smoothed.of([3, 8, 9, 20]), LengthTable([0.1] * 8, 0.2, 4)],
    ids=repr,
)
@pytest.mark.parametrize("length", [1, 9, 3000])
def test_no_length_becomes_impossible(duration, length):
    model = SemiHMM([0.5, 0.5], SWAP, DISTINCT, [duration] * 2)
    fitted = model.fit([("A" * length + "T" * length) * 3], labels=[([0] * length + [1] * length) * 3])
    for found in fitted.durations:
        assert np.isfinite(found.tabulated.log_probability(np.arange(1, 5000))).all()
    assert fitted.emissions.all() and fitted.start.all()


def test_samples_follow_the_model():
    model = random_model(np.random.default_rng(5), order=1, width=4)
    sequences, paths = model.sample(300, 1000, seed=1)
    fitted = model.fit(sequences, labels=paths)
    np.testing.assert_allclose(fitted.emissions, model.emissions, atol=0.02)
    np.testing.assert_allclose(fitted.transitions, model.transitions, atol=0.02)
    np.testing.assert_allclose(fitted.start, model.start, atol=0.1)
    for found, true in zip(fitted.durations, model.durations, strict=True):
        np.testing.assert_allclose(*(np.exp(d.log_probability(np.arange(12))) for d in (found, true)), atol=0.01)
    assert model.sample(2, 50, seed=1)[0][0] == model.sample(2, 50, seed=1)[0][0] != model.sample(2, 50, seed=2)[0][0]
