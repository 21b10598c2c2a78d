"""The forms that records and parameters come in, and the model file."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpukern as gk
from gpukern.hmm.emissions import Bernoulli, Categorical, GammaPoisson, Gaussian, Poisson, Precomputed
from gpukern.sequences import as_tracks
from tests.hmm import reference as symbols
from tests.hmm.emissions.reference import FAMILIES, random_family, random_model, random_records

VALUES = np.arange(12).reshape(2, 3, 2)
ONE, TWO = (random_model("poisson", tracks=tracks) for tracks in (1, 2))
TITLED = TWO.replace(emissions=TWO.emissions.replace(titles=["a", "b"]))
HAND_WRITTEN = """{"version": 2, "family": "gaussian", "states": [
  {"name": "low", "start": 1, "transitions": {"high": 1}, "emissions": {"means": 0, "variances": 2}},
  {"name": "high", "transitions": {"low": 1}, "emissions": {"means": 5, "variances": 1}}]}"""


@pytest.mark.parametrize(
    "records",
    [
        list(VALUES),
        VALUES.tolist(),
        iter(VALUES),
        VALUES.astype(np.float16),
        VALUES.astype(np.uint16),
        VALUES.astype(">i8"),
        np.asfortranarray(VALUES),
        {"x": VALUES[0], "y": VALUES[1].astype(np.float32)},
        [pd.DataFrame(VALUES[0], columns=["a", "b"]), pd.DataFrame(VALUES[1][:, ::-1], columns=["b", "a"])],
        [pd.DataFrame(rows[:, [1, 0, 0]], columns=["b", "a", "other"]) for rows in VALUES],
        [pd.DataFrame(rows, columns=["c", "d"]) for rows in VALUES],
        as_tracks(np.tile(VALUES, (2, 1, 1)))[[0, 3]],
    ],
)
def test_each_form_of_a_batch(records):
    assert_array_equal(TITLED.log_likelihood(records), TWO.log_likelihood(VALUES))


def test_one_record_or_one_track():
    for record in VALUES[0], VALUES[0].tolist(), pd.DataFrame(VALUES[0][:, ::-1], columns=["b", "a"]):
        assert_array_equal(TITLED.log_likelihood(record), TWO.log_likelihood(VALUES)[:1])
    for record in [1, 2, 3], np.array([[1], [2], [3]]), pd.Series([1, 2, 3]), [[1, 2, 3]]:
        assert_array_equal(ONE.log_likelihood(record), ONE.log_likelihood(np.array([1, 2, 3])))
    assert ONE.log_likelihood([]).size == 0 and TWO.log_likelihood([[], np.zeros((0, 2))]).tolist() == [0, 0]


def test_each_form_of_a_missing_value():
    for record in [1, None, 3], np.ma.masked_equal([1, -9, 3], -9), pd.Series([1, None, 3], dtype="Int64"):
        assert_array_equal(ONE.log_likelihood(record), ONE.log_likelihood([1, np.nan, 3]))


def test_a_batch_may_be_written_to_between_calls():
    batch, _ = TWO.sample(1, 30)
    TWO.log_likelihood(batch)
    batch.values[3] = 900
    assert_array_equal(TWO.log_likelihood(batch), TWO.log_likelihood(batch.values.copy()))


def test_gaps_are_left_out_of_segments(tmp_path):
    model = gk.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], Gaussian([0, 5], [1, 1]), states=["low", "high"])
    model.viterbi({"x": [0, 0, np.nan, 0] + [np.nan] * 10 + [5, 5]}).write_bed(tmp_path / "x.bed")
    assert (tmp_path / "x.bed").read_text() == "x\t0\t4\tlow\nx\t14\t16\thigh\n"


@pytest.mark.parametrize(
    ("model", "records", "message"),
    [
        (ONE, np.ones((4, 3)), r"have 3 tracks, not 1; .* list\(array\) makes each row one"),
        (TWO, {"a": [1, 2], "b": [3, 4]}, "have 1 track, not 2"),
        (TWO, np.ones((4, 3)), "have 3 tracks, not 2"),
        (TWO, [np.ones((4, 2)), np.ones((4, 3))], "record 2 has 3 tracks, but those before it have 2"),
        (TWO, np.ones((1, 1, 4, 2)), r"has the shape \(1, 1, 4, 2\)"),
        (TWO, ["ACGT"], "record 1 must hold only numbers"),
        (TWO, "depths.tsv", "expected records of numbers"),
        (TWO, [[[1, 2], [3]]], "rows of equal length"),
        (
            TWO,
            {"x": [[1, 2], [3, -1]]},
            r"record 1 \(x\) has -1 at position 2 of track 2, but poisson values go from 0",
        ),
        (ONE, [[1], [2, 2.5]], "record 2 has 2.5 at position 2, which is not a count"),
        (TITLED, pd.DataFrame({"a": [1], "c": [2]}), "one track must have the title 'b'"),
        (random_model("bernoulli", tracks=1), [0, 2], "has 2 at position 2, but bernoulli values go from 0 to 1"),
        (random_model("gaussian", tracks=1), [0] * 40 + [np.inf], "has inf at position 41"),
        (random_model("gaussian", tracks=1), np.float32([np.nan, -np.inf] * 20), "has -inf at position 2"),
        (random_model("precomputed"), [[0, 1, np.inf]], "which is not a log-likelihood"),
    ],
)
def test_bad_records(model, records, message):
    with pytest.raises(gk.InputError, match=message):
        model.log_likelihood(records)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Gaussian([0, 1], [1, 0]), r"the variances must be from 1e-60 to 1e\+100, but \[1, 0\] is 0"),
        (lambda: Gaussian([0, np.nan], [1, 1]), "the means must be from"),
        (lambda: Gaussian([[0, 1]], [1]), r"the variances must have the shape \(1, 2\)"),
        (lambda: Poisson(3), "one row for each state"),
        (lambda: Poisson([[1, 2]], titles="ab"), "the titles must be 2 distinct names"),
        (lambda: GammaPoisson([1], [-1]), "the dispersions must be from 0"),
        (lambda: Bernoulli([1.5]), "the probabilities must be from 0 to 1"),
        (lambda: Precomputed([0.5]), "the columns must be"),
        (lambda: ONE.replace(emissions=Poisson([1, 2])), "2 rows, for 3 states"),
        (lambda: ONE.replace(tied=[[0, 1]]), "are tied, but emit differently"),
        (lambda: ONE.replace(alphabet="dna"), "do not have that alphabet"),
        (lambda: ONE.replace(emissions=Poisson), "give the emissions their parameters"),
        (lambda: gk.HMM.from_data([1, 2], 2, "normal"), "must be one of categorical, gaussian"),
        (lambda: gk.HMM.from_data([1, 2], 2, Precomputed), "no means to start from data"),
        (lambda: gk.HMM.from_data([np.nan], 2), "no values"),
    ],
)
def test_bad_parameters(make, message):
    with pytest.raises(gk.InputError, match=message):
        make()


def test_emissions_never_change():
    model = pickle.loads(pickle.dumps(TWO))
    with pytest.raises(ValueError, match="read-only"):
        model.emissions.rates[0] = 1
    for owner, name in (model, "emissions"), (model.emissions, "rates"):
        with pytest.raises(AttributeError, match="never change"):
            setattr(owner, name, None)


def test_categorical_is_a_family_too():
    casino = gk.load_model("casino")
    same = gk.HMM(casino.start, casino.transitions, Categorical(casino.emissions, "123456"))
    assert isinstance(same.emissions, np.ndarray) and same.log_likelihood(["166"]) == casino.log_likelihood(["166"])


@pytest.mark.parametrize("name", FAMILIES)
def test_a_file_gives_the_same_bits(name, tmp_path):
    plain = symbols.random_model(0, 4, silent=1, end=True)
    plain = plain.replace(emissions=random_family(name, np.random.default_rng(0), 4, 2))
    for model in plain.with_min_length(int(plain._emitters[0]), 2), random_model(name, kind=gk.SemiHMM):
        model.save(path := tmp_path / "model.json")
        loaded = gk.load_model(path)
        assert json.loads(path.read_text())["version"] == 2 and repr(loaded) == repr(model)
        records = model.sample(3, 9 if model.end is None else None)[0]
        assert_array_equal(loaded.log_likelihood(records), model.log_likelihood(records))


def test_titles_are_learnt_and_stored(tmp_path):
    frame = pd.DataFrame(random_records(TWO, [50])[0], columns=["H3K4me3", "CTCF"])
    for model in gk.HMM.from_data(frame, 2, Poisson), TWO.fit(frame, max_iter=1, tol=-np.inf):
        model.save(tmp_path / "model.json")
        assert gk.load_model(tmp_path / "model.json").emissions.titles == ("H3K4me3", "CTCF")


def test_a_model_of_symbols_is_still_version_1():
    assert json.loads(gk.hmm.to_json(gk.load_model("casino")))["version"] == 1


def test_a_hand_written_file(tmp_path):
    (path := tmp_path / "model.json").write_text(HAND_WRITTEN)
    assert_allclose(gk.load_model(path).log_likelihood([0, 5]), -np.log(2 * np.pi * 2**0.5))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"gaussian"', '"normal"', "the family must be one of"),
        ('"gaussian"', '"poisson"', "state 'low' must be an object with the fields rates"),
        ('"gaussian"', '"gaussian", "alphabet": "dna"', "unknown field 'alphabet'"),
        ('"gaussian"', '"gaussian", "tracks": ["a", "b"]', "the titles must be 1 distinct name"),
        ('"means": 5', '"means": "5"', "state 'high' must be a number, in means"),
        ('"means": 5', '"means": [5, 6]', "rows of equal length"),
        ('"variances": 2', '"variances": 0', "the variances must be from"),
    ],
)
def test_a_bad_file(old, new, message, tmp_path):
    (path := tmp_path / "model.json").write_text(HAND_WRITTEN.replace(old, new))
    with pytest.raises(gk.InputError, match=f"model.json: .*{message}"):
        gk.load_model(path)
