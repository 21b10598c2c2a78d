"""Known paths from BED and from path files."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpukern as gk
from gpukern.hmm import read_labels
from gpukern.sequences import Sequences

BED = "one\t0\t2\tF\none\t2\t3\tL\ntwo\t0\t2\tL\n"
BATCH = Sequences(np.zeros(5, np.uint8), np.array([0, 3, 5]), gk.sequences.DNA, ["one", "two"])


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "file").write_bytes(text.encode())
        return tmp_path / "file"

    return write


@pytest.mark.parametrize(
    "text",
    [
        BED,
        "\ufefftrack name=x\r\n# note\r\n\r\n" + BED.replace("\t", "  ").replace("\n", " 0 +\r\n"),
        "chrom\tchromStart\tchromEnd\tname\n" + "".join(reversed(BED.splitlines(True))),
        '"chr" "start" "end" "state"\n"one" 0 2 "F"\n"one" 2 3 "L"\n"two" 0 2 "L"\n',
        "FFL\nLL",
        "F F L\n\nL\tL\n",
        ">two x\nL\nL\n>one\nFFL\n",
    ],
)
def test_labels_as_people_save_them(file, text):
    assert read_labels(file(text), BATCH, "FL").values.tolist() == [0, 0, 1, 1, 1]


def test_bed_with_a_background(file):
    paths = read_labels(file("one\t1\t2\tCpG: 12\ntwo\t1\t2\n"), BATCH, ["out", "in"], background="out")
    assert paths.values.tolist() == [0, 1, 0, 0, 1]
    for text, message in ("one 0 1 in\none 1 2 uot", "no state 'uot'"), (BED, "must be out or in"):
        with pytest.raises(gk.InputError, match=message):
            read_labels(file(text), BATCH, ["out", "in"], background="out")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (BED[:-10], "no row covers position 1 of record 2 .two."),
        (BED + "one\t1\t3\tL", "line 4: the row overlaps"),
        (BED + "one\t1\t4\tL", "line 4: 1 to 4 is not within one"),
        (BED + "chr1\t1\t2\tL", "line 4: no record is named 'chr1'"),
        (BED + "one\t1\t2\tX", "line 4: there is no state 'X'"),
        (BED + "one\t1.0\t2\tF", "line 4: expected"),
        (BED.replace("\t", ","), "neither BED .* nor a path: there is no state 'o'"),
        (">one\nFFL\n>two\nLé", "path 2: there is no state 'é'"),
        (">one\nFFL\n", "no path for the record 'two'"),
        ("FFL\nL\n", "record 2 .two. has 2 symbols, but its path has 1 state"),
    ],
)
def test_wrong_label_files_are_refused(file, text, message):
    with pytest.raises(gk.InputError, match=message):
        read_labels(file(text), BATCH, "FL")


def damaged(*texts):
    edits = st.tuples(
        st.sampled_from(texts), st.integers(0, 80), st.integers(0, 8), st.text("\n\t >#/-.19FLa٣é", max_size=3)
    )
    return edits.map(lambda edit: edit[0][: edit[1]] + edit[3] + edit[0][edit[1] + edit[2] :])


@settings(max_examples=80)
@given(damaged(BED, ">one\nFFL\n>two\nL L\n"))
def test_damaged_files_give_a_result_or_a_message(file, labels):
    with contextlib.suppress(gk.GpukernError):
        assert len(read_labels(file(labels), BATCH, "FL").values) == 5
