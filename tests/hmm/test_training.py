"""Training from labels, by Baum-Welch and by Viterbi."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpukern as gk
from tests.hmm.reference import random_batch, random_model, records, textbook

CASINO = gk.load_model("casino")


def assert_is_the_casino(model, tolerance):
    order = np.argsort(model.emissions[:, 5])
    assert_allclose(model.emissions[order], CASINO.emissions, atol=tolerance)
    assert_allclose(model.transitions[order][:, order], CASINO.transitions, atol=tolerance)


def test_the_casino_is_recovered_from_its_own_samples(device):
    batch, paths = CASINO.sample(40, 500, seed=1)
    rough = CASINO.replace(transitions=[[0.9, 0.1], [0.2, 0.8]], emissions=[[1 / 6] * 6, [0.13] * 5 + [0.35]])
    fitted = rough.fit(batch, tol=1e-5, device=device)
    assert_is_the_casino(fitted, 0.04)
    assert fitted.converged and (np.diff(fitted.history) > 0).all()
    assert_is_the_casino(rough.fit(batch, labels=paths, device=device), 0.02)


def test_random_starts_need_only_a_number_of_states():
    batch, _ = CASINO.sample(100, 500, seed=2)
    first, again = (gk.HMM.random(2, "123456", seed=3).fit(batch, restarts=2, seed=3) for _ in range(2))
    assert_is_the_casino(first, 0.03)
    assert first.history == again.history


def test_restarts_escape_a_start_that_cannot_move():
    batch, _ = CASINO.sample(20, 500)
    flat = CASINO.replace(transitions=[[0.5, 0.5]] * 2, emissions=np.full((2, 6), 1 / 6))
    assert flat.fit(batch, restarts=2).history[-1] > flat.fit(batch).history[-1] + 50


def test_the_reason_for_stopping_is_honest():
    with pytest.warns(gk.GpukernWarning, match="not converged: stopped at the limit of 3 iterations") as caught:
        fitted = gk.HMM.random(2, "123456").fit(CASINO.sample(5, 200)[0], max_iter=3, restarts=2)
    assert len(caught) == 1
    assert (len(fitted.history), fitted.converged) == (3, False)
    assert fitted.stop_reason.startswith("not converged: stopped at the limit of 3 iterations, still gaining")


@pytest.mark.parametrize("method", ["baum-welch", "viterbi"])
@pytest.mark.filterwarnings("ignore:training has not converged")
@pytest.mark.parametrize("pseudocount", [None, 0, 0.5])
def test_training_climbs_and_keeps_the_structure(method, pseudocount):
    model = random_model(1, 7, silent=2, end=True, order=2, density=0.6, tied=True)
    batch = random_batch(2, model, range(40))
    batch = batch[1:]
    fitted = model.fit(batch, method=method, pseudocount=pseudocount, max_iter=15, tol=0, restarts=1)
    assert (np.diff(fitted.history) > -1e-9).all() and fitted.history[-1] > fitted.history[0]
    assert not fitted.transitions[model.transitions == 0].any()
    assert_array_equal(*fitted.emissions[list(model.tied[0])])


def test_by_default_each_row_gets_one_count_shaped_like_the_start():
    fitted = CASINO.fit(["666"], labels=[[1, 1, 1]])
    assert_allclose(fitted.start, [0.5 / 2, 1.5 / 2])
    assert_allclose(fitted.transitions, [CASINO.transitions[0], [0.1 / 3, 2.9 / 3]])
    assert_allclose(fitted.emissions, [CASINO.emissions[0], [0.1 / 4] * 5 + [3.5 / 4]])
    assert CASINO.fit(["666"], labels=[[1, 1, 1]], pseudocount=0).emissions[1].tolist() == [0] * 5 + [1]


@pytest.mark.parametrize("method", ["baum-welch", "viterbi"])
def test_one_record_leaves_every_start_possible(method):
    cpg = gk.load_model("cpg")
    fitted = cpg.fit(cpg.sample(1, 2000)[0], method=method, max_iter=1, tol=-np.inf)
    assert np.isfinite(fitted.log_likelihood(["ACGT", "CCGT", "GCGT", "TCGT"])).all()
    assert_array_equal(fitted.transitions > 0, cpg.transitions > 0)


@pytest.mark.parametrize("method", ["baum-welch", "viterbi"])
def test_a_refitted_profile_still_finds_its_family(data, method):
    globins = gk.read_sequences(data / "families/globins45.fa.gz")
    fitted = gk.HMM.from_alignment(data / "families/globins4.sto.gz").fit(globins[::2], method=method)
    assert (
        fitted.log_likelihood(globins[1::2]) > gk.load_model("protein-background").log_likelihood(globins[1::2])
    ).all()


@pytest.mark.parametrize("states", [2, 40])  # The counts of a small model are kept in another way.
def test_labels_give_the_frequencies_along_them(states):
    model = random_model(0, states)
    batch, paths = model.sample(3, 2000)
    pairs, emitted = np.zeros(model.transitions.shape), np.zeros(model.emissions.shape)
    for path in paths:
        np.add.at(pairs, (path[:-1], path[1:]), 1)
    np.add.at(emitted, (paths.values, batch.codes), 1)
    fitted = model.fit(batch, paths, pseudocount=0)
    assert_allclose(fitted.transitions, pairs / pairs.sum(axis=1, keepdims=True))
    assert_allclose(fitted.emissions, emitted / emitted.sum(axis=1, keepdims=True))


def test_the_data_is_uploaded_once(device, monkeypatch):
    batch, uploads, upload = CASINO.sample(3, 333)[0], [], device.upload
    monkeypatch.setattr(device, "upload", lambda array: uploads.append(array.shape) or upload(array))
    CASINO.fit(batch, max_iter=3, tol=-np.inf, restarts=1, device=device)
    assert uploads.count((999,)) == 1


def test_order_five_on_dna(device):
    model = random_model(3, 2, symbols=4, order=5)
    batch = random_batch(4, model, [200, 4], missing=0.02)
    expected = [textbook(model, codes).log_likelihood for codes in records(batch)]
    assert_allclose(model.log_likelihood(batch, device=device), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[0, 1, 0]], "go from 'loaded' to 'fair', which the model forbids"),
        ([["loaded"] * 3], "start in state 'loaded'"),
        ([[0, 0]], "record 1 has 3 symbols, but its path has 2 states"),
        ([[0, 0, 0]] * 2, "2 paths for 1 record"),
        ([0, 0], "path 1 must be a list of states"),
        ([0, 1, 0], "go from 'loaded' to 'fair'"),  # One record's path needs no list around it.
        ([["fair", "foul", "fair"]], "no state 'foul'; the states are fair, loaded"),
        (np.array([[0, 0, 2]]), "numbered 0 to 1"),
    ],
)
def test_wrong_labels_are_refused(labels, message):
    with pytest.raises(gk.InputError, match=message):
        CASINO.replace(start=[1, 0], transitions=[[0.5, 0.5], [0, 1]]).fit(["123"], labels)
