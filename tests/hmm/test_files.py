"""Model files, label files, alignments and written rows."""

import contextlib
import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpukern as gk
from gpukern.hmm import Ragged, outputs, read_labels, storage
from gpukern.sequences import Sequences, offsets_of
from gpukern.tables import Decimals, Texts, write_rows
from tests.hmm.reference import random_model

HAND_WRITTEN = """{"version": 1, "alphabet": "HT", "comment": "a coin", "states": [
  {"name": "go", "start": 1, "silent": true, "transitions": {"a": 1}},
  {"name": "a", "transitions": [0, 0.5, 0.5], "emissions": {"H": 0.333, "T": 0.666}},
  {"name": "b", "transitions": {"a": 0.9}, "end": 0.1, "tied_to": "a"}]}"""
STOCKHOLM = "# STOCKHOLM 1.0\n#=GF ID x\n\na ACG-\nb AC..\nc ATGt\n#=GR c SS ....\n\na TA\nb TA\nc TN\n//\n"
BED = "one\t0\t2\tF\none\t2\t3\tL\ntwo\t0\t2\tL\n"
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
        assert storage.from_document(document).start.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "text",
    [
        BED,
        "\ufefftrack name=x\r\n# note\r\n\r\n" + BED.replace("\t", "  ").replace("\n", " 0 +\r\n"),
        "chrom\tchromStart\tchromEnd\tname\n" + "".join(reversed(BED.splitlines(True))),
        '"chr" "start" "end" "state"\n"one" 0 2 "F"\n"one" 2 3 "L"\n"two" 0 2 "L"\n',
        "FFL\nLL",
        "F F L\n\nL\tL\n",
        ">two x\nL\nL\n>one\nFFL\n",
    ],
)
def test_labels_as_people_save_them(file, text):
    assert read_labels(file(text), BATCH, "FL").values.tolist() == [0, 0, 1, 1, 1]


def test_bed_with_a_background(file):
    paths = read_labels(file("one\t1\t2\tCpG: 12\ntwo\t1\t2\n"), BATCH, ["out", "in"], background="out")
    assert paths.values.tolist() == [0, 1, 0, 0, 1]
    for text, message in ("one 0 1 in\none 1 2 uot", "no state 'uot'"), (BED, "must be out or in"):
        with pytest.raises(gk.InputError, match=message):
            read_labels(file(text), BATCH, ["out", "in"], background="out")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (BED[:-10], "no row covers position 1 of record 2 .two."),
        (BED + "one\t1\t3\tL", "line 4: the row overlaps"),
        (BED + "one\t1\t4\tL", "line 4: 1 to 4 is not within one"),
        (BED + "chr1\t1\t2\tL", "line 4: no record is named 'chr1'"),
        (BED + "one\t1\t2\tX", "line 4: there is no state 'X'"),
        (BED + "one\t1.0\t2\tF", "line 4: expected"),
        (BED.replace("\t", ","), "neither BED .* nor a path: there is no state 'o'"),
        (">one\nFFL\n>two\nLé", "path 2: there is no state 'é'"),
        (">one\nFFL\n", "no path for the record 'two'"),
        ("FFL\nL\n", "record 2 .two. has 2 symbols, but its path has 1 state"),
    ],
)
def test_wrong_label_files_are_refused(file, text, message):
    with pytest.raises(gk.InputError, match=message):
        read_labels(file(text), BATCH, "FL")


def damaged(*texts):
    edits = st.tuples(
        st.sampled_from(texts), st.integers(0, 80), st.integers(0, 8), st.text("\n\t >#/-.19FLa٣é", max_size=3)
    )
    return edits.map(lambda edit: edit[0][: edit[1]] + edit[3] + edit[0][edit[1] + edit[2] :])


@settings(max_examples=80)
@given(damaged(BED, ">one\nFFL\n>two\nL L\n"), damaged(STOCKHOLM, ">a\nAC-T\n>b\nACGT\n"))
def test_damaged_files_give_a_result_or_a_message(file, labels, alignment):
    with contextlib.suppress(gk.GpukernError):
        assert len(read_labels(file(labels), BATCH, "FL").values) == 5
    with contextlib.suppress(gk.GpukernError):
        assert gk.HMM.from_alignment(file(alignment)).silent


def test_stockholm_and_fasta_give_one_profile(file):
    model = gk.HMM.from_alignment(file(STOCKHOLM))
    other = gk.HMM.from_alignment(file(">a\nACG-\nTA\n>b\nAC--TA\n>c\nATGTTN\n"))
    np.testing.assert_equal(model._arguments(), other._arguments())
    path = model.viterbi(["GGACGCCTAGG"]).paths[0]
    assert " ".join(model.states[s] for s in path) == "before before M1 M2 M3 I3 I3 M4 M5 after after"
    assert len(gk.HMM.from_alignment(file(STOCKHOLM.replace("//", "#=GC RF xx...x\n//"))).silent) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STOCKHOLM[:-3], "cut off"),
        (STOCKHOLM * 2, "give one alignment"),
        (">a\nACGT\n>b\nACG\n", "not aligned: record 1 .a. has 4 columns, but record 2 .b. has 3"),
        ("CLUSTAL W\n", "starts with"),
        (">a\n---\n", "no residues"),
        (">a\n" + "A" * 4000, "3,333 match columns"),
    ],
)
def test_wrong_alignments_are_refused(file, text, message):
    with pytest.raises(gk.GpukernError, match=message):
        gk.HMM.from_alignment(file(text))


def test_the_globin_profile_ranks_globins_first(data):
    model, null = (gk.HMM.from_alignment(data / "families/globins4.sto.gz"), gk.load_model("protein-background"))
    globins = gk.read_sequences(data / "families/globins45.fa.gz")
    others = gk.read_sequences(data / "protein/uniprot20k.fasta.gz")[:1000]
    high, low = (model.log_likelihood(batch) - null.log_likelihood(batch) for batch in (globins, others))
    assert (high[:, None] > low).mean() >= 0.99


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
