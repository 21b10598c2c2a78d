import itertools
import math
import pickle

import numpy as np
import pytest

import gpukern as gk
from gpukern.sequences import DNA, PROTEIN, as_alphabet
from gpukern.strings.kernels import mask_weights
from tests.strings.definition import distance


@pytest.mark.parametrize(
    ("kernel", "alphabet", "expected"),
    [
        (gk.Spectrum(6), DNA, [1]),
        (gk.Mismatch(5, 1), PROTEIN, [96, 20, 2]),
        (gk.Mismatch(10, 2), DNA, [436, 112, 64, 18, 6]),
        (gk.Gapped(10, 6), DNA, [210, 84, 28, 7, 1]),
        (gk.Gapped(10, 6, max_mismatches=3), DNA, [210, 84, 28, 7]),
        (gk.DistanceKernel(8, [4, 2, 0, 1, 0]), DNA, [4, 2, 0, 1]),
    ],
)
def test_known_weights(kernel, alphabet, expected):
    assert kernel.distance_weights(alphabet) == expected


def test_the_estimated_kernel_has_the_weights_of_ls_gkm():
    weights = list(map(float, gk.EstimatedLmer(11, 7).distance_weights(DNA)))
    np.testing.assert_allclose(weights[:5], [0.22000499, 0.06041188, 0.01331924, 0.00177483, 0.00010440], atol=5e-9)


@pytest.mark.parametrize(("size", "k"), [(2, 5), (3, 4), (5, 3)])
def test_mismatch_weights_count_the_shared_neighbours(size, k):
    words = list(itertools.product(range(size), repeat=k))
    for m in range(k + 1):
        weights = gk.Mismatch(k, m).distance_weights(as_alphabet(size))
        pairs = [((0,) * k, (1,) * h + (0,) * (k - h)) for h in range(k + 1)]
        shared = [sum(distance(a, word) <= m and distance(b, word) <= m for word in words) for a, b in pairs]
        assert weights + [0] * (k + 1 - len(weights)) == shared


def test_mask_weights_give_the_weights_back():
    weights = [436, 112, 64, 18, 6]
    solved = mask_weights(10, weights)
    assert [sum(solved[j] * math.comb(10 - h, j - h) for j in range(h, 5)) for h in range(5)] == weights


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gk.Spectrum(0), "k must be"),
        (lambda: gk.Spectrum(2.5), "k must be"),
        (lambda: gk.Mismatch(3, 4), "m must be .* 0 to 3"),
        (lambda: gk.Gapped(6, 10), "k must be .* 1 to 6"),
        (lambda: gk.EstimatedLmer(11, 7, -1), "max_mismatches"),
        (lambda: gk.DistanceKernel(2, [1, 1, 1, 1]), "4 weights"),
        (lambda: gk.DistanceKernel(2, [0]), "not all zero"),
        (lambda: gk.DistanceKernel(2, [1, math.nan]), "finite"),
        (lambda: gk.DistanceKernel(2, "12"), "finite numbers"),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises(gk.InputError, match=message):
        make()


def test_a_kernel_is_a_value():
    kernel = gk.Gapped(np.int64(11), 7, both_strands=True)
    assert repr(kernel) == "Gapped(length=11, k=7, both_strands=True)"
    assert {pickle.loads(pickle.dumps(kernel))} == {gk.Gapped(11, 7, both_strands=True)}


def test_flags_are_true_or_false():
    assert repr(gk.Spectrum(3, both_strands=np.True_)) == "Spectrum(k=3, both_strands=True)"
    assert repr(gk.EstimatedLmer(both_strands=0, truncated=1)) == "EstimatedLmer(length=11, k=7)"
    for wrong in {"both_strands": 2}, {"both_strands": "no"}, {"truncated": "False"}:
        with pytest.raises(gk.InputError, match="must be True or False"):
            gk.EstimatedLmer(**wrong)
