"""The probability of a path, the Viterbi table and posterior samples, against every path of small models."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import chisquare, norm

import gpukern as gk
from gpukern.hmm.emissions import Gaussian
from gpukern.hmm.probabilities import log
from tests.hmm import reference
from tests.hmm.semi import reference as semi

pytestmark = pytest.mark.filterwarnings("ignore:the model cannot emit")

PLAIN = {
    "dense": {"states": 3},
    "sparse, with an end": {"states": 4, "density": 0.5, "end": True},
    "silent, order 1": {"states": 5, "silent": 2, "density": 0.8, "order": 1},
    "silent, with an end": {"states": 5, "silent": 3, "end": True},
}


def small_case(kind, seed, length=4):
    """A model, a record, and the probability of the record with each path, summed over silent states."""
    if kind == "semi-markov":
        model = semi.random_model(np.random.default_rng(seed), 3, order=1, width=2, zeros=0.2)
        codes = model.sample(1, length + 1, seed)[0].codes
        paths, scores = semi.all_paths(model, codes)
        return model, codes, dict(zip(map(tuple, paths.tolist()), np.exp(scores), strict=True))
    model = reference.random_model(seed, **PLAIN[kind])
    codes, joint = np.random.default_rng(seed).integers(0, 3, length), defaultdict(float)
    for path, probability in reference.all_paths(model, codes):
        joint[tuple(reference.emitting_part(model, path))] += probability
    return model, codes, joint


@pytest.mark.parametrize("kind", [*PLAIN, "semi-markov"])
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6))
def test_the_probability_of_each_path(device, kind, seed):
    model, codes, joint = small_case(kind, seed)
    emitting = [state for state in range(len(model.states)) if state not in model.silent]
    paths = np.random.default_rng(seed).choice(emitting, (20, len(codes)))
    found = model.path_log_probability([codes] * 20, paths, device=device)
    assert_allclose(found, log([joint.get(tuple(path), 0) for path in paths.tolist()]), rtol=1e-11)


def test_paths_may_be_named_or_partly_known(device):
    casino = gk.load_model("casino")
    found = casino.path_log_probability(["166"] * 2, [["fair", "loaded", "loaded"], [None] * 3], device=device)
    assert_allclose(np.exp(found), [0.5 / 6 * 0.05 * 0.5 * 0.9 * 0.5, np.exp(casino.log_likelihood(["166"])[0])])


@pytest.mark.parametrize("kind", PLAIN)
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6))
def test_the_viterbi_table_holds_the_best_path_to_each_cell(device, kind, seed):
    model, codes, _ = small_case(kind, seed)
    best, emitted = np.zeros((len(codes), len(model.states))), reference.emission_probabilities(model, codes)

    def extend(row, probability, t):
        for state in np.flatnonzero(row * (t < len(codes))):
            if state not in model.silent:
                best[t, state] = max(best[t, state], probability * row[state] * emitted[t, state])
                extend(model.transitions[state], probability * row[state] * emitted[t, state], t + 1)
            else:
                extend(model.transitions[state], probability * row[state], t)

    extend(model.start, 1.0, 0)
    tables = model.viterbi_table([codes[:2], [], codes], device=device)
    assert_allclose(tables[2], log(best), rtol=1e-12)
    assert_allclose(tables[0], log(best[:2]), rtol=1e-12)


@settings(max_examples=6)
@given(seed=st.integers(0, 10**6))
def test_the_semi_markov_viterbi_table_censors_the_last_segment(device, seed):
    model, codes, _ = small_case("semi-markov", seed, 5)
    table = model.viterbi_table([codes], device=device)[0]
    for t in range(len(codes)):
        paths, scores = semi.all_paths(model, codes[: t + 1])
        assert_allclose(table[t], [scores[paths[:, -1] == state].max() for state in range(3)], rtol=1e-12)


@pytest.mark.parametrize("name", ["casino", "semi-casino"])
def test_the_viterbi_table_ends_in_the_best_paths_probability(device, name):
    model = gk.load_model(name)
    batch, _ = model.sample(3, 300)
    ends = [table[-1].max() for table in model.viterbi_table(batch, device=device)]
    assert_allclose(ends, model.viterbi(batch).log_probs, atol=1e-6)


@pytest.mark.parametrize("kind", [*PLAIN, "semi-markov"])
def test_paths_are_drawn_as_often_as_they_are_probable(device, kind):
    model, codes, joint = small_case(kind, 3)
    drawn = model.sample_paths([codes[:1], codes], n=4000, seed=1, device=device)[1]
    seen, total = Counter(map(tuple, drawn.tolist())), sum(joint.values())
    assert all(joint.get(path, 0) > 0 for path in seen)
    common = [path for path, probability in joint.items() if probability > 0.002 * total]
    counts, expected = np.array([(seen[path], 4000 * joint[path] / total) for path in common]).T
    assert chisquare(counts, expected * counts.sum() / expected.sum()).pvalue > 1e-3


def test_a_seed_gives_the_same_paths_on_every_device(device):
    model = gk.load_model("semi-casino")
    batch, _ = model.sample(2, 200)
    paths = model.sample_paths(batch, n=5, seed=7, device=device)
    assert np.array_equal(paths, model.sample_paths(batch, n=5, seed=7, device="cpu"))
    assert not np.array_equal(paths, model.sample_paths(batch, n=5, seed=8, device=device))
    assert [each.shape for each in paths] == [(5, 200)] * 2


def test_an_impossible_record_has_empty_paths(device):
    model = gk.HMM([1, 0], np.eye(2), np.eye(2), "ab")
    with pytest.warns(gk.GpukernWarning, match="cannot emit record 2"):
        paths = model.sample_paths(["aa", "ab", ""], n=3, device=device)
    assert [each.shape for each in paths] == [(3, 2), (3, 0), (3, 0)]


def test_numbers_with_a_far_outlier(device):
    model = gk.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], Gaussian([[0.0], [3.0]], [[1.0], [1.0]]))
    x = [np.array([0.1, 1e4, np.nan, 2.0])]
    densities = norm.logpdf([0.1, 1e4, 2.0], [0, 3, 3]).sum()
    assert_allclose(model.path_log_probability(x, [[0, 1, 1, 1]], device=device), densities + np.log(0.5 * 0.1 * 0.64))
    assert_allclose(model.viterbi_table(x, device=device)[0][-1].max(), model.viterbi(x).log_probs[0])
    shares = model.sample_paths(x, n=2000, device=device)[0].mean(axis=0)
    assert_allclose(shares, model.posterior(x, 1)[0], atol=0.04)


def test_one_record_needs_no_list_around_its_path_and_may_be_all_missing(device):
    model = gk.HMM([0.25, 0.75], [[0.9, 0.1], [0.2, 0.8]], Gaussian([0, 3], [1, 1]))
    found = model.path_log_probability(np.full(2, np.nan), [1, 0], device=device)
    assert_allclose(np.exp(found), [0.75 * 0.2])
    assert len(model.viterbi(np.full(30, np.nan), device=device).segments().starts) == 0
