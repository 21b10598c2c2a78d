import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpukern.devices import choose_device
from gpukern.hmm.plain.chunks import Chain
from gpukern.sequences import offsets_of, ranges


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.integers(1, 40), st.integers(1, 12))
def test_a_chain_covers_its_records_and_links_their_chunks(lengths, uncut, most):
    lengths = np.array(lengths)
    begins = offsets_of(lengths + 3)[:-1]
    chain = Chain.of(choose_device("cpu"), np.arange(len(lengths)), begins, lengths, uncut, most)
    assert chain.counts.tolist() == [-(-length // most) if length > uncut else 1 for length in lengths]
    assert ranges(chain.begins, chain.lengths).tolist() == ranges(begins, lengths).tolist()
    assert chain.totals(chain.lengths * 1.0).tolist() == lengths.tolist()
    for own in np.split(chain.lengths, chain.counts.cumsum()[:-1]):
        assert own[0] - own[-1] in (0, 1)
        assert (np.diff(own) <= 0).all()

    for way in chain, chain.reversed(shift=0):
        records, (_, _, entries, exits) = np.repeat(np.arange(len(lengths)), way.counts), way.device_columns
        follows, numbers = np.diff(records, prepend=-1) == 0, np.arange(1, 1 + way.boundaries)
        assert way.after.tolist() == np.flatnonzero(follows).tolist()
        assert way.owners.tolist() == records[follows].tolist()
        assert entries.tolist() == (follows.cumsum() * follows).tolist()
        assert exits[way.before].tolist() == (way.boundaries + numbers).tolist()
        assert (np.delete(exits, way.before) == -1).all()
