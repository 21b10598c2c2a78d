"""Samples follow their model, and so do the durations that copies give a state."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpukern as gk
from gpukern.sequences import segments_of
from tests.hmm.reference import random_model

CASINO = gk.load_model("casino")


def test_samples_follow_the_model():
    model = random_model(5, 4, silent=1, end=True, order=1)
    batch, paths = model.sample(30_000, seed=1)
    assert batch[:100].codes.tolist() == model.sample(100, seed=1)[0].codes.tolist()
    short = [[], [0], [2, 1], [0, 0, 1]]
    texts = list(batch)
    seen = [texts.count(" ".join(map(str, codes))) / len(batch) for codes in short]
    assert_allclose(seen, np.exp(model.log_likelihood(short)), atol=0.005)
    assert_allclose(model.fit(batch, paths).emissions, model.emissions, atol=0.04)


def test_sampling_refuses_what_it_cannot_do():
    with pytest.raises(gk.InputError, match="needs a length"):
        CASINO.sample(1)
    trap = CASINO.replace(transitions=[[0.5, 0.4], [0, 1]], end=[0.1, 0])
    with pytest.raises(gk.InputError, match="picks its own lengths"):
        trap.sample(1, 10)
    with pytest.raises(gk.InputError, match="'loaded' never leads to the end"):
        trap.sample(1)


def loaded_lengths(model):
    _, paths = model.sample(1, 200_000)
    runs = segments_of(gk.sequences.Ragged(paths.values > 0, paths.offsets))
    return (runs.ends - runs.starts)[runs.values][:-1]


def test_a_minimum_length():
    model = CASINO.with_min_length("loaded", 4)
    assert model.states[1:] == ("loaded", "loaded.2", "loaded.3", "loaded.4") and model.tied == ((1, 2, 3, 4),)
    lengths = loaded_lengths(model)
    assert lengths.min() == 4 and lengths.mean() == pytest.approx(3 + 10, rel=0.05)
    assert_array_equal(CASINO.with_min_length(1, 1).transitions, CASINO.transitions)


def test_any_finite_length_distribution():
    lengths = loaded_lengths(CASINO.with_lengths("loaded", [0.2, 0, 0.5, 0.3, 0]))
    assert_allclose(np.bincount(lengths) / len(lengths), [0, 0.2, 0, 0.5, 0.3], atol=0.02)
    once = gk.HMM([1], [[0.5]], [[1]], "x", end=[0.5]).with_lengths(0, [0.1, 0.6, 0.3])
    assert_allclose(np.exp(once.log_likelihood(["x", "xx", "xxx"])), [0.1, 0.6, 0.3])
