"""LS-GKM's models and deltaSVM's tables, read and written."""

import gzip
import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.learn import KernelClassifier, KernelRegressor, StringModel, write_lmer_scores
from tests.learn.reference import planted, random_records

PUBLISHED = ["t0", "t1", "t2", "t3", "t4", "t5", "t2_norc", "t2_l10_w3", "t4_l10_M20_H15", "svr"]
X, Y = planted(16)
KNOWN = [record.replace("N", "C") for record in X]
NEW = random_records(5, seed=3)
BOTH = gk.EstimatedLmer(5, 3, 2, both_strands=True)
SMALL = """svm_type c_svc
kernel_type gkm_cnt
L 4
k 3
d 1
nr_class 2
total_sv 2
rho 0.25
label 1 -1
nr_sv 1 1
SV
0.5 ACGTTGCA
-0.5 GGNAtcTA
"""
pytestmark = pytest.mark.filterwarnings("ignore:.*indefinite")


def load(path, text):
    path.write_bytes(text.encode())
    return StringModel.load(path)


@pytest.mark.parametrize("name", PUBLISHED)
def test_scores_are_gkmpredicts(data, name, tmp_path):
    (path,), records = (data / "lsgkm").glob(f"{name}.model.txt*"), gk.read_sequences(data / "lsgkm/test.fa")
    expected, model = np.loadtxt(data / f"lsgkm/{name}.scores.txt", usecols=1), StringModel.load(path)
    np.testing.assert_allclose(model.scores(records)[:-4], expected[:-4], rtol=0, atol=1e-5)
    model.save(tmp_path / "again.txt")
    original = (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()).decode().replace("norc 0\n", "")
    ours, theirs = (sorted(text.split("SV\n")[1].split()) for text in ((tmp_path / "again.txt").read_text(), original))
    assert [word for word in ours if word.isalpha()] == [word for word in theirs if word.isalpha()]
    assert (tmp_path / "again.txt").read_text().split("SV")[0].replace(".0\n", "\n") == original.split("SV")[0]
    np.testing.assert_allclose(StringModel.load(tmp_path / "again.txt").scores(records), model.scores(records))


def test_a_score_follows_the_definition(tmp_path, device):
    model, kernel = load(tmp_path / "m.txt", SMALL), gk.Gapped(4, 3, both_strands=True)
    expected = gk.kernel_matrix(NEW, ["ACGTTGCA", "GGAATCTA"], kernel, normalize=True) @ [0.5, -0.5] - 0.25
    np.testing.assert_allclose(model.scores(NEW, device=device), expected)
    assert model.classes.tolist() == [-1, 1]


@pytest.mark.parametrize("name", ["m.model.txt", "m.txt.gz", "m.npz"])
@pytest.mark.parametrize(
    ("kernel", "gamma", "kernel_type"),
    [
        (gk.Spectrum(2), None, "gkm_cnt"),  # Its support is its distinct windows.
        (gk.Gapped(5, 3), None, "gkm_cnt"),
        (gk.Gapped(5, 3), 0.5, "gkm_cnt_rbf"),
        (replace(BOTH, truncated=False), None, "gkm_estfull"),
        (BOTH, None, "gkm_esttrunc"),
        (BOTH, 2, "gkmrbf"),
        (replace(BOTH, center_weights=(9, 2.5)), None, "wgkm"),
        (replace(BOTH, center_weights=(9, 2.5)), 2, "wgkmrbf"),
    ],
    ids=str,
)
def test_a_saved_model_scores_the_same(tmp_path, name, kernel, gamma, kernel_type):
    assert "N" in "".join(X)
    model = KernelClassifier(kernel, gamma=gamma).fit(KNOWN if gamma else X, Y).model_
    model.save(path := tmp_path / name)
    np.testing.assert_allclose(StringModel.load(path).scores(NEW), model.scores(NEW), atol=1e-9)
    if name == "m.model.txt":
        header, rows = path.read_text().split("SV\n")
        signs = [float(row.split()[0]) > 0 for row in rows.splitlines()]
        assert f"kernel_type {kernel_type}\n" in header and ("norc" in header) != kernel.both_strands
        assert f"nr_sv {sum(signs)} {signs.count(False)}\n" in header and signs == sorted(signs, reverse=True)
        assert "N" not in rows
    if name == "m.npz":  # The first release must open what it can score, and nothing else.
        version = json.loads(np.load(path)["header"].tobytes())["version"]
        assert version == (1 if kernel_type in ("gkm_cnt", "gkm_esttrunc") else 2)


def test_regression_is_saved_without_labels(tmp_path):
    model = KernelRegressor(BOTH).fit(X, np.arange(len(X))).model_
    model.save(tmp_path / "m.txt")
    loaded = StringModel.load(tmp_path / "m.txt")
    assert loaded.classes is None and "epsilon_svr" in (tmp_path / "m.txt").read_text()
    np.testing.assert_allclose(loaded.scores(NEW), model.scores(NEW))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": gk.Mismatch(4, 1)}, "only gapped and estimated"),
        ({"kernel": gk.Spectrum(13)}, "2 to 12 letters"),
        ({"kernel": gk.EstimatedLmer(6, 5)}, "at most l − k = 1"),
        ({"kernel": gk.Gapped(5, 3, center_weights=(5, 5))}, "only for the truncated"),
        ({"kernel": BOTH, "normalize": False}, "normalised"),
        ({"kernel": BOTH, "gamma": 1}, "unknown letter"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*without 13 known")
def test_what_lsgkm_would_score_otherwise_is_not_saved(tmp_path, options, message):
    with pytest.raises(gk.InputError, match=message):
        KernelClassifier(**options).fit(X, Y).model_.save(tmp_path / "m.txt")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("gkm_cnt", "linear", "the kernel_type is 'linear'"),
        ("c_svc", "one_class", "the svm_type is 'one_class'"),
        ("gkm_cnt", "wgkm", "no line for M"),
        ("rho 0.25", "rho nan", "line 8 is not a header line"),
        ("L 4", "L 40", "the limit for dna is 32"),
        ("1 -1", "1 2 3", "two classes"),
        ("total_sv 2", "total_sv 3", "has 2 support vectors, but its header says 3"),
        ("0.5 ACGTTGCA", "0.5 1:3 2:5", "line 12 is not a coefficient and a sequence"),
        ("0.5 ACGTTGCA", "# 0.5\r\n\r0.5", "line 14 is not a coefficient and a sequence"),
        ("0.5 ACGTTGCA", "inf ACGTTGCA", "line 12 is not a coefficient and a sequence"),
        ("TA\n", "", "cut off within its last"),
    ],
)
def test_a_faulty_model_is_refused(tmp_path, old, new, message):
    with pytest.raises(gk.GpukernError, match=f"m.txt: .*{message}"):
        load(tmp_path / "m.txt", SMALL.replace(old, new))


@given(st.integers(0, len(SMALL)), st.integers(0, 9), st.text("0123456789-e. \nACSV", max_size=3))
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_model_scores_or_is_refused(tmp_path_factory, start, cut, inserted):
    try:
        model = load(tmp_path_factory.getbasetemp() / "damaged.txt", SMALL[:start] + inserted + SMALL[start + cut :])
    except gk.GpukernError as error:
        assert "damaged.txt: " in str(error)
    else:
        assert np.isfinite(model.intercepts).all() and model.coefficients.shape == (len(model.support), 1)


def reverse(lmer):
    return lmer.translate(str.maketrans("ACGT", "TGCA"))[::-1]


LMERS = list(map("".join, itertools.product("ACGT", repeat=4)))
WEIGHTS = {lmer: i / 8 - 3 for i, lmer in enumerate(LMERS) if lmer <= reverse(lmer)}
TABLE = "".join(f"{lmer}\t{weight}\n" for lmer, weight in WEIGHTS.items())


@pytest.mark.parametrize(
    "text",
    [
        '"lmer","weight"\n' + "".join(f'"{lmer}","{weight}"\n' for lmer, weight in WEIGHTS.items()),
        TABLE,
        "\ufeff#lmer\tweight\r\n" + TABLE.replace("\n", "\r\n") + "bias\t0.3\r\n",
        "bias 2\nkmer,weight\n" + TABLE.replace("\t", ",").lower(),
        "".join(f"{lmer}\t{reverse(lmer)}\t{weight}\n" for lmer, weight in WEIGHTS.items()),
        TABLE + "".join(f"{reverse(lmer)} {weight}\n" for lmer, weight in WEIGHTS.items()),
    ],
    ids=["quoted", "plain", "windows", "csv", "three columns", "both of each pair"],
)
def test_a_table_scores_the_sum_of_its_weights(tmp_path, text):
    model, weights = load(tmp_path / "w.txt", text), WEIGHTS | {reverse(lmer): w for lmer, w in WEIGHTS.items()}
    expected = [sum(weights.get(record[i : i + 4], 0) for i in range(len(record))) for record in NEW]
    assert model.scores(NEW).tolist() == expected
    assert model.lmer_scores().weights.tolist() == [weights[lmer] for lmer in LMERS]
    write_lmer_scores(model, tmp_path / "again.tsv")
    assert (tmp_path / "again.tsv").read_text() == "#lmer\tweight\n" + TABLE.replace(".0\n", "\n")


@pytest.mark.parametrize(
    ("alphabet", "kernel", "gamma"),
    [("dna", gk.Gapped(4, 3), None), ("dna", BOTH, 2), ("protein", gk.Spectrum(2), None)],
)
@pytest.mark.filterwarnings("ignore:this model reads one strand")
def test_a_written_table_reads_back(tmp_path, alphabet, kernel, gamma):
    model = KernelClassifier(kernel, gamma=gamma).fit(*planted(16, alphabet=alphabet)).model_
    write_lmer_scores(model, tmp_path / "w.csv.gz")
    table = StringModel.load(tmp_path / "w.csv.gz").lmer_scores()
    np.testing.assert_allclose(table.weights, model.scores(table.lmers().tolist()), atol=1e-8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE[: TABLE.index("TAAA")], "too few for all 4-mers"),
        ("A" * 40 + "\t1\n", "too few for all 40-mers"),
        (TABLE + "AAAA\t7\n", "AAAA has two weights"),
        (TABLE + "AAAAA\t7\n", "AAAAA 7.0 is not 4 known letters"),
        (TABLE + "AANA\t7\n", "AANA 7.0 is not 4 known letters"),
        (TABLE + "AAAA\tmany\n", "line 137 is not an l-mer and its weight"),
        ("", "it is empty"),
        ("".join(f"{lmer}\t{i}\n" for i, lmer in enumerate(LMERS[:-3])), "too few for all 4-mers"),
    ],
    ids=range(8),
)
def test_a_faulty_table_is_refused(tmp_path, text, message):
    with pytest.raises(gk.InputError, match=message):
        load(tmp_path / "w.txt", text)
