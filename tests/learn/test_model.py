"""A model's scores, explanations and file, against the definitions."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpukern as gk
from gpukern.learn import StringModel, scoring
from gpukern.learn.explaining import index, neighbors, norms, pairs, rbf_effects, rbf_pairs, sums
from gpukern.sequences import as_sequences
from tests.learn.reference import matrix, random_records, weighted_windows, weights_of

CASES = [
    ("dna", gk.Gapped(4, 2, both_strands=True)),
    ("dna", gk.Spectrum(3)),
    ("dna", gk.Mismatch(3, 2)),  # Windows that agree nowhere still score.
    ("dna", gk.EstimatedLmer(5, 3)),
    ("dna", gk.Gapped(16, 9, both_strands=True)),
    ("protein", gk.Mismatch(2, 1)),
    ("protein", gk.Gapped(12, 1)),
    ("dna", gk.Gapped(6, 3, max_mismatches=1, center_weights=(7, 3))),
]
WEIGHTED = gk.EstimatedLmer(5, 3, max_mismatches=2, both_strands=True, center_weights=(9, 2.5))


def make_model(kernel=CASES[0][1], alphabet="dna", normalize=True, classes=(0, 1), gamma=None):
    outputs, rng = 1 if len(classes) == 2 else len(classes), np.random.default_rng(0)
    support = as_sequences(random_records(4, alphabet, (18, 24), unknown=0), alphabet)
    return StringModel(
        kernel, normalize, support, rng.normal(size=(4, outputs)), rng.normal(size=outputs), np.array(classes), gamma
    )


def queries(model):
    """Near the support, so that long windows match, and with an unknown letter."""
    first, second = model.support[0], model.support[1]
    return [first[1:17] + model.alphabet.unknown_letters[0] + first[:2], second[:6] + "A" + second[7:]]


def scale(model, record):
    return (matrix([record], [record], model.kernel, model.alphabet).item() or np.inf) ** (-0.5 * model.normalize)


def scores_by_definition(model, x):
    values = matrix(x, list(model.support), model.kernel, model.alphabet, normalize=bool(model.gamma))
    if model.gamma:
        return np.exp(model.gamma * (values - 1)) @ model.coefficients[:, 0] + model.intercepts[0]
    return values @ model.coefficients[:, 0] * [scale(model, record) for record in x] + model.intercepts[0]


def hypothetical_by_definition(model, record):
    """Each letter's share of each pair of windows if it stood in each column, for the pairs within the cut."""
    kernel, alphabet, length = model.kernel, model.alphabet, model.kernel.window
    shares, weights = np.zeros((len(record), alphabet.size)), weights_of(kernel, alphabet)
    letters, cut = np.frombuffer(alphabet.letters.encode(), np.uint8), getattr(kernel, "max_mismatches", None)
    for other, coefficient in zip(model.support, model.coefficients[:, 0], strict=True):
        if model.gamma:
            c = matrix([record], [other], kernel, alphabet, normalize=True).item()
            rise = np.exp(model.gamma * (c - 1)) - np.exp(-model.gamma)
            coefficient *= scale(model, other) * rise / c if c > 0 else 0
        _, others, other_weights = weighted_windows(other, kernel, alphabet, kernel.both_strands)
        for start, own, weight in zip(*weighted_windows(record, kernel, alphabet), strict=True):
            differs, agrees = others != own, others[:, :, None] == letters  # Pairs × columns (× letters).
            distances = (differs.sum(axis=1, keepdims=True) - differs)[:, :, None] + ~agrees
            each = np.where(distances == length, 1 / length, agrees / np.maximum(length - distances, 1))
            counts = other_weights * (differs.sum(axis=1) <= (length if cut is None else cut))
            shares[start : start + length] += coefficient * weight * np.tensordot(counts, each * weights[distances], 1)
    return shares * scale(model, record)


def check_explanations(model, x, **where):
    scores, letters = model.scores(x, **where), model.alphabet.letters
    np.testing.assert_allclose(scores, scores_by_definition(model, x), rtol=1e-8)
    close = {"rtol": 0, "atol": 1e-8 * np.abs(scores).max()}
    found = (method(x, **where) for method in (model.contributions, model.hypothetical, model.letter_effects))
    for record, score, shares, hypothetical, changes in zip(x, scores, *found, strict=True):
        expected = hypothetical_by_definition(model, record)
        observed = np.array([[letter == other for other in letters] for letter in record]).reshape(expected.shape)
        np.testing.assert_allclose(hypothetical, expected, **close)
        np.testing.assert_allclose(shares, (expected * observed).sum(axis=1), **close)
        if not model.gamma:
            np.testing.assert_allclose(shares.sum(), score - model.intercepts[0], **close)
        changed = [record[:i] + letter + record[i + 1 :] for i in range(len(record)) for letter in letters]
        np.testing.assert_allclose(changes.ravel(), changed and scores_by_definition(model, changed) - score, **close)
        assert not changes[observed > 0].any()


@pytest.fixture(params=["tables", "pairs", "buckets"])
def way(request, monkeypatch):
    """Forces one way to the letter sums, wherever it can be taken. An RBF's tables are those of its neighbours."""
    monkeypatch.setattr(pairs.SupportIndex, "seconds", lambda *_: 10 if request.param == "tables" else 0)
    if request.param == "buckets":
        monkeypatch.setattr(pairs, "best_parts", lambda form, radius, _: index.parts_of(form, radius, 8 // form.bits))


@pytest.mark.parametrize("gamma", [None, 2.0])
def test_explanations_on_every_device(device, way, gamma):
    model = make_model(WEIGHTED, gamma=gamma)
    check_explanations(model, queries(model), device=device)


def test_explanations_of_long_windows_on_every_device(device):
    model = make_model(gk.Gapped(18, 15))
    check_explanations(model, [model.support[1][:9] + "A" + model.support[1][9:]], device=device)


@pytest.mark.parametrize(
    ("way", "normalize", "gamma"),
    [("tables", True, None), ("tables", True, 1.5), ("pairs", False, None), ("buckets", True, None)],
    indirect=["way"],
)
@pytest.mark.parametrize(("alphabet", "kernel"), CASES, ids=str)
def test_explanations_of_every_kind_of_kernel(alphabet, kernel, normalize, gamma, way):
    model = make_model(kernel, alphabet, normalize, gamma=gamma)
    check_explanations(model, queries(model)[: 2 if alphabet == "dna" else 1])


@pytest.mark.parametrize("gamma", [None, 2.0])
@pytest.mark.parametrize(("way", "kernel"), [("tables", WEIGHTED), ("buckets", CASES[0][1])], indirect=["way"], ids=str)
def test_long_records_in_parts(monkeypatch, way, kernel, gamma):
    monkeypatch.setattr(norms, "_LONG_RECORD", 7)
    monkeypatch.setattr(rbf_effects, "_VARIANTS", 36)
    monkeypatch.setattr(pairs, "_LARGE_PIECE", 1)
    monkeypatch.setattr(neighbors, "_LETTERS", 8)
    for sizes, size in (
        (sums._SPAN_VALUES, 60),
        (pairs._PIECE_WINDOWS, 27),
        (neighbors._RANGE_BITS, 4),
        (rbf_effects._VALUES, 99),
        (rbf_effects._PART_VALUES, 50),
    ):
        monkeypatch.setitem(sizes, "cpu", size)
    check_explanations(
        model := make_model(kernel, gamma=gamma), ["ACGTAC", *queries(model), "GGGTTT", "CATCATG", "ACGTTAGCA"]
    )


@pytest.mark.parametrize(("alphabet", "kernel"), [*CASES, ("dna", WEIGHTED), ("dna", gk.Gapped(18, 15))], ids=str)
@pytest.mark.filterwarnings("ignore:.*without 18 known letters")
def test_an_rbfs_effects_by_pairs_are_those_by_contexts(device, monkeypatch, alphabet, kernel):
    model = make_model(kernel, alphabet, classes=(0, 1, 2), gamma=1.5)
    x = [model.support[0][:9] + "A" + model.support[0][10:], model.support[1], *queries(model)[:1]]
    monkeypatch.setattr(rbf_effects.RbfEffects, "_seconds", lambda *_: 0)
    expected = model.letter_effects(x, device="cpu").values
    monkeypatch.setattr(rbf_effects.RbfEffects, "_seconds", lambda *_: 1e9)
    monkeypatch.setattr(rbf_effects, "_VARIANTS", 25 * model.alphabet.size)
    monkeypatch.setattr(
        rbf_pairs, "_SUMS", dict.fromkeys(["cpu", "cuda"], (2 * kernel.window + 16) * (model.alphabet.size + 2))
    )
    monkeypatch.setattr(rbf_pairs, "_ITEMS", {"cpu": 3, "cuda": 3})
    np.testing.assert_allclose(model.letter_effects(x, device=device).values, expected, rtol=0, atol=1e-12)


@pytest.mark.filterwarnings("ignore:.*without 5 known letters")
def test_an_rbf_whose_support_has_gaps_and_repeats(device, way, monkeypatch):
    monkeypatch.setattr(rbf_effects.RbfEffects, "_seconds", lambda *_: 1e9)
    support = as_sequences(["A" * 70 + "NCCGTANNACGTTA", "ACG", "CA" * 20], "dna")
    model = StringModel(WEIGHTED, True, support, np.array([[1], [3], [-0.5]]), np.zeros(1), None, 1.5)
    check_explanations(model, ["", "AAAAAANACAC", "CC", "", "G", "TNANGTTAC", "ACGTTA", ""], device=device)


@pytest.mark.parametrize("by_pairs", [False, True])
@pytest.mark.filterwarnings("error")
def test_a_records_own_letters_overflow_nothing(monkeypatch, by_pairs):
    """This kernel's lone window would have a norm of nearly 0 if its own letter lost what others lose."""
    monkeypatch.setattr(rbf_effects.RbfEffects, "_seconds", lambda *_: 1e9 * by_pairs)
    model = make_model(gk.DistanceKernel(3, [2, 1 + 2**-20]), gamma=5.0)
    check_explanations(model, [model.support[0][:3]])


@given(st.lists(st.text("ACGTN", max_size=12), max_size=3), st.sampled_from([None, 2.0]))
@settings(max_examples=15)
@pytest.mark.filterwarnings("ignore:.*without 5 known letters")
def test_explanations_of_any_records(records, gamma):
    check_explanations(make_model(WEIGHTED, gamma=gamma), [*records, "ACGTNA", *records[:1]])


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
    ("alphabet", "kernel"),
    [
        *CASES[:3],
        CASES[5],
        ("dna", gk.Gapped(3, 2, both_strands=True)),
        ("dna", gk.Spectrum(1, both_strands=True)),
        ("dna", WEIGHTED),
    ],
    ids=str,
)
def test_lmer_scores_are_what_windows_score_as_records(alphabet, kernel, normalize):
    model = make_model(kernel, alphabet, normalize)
    table = model.lmer_scores()
    np.testing.assert_allclose(table.weights, scores_by_definition(model, table.lmers().tolist()), atol=1e-10)


@pytest.mark.parametrize("name", ["t2", "t3", "t4", "t5"])
def test_explanations_are_gkmexplains(data, name, way):
    model, records = StringModel.load(data / f"lsgkm/{name}.model.txt"), gk.read_sequences(data / "lsgkm/explain.fa")
    for mode, method in enumerate([model.contributions, model.hypothetical]):
        rows = [line.split("\t")[2] for line in (data / f"lsgkm/{name}.explain_m{mode}.txt").read_text().splitlines()]
        expected = np.array([letter.split(",") for letter in ";".join(rows).split(";")], float)
        np.testing.assert_allclose(method(records).values, expected if mode else expected.sum(axis=1), 1e-5, 1e-9)


def test_each_class_has_its_own_explanation():
    model = make_model(classes=("a", "b", "c"))
    x, second = queries(model), model.for_class("b")
    assert (model.scores(x)[:, 1] == second.scores(x)).all()
    assert (model.contributions(x)[1][:, 1] == second.contributions(x)[1]).all()
    assert (model.hypothetical(x)[0][:, :, 1] == second.hypothetical(x)[0]).all()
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


def test_a_stored_file_of_version_2_opens_whole():
    model, made = StringModel.load(Path(__file__).with_name("version2.npz")), make_model(WEIGHTED, gamma=2.0)
    assert (model.kernel, model.gamma) == (WEIGHTED, 2.0)
    np.testing.assert_allclose(model.scores(queries(made)), scores_by_definition(made, queries(made)))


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
        ({"classes": [1, 1]}, {}, "do not fit together"),
        ({"normalize": "no"}, {}, "do not fit together"),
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
