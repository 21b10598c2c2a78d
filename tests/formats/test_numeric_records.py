"""Tables of numbers, bedGraph and ChromHMM's files, as people save them."""

import gzip
import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpukern as gk
from gpukern.formats import holds_tracks, number_tables, write_tracks

NAN = np.nan
ROWS = [[1.5, -2], [NAN, 4], [NAN, NAN], [300, 0.25]]
SAVED = {
    "csv": "a,b\n1.5,-2\nNA,4\nNA,NA\n3e2,.25\n",
    "pandas": ",a,b\n0,1.5,-2.0\n1,,4.0\n2,,\n3,300.0,0.25\n",
    "pandas without an index": "a,b\n1.5,-2.0\n,4.0\n,\n300.0,0.25\n",
    "R's csv": '"","a","b"\n"1",1.5,-2\n"2",NA,4\n"3",NA,NA\n"4",300,0.25\n',
    "R's table": '"a" "b"\n"1" 1.5 -2\n"2" NA 4\n"3" NA NA\n"4" 300 0.25\n',
    "a German spreadsheet": "\ufeffsep=;\r\nMay;\r\n;\r\na;b\r\n1,5;-2\r\n#N/A;4\r\n;\r\n300;0,25\r\n;\r\n;\r\n",
    "aligned, with comments": "# made by hand\n  a     b\n  1.5  -2\n# again\n  nan   4\n\n  nan nan\n300 0.25",
    "with times and remarks": "time\ta\tremark\tb\n1\t1.5\tok\t-2\n2\t.\tlost\t4\n4\t.\tlost\t.\n8\t300\tok\t0.25\n",
    "with dates": "date,a,b\n2020-01-01,1.5,-2\n2020-01-02,,4\n2020-01-03,,\n2020-01-04,300,0.25\n",
    "two files joined": "a\tb\n1.5\t-2\nNaN\t4\na\tb\nNaN\tNaN\n300\t0.25\n",
    "trailing separators": "a,b,\n1.5,-2,\nNA,4,\nNA,NA,\n300,0.25,\n",
    "typeset": "a,b\n1.5,−2\nNA,4\nNA,NA\n300,0.25\n",
    "NumPy's header": "# a b\n1.5 -2\nnan 4\nnan nan\n300 0.25\n",
}


def spans(batch):
    """Each position's chromosome, start and end."""
    found = []
    for record, (name, length) in enumerate(zip(batch.names, batch.lengths, strict=True)):
        starts, ends = batch.bins.spans(np.full(length, record), np.arange(length), np.arange(length) + 1)
        found += [(name, *span) for span in zip(starts.tolist(), ends.tolist(), strict=True)]
    return found


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_it_is_saved(file, form):
    batch = gk.read_tracks(file(SAVED[form]))
    assert_array_equal(batch.values, ROWS)
    assert (batch.titles, batch.names, batch.bins) == (("a", "b"), ["file"], None)


@pytest.mark.parametrize("titles", ["", "0,1\n"])
def test_a_table_without_titles_of_its_own(file, titles):
    batch = gk.read_tracks(file(titles + "1.5,-2.0\n,4.0\n,\n300.0,0.25\n"))
    assert_array_equal(batch.values, ROWS)
    assert batch.titles is None


def test_a_first_row_of_missing_values_is_kept(file):
    for text in "a,b\n,\n1,2\n3,4\n", "NA,NA\n1,2\n3,4\n":
        assert_array_equal(gk.read_tracks(file(text)).values, [[NAN, NAN], [1, 2], [3, 4]])


def test_a_track_may_begin_with_many_missing_values(file):
    assert_array_equal(gk.read_tracks(file("1,,2,\n" * 300 + "3,4,5,\n")).values[-2:], [[1, NAN, 2], [3, 4, 5]])
    assert_array_equal(gk.read_tracks(file("a,b\n,\n,\n1,2\n")).values, [[NAN, NAN], [NAN, NAN], [1, 2]])


@pytest.mark.parametrize("first", ["NA", "-1"])
def test_two_titles_are_not_chromhmms_heading(file, first):
    batch = gk.read_tracks(file(f"a\tb\n{first}\t0\n1\t2\n"))
    assert (batch.titles, batch.bins, batch.values[1].tolist()) == (("a", "b"), None, [1, 2])


@pytest.mark.parametrize("titles", ["", "chrom\tfrom\tto\tx\n"])
@pytest.mark.parametrize("names", [["Chromosome"], ["a", "b", "c", "d"], ["1", "2"]])
def test_places_are_known_by_their_numbers(file, titles, names):
    rows = [(name, start, start + 50) for name in names for start in (0, 50)]
    batch = gk.read_tracks(file(titles + "".join(f"{name}\t{start}\t{end}\t7\n" for name, start, end in rows)))
    assert (spans(batch), batch.values.shape[1]) == (rows, 1)


def test_places_as_r_and_pandas_write_them(file):
    batch = gk.read_tracks(file("c\t0.0\t1e+05\tinf\nc\t1e+05\t200000\t0\n"))
    assert (spans(batch), batch.values.tolist()) == ([("c", 0, 10**5), ("c", 10**5, 2 * 10**5)], [[np.inf], [0]])


def test_a_quoted_name_may_hold_the_separator(file):
    assert gk.read_tracks(file('name,x\n"a, b",1\n"a, b",2\n"c""d",3\n')).names == ["a, b", 'c"d']


def test_one_column(file):
    assert_array_equal(gk.read_tracks(file('depth\n3\n""\n5\n\n\n')).values, [[3], [NAN], [5]])
    assert_array_equal(gk.read_tracks(file("0\n1\n0\n")).values, [[0], [1], [0]])


def test_names_make_records(file):
    batch = gk.read_tracks(file("id,x,state\n7,1,low\n9,2,low\n7,3,high\n"))
    assert (batch.names, batch[0].tolist(), batch[1].tolist()) == (["7", "9"], [[1], [3]], [[2]])


def test_tracks_are_chosen_by_title_or_number(file):
    batch = gk.read_tracks(file("a,b,c\n1,2,3\n4,5,6\n"), tracks=["c", 1])
    assert (batch.titles, batch.values.tolist()) == (("c", "a"), [[3, 1], [6, 4]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        ("a,b\n", "no rows of numbers"),
        ("a,b\n1,2\n3,4x\n5,6\n7,8\n", "line 3: '4x' is not a plain number"),
        ("a,b\n1x,2\n3,4\n5,6\n", "line 2: '1x' is not a plain number"),
        ("a,b\n1,2\n3,4\n5,6\n7", "line 5 has 1 cell"),
        ("a,b\n1,(2.5)\n3,(4)\n", "line 2: '.2.5.' is not a plain number"),
        ("a;b\n1.200;2,5\n3;4\n", "line 2: '1.200' is not a plain number"),
        ("name,a\nx,1\nx,2\nTotal,3\n", "sums up the others"),
        ("a,b\n1,2\n#DIV/0!,4\n5,6\n", "line 3: '#DIV/0!' is not a plain number"),
        ('a,b\n1.5,2\n"1,200.5",4\n', "line 3: '1,200.5' is not"),
        ("c\t0\t10\t1\nc\t10\t20\t0\nTotal\t10\t30\t1\n", "sums up the others"),
        ("1.5 " * 50, "just one row, of 50 cells"),
        pytest.param("1," * 30_000, "30,001 columns, and the most", id="too-wide"),
        ("day,x\nMon,1\nTue,2\nMon,3\n", "'Mon' comes again"),
        ("chr1\t0\t10\nchr1\t20\t30\nchr1\t45\t50\n", "regions without values"),
        ("".join(f"c\t{n * 7 % 12}0\t{n * 7 % 12}9\t1\n" for n in range(12)), "may be starts and ends"),
        ("a\n1\n\n3\n", "row 2 is blank"),
        ("a\tb\n1,200\t3\n4\t5\n", "thousands or decimals"),
        ("depth\n1,5\n2,25\n7,5\n", "one title for two columns"),
        ("0,1,2\n" + "4,5,6\n" * 20, "may be titles"),
        (">x\nACGT\n", "this is a FASTA file"),
        ("chr1\t0\t10\t1\nchr1\t5\t30\t2\nchr1\t30\t40\t0\n", "two rows overlap at chr1:5"),
        ("chr1\t0\t10\t1\nchr1\t17\t30\t2\nchr1\t30\t41\t1\n", "Say so with --uncovered"),
        ("chrom,start,end,x\nchr1,-5,10,1\nchr1,10,20,1\n", "line 2: '-5' is no place"),
        ("chrom,start,end,x\nchr1,20,10,1\n", "chr1:20 ends at 10"),
        ("chr1\t0\t1\t0\nchr1\t1\t900000000000000\t1\n", "bins of 1 bp would take"),
    ],
)
def test_what_cannot_be_read_names_its_cause(file, text, message):
    with pytest.raises(gk.GpukernError, match=f"file: .*{message}"):
        gk.read_tracks(file(text))


def test_bedgraph_runs_are_cut_into_bins(file):
    text = "track type=bedGraph\n1\t100\t200\t0\n1\t200\t400\t2.5\n1\t500\t530\t1\nX\t0\t100\t7\n"
    batch = gk.read_tracks(file(text))
    assert_array_equal(batch.values.ravel(), [0, 2.5, 2.5, NAN, 1, 7])
    assert spans(batch) == [*(("1", a, a + 100) for a in range(100, 500, 100)), ("1", 500, 530), ("X", 0, 100)]
    assert_array_equal(gk.read_tracks(file(text), uncovered="zero").values.ravel(), [0, 0, 2.5, 2.5, 0, 1, 7])
    assert spans(gk.read_tracks(file(text), uncovered="skip"))[:3] == [
        ("1", 100, 200),
        ("1", 200, 400),
        ("1", 500, 530),
    ]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 9), st.integers(-3, 3)), min_size=1), st.integers(1, 12))
def test_wider_bins_hold_the_mean_of_their_bases(tmp_path, rows, size):
    bases, lines = [], []
    for hole, length, value in rows:
        lines.append(f"c\t{len(bases) + hole}\t{len(bases) + hole + length}\t{value}\n")
        bases += [NAN] * hole + [value] * length
    (path := tmp_path / "x.bedgraph").write_text("".join(reversed(lines)))
    for uncovered, values in ("missing", pd.Series(bases)), ("zero", pd.Series(bases).fillna(0)):
        batch = gk.read_tracks(path, bin_size=size, uncovered=uncovered)
        assert_allclose(batch.values.ravel(), [values[a:b].mean() for _, a, b in spans(batch)], atol=1e-12)
        assert spans(batch)[-1][2] == len(bases)
        assert all(start % size == 0 for _, start, _ in spans(batch))


def test_scattered_sites_and_sliding_windows_are_a_position_each(file):
    sites = gk.read_tracks(file("chr1\t10\t11\t0.5\nchr1\t90\t91\t0\nchr1\t97\t98\t1\n"))
    assert spans(sites) == [("chr1", 10, 11), ("chr1", 90, 91), ("chr1", 97, 98)]
    windows = gk.read_tracks(file("chr1\t0\t20\t5\nchr1\t10\t30\t6\nchr1\t20\t40\t1\n"))
    assert windows.values.ravel().tolist() == [5, 6, 1]


def test_positions_and_closed_spans_count_from_one(file):
    depth = gk.read_tracks(file("chr1\t1\t0\t9\nchr1\t2\t5\t8\nchr1\t3\t6\t7\n"))
    assert (spans(depth)[0], depth.values.tolist()) == (("chr1", 0, 1), [[0, 9], [5, 8], [6, 7]])
    ranges = gk.read_tracks(
        file("seqnames,start,end,width,strand,n\nc,1,50,50,*,3\nc,51,100,50,*,4\nc,101,150,50,*,4\n")
    )
    assert (spans(ranges)[:2], ranges.titles) == ([("c", 0, 50), ("c", 50, 100)], ("n",))


def test_files_that_share_chromosomes_are_tracks_and_others_are_records(tmp_path):
    texts = {"a": "c\t0\t20\t1\nc\t20\t40\t0\n", "b": "c\t0\t10\t0\nc\t10\t30\t5\n", "d": "d\t0\t20\t2\n"}
    a, b, d = (tmp_path / f"{name}.bedgraph" for name in texts)
    for path in a, b, d:
        path.write_text(texts[path.stem])
    assert_array_equal(gk.read_tracks(a, b).values, [[1, 0], [1, 5], [0, 5], [0, NAN]])
    assert spans(gk.read_tracks(a, d)) == [("c", 0, 20), ("c", 20, 40), ("d", 0, 20)]


def test_chromhmm_files(tmp_path):
    first, second, signal = (tmp_path / name for name in ("a_binary.txt.gz", "b_binary.txt", "a_signal.txt"))
    first.write_bytes(gzip.compress(b"K562\tchr1\nH3K4me3\tCTCF\n0\t1\n2\t0\n"))
    second.write_text("K562\t2\nCTCF\tH3K4me3\n0\t1\n")
    signal.write_text("HeLa\tchr1\nH3K4me3\tCTCF\n2\t0\n")
    batch = gk.read_tracks(first, second)
    assert_array_equal(batch.values, [[0, 1], [NAN, 0], [1, 0]])
    assert (batch.titles, spans(batch)) == (("H3K4me3", "CTCF"), [("chr1", 0, 200), ("chr1", 200, 400), ("2", 0, 200)])
    both = gk.read_tracks(first, signal, bin_size=50)
    assert (spans(both)[-1], both[1].tolist()) == (("HeLa:chr1", 0, 50), [[2, 0]])


def test_numpy_arrays(tmp_path):
    np.save(tmp_path / "many.npy", values := np.arange(24.0).reshape(2, 4, 3))
    np.save(tmp_path / "one.npy", values[0])
    batch = gk.read_tracks(tmp_path / "many.npy", tmp_path / "one.npy")
    assert_array_equal(list(batch), [*values, values[0]])


@given(st.lists(st.lists(st.floats(allow_infinity=False), min_size=2, max_size=2), min_size=3, max_size=30))
def test_a_written_table_reads_back_exactly_in_pieces_of_any_size(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(number_tables, "_PIECE", 200)
    batch, stream = gk.Tracks(np.array(rows), np.array([0, 2, len(rows)]), ["x y", "z"]), io.BytesIO()
    write_tracks(stream, batch)
    (tmp_path / "x.tsv").write_bytes(stream.getvalue())
    found = gk.read_tracks(tmp_path / "x.tsv")
    assert_array_equal(found.values, rows)
    assert (found.names, found.offsets.tolist()) == (batch.names, batch.offsets.tolist())


def test_sequences_are_not_taken_for_measurements(file):
    for text in ">x\nACGT\n", "sequence,label\nACGT,1\nACGG,0\n", "3152466\n66666\n", "FL" * 10**5, "ACGT 1\nACGG 0\n":
        assert not holds_tracks(file(text))
    for text in "1 2\n3 4\n", "chr1\t0\t5\t1\nchr1\t5\t10\t2\n", "depth\n1.5\n2.5\n":
        assert holds_tracks(file(text))


CELLS = [
    "",
    *["0", "1", "20", "2.5", "-3", "1,5", "NA", "x", "chr1", "chrom", "start", "end", "pos", "name", '"', "#", "1e999"],
]


@settings(max_examples=300)
@given(
    st.lists(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4), max_size=6),
    st.sampled_from("\t,; "),
    st.sampled_from([{}, {"bin_size": 3}, {"uncovered": "skip"}, {"uncovered": "zero"}, {"tracks": [1, 2]}]),
)
def test_any_text_is_read_or_refused_in_our_own_words(file, rows, separator, options):
    with suppress(gk.GpukernError):
        batch = gk.read_tracks(file("\n".join(map(separator.join, rows))), **options)
        assert batch.offsets[-1] == len(batch.values) > 0


@pytest.mark.parametrize("spelling", ["{!r}", "{:.18e}", "{:+.3f}", "{:.25f}", "{:.16G}"])
def test_numbers_are_those_that_python_reads(file, spelling):
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(size=3000) * 10.0 ** rng.integers(-30, 30, 3000), [0, 5e-324, 1e308, 2.0**53 + 2])
    cells = [*map(spelling.format, values.tolist()), "9007199254740993", "1e23", "-0", "5.", "1e+5", "00.10"]
    assert gk.read_tracks(file("x\n" + "\n".join(cells))).values.ravel().tolist() == list(map(float, cells))
