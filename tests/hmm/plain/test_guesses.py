"""Forward-backward that runs on guesses gives the exact results, whether they are right or not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpukern as gk
from gpukern.hmm.plain import boundaries, guesses
from tests.hmm.plain.test_long_records import EMISSIONS, MODELS, by_textbook
from tests.hmm.reference import random_batch

CASINO_LIKE = gk.HMM([0.5, 0.5], [[0.8, 0.2], [0.1, 0.9]], EMISSIONS)


@pytest.fixture
def solved(monkeypatch):
    """The chains whose boundaries were solved the sure way."""
    chains, solve = [], boundaries.solve
    monkeypatch.setattr(boundaries, "solve", lambda runner, chain: chains.append(chain) or solve(runner, chain))
    return chains


def check(model):
    batch = random_batch(0, model, [2500, 40, 1300])
    expected, decoding = by_textbook(model, batch), model.posterior_decode(batch, device="cpu")
    assert_allclose(model.posterior(batch, device="cpu").values, expected["posterior"], atol=1e-9)
    assert_allclose(model.expected_counts(batch, device="cpu").transitions, expected["transitions"], 1e-9, 1e-9)
    assert_allclose(decoding.log_probs, expected["log_likelihood"], 1e-12)


@pytest.mark.parametrize("model", [CASINO_LIKE, MODELS["forgets"]])
def test_right_guesses_need_no_further_pass(model, solved):
    check(model)
    assert not solved


@pytest.mark.parametrize("direction", [1, -1])
def test_one_wrong_guess_is_found_out(direction, solved, monkeypatch):
    def spoiled(runner, chain, real=guesses.settled_guesses):
        vectors = real(runner, chain)
        vectors[2, vectors[2].argmin()] *= 1 - 1e-4 * (chain.direction == direction)
        return vectors

    monkeypatch.setattr(guesses, "settled_guesses", spoiled)
    check(CASINO_LIKE)
    assert len(solved) == 6


@pytest.mark.parametrize("name", ["never forgets", "underflows"])
def test_a_model_that_does_not_forget_is_solved(name, solved):
    check(MODELS[name])
    assert solved


def test_an_impossible_record_beside_guesses():
    model = CASINO_LIKE.replace(emissions=[[0.5, 0.5, 0], [0.2, 0.8, 0]])
    records = np.random.default_rng(0).integers(0, 2, (2, 3000))
    records[0, 1200] = 2
    with pytest.warns(UserWarning, match="cannot emit record 1"):
        found = model.posterior(records, device="cpu")
    assert not found[0].any()
    assert_allclose(found[1], model.posterior(records[1:], device="cpu")[0], atol=1e-11)
