import platform

import numpy as np
import pytest

from gpukern.devices import inline, jit, simd

reverse = simd.shuffler(*range(7, -1, -1))


@inline
def doubled(vector):
    return vector + vector


@jit
def on_floats(a, b, out):
    x, y = simd.load(a, 0, 8), simd.load(b, (1, 0), 8)
    total = simd.full(8, 1, np.float64)
    for _ in range(2):
        total += x
    simd.store(out, (0, 0), simd.fma(x, y, 2) - total / 4)
    simd.store(out, (1, 0), simd.where(x > y, simd.maximum(x, 0.5), -1.0))
    simd.store(out, (2, 0), reverse(doubled(simd.minimum(x, y)), y))
    simd.prefetch(out, (0, 0))
    return simd.total(x), simd.largest(x), simd.lane(x, 3), simd.bits(x <= y)


@jit
def on_integers(a, out):
    x = simd.load(a, 0, 64)
    simd.store(out, (0, 0), (x * 3 >> 1) ^ 5)
    simd.store(out, (1, 0), simd.convert(x, np.int32) * 300 - 7)
    simd.store(out, (2, 0), simd.popcount(x))
    return (
        simd.lane(simd.reinterpret(x, np.uint64), 1),
        simd.popcount(np.uint64(0b1011)),
        simd.lowest_bit(np.uint64(40)),
    )


def test_floats_match_numpy():
    a, b, out = np.random.default_rng(0).random(8), np.random.default_rng(1).random((2, 8)), np.zeros((3, 8))
    scalars = on_floats(a, b, out)
    y = b[1]
    expected = [a * y + 2 - (1 + 2 * a) / 4, np.where(a > y, np.maximum(a, 0.5), -1), 2 * np.minimum(a, y)[::-1]]
    np.testing.assert_allclose(out, expected)
    np.testing.assert_allclose(scalars, [a.sum(), a.max(), a[3], np.packbits(a <= y, bitorder="little")[0]])


def test_integers_keep_their_width_until_converted():
    a, out = np.random.default_rng(0).integers(0, 256, 64, np.uint8), np.zeros((3, 64), np.int64)
    assert on_integers(a, out) == (a.view(np.uint64)[1], 3, 3)
    np.testing.assert_array_equal(out, [(a * 3 >> 1) ^ 5, a.astype(int) * 300 - 7, np.bitwise_count(a)])


@pytest.mark.parametrize("seed", range(3))
def test_append_keeps_the_chosen_lanes_in_order(seed):
    @jit
    def keep_odd(values, kept):
        end = np.uint64(0)
        for at in range(0, len(values), 16):
            some = simd.load(values, at, 16)
            end = simd.append(kept, end, some & 1 == 1, some)
        return end

    values = np.random.default_rng(seed).integers(0, 1000, 4096, np.uint32)
    kept = np.empty_like(values)
    assert kept[: keep_odd(values, kept)].tolist() == values[values % 2 == 1].tolist()


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_scratch_starts_on_a_cache_line(dtype):
    arrays = [simd.scratch(size, dtype) for size in range(1, 20)]
    assert [(len(a), a.dtype, a.ctypes.data % 64) for a in arrays] == [(size, dtype, 0) for size in range(1, 20)]


def test_a_saturating_sum_stops_at_the_ends_of_its_dtype():
    @jit
    def add(a, b, out):
        simd.store(out, 0, simd.saturating_add(simd.load(a, 0, 64), simd.load(b, 0, 64)))

    a, b, out = np.random.default_rng(0).integers(-128, 128, (3, 64), np.int8)
    add(a, b, out)
    assert out.tolist() == (a.astype(int) + b).clip(-128, 127).tolist()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors are left as they are")
def test_denormals_are_flushed_only_inside_the_block():
    small = float("1e-300")
    with simd.without_denormals():
        inside = small / 1e10
    assert inside == 0 < small / 1e10


def test_permute_and_gather_index_a_table():
    @jit
    def look_up(table, indices, spare, out):
        chosen = simd.load(indices, 0, 16)
        simd.store(out, (0, 0), simd.permute(simd.load(table, 0, 8), chosen))
        simd.store(out, (1, 0), simd.gather(table, 3, chosen, spare))

    rng, out = np.random.default_rng(0), np.empty((2, 16))
    table, indices = rng.random(40), rng.integers(0, 37, 16, np.int32)
    look_up(table, indices, np.empty(8), out)
    np.testing.assert_array_equal(out, [table[indices % 8], table[3 + indices]])
