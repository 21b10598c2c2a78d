"""Rows of text, BED and path files read back as they were written."""

import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpukern as gk
from gpukern.formats import bed_writing, write_paths
from gpukern.formats.columns import Decimals, Texts, write_rows
from gpukern.hmm import read_labels
from gpukern.sequences import Ragged, Sequences, offsets_of, segments_of


def written(write, *arguments):
    stream = io.BytesIO()
    write(stream, *arguments)
    return stream.getvalue().decode()


@given(st.lists(st.tuples(st.text("aé ", max_size=3), st.integers(-(2**62), 2**62), st.floats(-1e6, 1e6))))
def test_rows_read_back(rows):
    texts, integers, floats = ([row[i] for row in rows] for i in range(3))
    text = written(write_rows, Texts(texts, np.arange(len(rows))), np.array(integers, int), Decimals(np.array(floats)))
    found = [line.split("\t") for line in text.splitlines()]
    assert [(a, int(b)) for a, b, _ in found] == [row[:2] for row in rows]
    assert_allclose([float(row[2]) for row in found], floats, rtol=0, atol=5.1e-7)


def test_numbers_that_are_not_finite():
    assert written(write_rows, Decimals(np.array([[-np.inf, -0.05, np.nan, np.inf]]))) == "-inf\t-0.05\tnan\tinf\n"


@given(
    st.lists(st.lists(st.integers(0, 1), max_size=9), min_size=1, max_size=5),
    st.sampled_from([("F", "L"), ("a b", "c"), ("M1", "M10"), ("é", "è")]),
)
def test_written_paths_read_back(tmp_path, monkeypatch, paths, states):
    monkeypatch.setattr(bed_writing, "ROWS_AT_ONCE", 3)
    tracks = Ragged(
        np.array([0, *(state for path in paths for state in path)], np.int8), offsets_of([1, *map(len, paths)])
    )
    batch = Sequences(tracks.values.view(np.uint8), tracks.offsets, gk.sequences.DNA)
    segments = written(bed_writing.write_bed, batch.names, tracks, states)
    assert segments.count("\n") == len(segments_of(tracks).starts)
    for text in segments, written(write_paths, batch.names, tracks, states):
        (tmp_path / "file").write_bytes(text.encode())
        assert_array_equal(read_labels(tmp_path / "file", batch, states).values, tracks.values)
