"""The model file."""

import contextlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gpukern as gk
from gpukern.hmm import builtin, storage
from tests.hmm.reference import random_model

HAND_WRITTEN = """{"version": 1, "alphabet": "HT", "comment": "a coin", "states": [
  {"name": "go", "start": 1, "silent": true, "transitions": {"a": 1}},
  {"name": "a", "transitions": [0, 0.5, 0.5], "emissions": {"H": 0.333, "T": 0.666}},
  {"name": "b", "transitions": {"a": 0.9}, "end": 0.1, "tied_to": "a"}]}"""


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "file").write_bytes(text.encode())
        return tmp_path / "file"

    return write


@pytest.mark.parametrize("options", [{}, {"silent": 2, "end": True, "order": 2, "tied": True, "density": 0.5}])
def test_a_saved_model_comes_back_bit_for_bit(tmp_path, options):
    model = random_model(0, 5, **options)
    model.save(tmp_path / "model.json.gz")
    np.testing.assert_equal(gk.load_model(tmp_path / "model.json.gz")._arguments(), model._arguments())


def test_a_hand_written_model(file):
    model = gk.load_model(file("\ufeff" + HAND_WRITTEN.replace("\n", "\r\n")))
    assert (model.silent, model.tied) == ((0,), ((1, 2),))
    assert_allclose(np.exp(model.log_likelihood(["HT"])), 1 / 3 * 0.5 * 2 / 3 * 0.1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 3', "needs a newer gpukern"),
        ('"version": 1,', "", '"version": 1'),
        ('"a": 0.9', '"a": 0.8', "file: the transitions and end of state 'b' sum to 0.9"),
        ('"a": 0.9', '"c": 0.9', "transitions of state 'b' name 'c'"),
        ('"a": 0.9', '"a": 0.1, "a": 0.9', "'a' is given twice"),
        ('"a": 0.9', '"a": "90%"', "transitions of state 'b' must be a probability"),
        ('"end"', '"ending"', "state 'b' has the unknown field 'ending'"),
        ('"tied_to": "a"', '"tied_to": "go"', "state 'b' is tied to 'go'"),
        (', "silent": true', "", "state 'go' needs one of"),
        ("0.5, 0.5]", "0.5, 0.5,]", "not a JSON model file.*line 3"),
    ],
)
def test_an_error_in_a_model_file_is_named(file, old, new, message):
    with pytest.raises(gk.InputError, match=message):
        gk.load_model(file(HAND_WRITTEN.replace(old, new)))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["a", "H", "dna", "", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "H"]), inner),
    max_leaves=4,
)


@settings(max_examples=150)
@given(st.integers(0, 3), st.sampled_from(storage._MODEL_FIELDS + storage._STATE_FIELDS), JSON)
def test_any_value_in_a_model_file_gives_a_model_or_a_message(place, field, value):
    document = json.loads(HAND_WRITTEN)
    [*document["states"], document][place][field] = value
    with contextlib.suppress(gk.GpukernError):
        assert storage.from_document(document, builtin.KINDS).start.sum() == pytest.approx(1)
