import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpukern.hmm.chunks import longest_first


@given(st.lists(st.integers(0, 3) | st.integers(250, 260) | st.integers(0, 1 << 40), max_size=12))
def test_longest_first_is_a_stable_ranking(lengths):
    ids = np.arange(len(lengths))[longest_first(np.array(lengths, np.int64))]
    assert ids.tolist() == sorted(range(len(lengths)), key=lambda i: -lengths[i])
