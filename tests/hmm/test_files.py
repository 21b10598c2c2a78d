"""Model files and written rows."""

import contextlib
import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpukern as gk
from gpukern.formats.columns import Decimals, Texts, write_rows
from gpukern.hmm import builtin, outputs, read_labels, storage
from gpukern.sequences import Ragged, Sequences, offsets_of
from tests.hmm.reference import random_model

HAND_WRITTEN = """{"version": 1, "alphabet": "HT", "comment": "a coin", "states": [
  {"name": "go", "start": 1, "silent": true, "transitions": {"a": 1}},
  {"name": "a", "transitions": [0, 0.5, 0.5], "emissions": {"H": 0.333, "T": 0.666}},
  {"name": "b", "transitions": {"a": 0.9}, "end": 0.1, "tied_to": "a"}]}"""
BATCH = Sequences(np.zeros(5, np.uint8), np.array([0, 3, 5]), gk.sequences.DNA, ["one", "two"])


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
        ('"version": 1', '"version": 2', "needs a newer gpukern"),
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


def written(write, *arguments):
    stream = io.BytesIO()
    write(stream, *arguments)
    return stream.getvalue().decode()


@given(st.lists(st.tuples(st.text("aé ", max_size=3), st.integers(-(2**62), 2**62), st.floats(-1e6, 1e6))))
def test_rows_read_back(rows):
    texts, integers, floats = ([row[i] for row in rows] for i in range(3))
    text = written(write_rows, Texts(texts, np.arange(len(rows))), np.array(integers, int), Decimals(np.array(floats)))
    found = [line.split("\t") for line in text.splitlines()]
    assert [(a, int(b)) for a, b, _ in found] == [row[:2] for row in rows]
    assert_allclose([float(row[2]) for row in found], floats, rtol=0, atol=5.1e-7)


def test_numbers_that_are_not_finite():
    assert written(write_rows, Decimals(np.array([[-np.inf, -0.05, np.nan, np.inf]]))) == "-inf\t-0.05\tnan\tinf\n"


@given(
    st.lists(st.lists(st.integers(0, 1), max_size=9), min_size=1, max_size=5),
    st.sampled_from([("F", "L"), ("a b", "c"), ("M1", "M10"), ("é", "è")]),
)
def test_written_paths_read_back(file, monkeypatch, paths, states):
    monkeypatch.setattr(outputs, "_ROWS_AT_ONCE", 3)
    tracks = Ragged(
        np.array([0, *(state for path in paths for state in path)], np.int8), offsets_of([1, *map(len, paths)])
    )
    batch = Sequences(tracks.values.view(np.uint8), tracks.offsets, BATCH.alphabet)
    bed = written(outputs.write_bed, batch, tracks, states)
    assert bed.count("\n") == len(gk.hmm.results.segments_of(tracks).starts)
    for text in bed, written(outputs.write_paths, batch, tracks, states):
        assert_array_equal(read_labels(file(text), batch, states).values, tracks.values)
