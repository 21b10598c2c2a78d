"""Expected counts, in all and for each record, against every segmentation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax

import gpukern as gk
from gpukern.hmm import Geometric
from gpukern.hmm.emissions import Gaussian
from tests.hmm.semi import reference


@settings(max_examples=5)
@given(st.integers(0, 10**6))
def test_each_records_counts(device, seed):
    model = reference.random_model(np.random.default_rng(seed), zeros=0.2)
    records = [model.sample(1, length, seed + length)[0].codes for length in (3, 5, 0, 1, 4, 2)]
    each, summed = (model.expected_counts(records, per_record, device=device) for per_record in (True, False))
    for i, codes in enumerate(records):
        start, moves, emissions = np.zeros(3), np.zeros((3, 3)), np.zeros((3, 3))
        if len(codes):
            paths, scores = reference.all_paths(model, codes)
            weights = softmax(scores)[:, None]
            np.add.at(start, paths[:, :1], weights)
            np.add.at(moves, (paths[:, :-1], paths[:, 1:]), weights * (paths[:, :-1] != paths[:, 1:]))
            np.add.at(emissions, (paths, codes), weights)
        for found, expected in (each.start, start), (each.transitions, moves), (each.emissions, emissions):
            assert_allclose(found[i], expected, atol=1e-9)
        assert_allclose([counts.weights[i].sum() for counts in each.durations], start + moves.sum(axis=0), atol=1e-9)
    assert_allclose(summed.transitions, each.transitions.sum(axis=0), atol=1e-9)
    edges = model.edge_counts(records, device=device).transitions
    assert_allclose(edges, each.transitions[:, *np.nonzero(model.transitions)])


def test_long_records_of_numbers(device):
    model = gk.SemiHMM([0.5, 0.5], 1 - np.eye(2), Gaussian([[0], [3]], [[1], [2]]), [Geometric(9), Geometric(4)])
    batch = model.sample(2, 5000)[0]
    each = model.expected_counts(batch, per_record=True, device=device)
    for i, record in enumerate(batch):
        alone = model.expected_counts([record], device="cpu")
        assert_allclose(each.transitions[i], alone.transitions)
        assert_allclose(each.emissions.means[i], alone.emissions.means, atol=1e-8)


def test_a_random_start_is_fitted():
    batch = gk.load_model("semi-casino").sample(5, 400)[0]
    fitted = gk.SemiHMM.random(2, batch.alphabet, order=1, seed=3).fit(batch, max_iter=4, tol=-np.inf)
    assert (fitted.emissions.shape, fitted.history) == ((2, 6, 6), sorted(fitted.history))


def test_lengths_are_changed_as_in_a_plain_model():
    plain, semi = gk.load_model("casino"), gk.load_model("semi-casino")
    batch = plain.sample(3, 100)[0]
    for change in (lambda m: m.with_min_length("loaded", 7), lambda m: m.with_lengths("loaded", [0, 0.25, 0.75])):
        assert_allclose(change(semi).log_likelihood(batch), change(plain).log_likelihood(batch))
    table = semi.with_lengths(0, [0.5, 0.1, 0.4])
    assert_allclose(table.with_min_length(0, 2).durations[0].probabilities, [0, 0.2, 0.8])
    with pytest.raises(gk.InputError, match="never lasts 4"):
        table.with_min_length(0, 4)
