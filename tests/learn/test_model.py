"""A model's scores, explanations and file, against the definitions."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.learn import StringModel, explaining, scoring
from gpukern.sequences import as_sequences
from tests.learn.reference import matrix, random_records, weights_of, windows

CASES = [
    ("dna", gk.Gapped(4, 2, both_strands=True)),
    ("dna", gk.Spectrum(3)),
    ("dna", gk.Mismatch(3, 2)),  # Windows that agree nowhere still score.
    ("dna", gk.EstimatedLmer(5, 3)),
    ("dna", gk.Gapped(16, 9, both_strands=True)),
    ("protein", gk.Mismatch(2, 1)),
    ("protein", gk.Gapped(12, 1)),
]


def make_model(kernel=CASES[0][1], alphabet="dna", normalize=True, classes=(0, 1)):
    outputs, rng = 1 if len(classes) == 2 else len(classes), np.random.default_rng(0)
    support = as_sequences(random_records(4, alphabet, (18, 24), unknown=0), alphabet)
    return StringModel(
        kernel, normalize, support, rng.normal(size=(4, outputs)), rng.normal(size=outputs), np.array(classes)
    )


def queries(model):
    """Near the support, so that long windows match, and with an unknown letter."""
    first, second = model.support[0], model.support[1]
    return [first[1:17] + model.alphabet.unknown_letters[0] + first[:2], second[:6] + "A" + second[7:]]


def scale(model, record):
    return (matrix([record], [record], model.kernel, model.alphabet).item() or np.inf) ** (-0.5 * model.normalize)


def scores_by_definition(model, x):
    sums = matrix(x, list(model.support), model.kernel, model.alphabet) @ model.coefficients[:, 0]
    return sums * [scale(model, record) for record in x] + model.intercepts[0]


def contributions_by_definition(model, record):
    length, shares, weights = (model.kernel.window, np.zeros(len(record)), weights_of(model.kernel, model.alphabet))
    for other, coefficient in zip(model.support, model.coefficients[:, 0], strict=True):
        others = windows(other, length, model.alphabet, model.kernel.both_strands)[1]
        for start, own in zip(*windows(record, length, model.alphabet), strict=True):
            for same in others == own:
                sharing = same if same.any() else ~same
                shares[start : start + length] += coefficient * weights[(~same).sum()] * sharing / sharing.sum()
    return shares * scale(model, record)


def check_explanations(model, x, **where):
    scores = model.scores(x, **where)
    np.testing.assert_allclose(scores, scores_by_definition(model, x), rtol=1e-8)
    close = {"rtol": 0, "atol": 1e-8 * np.abs(scores).max()}
    found = zip(x, scores, model.contributions(x, **where), model.letter_effects(x, **where), strict=True)
    for record, score, shares, effects in found:
        np.testing.assert_allclose(shares, contributions_by_definition(model, record), **close)
        np.testing.assert_allclose(shares.sum(), score - model.intercepts[0], **close)
        changed = [
            record[:i] + letter + record[i + 1 :] for i in range(len(record)) for letter in model.alphabet.letters
        ]
        np.testing.assert_allclose(effects.ravel(), scores_by_definition(model, changed) - score, **close)
        assert not effects.ravel()[[variant == record for variant in changed]].any()


def test_explanations_on_every_device(device):
    model = make_model()
    check_explanations(model, queries(model), device=device)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(("alphabet", "kernel"), CASES, ids=str)
def test_explanations_of_every_kind_of_kernel(alphabet, kernel, normalize):
    model = make_model(kernel, alphabet, normalize)
    check_explanations(model, queries(model)[: 2 if alphabet == "dna" else 1])


def test_long_records_in_parts(monkeypatch):
    monkeypatch.setattr(explaining, "_LONG_RECORD", 12)
    monkeypatch.setitem(scoring._PART_LETTERS, "cpu", 50)
    check_explanations(model := make_model(), ["ACGTAC", *queries(model), "GGGTTT", "CATCATG"])


@pytest.mark.filterwarnings("ignore:.*without 4 known letters")
def test_records_without_a_window_score_the_intercept():
    check_explanations(model := make_model(), ["ACG", "ACNT", "ACGTT"])
    with pytest.warns(gk.GpukernWarning, match="2 records without 4 known letters.*record 1, record 3"):
        scores = model.scores(["", "ACGTT", "ACGNACG"])
    assert scores[0] == scores[2] == model.intercepts[0]
    assert model.contributions(["", "ACGTT"])[0].shape == (0,)


@pytest.mark.parametrize("tables", [0, 1 << 20])
def test_lmer_weights_are_what_windows_score(tables, monkeypatch):
    monkeypatch.setattr(scoring, "_SMALL_TABLES", tables)
    model = make_model(normalize=False)
    table, lmers = model.lmer_weights(), list(map("".join, itertools.product("ACGT", repeat=4)))
    assert table.lmers().tolist() == lmers
    assert table.lmers([255, 1]).tolist() == ["TTTT", "AAAC"]
    np.testing.assert_allclose(table.weights, scores_by_definition(model, lmers) - model.intercepts, atol=1e-10)
    with pytest.raises(gk.LimitError, match="4,294,967,296 l-mer weights"):
        make_model(gk.Spectrum(16)).lmer_weights()


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("alphabet", "kernel"), [*CASES[:3], CASES[5], ("dna", gk.Gapped(3, 2, both_strands=True))], ids=str
)
def test_lmer_scores_are_what_windows_score_as_records(alphabet, kernel, normalize):
    model = make_model(kernel, alphabet, normalize)
    table = model.lmer_scores()
    np.testing.assert_allclose(table.weights, scores_by_definition(model, table.lmers().tolist()), atol=1e-10)


def ls_gkm_model(path):
    """LS-GKM's default kernel, with the support vectors of one of its model files."""
    header, _, rows = path.read_text().partition("SV\n")
    coefficients, records = zip(*map(str.split, rows.splitlines()), strict=True)
    kernel, support = gk.EstimatedLmer(11, 7, max_mismatches=3, both_strands=True), as_sequences(records, "dna")
    coefficients = np.array(coefficients, float) / np.sqrt(gk.kernel_matrix(support, kernel=kernel).diagonal())
    rho = float(dict(line.split(" ", 1) for line in header.splitlines())["rho"])
    return StringModel(kernel, True, support, coefficients[:, None], np.array([-rho]), np.array([0, 1]))


def test_contributions_are_gkmexplains(data):
    model, records = ls_gkm_model(data / "lsgkm/t2.model.txt"), gk.read_sequences(data / "lsgkm/explain.fa")
    rows = [line.split("\t") for line in (data / "lsgkm/t2.explain_m0.txt").read_text().splitlines()]
    np.testing.assert_allclose(model.scores(records), [float(row[1]) for row in rows], atol=1e-5)
    for shares, (_, _, letters) in zip(model.contributions(records), rows, strict=True):
        expected = np.array([letter.split(",") for letter in letters.split(";")], float).sum(axis=1)
        np.testing.assert_allclose(shares, expected, rtol=1e-5, atol=1e-9)


def test_each_class_has_its_own_explanation():
    model = make_model(classes=("a", "b", "c"))
    x, second = queries(model), model.for_class("b")
    assert (model.scores(x)[:, 1] == second.scores(x)).all()
    assert (model.contributions(x)[1][:, 1] == second.contributions(x)[1]).all()
    assert (model.letter_effects(x)[0][:, :, 1] == second.letter_effects(x)[0]).all()
    assert (model.lmer_weights().weights[:, 1] == second.lmer_weights().weights).all()
    assert (model.lmer_scores().weights[:, 1] == second.lmer_scores().weights).all()
    assert (second.for_class(False).scores(x) == -second.scores(x)).all()


@pytest.mark.parametrize("name", ["model.npz", "model", "model.gz"])
def test_the_file_gives_the_same_model(tmp_path, name):
    model = make_model(gk.DistanceKernel(3, [2, 0.5]), "protein", classes=("a", "b", "ç"))
    model.save(tmp_path / name)
    loaded = StringModel.load(tmp_path / name)
    assert repr(loaded) == repr(model)
    assert loaded.classes.tolist() == ["a", "b", "ç"]
    assert (loaded.scores(queries(model)) == model.scores(queries(model))).all()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    make_model().save(path := tmp_path_factory.mktemp("models") / "model.npz")
    return path


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"format": "other"}, {}, "not a model from gpukern train"),
        ({"kernel": {"name": "eval"}}, {}, "damaged"),
        ({"classes": [1, 2, 3]}, {}, "do not fit together"),
        ({}, {"lengths": np.array([5, 5, 5, 500], np.uint16)}, "do not fit together"),
        ({}, {"intercepts": np.array([{}])}, "allow_pickle=False"),
    ],
)
def test_a_changed_file_is_refused(saved, tmp_path, header, arrays, message):
    with np.load(saved) as archive:
        text = json.dumps(json.loads(archive["header"].tobytes()) | header)
        np.savez(tmp_path / "other.npz", **dict(archive) | arrays | {"header": np.frombuffer(text.encode(), np.uint8)})
    with pytest.raises(gk.InputError, match=message):
        StringModel.load(tmp_path / "other.npz")


@given(st.integers(0, 1500), st.integers(0, 1500), st.binary(max_size=4))
def test_a_damaged_file_is_refused_or_unharmed(saved, start, cut, inserted):
    content, damaged = saved.read_bytes(), saved.with_name("damaged")
    damaged.write_bytes(content[:start] + inserted + content[start + (cut if cut % 2 else len(inserted)) :])
    try:
        scores = StringModel.load(damaged).scores(["ACGTTGCA"])
    except gk.InputError as error:
        assert str(error).startswith(str(damaged))
    else:
        assert scores == make_model().scores(["ACGTTGCA"])
