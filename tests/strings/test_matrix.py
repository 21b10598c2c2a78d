"""Known answers, limits and the reference matrices, through the planner's own choice of method."""

import json

import numpy as np
import pytest

import gpukern as gk
from tests.strings.definition import by_distance, gapped_features, mismatch_features, random_strings


@pytest.mark.parametrize(
    ("x", "y", "kernel", "alphabet", "expected"),
    [
        ("CCCG", "GCCCCCG", gk.Spectrum(2), "CG", 9),
        ("CCGC", "GCCC", gk.Spectrum(3), "CG", 0),
        ("CCGC", "GCCC", gk.Mismatch(3, 1), "CG", 8),
        ("CCGC", "GCCC", gk.Mismatch(3, 1), "ACGT", 12),
        ("ACGTacgt", "ACGUACGU", gk.Spectrum(3), None, 10),
        ("ACNGT", "ACNGT", gk.Spectrum(2), None, 2),
        ("MKUVL*AC*", "MKUVL*AC*", gk.Spectrum(2), None, 3),
        ("ACGTTGCA", "ACGTTGCA", gk.Gapped(8, 4), None, 70),
        ("A" * 70_000, "A" * 70_000, gk.Spectrum(2), None, 4_899_860_001),
        ("A" * 3000, "A" * 3000, gk.Gapped(11, 7), None, 2_950_233_000),
        ("A" + "C" * 31, "G" + "C" * 31, gk.Spectrum(32), None, 0),
        ("A" + "W" * 11, "Y" + "W" * 11, gk.Spectrum(12), "protein", 0),
    ],
    ids=lambda value: str(value)[:12],
)
def test_known_values(device, x, y, kernel, alphabet, expected):
    matrix = gk.kernel_matrix([x], [y], kernel, alphabet, device=device, method="trie")
    assert matrix.dtype == np.int64
    assert matrix.tolist() == [[expected]]


def test_kernels_are_dot_products_of_their_features(device):
    x = random_strings(0, 4, 6, 20, "ACGTACGTN")
    features = np.array([mismatch_features(sequence, 4, 2, "ACGT") for sequence in x])
    assert (gk.kernel_matrix(x, kernel=gk.Mismatch(4, 2), device=device) == features @ features.T).all()
    counts = [gapped_features(sequence, 4, 2, "ACGT") for sequence in x]
    expected = [[sum(a[word] * b[word] for word in a) for b in counts] for a in counts]
    assert gk.kernel_matrix(x, kernel=gk.Gapped(4, 2), device=device).tolist() == expected


def test_both_strands(device):
    x = ["A" * 12, "T" * 12]
    for both, expected in (False, np.eye(2)), (True, np.ones((2, 2))):
        matrix = gk.kernel_matrix(x, kernel=gk.Spectrum(4, both_strands=both), normalize=True, device=device)
        assert (matrix == expected).all()


def test_records_without_a_window_score_zero_and_are_named_once(device):
    x = ["ACGTACGTACGT", "ACG", "N" * 12, "", "A" * 12]
    with pytest.warns(gk.GpukernWarning, match="3 records.*record 2, record 3, record 4") as caught:
        matrix = gk.kernel_matrix(x, kernel=gk.Spectrum(10), normalize=True, device=device)
    assert len(caught) == 1
    assert (matrix == np.diag([1, 0, 0, 0, 1])).all()
    with pytest.warns(gk.GpukernWarning):
        assert gk.kernel_matrix(["N" * 12], ["A" * 12], gk.Spectrum(10), device=device).tolist() == [[0]]


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (["ACG", "AC"], {"kernel": gk.Spectrum(10)}, "every record is shorter"),
        (["A" * 40], {"kernel": gk.Spectrum(33)}, "limit for dna is 32"),
        (["W" * 40], {"kernel": gk.Spectrum(13)}, "limit for protein is 12"),
        (["A" * 40], {"kernel": gk.Mismatch(32, 24)}, "int64 cannot hold"),
        (["A" * 70_000], {"kernel": gk.Spectrum(2), "dtype": np.int32}, "4,899,860,001, which int32 cannot"),
        (["MKVLW"], {"kernel": gk.Spectrum(2, both_strands=True)}, "both strands is for DNA"),
        (["ACGTA"], {"normalize": True, "dtype": int}, "not whole numbers"),
        (["ACGTA"], {"dtype": np.int8}, "dtype must be"),
        (["ACGTA"], {"kernel": "mismatch"}, "must be a string kernel"),
        (["ACGTA"], {"method": "quick"}, "table, planes, trie, dense"),
        (["A" * 40], {"kernel": gk.Spectrum(20), "method": "table"}, "too large for the table"),
        (["ACGTA"], {"kernel": gk.DistanceKernel(3, [-1]), "normalize": True}, "record 1 scores -3"),
    ],
)
def test_refusals(x, options, message):
    with pytest.raises(gk.GpukernError, match=message):
        gk.kernel_matrix(x, **options)


def test_int32_is_given_whenever_the_values_fit(device):
    x = ["A" * 40_000 + "C" * 20_000]  # The bound passes int32; the value does not.
    matrix = gk.kernel_matrix(x, kernel=gk.Spectrum(1), dtype=np.int32, device=device, method="trie")
    assert (matrix.dtype, matrix.tolist()) == (np.int32, [[2_000_000_000]])


@pytest.mark.parametrize("weights", [[0.5, 0.25], [0.3, 0.1, 1e-4], [1.1, -0.3, 1e-15], [1e30, 0.1]])
def test_fractional_weights_keep_nine_digits(device, weights):
    x = [*random_strings(1, 3, 20, 40), "A" * 30, "ACAAA" * 2]
    matrix = gk.kernel_matrix(x, kernel=gk.DistanceKernel(5, weights), device=device, method="trie")
    expected = by_distance(x, x, 5, weights, "ACGT")
    error = np.abs(matrix - np.array(expected, float))
    assert (error <= 1e-9 * np.array(by_distance(x, x, 5, np.abs(weights), "ACGT"))).all()


def test_copies_of_records_are_summed_once(device, caplog):
    distinct = random_strings(2, 5, 100, 120)
    picks = np.random.default_rng(0).integers(0, 5, 3000)
    x = [distinct[i] for i in picks]
    expected = np.array(by_distance(distinct, distinct, 14, [9, 3, 1], "ACGT"))
    for y, columns in (None, picks), (x[:2000], picks[:2000]):
        with caplog.at_level("DEBUG", "gpukern"):
            matrix = gk.kernel_matrix(x, y, gk.DistanceKernel(14, [9, 3, 1]), device=device)
        assert "on 5 × 5 distinct records" in caplog.messages[-1]
        assert (matrix == expected[picks][:, columns]).all()


def test_reference_matrices(device, data):
    cases = json.loads((data / "reference/cases.json").read_text())
    assert len(cases) == 21
    for case in cases:
        x = gk.read_sequences(data / "reference" / case["fasta"], case["alphabet"])
        kernel = getattr(gk, case["kernel"])(**case["args"])
        matrix = gk.kernel_matrix(x, kernel=kernel, normalize=case["normalize"], device=device)
        expected = np.loadtxt(data / "reference" / case["matrix"])
        np.testing.assert_allclose(matrix, expected, rtol=0, atol=1e-6 * case["normalize"], err_msg=str(kernel))
