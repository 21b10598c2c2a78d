import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

FOURS = st.integers(1, 6).map(lambda n: 4 * n)


@given(rows=st.integers(0, 9), columns=FOURS, features=FOURS, margin=st.sampled_from([0, 4, 16]), add=st.booleans())
def test_it_is_the_product_even_of_views(gpu, rows, columns, features, margin, add):
    rng = np.random.default_rng(rows)
    a, b = (rng.integers(-128, 128, (n, features + margin), dtype=np.int8) for n in (rows, columns))
    expected = rng.integers(-(2**30), 2**30, (rows + 1, columns + margin), dtype=np.int32)
    with gpu.active():
        out = gpu.upload(expected)
        gpu.int8_product(gpu.upload(a)[:, margin:], gpu.upload(b)[:, :features], out[1:, margin:], add)
    product = a[:, margin:].astype(int) @ b[:, :features].T.astype(int)
    expected[1:, margin:] = product + add * expected[1:, margin:]
    np.testing.assert_array_equal(gpu.download(out), expected)


def test_what_the_tensor_cores_do_not_take_is_refused(gpu):
    a, odd, out = (gpu.upload(np.ones(*form)) for form in (((8, 8), "i1"), ((8, 9), "i1"), ((8, 8), "i4")))
    for arguments, message in [
        ((np.ones((8, 8), "i1"), a, out), "a is not an array on cuda:0"),
        ((a, out, out), "b must be 2-D int8"),
        ((a.T, a, out), "a must be contiguous"),
        ((a, a[:4], out), "cannot make"),
        ((a, a[:3], out[:, :3]), "sides that are multiples of 4"),
        ((a[:, :6], a[:, :6], out), "sides that are multiples of 4"),
        ((a[:, 1:5], a[:, :4], out), "a must have a start and a pitch"),
        ((a, odd[:, :8], out), "b must have a start and a pitch"),
        ((a, a, out[::-1]), "out must have a start and a pitch"),
    ]:
        with pytest.raises(TypeError, match=message):
            gpu.int8_product(*arguments)
