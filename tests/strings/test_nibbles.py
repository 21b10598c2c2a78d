import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.devices import CpuDevice, simd
from gpukern.sequences import PROTEIN, as_sequences
from gpukern.strings import Problem
from gpukern.strings.methods.nibbles import NibbleMethod
from tests.strings.definition import by_distance, centered, random_strings, related_strings

pytestmark = pytest.mark.skipif(not simd.features.HAS_AVX2, reason="the nibbles need AVX2")
WEIGHT = st.sampled_from([0, 1, 2, 7, 100, 254, 255, 256, -3, 2**40])


def sums(x, kernel, letters, run, unit=1):
    weights = [weight * unit for weight in kernel.weights]
    problem = Problem.of(kernel, as_sequences(x, letters), None, CpuDevice()).with_weights(weights)
    method = NibbleMethod(problem, problem.host)
    method.run = run
    return method.sums(slice(0, len(x)), slice(0, len(x))).tolist(), weights


@pytest.mark.parametrize(("k", "letters"), [(5, "ACGT"), (15, "ACGT"), (20, "ACGT"), (4, PROTEIN.letters)])
@given(data=st.data(), run=st.sampled_from([4, 64]), unit=st.sampled_from([1, 6]))
def test_any_weights(k, letters, data, run, unit):
    weights = [*data.draw(st.lists(WEIGHT, max_size=min(k - 1, 15))), 1]
    x = [*related_strings(k, 3, 90, letters, changed=0.3), "", letters[0] * 150, letters[:k], letters[1] * k]
    found, weights = sums(x, gk.DistanceKernel(k, weights), letters, run, unit)
    assert found == by_distance(x, x, k, weights, letters)


@given(st.lists(WEIGHT.filter(lambda w: w < 2**40), max_size=4), st.integers(2, 255), st.sampled_from([0.5, 9, 1e6]))
def test_centre_weights(weights, peak, half_life):
    x = [*related_strings(0, 3, 90, "ACGT" * 9 + "N", changed=0.3), "A" * 150]
    kernel = gk.DistanceKernel(5, [*weights, 1], both_strands=True, center_weights=(peak, half_life))
    found, weights = sums(x, kernel, "dna", run=32)
    assert found == centered(x, x, 5, weights, (peak, half_life), both_strands=True)


def test_repeats_are_planned_as_slow():
    def seconds(x):
        problem = Problem.of(gk.Gapped(13, 6), as_sequences(x), None, CpuDevice()).integer_parts()[0][1]
        return NibbleMethod(problem, problem.host).seconds

    x = random_strings(0, 1000, 100, 100)
    assert seconds(["CA" * 20 + each[40:] for each in x]) > 5 * seconds(x)


def test_only_small_weights_are_planned_as_quick():
    x = as_sequences(np.random.default_rng(0).integers(0, 4, (200, 100)), "dna")
    problem = Problem.of(gk.Gapped(13, 6), x, None, CpuDevice()).integer_parts()[0][1]
    large = problem.with_weights([1000 * weight + 1 for weight in problem.weights])
    assert NibbleMethod(large, problem.host).seconds > 10 * NibbleMethod(problem, problem.host).seconds
