"""Every result against the sum or the maximum over all paths of small models."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gpukern.hmm.plain import memory
from gpukern.hmm.probabilities import estimate, log
from tests.hmm.reference import all_paths, count_paths, emitting_part, random_batch, random_model, records

pytestmark = pytest.mark.filterwarnings("ignore:the model cannot emit")

MODELS = {
    "two states": {"states": 2},
    "sparse, with an end": {"states": 4, "density": 0.5, "end": True},
    "dense, tied, protein-sized": {"states": 5, "symbols": 20, "tied": True},
    "order 2": {"states": 2, "order": 2},
    "silent": {"states": 5, "silent": 2, "density": 0.7},
    "silent, end, order 1": {"states": 5, "silent": 3, "end": True, "order": 1, "tied": True, "density": 0.8},
}
FIELDS = ("start", "transitions", "emissions", "end")


def check_sums(model, batch, device):
    options = {"device": device}
    likelihoods, posteriors = model.log_likelihood(batch, **options), model.posterior(batch, **options)
    forward, backward = model.forward(batch, **options), model.backward(batch, **options)
    track, decoded = model.posterior(batch, [0, 1], **options), model.posterior_decode(batch, **options)
    each, summed = (model.expected_counts(batch, per_record, **options) for per_record in (True, False))
    for i, codes in enumerate(records(batch)):
        paths = all_paths(model, codes)
        expected = count_paths(model, codes, paths)
        assert_allclose(likelihoods[i], log(sum(p for _, p in paths)), rtol=1e-12, atol=1e-14)
        assert_allclose(posteriors[i], expected.shares, atol=1e-12)
        assert_allclose(np.exp(forward[i] + backward[i]), expected.shares * np.exp(likelihoods[i]), rtol=1e-11)
        assert_allclose(track[i], expected.shares[:, :2].sum(axis=1), atol=1e-12)
        assert decoded.paths[i].tolist() == (expected.shares.argmax(axis=1).tolist() if paths else [])
        for field in FIELDS:
            assert_allclose(getattr(each, field)[i], getattr(expected, field), atol=1e-12, err_msg=field)
    for field in FIELDS:
        assert_allclose(getattr(summed, field), getattr(each, field).sum(axis=0), atol=1e-11, err_msg=field)


def check_viterbi(model, batch, device):
    decoding = model.viterbi(batch, device=device)
    for codes, path, log_prob in zip(records(batch), decoding.paths, decoding.log_probs, strict=True):
        paths = all_paths(model, codes)
        best = max((p for _, p in paths), default=0)
        assert_allclose(log_prob, log(best), rtol=1e-12, atol=1e-14)
        assert path.tolist() in ([emitting_part(model, way) for way, p in paths if p > best * (1 - 1e-9)] or [[]])


@pytest.mark.parametrize("name", MODELS)
def test_inference_equals_enumeration(device, name):
    model = random_model(1, **MODELS[name])
    batch = random_batch(2, model, [3, 0, 1, 3, 2])
    check_sums(model, batch, device)
    check_viterbi(model, batch, device)


@pytest.mark.parametrize("name", ["two states", "silent, end, order 1"])
def test_log_space_equals_enumeration(device, name, monkeypatch):
    class Underflowing(memory.Part):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.underflows[:] = True

    monkeypatch.setattr(memory, "Part", Underflowing)
    model = random_model(3, **MODELS[name])
    check_sums(model, random_batch(4, model, [2, 0, 3, 1]), device)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(3, 5), st.integers(0, 2), st.booleans(), st.floats(0.1, 1))
def test_any_small_model(seed, states, silent, end, density):
    model = random_model(seed, states, silent=silent, end=end, density=density, order=seed % 2)
    batch = random_batch(seed, model, [seed % 4, 3, 1])
    check_sums(model, batch, "cpu")
    check_viterbi(model, batch, "cpu")


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("method", ["baum-welch", "viterbi", "labels"])
def test_a_training_step_equals_enumeration(device, name, method):
    model = random_model(5, **MODELS[name])
    batch = random_batch(6, model, [3, 1, 2, 3], missing=0)
    counts, labels = [], []
    for codes in records(batch):
        paths = all_paths(model, codes)
        best = max(paths, key=lambda entry: entry[1])
        labels.append(emitting_part(model, best[0]))
        if method != "baum-welch":
            paths = [best] if method == "viterbi" else [p for p in paths if emitting_part(model, p[0]) == labels[-1]]
        counts.append(count_paths(model, codes, paths, share_unknown=method != "labels"))
    start, transitions, emissions, end = (sum(getattr(c, field) for c in counts) for field in FIELDS)
    for group in map(list, model.tied):
        emissions[group] = emissions[group].sum(axis=0)
    options = {"labels": labels} if method == "labels" else {"method": method}
    fitted = model.fit(batch, pseudocount=0.25, max_iter=1, tol=-np.inf, device=device, **options)
    assert_allclose(fitted.start, estimate(model.start, start, 0.25))
    assert_allclose(fitted.emissions, estimate(model.emissions, emissions, 0.25))
    moves = (transitions + 0.25) * (model.transitions > 0)
    ends = 0 if model.end is None else (end + 0.25) * (model.end > 0)
    assert_allclose(fitted.transitions, moves / (moves.sum(axis=1) + ends)[:, None])
