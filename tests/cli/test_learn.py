import csv
from pathlib import Path

import numpy as np
import pytest

import gpukern as gk
from gpukern.learn import (
    Examples,
    HeldOut,
    KernelClassifier,
    KernelRegressor,
    StringModel,
    Trainer,
    cross_validate,
    write_letters,
    write_lmer_scores,
    write_scores,
)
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


def test_contributions_sum_to_the_score_less_the_intercept(cli, trained):
    header, *found = rows(cli("explain", "model.npz", "new.fa"))
    assert header == ["name", "position", "letter", "contribution"]
    assert [found[0][:3], found[14][:3]] == [["'=1+1", "1", "T"], ["b", "4", "N"]]
    for name, score, _ in rows(cli("predict", "model.npz", "new.fa"))[1:]:
        total = sum(float(row[3]) for row in found if row[0] == name)
        assert total == pytest.approx(float(score) - trained.intercepts[0], abs=1e-7)
    assert found[14][3] == "0"


def test_effects_are_alternative_minus_reference(cli, trained):
    header, *found = rows(cli("explain", "model.npz", "new.fa", "--effects"))
    assert header == ["name", "position", "letter", *"ACGT"]
    reference, alternative = trained.scores(["TTGATTACATT", "TTGACTACATT"])
    assert float(found[4][4]) == pytest.approx(alternative - reference, abs=1e-8)
    assert alternative < reference and found[4][6] == "0"


def test_hypothetical_scores_are_written_for_modisco_and_as_a_table(cli, trained):
    fasta("new.fa", records := ["TTGATTACATT", "ACGNCGTCCAT"])
    expected = np.array(list(trained.hypothetical(records)))
    header, *found = rows(cli("explain", "model.npz", "new.fa", "--hypothetical"))
    assert header == ["name", "position", "letter", *"ACGT"]
    np.testing.assert_allclose(np.array([row[3:] for row in found], float), expected.reshape(-1, 4), atol=1e-8)
    assert rows(cli("explain", "model.npz", "new.fa", "--modisco", "m")) == []
    letters, scores = (np.load(f"m.{part}.npz")["arr_0"] for part in ("onehot", "hypothetical"))
    assert letters.tolist() == [[[letter == base for letter in record] for base in "ACGT"] for record in records]
    np.testing.assert_allclose(scores, expected.transpose(0, 2, 1), rtol=1e-6)


def test_weights_are_the_scores_of_one_of_each_pair_of_strands(cli, trained):
    header, *found = rows(cli("explain", "model.npz", "--weights"))
    assert header == ["#lmer", "weight"]
    found = dict(found)
    assert len(found) == 512 and "AAAAA" in found and "TTTTT" not in found
    assert max(found, key=lambda lmer: float(found[lmer])) in ("ATTAC", "GATTA", "TGTAA")
    np.testing.assert_allclose(list(map(float, found.values())), trained.scores(list(found)), atol=1e-8)


def test_weights_of_one_strand_list_every_lmer(cli, trained):
    rows(cli("train", "pos.fa", "neg.fa", "-k", 3, "-o", "one.npz"))
    result = cli("explain", "one.npz", "--weights")
    assert len(rows(result)) == 65 and "--both-strands" in result.stderr


@pytest.mark.parametrize(
    "words", ["predict model.npz new.fa", "explain model.npz new.fa", "explain model.npz --weights"]
)
def test_a_csv_file_holds_commas(cli, trained, words):
    fasta("new.fa", ["TTGATTACATT"], ["a,b"])
    rows(cli(*words.split(), "-o", "out.csv"))
    assert list(csv.reader(Path("out.csv").read_text().splitlines())) == rows(cli(*words.split()))


def test_the_positive_class_is_named_and_can_be_chosen(cli, trained):
    Path("y.txt").write_text("\n".join(labels := np.where(Y, "bound", "unbound")))
    words, scores = ("train", "all.fa", "--labels", "y.txt", *KERNEL, "-o", "m.npz"), {}
    for positive, options in ("unbound", []), ("bound", ["--positive", "bound"]):
        note = f"the positive class is {positive}\n"
        assert cli(*words, *options).stderr.endswith(note)
        assert cli("explain", "m.npz", "new.fa").stderr.endswith(note)
        result = cli("predict", "m.npz", "all.fa")
        assert result.stderr.endswith(note)
        assert [row[2] for row in rows(result)[1:]] == labels.tolist()
        scores[positive] = np.array([float(row[1]) for row in rows(result)[1:]])
    assert ((scores["bound"] > 0) == Y).all()
    np.testing.assert_allclose(scores["bound"], -scores["unbound"], atol=0.01)
    assert StringModel.load("m.npz").contributions(["TTGATTACATT"])[0][2:9].min() > 0
    assert cli("explain", "m.npz", "new.fa", "--class", "unbound").stderr.endswith("positive class is unbound\n")


def test_a_class_that_is_a_number_has_any_spelling(cli, trained):
    Path("y.txt").write_text("\n".join(np.where(Y, "+1", "-1")))
    for given, positive in ("+1", "1"), ("-1.0", "-1"):
        result = cli("train", "all.fa", "--labels", "y.txt", "-k", 3, "--positive", given, "-o", "m.npz")
        assert result.stderr.endswith(f"the positive class is {positive}\n")


def test_cross_validation_needs_no_model_file(cli, trained):
    header, *folds, mean = rows(cli("train", "pos.fa", "neg.fa", *KERNEL, "--folds", 4, "--balanced"))
    assert header == ["fold", "auc", "pr_auc"] and [fold[0] for fold in folds] == list("1234")
    assert float(mean[1]) == pytest.approx(np.mean([float(fold[1]) for fold in folds])) and float(mean[1]) > 0.8


def test_python_gives_what_the_commands_do(cli, trained):
    Path("y.txt").write_text("\n".join(map(str, Y)))
    words = "train", "all.fa", "--labels", "y.txt", *KERNEL, "--positive", 0, "--folds", 3, "--seed", 2, "-o", "m.npz"
    _, *folds, _ = rows(cli(*words))
    batch = gk.read_sequences("all.fa")
    examples = Examples.of_classes(batch, dict(zip(batch.names[::-1], Y[::-1], strict=True))).with_positive(0)
    trainer = Trainer(examples, gk.Gapped(5, 4, both_strands=True), fits=4)
    found = cross_validate(trainer, examples.folds(3, seed=2)).measures["auc"][0]
    assert found == pytest.approx([float(fold[1]) for fold in folds], abs=1e-6)
    write_scores(model := trainer.fit(), batch, "scores.tsv")
    write_letters(model, batch, "effects.tsv", "letter_effects", label=1)
    write_lmer_scores(model, "weights.tsv")
    assert Path("scores.tsv").read_text() == cli("predict", "m.npz", "all.fa").stdout
    assert Path("effects.tsv").read_text() == cli("explain", "m.npz", "all.fa", "--effects", "--class", 1).stdout
    assert Path("weights.tsv").read_text() == cli("explain", "m.npz", "--weights").stdout


def test_the_best_of_several_values_of_c_is_saved(cli, trained):
    words = "train", "pos.fa", "neg.fa", *KERNEL
    result = cli(*words, "-C", "5,0.01", "--folds", 2, "--held-out", "cv.csv", "-o", "best.txt.gz")
    header, *found = rows(result)
    assert header == ["fold", "auc", "pr_auc", "C"]
    assert [(row[0], float(row[3])) for row in found] == [(f, c) for c in (0.01, 5) for f in ("1", "2", "mean")]
    best = max(found[2::3], key=lambda row: float(row[1]))[3]
    assert f"the best C is {float(best):g}:" in result.stderr
    rows(cli(*words, "-C", best, "-o", "alone.npz"))
    np.testing.assert_allclose(*(StringModel.load(name).scores(X) for name in ("best.txt.gz", "alone.npz")), atol=0.02)
    assert Path("cv.csv").read_text().startswith("name,label,fold,C,score_1\nr0,1,")
    assert HeldOut.load("cv.csv").means["auc"] == pytest.approx([float(row[1]) for row in found[2::3]], abs=1e-6)


def test_peaks_are_cross_validated_by_chromosome(cli):
    chromosomes = ["chr10", "chr2", "chrX", "chr1"]
    fasta("genome.fa", ["".join(record[:30] for record in X[at : at + 10]) for at in range(0, 40, 10)], chromosomes)
    places = [f"{chromosomes[i // 10]}\t{i % 10 * 30}\t{i % 10 * 30 + 30}" for i in range(40)]
    Path("pos.narrowPeak").write_text("".join(f"{place}\t.\t0\t.\t1\t-1\t-1\t15\n" for place in places[1::2]))
    Path("neg.bed").write_text("".join(f"{place[3:]}\n" for place in places[::2]))
    words = "train", "pos.narrowPeak", "neg.bed", "--genome", "genome.fa", "--width", 30, *KERNEL, "--held-out", "cv"
    folds = [row[0] for row in rows(cli(*words, "--folds", "chromosome"))[1:]]
    assert folds == ["chr1", "chr2", "chr10", "chrX", "mean"]
    Path("groups.txt").write_text("\n".join("abcd"[i // 5] for i in [*range(20)] * 2))
    for groups in "chromosome", "groups.txt":
        assert len(rows(cli(*words, "--folds", 2, "--groups", groups))) == 4
        found = HeldOut.load("cv")
        assert len({(name.split(":")[0], fold) for name, fold in zip(found.names, found.folds, strict=True)}) == 4


def test_gamma_and_the_positives_weight_are_the_estimators(cli, trained):
    rows(cli("train", "pos.fa", "neg.fa", *KERNEL, "--gamma", 2, "--positive-weight", 0.3, "-o", "m.npz"))
    expected = KernelClassifier(gk.Gapped(5, 4, both_strands=True), gamma=2, class_weight={1: 0.3}).fit(X, Y)
    np.testing.assert_allclose(StringModel.load("m.npz").scores(X), expected.decision_function(X), atol=0.01)


def test_three_classes(cli):
    x, y = planted(30, ("GATTACAG", "CCGCGGCC"))
    fasta("x.fa", x), Path("y.txt").write_text("\n".join(labels := np.array(["none", "at", "gc"])[y]))
    rows(cli("train", "x.fa", "--labels", "y.txt", "-k", 5, "-o", "model"))
    header, *found = rows(cli("predict", "model", "x.fa"))
    assert header == ["name", "score_at", "score_gc", "score_none", "prediction"]
    assert [row[4] for row in found] == labels.tolist()
    assert "--class: at, gc, none" in cli("explain", "model", "x.fa").stderr
    shares = [float(row[3]) for row in rows(cli("explain", "model", "x.fa", "--class", "gc")) if row[0] == "r2"]
    assert sum(shares) + StringModel.load("model").intercepts[1] == pytest.approx(float(found[2][2]), abs=1e-6)
    assert (
        "one of two classes" in cli("train", "x.fa", "--labels", "y.txt", "-k", 5, "--positive", "at", "-o", "m").stderr
    )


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
        ("train pos.fa neg.fa -k 3 -C 1,2 -o out", "need folds"),
        ("train pos.fa neg.fa -k 3 --folds 1 -o out", "neither a number from 2 nor chromosome"),
        ("train pos.fa neg.fa -k 3 --folds chromosome -o out", "its chromosome is unknown"),
        ("train pos.fa neg.fa -k 3 --groups chromosome -o out", "needs --folds with a number"),
        ("train pos.fa neg.fa -k 3 --folds 2 --held-out missing/cv -o out", "cannot write"),
        ("train pos.fa neg.fa -k 3 -m 1 -o out.txt", "cannot be saved in LS-GKM's format"),
        ("train pos.fa neg.fa -k 3 -o missing/out", "cannot write"),
        ("train pos.fa neg.fa -k 3 --positive yes -o out", "the classes are 0, 1"),
        ("train pos.fa neg.fa -k 3 -o out.json", "end the name in .npz"),
        ("explain model.npz all.fa -o out.npz", "end the name in .tsv or .csv"),
        ("predict model.npz all.fa -o out.npy", "end the name in .tsv or .csv"),
        ("predict all.fa model.npz -o out", "all.fa: this is a FASTA file, not a model"),
        ("predict missing all.fa -o out", "missing: No such file"),
        ("explain model.npz all.fa --modisco out", "records of one length"),
        ("explain model.npz all.fa --effects --hypothetical -o out", "at most one of"),
        ("explain model.npz -o out", "Give either SEQUENCES"),
        ("explain model.npz all.fa --class 7 -o out", "the classes are 0, 1"),
    ],
)
def test_mistakes_leave_no_output(cli, trained, words, message):
    result = cli(*words.split())
    assert result.exit_code != 0 and message in result.stderr
    assert not list(Path().glob("out*"))
