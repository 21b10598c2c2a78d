"""Folds, held-out scores and their measures, beside scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import gpukern as gk
from gpukern.learn import Curve, Examples, HeldOut, KernelClassifier, KernelRegressor, Trainer, cross_validate
from tests.learn.reference import planted

KERNEL = gk.Gapped(5, 3)
X, Y = planted(30)


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), max_size=30))
def test_areas_are_scikit_learns(pairs):
    scores, positive = np.array([(0, True), (1, False), *pairs]).T
    curve = Curve.of(scores / 3, positive == 1)
    assert curve.auc == pytest.approx(roc_auc_score(positive, scores))
    assert curve.pr_auc == pytest.approx(average_precision_score(positive, scores))


@pytest.mark.parametrize("gamma", [None, 2])
def test_held_out_scores_are_those_of_fitting_each_part(gamma):
    examples = Examples.of_classes(X, Y)
    folds = examples.folds(3, seed=0)
    assert (examples.with_positive(0).folds(3, seed=0) == folds).all()
    assert np.bincount(folds * 2 + Y)[2:].tolist() == [5] * 6
    found = cross_validate(Trainer(examples, KERNEL, tol=1e-10, gamma=gamma), folds, [3, 0.5])
    for row, cost in enumerate([0.5, 3]):
        machine = KernelClassifier(KERNEL, cost, tol=1e-10, gamma=gamma)
        expected = cross_val_predict(machine, X, Y, cv=PredefinedSplit(folds), method="decision_function")
        np.testing.assert_allclose(found.scores[row, :, 0], expected, atol=1e-3)
        for name, measure in ("auc", roc_auc_score), ("pr_auc", average_precision_score):
            each = [measure(Y[folds == fold], expected[folds == fold]) for fold in (1, 2, 3)]
            np.testing.assert_allclose(found.measures[name][row], each)
            assert found.means[name][row] == pytest.approx(np.mean(each))
    assert found.best_cost == found.costs[found.means["auc"].argmax()]


def test_numbers_are_judged_by_their_correlation(tmp_path):
    y, folds = np.array([record.count("G") / 7 for record in X]), np.arange(30) % 2
    cross_validate(Trainer(Examples.of_numbers(X, y), KERNEL, tol=1e-10), folds).save(tmp_path / "cv.tsv")
    found = HeldOut.load(tmp_path / "cv.tsv")
    expected = cross_val_predict(KernelRegressor(KERNEL, tol=1e-10), X, y, cv=PredefinedSplit(folds))
    assert found.measures["correlation"][0, 1] == pytest.approx(np.corrcoef(expected[1::2], y[1::2])[0, 1], abs=1e-3)
    with pytest.raises(gk.InputError, match="need classes"):
        found.curves()


def test_a_fold_that_lacks_a_class_has_scores_but_no_measure():
    folds = ["chrY"] + ["chr10"] * 19 + ["chr9"] * 10
    found = cross_validate(Trainer(Examples.of_classes(X, Y), KERNEL), folds)
    assert found.fold_names == ["chr9", "chr10", "chrY"] and np.isfinite(found.scores).all()
    small, large, lacking = found.measures["auc"][0]
    assert np.isnan(lacking) and found.means["auc"][0] == pytest.approx((10 * small + 19 * large) / 29)


@given(st.lists(st.integers(0, 12), min_size=30, max_size=30), st.integers(2, 5), st.integers(0, 9))
def test_a_group_stays_in_one_fold(groups, count, seed):
    examples = Examples.of_classes(X, Y)
    if len(set(groups)) < count:
        with pytest.raises(gk.InputError, match="needs a group"):
            examples.folds(count, seed, groups)
        return
    folds = examples.folds(count, seed, groups)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups)) and set(folds) == set(range(1, count + 1))


def test_groups_are_spread_by_class():
    folds = Examples.of_classes(X, Y).folds(3, groups=np.arange(30) // 10 * 2 + Y)
    assert np.bincount(folds * 2 + Y)[2:].tolist() == [5] * 6


@pytest.mark.parametrize(
    ("folds", "costs", "message"),
    [
        (Y, 1, "every record of the class 0 is in the fold 0"),
        ([1, 2], 1, "one for each of 30 records"),
        (np.arange(30) % 3, [], "at least one value of C"),
        (np.arange(30) % 3, [1, -1], "C must be"),
        (np.arange(30) % 3, np.array(-1.0), "C must be"),
    ],
)
def test_bad_folds_and_costs(folds, costs, message):
    with pytest.raises(gk.InputError, match=message):
        cross_validate(Trainer(Examples.of_classes(X, Y), KERNEL), folds, costs)


@pytest.mark.parametrize("name", ["cv.tsv", "cv.csv.gz"])
def test_the_file_gives_the_same_curves(tmp_path, name):
    x, y = planted(30, ("GATTACAG", "CCGCGGCC"))
    examples = Examples.of_classes(x, np.array(["=a", "b,c", "-1"])[y])
    found = cross_validate(Trainer(examples, KERNEL), examples.folds(2), [1, 1e-5])
    found.save(tmp_path / name)
    loaded = HeldOut.load(tmp_path / name)
    assert (loaded.scores == found.scores).all() and list(loaded.curves())[1] == "=a, C = 1e-05"
    np.testing.assert_equal(loaded.curves(), found.curves())
    assert (loaded.measures["pr_auc"] == found.measures["pr_auc"]).all()


def test_a_comment_above_the_titles_may_hold_any_word(tmp_path):
    (tmp_path / "cv.csv").write_text("# my labels\nname,label,fold,C,score_1\na,1,1,1,0.5\nb,0,1,1,-0.5\n")
    assert HeldOut.load(tmp_path / "cv.csv").means["auc"].tolist() == [1]
