"""Centre weights and the RBF, against their definitions and LS-GKM's scores."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.devices import CpuDevice
from gpukern.learn.scoring import RbfScorer, Scorer
from gpukern.sequences import DNA, as_sequences
from gpukern.strings import Problem, diagonal, kernel_diagonal, kernel_document, kernel_from_document
from gpukern.strings.methods import METHODS, candidates
from gpukern.strings.methods.filters import Cover
from gpukern.strings.methods.trie import TrieMethod
from tests.strings.definition import centered, random_strings, related_strings

WEIGHTS = [16, 4, 2]
KERNEL = gk.DistanceKernel(5, WEIGHTS, both_strands=True, center_weights=(20, 4))
X, Y = [*random_strings(0, 7, 5, 60, "ACGTACGTACGTN"), "AC" * 30], random_strings(1, 4, 20, 70)


def expected(x, y, kernel=KERNEL, normalize=False, gamma=None):
    weights = [w if w.denominator > 1 else int(w) for w in kernel.distance_weights(DNA)]

    def raw(rows, columns):
        values = centered(rows, columns, kernel.window, weights, kernel.center_weights or (1, 1), kernel.both_strands)
        return np.array(values, None if isinstance(weights[0], int) else float)

    if not normalize and gamma is None:
        return raw(x, y)
    quotients = raw(x, y) / np.sqrt(np.outer(raw(x, x).diagonal() * 1.0, raw(y, y).diagonal()))
    return quotients if gamma is None else np.exp(gamma * (quotients - 1))


def test_known_weights():
    batch = as_sequences(["ACGTACGTA", "ACG", "AC", "ACGT"])
    weights = gk.Spectrum(3, center_weights=(8, 1)).position_weights(batch)
    assert weights.tolist() == [2, 3, 5, 8, 5, 3, 2, 0, 0, 8, 0, 0, 0, 0, 5, 8, 0, 0]
    assert gk.Spectrum(3).position_weights(batch) is None


@pytest.mark.filterwarnings("ignore::gpukern.GpukernWarning")
@pytest.mark.parametrize("method", ["table", "trie"])
@given(
    x=st.lists(st.text("AAACGTN", max_size=45), max_size=4),
    y=st.none() | st.lists(st.text("AACGT", max_size=45), min_size=1, max_size=3),
    center=st.tuples(st.integers(1, 255), st.sampled_from([0.3, 2, 7.5, 1000])),
    both_strands=st.booleans(),
)
def test_any_centre(device, method, x, y, center, both_strands):
    x, kernel = [*x, "ACGTAC"], gk.DistanceKernel(5, WEIGHTS, both_strands=both_strands, center_weights=center)
    matrix = gk.kernel_matrix(x, y, kernel, "dna", device=device, method=method)
    assert matrix.tolist() == expected(x, y or x, kernel).tolist()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_the_same(device, method):
    kernel = gk.DistanceKernel(5, WEIGHTS, both_strands=True, center_weights=(5, 4))
    for y in None, Y:
        matrix = gk.kernel_matrix(X, y, kernel, device=device, method=method)
        assert matrix.tolist() == expected(X, y or X, kernel).tolist()


@pytest.mark.parametrize("method", ["planes", "dense"])
def test_layers_give_the_same(device, method):
    for y in None, Y:
        problem = Problem.of(KERNEL, as_sequences(X), y and as_sequences(y), device.host).with_weights(WEIGHTS)
        [layered] = [each for each in candidates(problem, device, method, margin=np.inf) if each.name == "layered"]
        with device.active():
            sums = device.download(layered.redone(problem).sums(*(slice(0, n) for n in problem.shape)))
        assert sums.tolist() == expected(X, y or X).tolist()


@pytest.mark.parametrize("window", [6, 16])
def test_packed_postings_hold_the_weights(device, window):
    x, kernel = related_strings(0, 5, 40), gk.DistanceKernel(window, WEIGHTS, center_weights=(255, 9))
    problem = Problem.of(kernel, as_sequences(x), None, device.host).with_weights(WEIGHTS)
    forest = TrieMethod(problem, device)
    forest.parts, forest.merges_rows = Cover(problem.x.form, ignored=4, radius=2), False
    with device.active():
        assert device.download(forest.sums(slice(0, 5), slice(0, 5))).tolist() == expected(x, x, kernel).tolist()


def test_sums_that_pass_32_bits_stay_exact_and_those_past_64_are_refused(device):
    x, kernel = ["A" * 400, "AAAAC" * 500], gk.DistanceKernel(5, [1000, 4, 2], center_weights=(255, 1e6))
    assert gk.kernel_matrix(x, kernel=kernel, device=device).tolist() == expected(x, x, kernel).tolist()
    assert kernel_diagonal(x, kernel, device=device).tolist() == expected(x, x, kernel).diagonal().tolist()
    with pytest.raises(gk.LimitError, match="int64 cannot hold"):
        gk.kernel_matrix(x, kernel=gk.DistanceKernel(5, [2**35, 4, 2], center_weights=(255, 1e6)))


def test_a_record_whose_weights_pass_the_counts_is_refused():
    with pytest.raises(gk.LimitError, match="lower M or H"):
        kernel_diagonal(np.zeros((1, 5_000_000), np.uint8), gk.Spectrum(5, center_weights=(255, 1e12)), "dna")


@pytest.mark.parametrize("indexed", [False, True])
def test_the_diagonal(device, indexed, monkeypatch):
    monkeypatch.setitem(diagonal._PAIR_SECONDS, device.kind, 1e-5 if indexed else 0)
    x = [*X, *random_strings(2, 1, 700, 700)]
    found = kernel_diagonal(x, KERNEL, device=device)
    assert found.dtype == np.int64 and found.tolist() == expected(x, x).diagonal().tolist()


def test_the_diagonal_of_fractions():
    kernel = gk.DistanceKernel(5, [1.5, 0.1, 0.01])
    assert (kernel_diagonal(X, kernel) == gk.kernel_matrix(X, kernel=kernel).diagonal()).all()


def test_copies_of_a_record_are_told_apart_by_their_own_weights():
    x = as_sequences(related_strings(0, 2, 30) * 2000)
    weights = np.repeat(np.arange(4000) % 4 + 1, 30).astype(np.uint8)
    problem = Problem.of(gk.Gapped(12, 6), x, None, CpuDevice()).with_rows(x, weights)
    method = diagonal.plan(problem.between(problem.x, problem.x), CpuDevice()).method
    assert method.name == "gathered" and len(method.inner.problem.x) == 4


def test_copies_of_a_record_are_summed_once():
    x, kernel = as_sequences(related_strings(0, 2, 30) * 500), gk.Gapped(12, 6, center_weights=(9, 3))
    [(_, problem)] = Problem.of(kernel, x, None, CpuDevice()).integer_parts()
    assert diagonal.plan(problem, CpuDevice()).method.name == "gathered"
    assert (gk.kernel_matrix(x, kernel=kernel) == np.tile(expected(x[:2], x[:2], kernel), (500, 500))).all()


@pytest.mark.parametrize("method", ["table", "masks", "matrix", "tiles"])
def test_the_operator(device, method):
    for y in None, Y:
        operator = gk.kernel_operator(X, y, KERNEL, device=device, method=method)
        assert (operator @ np.eye(len(y or X)) == expected(X, y or X)).all()


def test_features_and_pickles_keep_the_weights():
    kernel = gk.Mismatch(4, 1, center_weights=(9, 3))
    features = gk.feature_matrix(X, kernel)
    assert ((features @ features.T).toarray() == expected(X, X, kernel)).all()
    assert (pickle.loads(pickle.dumps(gk.kernel_operator(X, kernel=KERNEL))) @ np.eye(8) == expected(X, X)).all()


@pytest.mark.parametrize("dtype", [None, "float32"])
def test_the_rbf(device, dtype):
    for y in None, Y:
        matrix = gk.kernel_matrix(X, y, KERNEL, dtype=dtype, device=device, gamma=2)
        np.testing.assert_allclose(matrix, expected(X, y or X, gamma=2), rtol=1e-7 if dtype else 1e-14)
        assert y or ((matrix == matrix.T).all() and (matrix.diagonal() == 1).all())


def test_the_rbf_of_a_record_without_windows():
    with pytest.warns(gk.GpukernWarning, match="without 5 known letters"):
        assert gk.kernel_matrix(["ACG"], X, KERNEL, gamma=2).tolist() == [[math.exp(-2)] * 8]


@pytest.mark.parametrize("gamma", [3, 5000])
def test_neighbours_by_the_rbf_keep_the_normalised_order(device, gamma):
    index, value = gk.nearest_neighbors(X, Y, KERNEL, n=3, device=device, gamma=gamma)
    assert (index == np.argsort(-expected(X, Y, normalize=True))[:, :3]).all()
    assert (value == np.take_along_axis(gk.kernel_matrix(X, Y, KERNEL, gamma=gamma), index, 1)).all()


@pytest.mark.parametrize("method", ["auto", "matrix", "tiles"])
def test_the_operator_of_the_rbf(device, method):
    for y in None, Y:
        operator = gk.kernel_operator(X, y, KERNEL, device=device, method=method, gamma=0.5)
        np.testing.assert_allclose(operator.T @ np.eye(8), expected(X, y or X, gamma=0.5).T, rtol=1e-13)


def test_stored_kernels_name_only_the_keywords_that_are_used():
    assert kernel_document(gk.EstimatedLmer(), DNA).keys() == {"name", "length", "k", "max_mismatches", "both_strands"}
    kernel = gk.EstimatedLmer(truncated=False, center_weights=np.array([50, 25]))
    assert kernel_from_document(kernel_document(kernel, DNA)) == kernel == eval(f"gk.{kernel!r}")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gk.Spectrum(3, center_weights=50), "two numbers"),
        (lambda: gk.Gapped(center_weights=(50, 50, 1)), "two numbers"),
        (lambda: gk.Mismatch(center_weights=(256, 50)), "from 1 to 255"),
        (lambda: gk.DistanceKernel(1, [1], center_weights=(50, 0)), "above 0"),
        (lambda: gk.kernel_matrix(X, gamma=0), "gamma must be"),
        (lambda: gk.kernel_operator(X, gamma=math.nan), "gamma must be"),
        (lambda: gk.kernel_matrix(X, gamma=1, dtype="int64"), "not whole numbers"),
        (lambda: gk.kernel_operator(X, gamma=1, method="table"), "cannot take gamma"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(gk.InputError, match=message):
        call()


def test_scorers(device):
    x, coefficients = as_sequences(X), np.random.default_rng(0).normal(size=(4, 2))
    support = Problem.of(KERNEL, as_sequences(Y), None, device.host)
    scorer, rbf = Scorer(support, coefficients, device), RbfScorer(support, coefficients, 2.0, device)
    np.testing.assert_allclose(scorer(x), expected(X, Y) @ coefficients, rtol=1e-10)
    np.testing.assert_allclose(rbf(x), expected(X, Y, gamma=2) @ coefficients, rtol=1e-12)
    with device.active():
        np.testing.assert_allclose(device.download(rbf.values(support.with_rows(x))), expected(X, Y), rtol=1e-14)


@pytest.mark.parametrize("name", ["t0", "t1", "t2", "t3", "t4", "t5"])
def test_lsgkms_six_kernel_types(data, name):
    header, vectors = (data / f"lsgkm/{name}.model.txt").read_text().split("SV\n")
    about = dict(line.split(maxsplit=1) for line in header.splitlines())
    coefficients, support = zip(*map(str.split, vectors.splitlines()), strict=True)
    keywords = {"max_mismatches": 3, "both_strands": True, "center_weights": (50, 50) if name > "t3" else None}
    kernel = gk.Gapped(11, 7, **keywords) if name == "t0" else gk.EstimatedLmer(truncated=name != "t1", **keywords)
    support, gamma = [each.replace("N", "A") for each in support], 2 if name in ("t3", "t5") else None
    matrix = gk.kernel_matrix(gk.read_sequences(data / "lsgkm/test.fa")[:-4], support, kernel, None, True, gamma=gamma)
    theirs = np.loadtxt(data / f"lsgkm/{name}.scores.txt", usecols=1)[:-4]
    np.testing.assert_allclose(matrix @ np.array(coefficients, float) - float(about["rho"]), theirs, atol=1e-5)
