"""The index arithmetic, against plain loops."""

from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern import sequences
from gpukern.sequences import Ragged, offsets_of, records_by_name

LENGTHS = st.lists(st.integers(0, 12), max_size=8).map(lambda lengths: np.array(lengths, np.int64))


@given(LENGTHS)
def test_each_place_knows_its_record_and_rank(lengths):
    expected = [(record, rank) for record, length in enumerate(lengths) for rank in range(length)]
    offsets = offsets_of(lengths)
    assert list(zip(*sequences.spread(lengths), strict=True)) == expected
    assert sequences.record_at(offsets, np.arange(offsets[-1])).tolist() == [record for record, _ in expected]
    assert [sequences.record_at(offsets, place) for place in range(offsets[-1])] == [record for record, _ in expected]


@given(LENGTHS)
def test_spans_are_gathered_end_to_end(lengths):
    starts, values = lengths[::-1] * 2, np.arange(40, dtype=np.uint8)
    expected = [place for start, n in zip(starts, lengths, strict=True) for place in range(start, start + n)]
    assert sequences.ranges(starts, lengths).tolist() == expected
    assert sequences.gather_spans(values, starts, lengths).tolist() == expected


@given(LENGTHS, st.integers(1, 13))
def test_chunks_are_few_and_even_and_cover_their_spans(lengths, most):
    counts = np.maximum(-(-lengths // most), 1)
    owners, starts, ends = found = sequences.cut(lengths, 2 * lengths, most=most)
    np.testing.assert_array_equal(found, sequences.cut(lengths, 2 * lengths, counts))
    for span, length in enumerate(lengths):
        own = owners == span
        sizes = (ends - starts)[own]
        assert len(sizes) == counts[span] and sizes.max() <= min(most, sizes.min() + 1)
        assert sequences.ranges(starts[own], sizes).tolist() == list(range(length, 2 * length))


@given(LENGTHS, st.integers(0, 30), st.sampled_from([None, 1, 3]))
def test_groups_are_as_long_as_fits(lengths, most, most_items):
    expected = []
    for record in range(len(lengths)):
        first = expected[-1].start if expected else 0
        if expected and lengths[first : record + 1].sum() <= most and record - first != most_items:
            expected[-1] = slice(first, record + 1)
        else:
            expected.append(slice(record, record + 1))
    assert sequences.grouped(offsets_of(lengths), most, most_items) == expected


def test_slices_cover_a_range():
    assert sequences.slices(1, 6, 2) == [slice(1, 3), slice(3, 5), slice(5, 6)]


@given(st.lists(st.lists(st.integers(0, 2), max_size=6), max_size=4))
def test_segments_are_the_runs_of_each_record(records):
    tracks = Ragged(np.array([value for record in records for value in record]), offsets_of(map(len, records)))
    runs = [(number, len(list(run)), value) for number, record in enumerate(records) for value, run in groupby(record)]
    found = sequences.segments_of(tracks)
    assert list(zip(found.records, found.ends - found.starts, found.values, strict=True)) == runs


@pytest.mark.parametrize(
    ("names", "wanted", "expected"),
    [
        (["a", "b"], ["b", "c", "a", "b"], [1, -1, 0, 1]),
        (["NC_1.2", "NC_2"], ["NC_1", "NC_2.1"], [0, 1]),
        (["NC_1.2", "contig.1"], ["NC_1.3", "contig.2"], [-1, -1]),
        (["gene", "x.1"], ["gene", "gene.1", "x.1", "x"], [0, -1, 1, -1]),
        (["a", "a", "b"], ["b"], [2]),
    ],
)
def test_rows_find_their_records(names, wanted, expected):
    assert records_by_name(names, wanted).tolist() == expected


@pytest.mark.parametrize(("names", "wanted"), [(["a", "a"], "a"), (["a.1", "a.2"], "a"), (["a", "a"], "a.1")])
def test_a_name_of_several_records_is_refused(names, wanted):
    with pytest.raises(gk.InputError, match=f"more than one record is named '{wanted}'"):
        records_by_name(names, [wanted])
