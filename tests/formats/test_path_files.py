"""Known paths from BED and from path files."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpukern as gk
from gpukern.formats import bed
from gpukern.hmm import read_labels
from gpukern.sequences import Sequences

BED = "one\t0\t2\tF\none\t2\t3\tL\ntwo\t0\t2\tL\n"
BATCH = Sequences(np.zeros(5, np.uint8), np.array([0, 3, 5]), gk.sequences.DNA, ["one", "two"])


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
        ("chr1\t1\t2\tL", "no record is named 'chr1'"),
        (BED + "one\t1\t2\tX", "line 4: there is no state 'X'"),
        (BED + "one\t1.5\t2\tF", "line 4: expected"),
        (BED.replace("0", "0.5"), "line 1: expected"),
        (BED.replace("\t", ","), "neither BED .* nor a path: there is no state 'o'"),
        (">one\nFFL\n>two\nLé", "path 2: there is no state 'é'"),
        (">one\nFF\xa0L\n>two\nLL", r"path 1: there is no state '.xa0'"),
        (">one\nFFL\n", "no path for the record 'two'"),
        ("FFL\nL\n", "record 2 .two. has 2 symbols, but its path has 1 state"),
    ],
)
@pytest.mark.parametrize("piece", [1, 1000])
def test_wrong_label_files_are_refused(file, monkeypatch, piece, text, message):
    monkeypatch.setattr(bed, "_PIECE", piece)
    with pytest.raises(gk.InputError, match=message):
        read_labels(file(text), BATCH, "FL")


CHROMOSOME = Sequences(np.zeros(1000, np.uint8), np.array([0, 1000]), gk.sequences.DNA, ["chr1"])
UCSC_ROWS = "585\tchr1\t100\t200\tCpG: 12\t100\n586\tchr1\t900\t1000\tCpG: 9\t100\n"


def marked(path):
    return np.flatnonzero(read_labels(path, CHROMOSOME, ["AT", "GC"], background="AT").values).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "chr1\t0\t100\tat\nchr1\t100\t200\tgc\nchr1\t900\t1000\tGc\n",
        "chr1\t100\t200\tpeak_1\t7\nchr1\t900\t1000\tpeak_2\t5\n",
        "chr1\t100\t150\tTP53\nchr1\t150\t200\tMYC\nchr1\t900\t1000\tKRAS\n",
        "chr1\t1e+02\t200.0\nchr1\t900.0\t1e+03\n",
        "chr1\t100\t200\t1\nchr1\t900\t1000\t1\n",
        "chr1\t100\t200\t17\t990\t.\nchr1\t900\t1000\t12\t950\t.\n",
        "chr1\t100\t1000\tGC\t0\t+\t100\t1000\t0\t2\t100,100,\t0,800,\n",
        "chr1 100 1000 gene 0 - 100 1000 255,0,0 2 100,100 0,800\n",
        "#bin\tchrom\tchromStart\tchromEnd\tname\tlength\n" + UCSC_ROWS,
        "bin\tchrom\tchromStart\tchromEnd\tname\tlength\n" + UCSC_ROWS,
        UCSC_ROWS,
        "chr1\t100\t200\nchr10\t5\t99999\nchr1\t900\t1000\nchrX\t0\t7\n",
    ],
)
@pytest.mark.parametrize("piece", [1, 1000])
def test_the_forms_of_bed(file, monkeypatch, piece, text):
    monkeypatch.setattr(bed, "_PIECE", piece)
    assert marked(file(text)) == [*range(100, 200), *range(900, 1000)]


@pytest.mark.parametrize(
    "labels",
    [["0", "1"], ["0", "1", "0", "1"], ["0.2", "0.9", "0.5"], ["0"], ["low", "high"], ["E1", "E2", "E1"], "abcabc"],
)
def test_classes_that_are_not_states_are_not_taken_for_names_of_regions(file, labels):
    text = "".join(f"chr1\t{20 * row}\t{20 * row + 10}\t{label}\n" for row, label in enumerate(labels))
    with pytest.raises(gk.InputError, match=f"no state '{labels[0]}'; the fourth column must be AT or GC"):
        marked(file(text))


def test_blocks_must_fit_their_row(file):
    with pytest.raises(gk.InputError, match="line 1: the blocks"):
        marked(file("chr1\t100\t900\tGC\t0\t+\t100\t900\t0\t2\t100,100\t0,800\n"))


def test_rows_of_other_chromosomes_are_counted(file, caplog):
    caplog.set_level("INFO", "gpukern")
    assert marked(file("chr2\t0\t5\nchr1\t7\t8\nchr3\t0\t5\n")) == [7]
    assert "left out 2 BED rows of other records, such as 'chr2'" in caplog.text
    with pytest.warns(gk.GpukernWarning, match=r"such as '2', and no row is on record 2 \(two\)"):
        read_labels(file("one\t0\t1\n2\t0\t1\n"), BATCH, "FL", background="F")


def test_a_run_of_unknown_letters_needs_no_row(file):
    batch = gk.sequences.as_sequences({"chr1": "ACGT" + "N" * 10 + "GC"})
    paths = read_labels(file("chr1\t0\t4\tAT\nchr1\t14\t16\tGC\n"), batch, ["AT", "GC"])
    assert paths.values[batch.codes < 4].tolist() == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize("uncovered", ["missing", "skip"])
def test_a_row_covers_the_bins_whose_middle_it_holds(file, uncovered):
    bins = "".join(f"{name}\t{start}\t{start + 10}\t0\n" for name in "abc" for start in (100, 110, 120))
    batch = gk.read_tracks(file(bins), uncovered=uncovered)
    paths = read_labels(file("c\t0\t116\tL\na\t115\t900\tL\nb\t106\t115\tL\n"), batch, "FL", background="F")
    assert [path.tolist() for path in paths] == [[0, 1, 1], [0, 0, 0], [1, 1, 0]]


def test_a_name_between_tabs_may_have_spaces(file):
    batch = gk.sequences.as_sequences({"mouse 1": "ACG"})
    assert read_labels(file("mouse 1\t0\t2\tF\nmouse 1\t2\t3\tL\n"), batch, "FL").values.tolist() == [0, 0, 1]


def test_gff_is_named(file):
    with pytest.raises(gk.InputError, match="this is a GFF or GTF file, not BED"):
        marked(file("##gff-version 3\nchr1\t.\tCDS\t1\t9\t.\t+\t0\tID=a\n"))


def damaged(*texts):
    edits = st.tuples(
        st.sampled_from(texts), st.integers(0, 80), st.integers(0, 8), st.text("\n\t >#/-.19FLa٣é", max_size=3)
    )
    return edits.map(lambda edit: edit[0][: edit[1]] + edit[3] + edit[0][edit[1] + edit[2] :])


@pytest.mark.filterwarnings("ignore:left out")
@settings(max_examples=80)
@given(damaged(BED, ">one\nFFL\n>two\nL L\n"))
def test_damaged_files_give_a_result_or_a_message(file, labels):
    with contextlib.suppress(gk.GpukernError):
        assert len(read_labels(file(labels), BATCH, "FL").values) == 5
