import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import gpukern as gk
from gpukern.hmm import Geometric, LengthTable, NegativeBinomial, SemiHMM, Smoothed
from gpukern.hmm.semi.durations import as_durations

EXAMPLES = [LengthTable([0, 0.5, 0.25], 0.25, 7), Geometric(12.5), NegativeBinomial(30, 4), Smoothed.of([5, 9, 60])]
LENGTHS = np.arange(1, 20_000)


def two_states(durations, transitions=((0, 1), (1, 0))):
    return SemiHMM([1, 0], transitions, [[0.7, 0.3], [0.2, 0.8]], durations, "xy", states=["a", "b"])


@pytest.mark.parametrize(
    "duration", [*EXAMPLES, Geometric(1), NegativeBinomial(1, 3), NegativeBinomial(200, 3, 50)], ids=repr
)
def test_probabilities_survival_and_mean_agree(duration):
    probabilities = np.exp(duration.log_probability(LENGTHS))
    assert probabilities.sum() == pytest.approx(1) and probabilities @ LENGTHS == pytest.approx(duration.mean)
    np.testing.assert_allclose(np.exp(duration.log_survival(LENGTHS)), probabilities[::-1].cumsum()[::-1], atol=1e-12)


@given(st.floats(2, 500), st.floats(0.3, 50))
def test_the_negative_binomial_is_scipys(mean, shape):
    duration = NegativeBinomial(mean, shape)
    expected = stats.nbinom.pmf(np.arange(duration.width), shape, shape / (shape + mean - 1))
    np.testing.assert_allclose(duration.probabilities, expected, rtol=1e-7, atol=1e-200)
    assert duration.mean == pytest.approx(mean, rel=1e-3) and duration.log_probability(10**6) > -np.inf


def test_a_negative_binomial_gives_scipys_values_past_its_table():
    lengths = np.array([3e5, 1e6, 3e6])
    np.testing.assert_allclose(NegativeBinomial(1e6, 50).log_probability(lengths), [-36.8, -12.8, -58.9], atol=0.05)
    expected = stats.nbinom(4, 4 / 33)
    np.testing.assert_allclose(NegativeBinomial(30, 4).log_probability([1, 30, 500]), expected.logpmf([0, 29, 499]))
    np.testing.assert_allclose(NegativeBinomial(30, 4).log_survival([1, 30, 500]), expected.logsf([-1, 28, 498]))


@pytest.mark.parametrize(("mean", "shape"), [(1e6, 50), (1e5, 100), (1e6, 0.3)])
def test_a_negative_binomial_that_no_table_holds_is_refused(mean, shape):
    model = two_states([Geometric(5), NegativeBinomial(mean, shape)])
    for job in lambda: model.viterbi(["xy"]), lambda: model.sample(1, 5):
        with pytest.raises(gk.LimitError, match="more than 100,000 lengths"):
            job()
    for held in NegativeBinomial(mean, shape, width=100), NegativeBinomial(mean, 1):
        assert np.isfinite(two_states([Geometric(5), held]).log_likelihood(["xy"]))


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=30))
def test_smoothing_leaves_no_length_impossible(lengths):
    assert np.isfinite(Smoothed.of(lengths).log_probability([*range(1, 3000), 10**9])).all()


def test_smoothing_recovers_a_distribution():
    smoothed = Smoothed.of(1 + np.random.default_rng(0).negative_binomial(5, 0.05, 5000))
    true = stats.nbinom.pmf(LENGTHS - 1, 5, 0.05)
    assert np.abs(np.exp(smoothed.log_probability(LENGTHS)) - true).sum() < 0.07


def test_a_smoothed_table_is_wide_only_where_a_tail_cannot_stand_in():
    rng = np.random.default_rng(0)
    assert Smoothed.of(rng.geometric(1 / 5000, 2000)).width == 2000
    peaked = Smoothed.of(rng.normal(5000, 300, 2000).round())
    assert np.exp(peaked.log_survival([4000, 6000])) == pytest.approx([1, 0], abs=0.03)


def test_a_model_survives_its_file_and_pickling(tmp_path):
    model = SemiHMM(np.full(4, 0.25), (1 - np.eye(4)) / 3, np.full((4, 4), 0.25), EXAMPLES)
    model.save(tmp_path / "model.json")
    for copy in gk.load_model(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert repr(copy) == repr(model) and list(map(type, copy.durations)) == list(map(type, EXAMPLES))
        for found, expected in zip(copy.durations, EXAMPLES, strict=True):
            np.testing.assert_array_equal(found.log_probability(LENGTHS), expected.log_probability(LENGTHS))


@pytest.mark.parametrize(
    ("durations", "message"),
    [
        ([[1.0]], "each of the 2 states"),
        ([[1.0], [0.5, 0.4]], "state 'b'.*sum to 0.9"),
        ([[1.0], [1.5, -0.5]], "not a probability"),
        ([[1.0], {"kind": "poisson"}], "one of table, geometric"),
        ([[1.0], {"kind": "geometric", "mean": 0.5}], "mean must be a finite number of at least 1"),
        ([[1.0], {"kind": "geometric", "stay": 0.5}], "'stay'"),
        ([[1.0], np.full(200_000, 5e-6)], "100,000 entries"),
    ],
)
def test_bad_durations_are_named(durations, message):
    with pytest.raises(gk.GpukernError, match=message):
        two_states(durations)


def test_bad_models_are_refused():
    with pytest.raises(gk.InputError, match="'a' follows itself"):
        two_states([[1.0]] * 2, [[0.5, 0.5], [1, 0]])
    with pytest.raises(gk.LimitError, match="128 states"):
        SemiHMM(np.full(129, 1 / 129), (1 - np.eye(129)) / 128, np.ones((129, 1)), [[1.0]] * 129)


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=2), st.lists, max_leaves=4
)
FIELDS = st.dictionaries(
    st.sampled_from(["mean", "shape", "width", "probabilities", "tail", "tail_mean"]), VALUES, max_size=3
)


@given(st.sampled_from(["table", "geometric", "negative-binomial", "smoothed"]), FIELDS, VALUES)
def test_any_json_gives_a_distribution_or_a_message(kind, fields, other):
    for item in {"kind": kind, **fields}, other:
        try:
            assert as_durations([item], ["a"])[0].mean >= 1
        except gk.GpukernError as error:
            assert "state 'a'" in str(error)


def test_the_hmm_commands_take_a_semi_markov_model(cli):
    assert cli("hmm", "sample", "semi-casino", "--length", 300, "-n", 5, "-o", "rolls.fa").exit_code == 0
    assert cli("hmm", "fit", "semi-casino", "rolls.fa", "--max-iter", 2, "-o", "fitted.json").exit_code == 0
    with open("fitted.json") as stream:
        assert json.load(stream)["states"][1]["duration"]["kind"] == "geometric"
    for command in "score", "decode", "posterior":
        assert (
            cli("hmm", command, "semi-casino", "rolls.fa").stdout
            == cli("hmm", command, "casino", "rolls.fa").stdout
            != ""
        )
