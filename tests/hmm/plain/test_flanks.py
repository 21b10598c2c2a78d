"""A profile's long records are cut into chunks, and give what they give whole."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import gpukern as gk
from gpukern.hmm.plain import flanks
from tests.hmm.plain.test_long_records import all_results, assert_same, cut_short
from tests.hmm.reference import random_batch, random_model

pytestmark = pytest.mark.filterwarnings("ignore:the model cannot emit")

MOTIF = "TTGACAGCTAGCTCAGTC"


@pytest.fixture
def profile(tmp_path):
    (tmp_path / "site.fa").write_text(f">a\n{MOTIF}\n>b\n{MOTIF[:5]}--{MOTIF[7:]}\n>c\n{MOTIF}\n")
    return gk.HMM.from_alignment(tmp_path / "site.fa")


@pytest.fixture
def settled(monkeypatch):
    """For each chain that is cut, whether its vectors came from the flanks."""
    answers, real = [], flanks.exact_vectors

    def spied(runner, chain):
        vectors = real(runner, chain)
        answers.extend([vectors is not None] * bool(chain.boundaries))
        return vectors

    monkeypatch.setattr(flanks, "exact_vectors", spied)
    return answers


def flank(length):
    return "".join(np.random.default_rng(length).choice(list("ACGT"), length))


def check(model, batch, device, monkeypatch):
    whole = all_results(model, batch, "cpu")
    cut_short(monkeypatch)
    assert_same(all_results(model, batch, device), whole)


def test_hits_anywhere(device, profile, settled, monkeypatch):
    batch = [flank(31) + MOTIF + flank(90), flank(70), MOTIF[:12] + flank(50) + MOTIF, MOTIF + flank(45), "ACG"]
    check(profile, batch, device, monkeypatch)
    assert settled and all(settled)


def test_a_gap_and_labels(profile, settled, monkeypatch):
    batch = [flank(60) + "N" * 12 + flank(41) + MOTIF + flank(50) + "N" * 40 + flank(33)]
    labels = [[None] * 20 + ["before"] + [None] * 130 + ["after"] + [None] * 102]
    paths, score = profile.viterbi(batch).paths[0], profile.path_log_probability(batch, labels)
    cut_short(monkeypatch)
    assert_array_equal(profile.viterbi(batch).paths[0], paths)
    assert profile.path_log_probability(batch, labels) == pytest.approx(score, rel=1e-13)
    assert all(settled)


@pytest.mark.parametrize("rare", [1e-150, 0], ids=["underflows", "dies"])
def test_a_first_flank_that_falls_far_behind(profile, rare, monkeypatch):
    emissions = profile.emissions.copy()
    emissions[0] = 0.5, 0.5, 0, rare
    batch = ["AC" * 30 + "TATAT" + MOTIF + flank(70), "CA" * 25 + "G" + flank(60)]
    check(profile.replace(emissions=emissions, tied=()), batch, "cpu", monkeypatch)


def test_a_profile_too_long_for_scaled_values(device, profile, settled, monkeypatch):
    transitions, deletes = profile.transitions.copy(), np.array(profile.silent)
    transitions[deletes[:-1], deletes[1:]] *= 1e-20
    transitions[deletes[:-1]] /= transitions[deletes[:-1]].sum(axis=1, keepdims=True)
    model, batch = profile.replace(transitions=transitions), [flank(45) + MOTIF + flank(40), "AC"]
    assert model._graph.underflows_at_once and not profile._graph.underflows_at_once
    check(model, batch, device, monkeypatch)
    assert settled and all(settled)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(6, 14), st.integers(0, 2), st.booleans(), st.integers(0, 1))
def test_any_model_between_flanks(seed, states, silent, end, order):
    core = random_model(seed, states, silent=silent, end=end, order=order, density=0.5)
    first, *_, last = np.setdiff1d(range(states), core.silent)
    moves = core.transitions * np.where(np.arange(states) == last, 20, 0.2) + 0.05 * (np.arange(states) == last)
    moves[first] = 1
    moves[:, first] = moves[last] = 0
    moves[first, first], moves[last, last] = 1000, 1
    ends = {"end": np.full(states, 0.01)} if end else {}
    model = core.replace(transitions=moves / moves.sum(axis=1, keepdims=True) * (1 - 0.01 * end), **ends)
    batch = random_batch(seed, model, [150, 3, 70])
    batch.codes[60:75] = model.alphabet.size
    assert model._graph.flanks
    with pytest.MonkeyPatch.context() as monkeypatch:
        check(model, batch, "cpu", monkeypatch)


def test_shapes_that_do_not_settle_are_found_out(settled, monkeypatch):
    stages = 0.97 * np.eye(8) + 0.03 * np.eye(8, k=1)
    stages[-1, -1] = 1
    model = gk.HMM(np.eye(8)[0], stages, np.random.default_rng(0).dirichlet([9] * 4, 8))
    check(model, random_batch(0, model, [300]), "cpu", monkeypatch)
    assert settled and not any(settled)
