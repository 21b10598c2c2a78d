import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

from gpukern import GpukernWarning
from gpukern.hmm.semi import Geometric, LengthTable, SemiHMM
from tests.hmm.semi import reference
from tests.hmm.semi.reference import random_model


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(2, 3), st.integers(0, 2), st.sampled_from([0.0, 0.25]))
def test_everything_equals_enumeration(device, seed, states, order, zeros):
    rng = np.random.default_rng(seed)
    model = random_model(rng, states, order=order, zeros=zeros)
    codes = model.sample(1, 11 - 2 * states, seed)[0].codes
    paths, scores = reference.all_paths(model, codes)
    total = logsumexp(scores)
    assert model.log_likelihood([codes], device=device)[0] == pytest.approx(total, abs=1e-12)
    best = model.viterbi([codes], device=device)
    assert best.log_probs[0] == pytest.approx(scores.max(), abs=1e-8)
    assert scores[(paths == best.paths[0]).all(axis=1)] == pytest.approx(scores.max(), abs=1e-8)
    posterior = np.einsum("p,pts->ts", np.exp(scores - total), np.eye(states)[paths])
    np.testing.assert_allclose(model.posterior([codes], device=device)[0], posterior, atol=1e-13)
    np.testing.assert_allclose(model.posterior([codes], 1, device=device)[0], posterior[:, 1], atol=1e-13)
    prefixes, prefix_scores = reference.all_paths(model, codes[:4])
    forward = [logsumexp(prefix_scores[prefixes[:, -1] == s]) for s in range(states)]
    np.testing.assert_allclose(model.forward([codes], device=device)[0][3], forward, atol=1e-12)
    opening = reference.log(model.start) + reference.emission_logs(model, codes)[0]
    assert logsumexp(opening + model.backward([codes], device=device)[0][0]) == pytest.approx(total, abs=1e-12)


@pytest.mark.parametrize(
    ("states", "width", "zeros", "sharpness"), [(2, 70, 0, 1), (3, 40, 0.3, 1), (11, 9, 0.2, 1), (4, 90, 0.3, 60)]
)
def test_wide_tables_and_extreme_probabilities(device, states, width, zeros, sharpness):
    model = random_model(np.random.default_rng(width), states, 4, 0, width, zeros, sharpness)
    codes = np.random.default_rng(1).integers(0, 4, 300) if sharpness > 1 else model.sample(1, 300)[0].codes
    total = model.log_likelihood([codes], device=device)[0]
    assert total == pytest.approx(reference.quadratic(model, codes), rel=1e-13)
    best = model.viterbi([codes], device=device)
    assert best.log_probs[0] == pytest.approx(reference.quadratic(model, codes, np.max), abs=1e-7)
    logs = reference.emission_logs(model, codes)
    assert reference.path_score(model, logs, best.paths[0]) == pytest.approx(best.log_probs[0], abs=1e-7)
    np.testing.assert_allclose(model.posterior([codes], device=device)[0].sum(axis=1), 1, atol=1e-12)


@pytest.mark.parametrize("durations", [np.eye(1000)[[-1, -1]], [LengthTable([0] * 950, 1, 5)] * 2])
def test_a_state_that_falls_far_behind_can_still_win(device, durations):
    model = SemiHMM([0.5, 0.5], [[0, 1], [1, 0]], [[0.9, 0.1, 0], [0.1, 0.8, 0.1]], durations, 3)
    records = [[0] * 400 + [2], [0] * 400 + [1] * 500]
    np.testing.assert_allclose(model.log_likelihood(records, device=device), [-924.02976947, -1033.29896004])
    np.testing.assert_allclose(model.posterior(records[:1], 1, device=device).values, 1)


def test_ties_go_to_the_lowest_state_and_the_longest_segment(device):
    model = SemiHMM([0.5, 0.5], [[0, 1], [1, 0]], np.full((2, 2), 0.5), [Geometric(2)] * 2, "01")
    assert model.viterbi(["0101"], device=device).paths[0].tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize("width", [8, 64, 1024])
def test_ties_among_many_lengths_go_to_the_longest_last_segment(device, width):
    """The lengths tie across the lanes of a vector or a warp, and within each lane."""
    even = np.full(width, 1 / width)
    model = SemiHMM([1, 0, 0], np.roll(np.eye(3), 1, axis=1), [[1, 0], [1, 0], [0, 1]], [even] * 3, 2)
    path = model.viterbi([[0] * (width + 6) + [1]], device=device).paths[0]
    assert path.tolist() == [0] * 6 + [1] * width + [2]


def test_each_record_of_a_batch_equals_its_result_alone(device):
    model = random_model(np.random.default_rng(2), symbols=4, order=1, width=10).replace(alphabet="dna")
    records = ["", "A", "CG", "ACNA", "", model.sample(1, 100)[0][0]] + ["GT"] * 70
    together = model.viterbi(records, device=device), model.posterior(records, device=device)
    for i, record in enumerate(records[:7]):
        assert together[0].paths[i].tolist() == model.viterbi([record], device=device).paths[0].tolist()
        np.testing.assert_allclose(together[1][i], model.posterior([record], device=device)[0], atol=1e-14)
    assert model.log_likelihood(["", "NNN"], device=device) == pytest.approx([0, 0], abs=1e-14)


def test_an_impossible_record_is_named_and_spoils_no_other(device):
    model = SemiHMM([1, 0], [[0, 1], [1, 0]], [[1, 0], [1, 0]], [[0.5, 0.5]] * 2, "01")
    with pytest.warns(GpukernWarning, match="record 2"):
        best = model.viterbi(["00", "010"], device=device)
        assert model.log_likelihood(["00", "010"], device=device).tolist() == [0, -np.inf]
        assert not model.posterior(["00", "010"], device=device)[1].any()
    assert [len(path) for path in best.paths] == [2, 0]
