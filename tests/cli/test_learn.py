from pathlib import Path

import numpy as np
import pytest

import gpukern as gk
from gpukern.learn import KernelClassifier, KernelRegressor, StringModel
from tests.learn.reference import planted

X, Y = planted(40)
KERNEL = ("--kernel", "gapped", "-l", 5, "-k", 4, "--both-strands")


def fasta(path, records, names=None):
    names = names or [f"r{i}" for i in range(len(records))]
    Path(path).write_text("".join(f">{name}\n{record}\n" for name, record in zip(names, records, strict=True)))


def rows(result):
    assert result.exit_code == 0, result.stderr
    return [line.split("\t") for line in result.stdout.splitlines()]


@pytest.fixture
def trained(cli):
    fasta("pos.fa", X[1::2]), fasta("neg.fa", X[::2]), fasta("all.fa", X)
    fasta("new.fa", ["TTGATTACATT", "ACGNCGTCCA"], ["=1+1", "b"])
    result = cli("train", "pos.fa", "neg.fa", *KERNEL, "-C", 2, "-o", "model.npz")
    assert result.exit_code == 0 and result.stdout == ""
    assert "40 records" in result.stderr and "20 of class 0, 20 of class 1" in result.stderr
    return StringModel.load("model.npz")


def test_predictions_are_the_estimators_and_need_no_training_files(cli, trained):
    Path("pos.fa").unlink(), Path("neg.fa").unlink()
    header, *found = rows(cli("predict", "model.npz", "-", input=Path("all.fa").read_text()))
    expected = KernelClassifier(gk.Gapped(5, 4, both_strands=True), C=2).fit(X, Y)
    assert header == ["name", "score", "prediction"]
    np.testing.assert_allclose([float(row[1]) for row in found], expected.decision_function(X), atol=0.01)
    assert [int(row[2]) for row in found] == expected.predict(X).tolist()


def test_contributions_sum_to_the_score(cli, trained):
    header, *found = rows(cli("explain", "model.npz", "new.fa"))
    assert header == ["name", "position", "letter", "contribution"]
    assert [found[0][:3], found[14][:3]] == [["'=1+1", "1", "T"], ["b", "4", "N"]]
    for name, score, _ in rows(cli("predict", "model.npz", "new.fa"))[1:]:
        assert sum(float(row[3]) for row in found if row[0] == name) == pytest.approx(float(score), abs=1e-7)


def test_effects_are_alternative_minus_reference(cli, trained):
    header, *found = rows(cli("explain", "model.npz", "new.fa", "--effects"))
    assert header == ["name", "position", "letter", *"ACGT"]
    reference, alternative = trained.scores(["TTGATTACATT", "TTGACTACATT"])
    assert float(found[4][4]) == pytest.approx(alternative - reference, abs=1e-8)
    assert alternative < reference and found[4][6] == "0"


def test_weights_list_one_of_each_pair_of_strands(cli, trained):
    found = dict(rows(cli("explain", "model.npz", "--weights")))
    assert len(found) == 512 and "AAAAA" in found and "TTTTT" not in found
    assert max(found, key=lambda lmer: float(found[lmer])) in ("ATTAC", "GATTA", "TGTAA")
    assert float(found["AAAAC"]) == pytest.approx(trained.lmer_weights().weights[1], abs=1e-8)


def test_cross_validation_needs_no_model_file(cli, trained):
    header, *folds, mean = rows(cli("train", "pos.fa", "neg.fa", *KERNEL, "--folds", 4, "--balanced"))
    assert header == ["fold", "auc"] and [fold[0] for fold in folds] == list("1234")
    assert float(mean[1]) == pytest.approx(np.mean([float(fold[1]) for fold in folds])) and float(mean[1]) > 0.8


def test_three_classes(cli):
    x, y = planted(30, ("GATTACAG", "CCGCGGCC"))
    fasta("x.fa", x), Path("y.txt").write_text("\n".join(labels := np.array(["none", "at", "gc"])[y]))
    rows(cli("train", "x.fa", "--labels", "y.txt", "-k", 5, "-o", "model"))
    header, *found = rows(cli("predict", "model", "x.fa"))
    assert header == ["name", "score_at", "score_gc", "score_none", "prediction"]
    assert [row[4] for row in found] == labels.tolist()
    assert "--class: at, gc, none" in cli("explain", "model", "x.fa").stderr
    shares = [float(row[3]) for row in rows(cli("explain", "model", "x.fa", "--class", "gc")) if row[0] == "r2"]
    assert sum(shares) == pytest.approx(float(found[2][2]), abs=1e-6)


def test_regression(cli):
    values = [record.count("G") / 4 for record in X]
    fasta("x.fa", X), Path("y.txt").write_text("\n".join(map(str, values)))
    words = "train", "x.fa", "--labels", "y.txt", "-k", 2, "--no-normalize", "-o", "model"
    assert "use --regression" in cli(*words).stderr
    header, *_, mean = rows(cli(*words, "--regression", "--epsilon", 0.05, "--folds", 2))
    assert header == ["fold", "correlation"] and float(mean[1]) > 0.8
    expected = KernelRegressor(gk.Spectrum(2), normalize=False, epsilon=0.05).fit(X, values).predict(X)
    np.testing.assert_allclose([float(score) for _, score in rows(cli("predict", "model", "x.fa"))[1:]], expected)


def test_stopping_early_warns(cli, trained):
    assert (
        "Warning: training did not converge"
        in cli("train", "pos.fa", "neg.fa", *KERNEL, "--max-iter", 1, "-o", "m").stderr
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train pos.fa -k 3 -o out", "one file and --labels"),
        ("train pos.fa neg.fa -k 3", "with -o"),
        ("train pos.fa neg.fa -k 3 --regression -o out", "needs --labels"),
        ("train pos.fa neg.fa -k 3 -C -1 -o out", "C must be"),
        ("train pos.fa neg.fa -k 3 --folds 21 -o out", "enough for only 20"),
        ("train pos.fa neg.fa -k 3 -o missing/out", "cannot write"),
        ("predict all.fa model.npz -o out", "all.fa: this is not a model"),
        ("predict missing all.fa -o out", "missing: No such file"),
        ("explain model.npz -o out", "Give either SEQUENCES"),
        ("explain model.npz all.fa --class 7 -o out", "the classes are 0, 1"),
    ],
)
def test_mistakes_leave_no_output(cli, trained, words, message):
    result = cli(*words.split())
    assert result.exit_code != 0 and message in result.stderr
    assert not Path("out").exists()
