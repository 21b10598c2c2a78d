"""Small inputs with known answers, each of which stands for a kind of fault."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpukern as gk
from tests.hmm.reference import random_batch, random_model, records, textbook

HALVES = [[0.5, 0.5], [0.5, 0.5]]
APART = gk.HMM([0.5, 0.5], np.eye(2), [[0.9, 0.1, 0], [0.1, 0.8, 0.1]], "012")
LOOP = gk.HMM([1, 0], [[0, 1], [0.5, 0]], [[1], [0]], "x", ["X", "S"], end=[0, 0.5], silent=[1])


def test_a_state_that_underflows_may_later_dominate(device):
    batch = ["0" * 400 + "2", "01", "0" * 400 + "1" * 500]
    expected = [-924.02976947, math.log(0.085), -1033.29896004]
    assert_allclose(APART.log_likelihood(batch, device=device), expected, atol=1e-8)
    assert APART.viterbi(batch, device=device).paths[0].tolist() == [1] * 401
    assert_allclose(APART.posterior(batch, device=device).values[[0, 400, -1]], [[0, 1]] * 3, atol=1e-12)
    assert_allclose(APART.forward(batch, device=device)[0][399, 1], math.log(0.5) + 400 * math.log(0.1))
    assert_allclose(APART.backward(batch, device=device)[2][399], 500 * np.log([0.1, 0.8]))
    assert_allclose(APART.expected_counts(batch, device=device).start, [9 / 17, 2 + 8 / 17])


@pytest.mark.parametrize("tiny", [1e-60, 1e-200, 1e-310])
def test_tiny_probabilities_lose_nothing(device, tiny):
    emissions = [[1, tiny, 0], [tiny, tiny, 1]]
    model = gk.HMM([1, tiny], [[1, tiny], [0, 1]], emissions, 3)
    batch = gk.sequences.as_sequences([[0, 1, 1, 1, 1, 1, 1, 2], [2, 0, 0, 0, 0], [0, 0], [1, 2, 1]], 3)
    expected = [textbook(model, codes) for codes in records(batch)]
    assert_allclose(model.log_likelihood(batch, device=device), [e.log_likelihood for e in expected], atol=1e-11)
    for table in "forward", "backward", "posterior":
        found = getattr(model, table)(batch, device=device).values
        assert_allclose(found, np.vstack([getattr(e, table) for e in expected]), atol=1e-11)
    assert_allclose(model.viterbi(batch, device=device).log_probs, [e.best for e in expected], atol=1e-11)


def test_an_impossible_record_is_named_and_harms_no_other(device):
    model, batch = gk.HMM([0.5, 0.5], HALVES, [[1, 0], [1, 0]], "01"), ["00", "010", "0"]
    with pytest.warns(gk.GpukernWarning, match="cannot emit record 2:"):
        assert_allclose(model.log_likelihood(batch, device=device), [0, -np.inf, 0], atol=1e-15)
    with pytest.warns(gk.GpukernWarning, match="record 2"):
        decoding, posterior = model.viterbi(batch, device=device), model.posterior(batch, device=device)
    assert [path.tolist() for path in decoding.paths] == [[0, 0], [], [0]]
    assert decoding.log_probs[1] == -np.inf
    assert_array_equal(posterior.values[:, 0], [0.5, 0.5, 0, 0, 0, 0.5])
    for method in "baum-welch", "viterbi":
        with pytest.raises(gk.InputError, match=r"cannot train.*record 2"):
            model.fit(batch, method=method, device=device)


@pytest.mark.parametrize("states", [2, 5, 40])
def test_ties_go_to_the_lowest_state(device, states):
    even = np.full((states, states), 1 / states)
    model = gk.HMM(even[0], even, np.full((states, 2), 0.5), "01")
    assert model.viterbi(["0101"], device=device).paths[0].tolist() == [0] * 4
    assert model.posterior_decode(["0101"], device=device).paths[0].tolist() == [0] * 4
    model = model.replace(transitions=(1 - np.eye(states)) / (states - 1))
    assert model.viterbi(["0101"], device=device).paths[0].tolist() == [1, 0, 1, 0]


def test_each_record_of_a_batch_equals_its_result_alone(device):
    model = random_model(0, 2)
    batch = random_batch(1, model, [0, 1, 2, 1000, *range(20)])
    likelihoods, decoding = model.log_likelihood(batch, device=device), model.viterbi(batch, device=device)
    posteriors = model.posterior(batch, device=device)
    for i in 0, 1, 2, 3, 23:
        alone = batch[i : i + 1]
        assert_allclose(likelihoods[i], model.log_likelihood(alone, device=device)[0], rtol=1e-13)
        assert_array_equal(decoding.paths[i], model.viterbi(alone, device=device).paths[0])
        assert_allclose(posteriors[i], model.posterior(alone, device=device)[0], atol=1e-13)
    assert likelihoods[0] == decoding.log_probs[0] == 0


@pytest.mark.parametrize("batch", [[], ["", ""]])
def test_a_batch_without_symbols(device, batch):
    model = gk.load_model("casino")
    assert model.log_likelihood(batch, device=device).tolist() == [0] * len(batch)
    assert len(model.viterbi(batch, device=device).paths) == len(batch)
    assert model.posterior(batch, device=device).values.shape == (0, 2)
    with pytest.raises(gk.InputError, match="no symbols"):
        model.fit(batch, device=device)


def test_an_unknown_letter_is_missing_and_keeps_its_place(device):
    model = gk.load_model("cpg")
    total = np.logaddexp.reduce(model.log_likelihood([f"AC{base}A" for base in "ACGT"], device=device))
    assert_allclose(model.log_likelihood(["ACNA"], device=device), total)
    assert len(model.viterbi(["ACNA"], device=device).paths[0]) == 4


def test_a_state_that_is_never_left_keeps_its_row(device):
    fitted = gk.HMM([1, 0], HALVES, np.eye(2), "01").fit(["0001"], pseudocount=0, device=device)
    assert_allclose(fitted.transitions, [[2 / 3, 1 / 3], [0.5, 0.5]])


def test_the_objective_includes_the_prior(device):
    model = gk.HMM([1], [[1]], [[0.75, 0.25]], "01")
    fitted = model.fit(["0001"], pseudocount=1, device=device)
    assert fitted.log_likelihood(["0001"], device=device) < model.log_likelihood(["0001"], device=device)
    assert fitted.history[1] > fitted.history[0] == pytest.approx(4 * math.log(0.75) + 2 * math.log(0.25))
    assert fitted.converged


def test_pseudocounts_leave_the_topology_alone():
    model = gk.HMM([1, 0], np.eye(2), HALVES, "01")
    fitted = model.fit(["000"], labels=[[0, 0, 0]], pseudocount=0.5)
    assert_allclose(fitted.emissions[0], [0.875, 0.125])
    assert_array_equal(fitted.transitions, np.eye(2))
    assert_array_equal(fitted.start, [1, 0])
    with pytest.raises(gk.InputError, match="pseudocount must be a finite number of at least 0"):
        model.fit(["000"], pseudocount=-1)


def test_a_loop_through_a_silent_state(device):
    assert_allclose(LOOP.log_likelihood(["x" * 50], device=device), 50 * math.log(0.5))
    for options in {}, {"method": "viterbi"}, {"labels": ["XXXX"]}:
        fitted = LOOP.fit(["xxxx"], pseudocount=0, device=device, **options)
        assert_allclose([fitted.transitions[1, 0], fitted.end[1]], [0.75, 0.25])


def test_a_cycle_of_silent_states_is_refused():
    with pytest.raises(gk.InputError, match=r"silent states (B -> C -> B|C -> B -> C) form a cycle"):
        gk.HMM([1, 0, 0], [[0, 1, 0], [0, 0, 1], [0.5, 0.5, 0]], [[1]] * 3, "x", "ABC", silent=["B", "C"])


def test_rounding_is_normalised():
    model = gk.load_model("casino").replace(transitions=[[0.951, 0.05], [0.1, 0.9]])
    assert_allclose(model.transitions[0], [0.951 / 1.001, 0.05 / 1.001], rtol=1e-15)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transitions": [[0.95, 0.05], [0.1, 0.8]]}, "transitions of state 'loaded' sum to 0.9, not 1"),
        ({"transitions": [[1.1, -0.1], [0, 1]]}, "state 'fair' hold 1.1, which is not a probability"),
        ({"transitions": [[1], [0, 1]]}, "rows of equal length"),
        ({"end": [0.5, 0]}, "transitions and end of state 'fair' sum to 1.5"),
        ({"start": [np.nan, 1]}, "start probabilities hold nan"),
        ({"start": 1}, "one probability for each state"),
        ({"order": 1}, r"shape \(2, 6, 6\) \(states × contexts × symbols\)"),
        ({"order": 30}, "pass the limit"),
        ({"states": ["a", "a"]}, "two states are named 'a'"),
        ({"states": ["a", "b\tc"]}, "printable"),
        ({"silent": [2]}, "there is no state 2"),
        ({"tied": [0, 1]}, "list of groups"),
        ({"tied": [[0, 1]]}, "'fair' and 'loaded' are tied, but emit differently"),
        ({"start": np.full(10_001, 1 / 10_001)}, "up to 10,000 states"),
    ],
)
def test_a_wrong_model_is_refused(changes, message):
    with pytest.raises(gk.GpukernError, match=message):
        gk.load_model("casino").replace(**changes)


def test_a_table_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr("gpukern.devices.CpuDevice.free_memory", lambda self: 1 << 20)
    with pytest.raises(gk.LimitError, match="choose states"):
        gk.load_model("cpg").posterior(np.zeros((1, 5_000_000), np.uint8), device="cpu")


def test_the_cpg_model_finds_an_island():
    model = gk.load_model("cpg")
    assert_allclose(model.transitions[:4, 4:].sum(axis=1), 1 / 760)
    assert_allclose(model.transitions[4:, :4].sum(axis=1), 1e-5)
    assert_allclose(model.transitions[5, 6], 0.078, rtol=2e-5)
    inside = model.viterbi(["AT" * 100 + "CG" * 100 + "AT" * 100]).paths[0] < 4
    assert inside[200:400].all() and inside.sum() < 205


def test_models_and_results_pickle_print_and_share_threads():
    model = gk.load_model("casino")
    batch, _ = model.sample(40, 3000)
    decoding = model.viterbi(batch)
    with ThreadPoolExecutor(4) as pool:
        for other in pool.map(pickle.loads(pickle.dumps(model)).viterbi, [batch] * 4):
            assert_array_equal(other.paths.values, pickle.loads(pickle.dumps(decoding)).paths.values)
    assert repr(model) == "<HMM: 2 states (fair, loaded), alphabet 123456>"
    assert repr(decoding.paths) == "<Ragged: 40 records, 120,000 int8 in all>"
    with pytest.raises(ValueError, match="read-only"):
        pickle.loads(pickle.dumps(model)).transitions[0, 0] = 1
    with pytest.raises(AttributeError, match="replace"):
        model.start = np.array([1.0, 0.0])
