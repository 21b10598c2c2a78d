"""A state's name stands for all the copies that give it its length."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpukern as gk
from gpukern.hmm.plain import memory
from gpukern.hmm.states import originals_of

CASINO = gk.load_model("casino")
MODEL = CASINO.with_lengths("loaded", [0] * 9 + [1 / 21] * 21)
ROLLS, PATHS = MODEL.sample(4, 500)


def test_copies_are_known_by_their_names_and_ties():
    names = ["a.2.2", "a", "a.2", "a.x", "b", "b.2", "c.2"]
    assert originals_of(names, [(0, 1, 2, 3, 6)]).tolist() == [1, 1, 1, 3, 4, 5, 6]


def test_a_name_means_all_its_copies(device, tmp_path):
    MODEL.save(tmp_path / "model.json")
    table, model = MODEL.posterior(ROLLS).values, gk.load_model(tmp_path / "model.json")
    loaded = model.posterior(ROLLS, "loaded", device=device).values
    assert_allclose(loaded, table[:, 1:].sum(axis=1), atol=1e-12)
    assert loaded.mean() == pytest.approx(0.5, abs=0.05)
    assert_allclose(model.posterior(ROLLS, [1, "loaded.3"]).values, table[:, [1, 3]].sum(axis=1), atol=1e-12)


def test_posterior_decoding_sums_before_it_chooses(device, monkeypatch):
    monkeypatch.setattr(memory, "SLAB_BYTES", 400_000)
    found = MODEL.posterior_decode(ROLLS, device=device).paths.values
    assert_array_equal(found, MODEL.posterior(ROLLS, "loaded").values > 0.5)
    assert (found == (PATHS.values > 0)).mean() > 0.8


def test_summing_copies_beside_records_that_underflow(device):
    model = gk.HMM([0.5, 0.5], np.eye(2), [[0.9, 0.1, 0], [0.1, 0.8, 0.1]], "012").with_min_length(1, 3)
    batch = ["0" * 400 + "2", "11", "0" * 900 + "1" * 5, "1", "0" * 400 + "2"]
    assert [set(path) for path in model.posterior_decode(batch, device=device).paths] == [{1}, {1}, {0}, {1}, {1}]


def test_segments_join_copies():
    decoding = MODEL.viterbi(ROLLS)
    runs = decoding.segments()
    assert_array_equal(np.repeat(runs.values, runs.ends - runs.starts), decoding.paths.values > 0)
    assert_array_equal(decoding.segments("loaded").starts, runs.starts[runs.values == 1])
    tenth = decoding.segments("loaded.10")
    assert set(tenth.ends - tenth.starts) == {1} and set(tenth.values) == {10}


@pytest.mark.parametrize("model", [MODEL, CASINO.with_min_length("loaded", 5)], ids=["lengths", "least length"])
def test_labels_need_not_name_the_copies(model):
    rolls, paths = model.sample(4, 500)
    by_name = model.fit(rolls, labels=[path > 0 for path in paths])
    assert_array_equal(by_name.transitions, model.fit(rolls, labels=paths).transitions)


def test_a_labelled_run_after_a_gap_has_no_known_copy():
    rolls = np.ma.masked_equal([0, 0] + [5] * 5 + [9] * 10 + [5] * 3 + [0, 0], 9)
    fitted = MODEL.fit([rolls], [[0] * 2 + [1] * 18 + [0] * 2], pseudocount=0)
    assert_allclose(fitted.transitions[0, :2], [2 / 3, 1 / 3])
    assert_allclose(fitted.transitions[1:], MODEL.transitions[1:])
