"""Scoring and decoding with every family, against the definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import gpukern as gk
from gpukern.hmm import Geometric, NegativeBinomial, observations
from gpukern.hmm.data import Data
from gpukern.hmm.emissions import Bernoulli, GammaPoisson, Gaussian, Poisson, Precomputed, emitted
from gpukern.hmm.semi import chunks
from gpukern.sequences import on_host, residence
from tests.emulator.storage import memory
from tests.hmm import reference as symbols
from tests.hmm.emissions.reference import (
    FAMILIES,
    by_enumeration,
    log_densities,
    path_scores,
    random_model,
    random_records,
)
from tests.hmm.plain.test_long_records import cut_short

KINDS = pytest.mark.parametrize("kind", [gk.HMM, gk.SemiHMM])


@pytest.fixture(params=["table", "rows"])
def counts_as(request, monkeypatch):
    """Counts are looked up as whole rows if they can be, or else never."""
    if request.param == "rows":
        monkeypatch.setattr(Data, "distinct_rows", None)


def check_by_enumeration(model, records, device, rtol=1e-11):
    expected = [by_enumeration(model, log_densities(model.family, record)) for record in records]
    assert_allclose(model.log_likelihood(records, device=device), [e.log_likelihood for e in expected], rtol, 1e-11)
    decoding = model.viterbi(records, device=device)
    assert_allclose(decoding.log_probs, [e.best for e in expected], 1e-10, 1e-9)
    assert_array_equal(decoding.paths.values, np.concatenate([e.path for e in expected]))
    posteriors = np.vstack([e.posterior for e in expected])
    assert_allclose(model.posterior(records, device=device).values, posteriors, atol=1e-10)


@KINDS
@pytest.mark.parametrize("name", FAMILIES)
def test_short_records_against_every_path(device, kind, name, counts_as):
    model = random_model(name, kind=kind)
    check_by_enumeration(model, random_records(model, [5, 1, 4]), device)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(("states", "tracks"), [(1, 1), (2, 1), (5, 7), (10, 2), (37, 3)])
def test_log_emissions(device, name, states, tracks, counts_as, monkeypatch):
    monkeypatch.setattr(emitted, "_PIECE", 16)
    monkeypatch.setattr(emitted, "_BYTES_AT_ONCE", 200 * states)  # Windows end inside pieces.
    model = random_model(name, states, tracks)
    records = random_records(model, [70, 0, 3], missing=0.02)
    expected = np.vstack([log_densities(model.family, record) for record in records])
    assert_allclose(model.log_emissions(records, device=device).values, expected, 1e-12, 1e-12)


@given(st.sampled_from(FAMILIES), st.integers(1, 9), st.integers(1, 4), st.integers(0, 1000))
def test_forward_and_backward_meet_in_the_likelihood(name, states, tracks, seed):
    model = random_model(name, states, tracks, seed)
    records = random_records(model, [seed % 40 + 1, 3], seed=seed)
    forward, backward, totals = model.forward(records), model.backward(records), model.log_likelihood(records)
    assert_allclose(logsumexp(forward.values + backward.values, axis=1), totals.repeat(np.diff(forward.offsets)), 1e-11)
    assert_allclose(forward[1][0], np.log(model.start) + log_densities(model.family, records[1])[0], 1e-11)


@KINDS
def test_a_precomputed_table_gives_what_its_symbols_give(device, kind, monkeypatch):
    """The records are long enough to be cut into chunks and windows, and one has a gap."""
    model = random_model("precomputed", kind=kind).replace(emissions=np.random.default_rng(0).dirichlet([1] * 4, 3))
    batch = symbols.random_batch(0, model, [700, 0, 90, 30], missing=0.02)
    batch.codes[300:340] = batch.codes[-12:] = 4
    logs = np.where(batch.codes[:, None] == 4, np.nan, model.log_emissions(batch).values)
    records, given_logs = np.split(logs + 3, batch.offsets[1:-1]), model.replace(emissions=Precomputed())
    raised = [3 * np.count_nonzero(codes < 4) for codes in symbols.records(batch)]
    expected = model.viterbi(batch), model.posterior(batch), model.fit(batch, max_iter=1, tol=-np.inf)
    cut_short(monkeypatch)
    monkeypatch.setattr(chunks, "_LEAST_WARM_UP", 20)
    monkeypatch.setattr(chunks, "_WINDOW_BYTES_PER_WORKER", 1)
    decoding = given_logs.viterbi(records, device=device)
    assert_array_equal(decoding.paths.values, expected[0].paths.values)
    assert_allclose(decoding.log_probs, expected[0].log_probs + raised, 1e-10, 1e-7)
    assert_array_equal(decoding.gaps, expected[0].gaps)
    assert_allclose(given_logs.posterior(records, device=device).values, expected[1].values, atol=1e-10)
    fitted = given_logs.fit(records, max_iter=1, tol=-np.inf, device=device)
    assert_allclose(fitted.transitions, expected[2].transitions, 1e-9)
    running = np.concatenate([3 * np.cumsum(codes < 4) for codes in symbols.records(batch)])[:, None]
    assert_allclose(
        given_logs.forward(records, device=device).values, model.forward(batch).values + running, 1e-10, 1e-9
    )


def test_silent_states_and_an_end(device):
    model = symbols.random_model(3, 5, silent=2, end=True, density=0.7)
    batch = symbols.random_batch(0, model, [6, 0, 3], missing=0)
    logs, given_logs = model.log_emissions(batch), model.replace(emissions=Precomputed())
    assert (logs.values[:, model.silent] == -np.inf).all()
    assert_allclose(given_logs.log_likelihood(logs, device=device), model.log_likelihood(batch), 1e-12)
    assert_allclose(given_logs.posterior(logs, device=device).values, model.posterior(batch).values, atol=1e-12)


@KINDS
@pytest.mark.parametrize("outlier", [50, 1e4, 1e12, -3e38])
def test_what_follows_a_far_outlier_keeps_its_digits(device, kind, outlier):
    model = random_model("gaussian", tracks=1, kind=kind)
    record = random_records(model, [6], missing=0)[0]
    record[1] = outlier
    check_by_enumeration(model, [record], device)


def test_a_path_that_must_go_against_the_numbers(device):
    """The only state that may emit each value makes it far too unlikely for a float."""
    model = gk.HMM([1, 0], [[0.5, 0.5], [0, 1]], Gaussian([0, 100], [1, 1]))
    check_by_enumeration(model, [[100.0, 100, 0, 0, 100], [0.0, 0, 100]], device)


@KINDS
@pytest.mark.parametrize("largest", [10**4, 10**9])
def test_large_counts(device, kind, largest, counts_as):
    """Each count has a level of its own, and most rows are too unlikely to be left unshifted."""
    model = random_model("poisson", 2, kind=kind).replace(emissions=Poisson([[5, 9000], [7, 9100]]))
    check_by_enumeration(model, [[[4, 9050], [900, 8000], [np.nan, largest], [6, 9060]]], device, rtol=1e-9)


def test_rows_are_numbered_when_few_of_many_occur():
    model = random_model("bernoulli", 3, tracks=15)
    distinct = random_records(model, [40], missing=0.05)[0]
    record = distinct[np.random.default_rng(0).integers(0, 40, 2000)]
    data = Data(model.batch_of(record), 0, gk.devices.CpuDevice())
    assert len(data.distinct_rows.rows) == len(np.unique(np.nan_to_num(distinct, nan=2), axis=0))
    assert_allclose(model.log_emissions(record).values, log_densities(model.family, record), 1e-12)
    assert observations.ranked(np.array([7, 3, 7]), 8)[1].tolist() == [1, 0, 1]


def test_a_dispersion_of_zero_is_poisson():
    model, counts = random_model("poisson"), [[0, 3], [40, 1], [2, 2]]
    same = model.replace(emissions=GammaPoisson(model.emissions.rates, np.zeros((3, 2))))
    assert_allclose(same.log_emissions(counts).values, model.log_emissions(counts).values, 1e-12)


@pytest.mark.parametrize("emissions", [Poisson([0, 0]), Bernoulli([0, 0]), Precomputed()], ids=repr)
def test_an_impossible_record_is_named(device, emissions):
    model = gk.HMM([0.5, 0.5], np.full((2, 2), 0.5), emissions)
    records = [[0, 0], [0, 1]] if emissions.parameters else [[[0, -np.inf]], [[-np.inf, -np.inf]]]
    with pytest.warns(UserWarning, match="cannot emit record 2"):
        scores = model.log_likelihood(records, device=device)
    assert np.isfinite(scores[0]) and scores[1] == -np.inf


@KINDS
def test_values_may_be_on_the_gpu(gpu, kind, monkeypatch):
    monkeypatch.setattr(residence, "choose_device", lambda name: gpu)
    for name in "gaussian", "poisson":
        model = random_model(name, kind=kind)
        record = random_records(model, [40])[0].astype(np.float32)
        record[10:25] = np.nan
        with gpu.active():
            found = model.viterbi(gpu.upload(record), device=gpu)
        assert_allclose(on_host(found.log_probs), model.viterbi(record).log_probs, 1e-9)


@KINDS
def test_a_record_whose_emissions_do_not_fit_the_gpu(kind, emulated_cuda, monkeypatch):
    model = random_model("gaussian", 8, tracks=1, kind=kind)
    record, _ = model.sample(1, 30_000)
    expected = model.log_likelihood(record, device="cpu"), model.viterbi(record, device="cpu").paths.values
    monkeypatch.setattr(memory, "capacity", memory.used[0] + 8 * 8 * 30_000)
    assert_allclose(model.log_likelihood(record, device="cuda"), expected[0], 1e-11)
    assert_array_equal(model.viterbi(record, device="cuda").paths.values, expected[1])


def test_a_long_semi_markov_record_with_states_far_apart(caplog):
    durations = [NegativeBinomial(60, 5), Geometric(40)]
    model = gk.SemiHMM([0.5, 0.5], [[0, 1], [1, 0]], Gaussian([0, 300], [1, 1]), durations)
    record, paths = model.sample(1, 60_000)
    with caplog.at_level("DEBUG", "gpukern"):
        decoding, total = model.viterbi(record, threads=2), model.log_likelihood(record, threads=2)
    assert "disagree" not in caplog.text
    assert_array_equal(decoding.paths.values, paths.values)
    assert_allclose(
        [*total, *decoding.log_probs], path_scores(model, log_densities(model.family, record[0]), paths)[0], 1e-6
    )


def test_copies_and_log_odds():
    model = random_model("gaussian")
    records = random_records(model, [30, 8])
    assert_allclose(model.with_min_length(0, 1).log_likelihood(records), model.log_likelihood(records))
    assert_array_equal(model.with_min_length(1, 3).emissions.means, model.emissions.means[[0, 1, 2, 1, 1]])
    ending = model.replace(transitions=0.9 * model.transitions, end=[0.1] * 3)
    assert_allclose(ending.log_odds(records, model), 0, atol=1e-10)
