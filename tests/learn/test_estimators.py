import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.decomposition import KernelPCA
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning, NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR

import gpukern as gk
from gpukern.learn import KernelClassifier, KernelRegressor, StringKernel
from gpukern.sequences import as_sequences
from tests.learn.reference import matrix, planted

KERNEL = gk.Gapped(5, 3)
X, Y = planted(30)
NEW = planted(8, seed=1)[0]


def through_libsvm(machine, x, y, new, kernel=KERNEL, alphabet="dna", normalize=True, **fitting):
    machine.set_params(kernel="precomputed", tol=1e-8).fit(matrix(x, x, kernel, alphabet, normalize), y, **fitting)
    return getattr(machine, "decision_function", machine.predict)(matrix(new, x, kernel, alphabet, normalize))


def test_the_classifier_is_svc(device):
    kernel = gk.Gapped(4, 3, both_strands=True)
    fitted = KernelClassifier(kernel, tol=1e-8, device=device).fit(X[:14], Y[:14])
    expected = through_libsvm(SVC(C=1), X[:14], Y[:14], NEW, kernel)
    np.testing.assert_allclose(fitted.decision_function(NEW), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("alphabet", "kernel", "normalize"),
    [
        ("dna", gk.Spectrum(2), False),  # Its model is a table of windows.
        ("dna", gk.EstimatedLmer(6, 4), True),
        ("dna", gk.Gapped(18, 6, both_strands=True), True),
        ("protein", gk.Mismatch(3, 1), False),
        ("protein", gk.Mismatch(7, 2), True),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*without 18 known letters")
def test_every_kind_of_kernel(alphabet, kernel, normalize):
    (x, y), new = planted(24, alphabet=alphabet), planted(6, alphabet=alphabet, seed=1)[0]
    fitted = KernelClassifier(kernel, 3, normalize, tol=1e-10).fit(x, y)
    expected = through_libsvm(SVC(C=3), x, y, new, kernel, alphabet, normalize)
    np.testing.assert_allclose(fitted.decision_function(new), expected, atol=1e-3)


@pytest.mark.parametrize("class_weight", ["balanced", {"yes": 0.2}])
def test_weights_and_named_classes(class_weight):
    y = np.where((Y == 1) & (np.arange(30) < 18), "yes", "no")
    weights = np.ones(30) if class_weight == "balanced" else np.linspace(0.5, 2, 30)
    fitted = KernelClassifier(KERNEL, class_weight=class_weight, tol=1e-10).fit(X, list(y), weights)
    expected = through_libsvm(SVC(class_weight=class_weight), X, y, NEW, sample_weight=weights)
    np.testing.assert_allclose(fitted.decision_function(NEW), expected, atol=1e-3)
    assert fitted.predict(NEW).tolist() == np.where(expected > 0, "yes", "no").tolist()


def test_each_of_three_classes_is_set_against_the_rest():
    x, y = planted(45, ("GATTACAG", "CCGCGGCC"))
    fitted = KernelClassifier(KERNEL, 5, tol=1e-10).fit(x, y + 10)
    expected = np.stack([through_libsvm(SVC(C=5), x, y == label, NEW) for label in range(3)], axis=1)
    np.testing.assert_allclose(fitted.decision_function(NEW), expected, atol=1e-3)
    assert fitted.classes_.tolist() == [10, 11, 12]
    assert fitted.score(x, y + 10) == 1


def test_the_regressor_is_svr():
    y = np.array([record.count("G") for record in X])
    fitted = KernelRegressor(KERNEL, C=4, epsilon=0.5, tol=1e-10).fit(X, y)
    np.testing.assert_allclose(fitted.predict(NEW), through_libsvm(SVR(C=4, epsilon=0.5), X, y, NEW), atol=1e-3)
    assert is_regressor(fitted)


def test_string_kernel_feeds_precomputed_estimators():
    pipeline = make_pipeline(StringKernel(KERNEL), SVC(kernel="precomputed", tol=1e-8)).fit(X, Y)
    np.testing.assert_allclose(pipeline.decision_function(NEW), through_libsvm(SVC(), X, Y, NEW), atol=1e-6)
    found = make_pipeline(StringKernel(KERNEL), KernelPCA(2, kernel="precomputed")).fit_transform(X)
    expected = KernelPCA(2, kernel="precomputed").fit_transform(matrix(X, X, KERNEL, normalize=True))
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("form", [list, np.array, as_sequences, lambda x: np.array(x, object)[:, None]])
def test_grid_search_over_k_and_m(form):
    x, y = planted(60)
    grid = {"kernel__k": [1, 6], "kernel__m": [0, 1]}
    classifier = KernelClassifier(gk.Mismatch(5, 2), C=0.01, normalize=False)
    search = GridSearchCV(classifier, grid, cv=2, scoring="roc_auc").fit(form(x), y)
    assert search.best_estimator_.kernel.k == 6
    assert search.best_score_ > 0.9


@pytest.mark.filterwarnings("ignore:One or more of the test scores are non-finite")
def test_a_search_goes_on_past_fields_that_do_not_fit_together():
    search = GridSearchCV(KernelClassifier(gk.Gapped(10, 6)), {"kernel__length": [4, 6], "kernel__k": [3, 5]}, cv=2)
    with pytest.warns(FitFailedWarning, match="k must be a whole number from 1 to 4, not 5"):
        found = search.fit(X, Y).cv_results_
    failed = [
        params for params, score in zip(found["params"], found["mean_test_score"], strict=True) if np.isnan(score)
    ]
    assert failed == [{"kernel__length": 4, "kernel__k": 5}]


@pytest.mark.parametrize("make", [KernelClassifier, KernelRegressor, StringKernel])
def test_fields_may_be_set_one_at_a_time(make):
    estimator = make(gk.Gapped(10, 6)).set_params(kernel__length=4)
    with pytest.raises(gk.InputError, match="k must be"):
        clone(estimator).fit(X, Y)
    with pytest.raises(gk.InputError, match="k must be"):
        gk.kernel_matrix(X, kernel=estimator.kernel)
    assert estimator.set_params(kernel__k=3).fit(X, Y).kernel == gk.Gapped(4, 3)


def test_labels_and_weights_by_name():
    names = [f"r{i}" for i in range(len(X))]
    x, y, weights = (dict(zip(names, values, strict=True)) for values in (X, Y, np.linspace(1, 2, len(X))))
    fits = [
        KernelClassifier(KERNEL).fit(x, dict(order(y.items())), dict(order(weights.items())))
        for order in (iter, reversed)
    ]
    assert (fits[0].decision_function(NEW) == fits[1].decision_function(NEW)).all()


def test_labels_that_all_lie_within_epsilon_are_not_silent():
    with pytest.warns(gk.GpukernWarning, match="the model is a constant; lower epsilon"):
        KernelRegressor(KERNEL).fit(X, Y * 1e-3)


def test_a_pipeline_is_searched_in_worker_processes():
    pipeline, grid = make_pipeline(KernelClassifier(normalize=False)), {"kernelclassifier__kernel__k": [3, 4]}
    alone, apart = (GridSearchCV(pipeline, grid, cv=2, scoring="roc_auc", n_jobs=n) for n in (1, 2))
    scores = [search.fit(X, Y).cv_results_["mean_test_score"].tolist() for search in (alone, apart)]
    assert scores[0] == scores[1]


def test_a_fold_may_lack_a_class_that_has_a_weight():
    fits = [KernelClassifier(KERNEL, class_weight={0: 1, 1: 3} | more).fit(X, Y) for more in ({}, {2: 9})]
    assert (fits[0].decision_function(NEW) == fits[1].decision_function(NEW)).all()


def test_cloning_and_pickling():
    fitted = KernelClassifier(KERNEL, C=2).fit(X, Y)
    scores = fitted.decision_function(NEW)
    assert (pickle.loads(pickle.dumps(fitted)).decision_function(NEW) == scores).all()
    assert is_classifier(fitted) and clone(fitted).get_params() == fitted.get_params()
    assert repr(fitted) == "KernelClassifier(C=2, kernel=Gapped(length=5, k=3))"
    with pytest.raises(NotFittedError):
        clone(fitted).predict(NEW)
    with pytest.raises(gk.InputError, match="has no parameter 'm'"):
        fitted.set_params(kernel__m=1)


def test_stopping_early_is_not_silent():
    with pytest.warns(ConvergenceWarning, match="did not converge.* after 2 iterations"):
        KernelClassifier(KERNEL, C=10, max_iter=2).fit(X, Y)


def test_an_indefinite_kernel_is_not_silent():
    with pytest.warns(gk.GpukernWarning, match="indefinite"):
        KernelClassifier(gk.Gapped(8, 4, max_mismatches=1)).fit(X, Y)
    with pytest.warns(gk.GpukernWarning), pytest.raises(gk.InputError, match="indefinite on these sequences"):
        KernelClassifier(gk.DistanceKernel(2, [1, 3]), normalize=False).fit(X, Y)


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, Y[:5], "one for each of 30 records, not 5 values"),
        ({}, Y * 0, "two classes or more"),
        ({}, Y + 0.5, "KernelRegressor"),
        ({}, np.where(Y, 1, np.nan), "record 1 has nan"),
        ({}, [None, *Y[1:]], "all numbers or all strings, but record 1 has None"),
        ({}, ["a", "b", np.nan] * 10, "record 3 has nan"),
        ({}, np.array([np.nan, "a", "b"] * 10, object), "record 1 has nan"),
        ({}, [[0], [0, 1]] * 15, "record 1 has"),
        ({"C": 0}, Y, "C must be"),
        ({"tol": np.nan}, Y, "tol must be"),
        ({"kernel": "rbf"}, Y, "must be a string kernel"),
        ({"class_weight": {2: 1}}, Y, "not among the labels"),
        ({"class_weight": {1: 0}}, Y, "class 1 has a weight of 0"),
    ],
)
def test_bad_input(options, labels, message):
    with pytest.raises(gk.InputError, match=message):
        KernelClassifier(**options).fit(X, labels)


def test_real_data_scores_as_svc_does(data):
    train, test = (gk.read_sequences(data / f"dna/EP300.{part}.fasta.gz") for part in ("train", "test"))
    svc = make_pipeline(StringKernel(gk.Gapped(10, 6)), SVC(kernel="precomputed"))
    found, expected = (
        m.fit(train, train.names).decision_function(test) for m in (KernelClassifier(gk.Gapped(10, 6)), svc)
    )
    assert np.abs(found - expected).max() < 0.02
    assert roc_auc_score(test.names, found) > 0.98


@pytest.fixture(scope="module")
def ctcf(data):
    parts = [gk.read_sequences(data / f"dna/CTCF.{part}.fasta.gz") for part in ("train", "test")]
    return [(part, np.array(part.names, int)) for part in parts]


@pytest.mark.parametrize(
    ("machine", "unit", "outlier", "expected"),
    [
        (KernelRegressor(), 1, 9999999, 0.893),
        (KernelRegressor(), 1e6, 0, 0.783),
        (KernelClassifier(C=1e-6), 1, 0, 0.783),
    ],
)
def test_loss_that_no_model_can_remove_does_not_stop_training(ctcf, machine, unit, outlier, expected):
    (x, y), (test, truth) = ctcf
    fitted = clone(machine).fit(x, np.append(outlier or y[0] * unit, y[1:] * unit))
    assert roc_auc_score(truth, fitted.model_.scores(test)) == pytest.approx(expected, abs=0.001)


def test_copies_with_the_other_label_do_not_stop_training(ctcf):
    (x, y), (test, _) = ctcf
    chosen = np.random.default_rng(0).permutation(len(x))[:500]
    x, y, kernel = x[np.append(chosen, chosen[:50])], np.append(y[chosen], 1 - y[chosen[:50]]), gk.Mismatch(8, 2)
    machines = (
        KernelClassifier(kernel, normalize=False),
        make_pipeline(StringKernel(kernel, False), SVC(kernel="precomputed")),
    )
    found, expected = (machine.fit(x, y).predict(test) for machine in machines)
    assert (found != expected).mean() < 0.005


def test_only_the_estimators_import_scikit_learn():
    code = "import sys; from gpukern.learn import fisher, outputs, training; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
