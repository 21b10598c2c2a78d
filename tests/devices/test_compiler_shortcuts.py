import numpy as np

from gpukern.devices import inline, jit, simd


def test_a_helper_is_compiled_for_each_constant_only_if_it_must_know_it():
    @inline
    def scaled(value, factor):
        return value * factor

    @inline
    def first_total(values, lanes):
        return simd.total(simd.load(values, 0, lanes))

    def loop(values):
        return scaled(first_total(values, 2), 10) + scaled(first_total(values, 4), 100)

    compiled = jit(loop)
    compiled._cache._is_cacheable = False  # A cached loop would compile no helper.
    assert compiled(np.arange(4.0)) == 610
    assert (len(scaled.signatures), len(first_total.signatures)) == (1, 2)
