"""Tables, titles and foreign formats give the clean file's result, or a message that names the cause."""

import contextlib
import csv
import gzip
import io
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpukern as gk

PEPTIDES = ["SIINFEKL", "GILGFVFTL", "NLVPMVATV"]
TABLE = "name,sequence,label\na,SIINFEKL,1\nb,GILGFVFTL,0\nc,NLVPMVATV,1\n"
BARE = "SIINFEKL\nGILGFVFTL\nNLVPMVATV\n"
LABELLED = "SIINFEKL\tbinder\nGILGFVFTL\tother\nNLVPMVATV\tbinder\n"


@pytest.mark.parametrize(
    ("text", "column"),
    [
        (TABLE, None),
        (TABLE, 2),
        (TABLE, "2"),
        (TABLE.replace(",", "\t"), None),
        (TABLE.replace(",", " "), None),
        (TABLE.replace(",", " , "), None),
        ("\ufeffsep=;\r\n" + TABLE.replace(",", ";").replace("\n", ";;\r\n") + ";;;;\r\n", None),
        ("Table S1,,\n,,\n" + TABLE, None),
        ("# made today\n#" + TABLE, None),
        (TABLE.replace("sequence", "Peptide"), "peptide"),
        (TABLE.replace("sequence", "mer"), 2),
        (",name,sequence,label\n0,a,SIINFEKL,1\n1,b,GILGFVFTL,0\n2,c,NLVPMVATV,1\n", None),
        ('"sequence" "label"\n"a" "SIINFEKL" 1\n"b" "GILGFVFTL" 0\n"c" "NLVPMVATV" 1\n', None),
        ('label,note,id,seq\n1,"x; y, z",a,SIINFEKL\n0,"u;\nv",b,GILGFVFTL\n1,w;,c,NLVPMVATV\n', None),
        (TABLE.partition("\n")[2], 2),
    ],
)
def test_a_table_gives_its_sequences_names_and_labels(file, text, column):
    batch = gk.read_sequences(file(text), column=column)
    assert (list(batch), batch.names) == (PEPTIDES, ["a", "b", "c"])
    assert gk.read_labels(file(text), batch).tolist() == [1, 0, 1]


@pytest.mark.parametrize("separator", "\t,; ")
def test_a_table_without_titles_needs_its_column(file, separator):
    path = file(LABELLED.replace("\t", separator))
    with pytest.raises(gk.InputError, match=r"a table with the columns 1: 'SIINFEKL', 2: 'binder'.*--column"):
        gk.read_sequences(path)
    batch = gk.read_sequences(path, column=1)
    assert list(batch) == PEPTIDES
    assert gk.read_labels(path, batch).tolist() == ["binder", "other", "binder"]


@pytest.mark.parametrize(
    "title", ["peptide", "Peptides", "SEQUENCE", "Epitope sequence", "CDR3", "junction_aa", "0", "x", '"x"', "# mine"]
)
def test_a_title_above_bare_sequences_is_no_record(file, title):
    assert list(gk.read_sequences(file(f"{title}\n{BARE}"))) == PEPTIDES


@pytest.mark.parametrize("title", ["PEPTIDE", "Binders", "my list", "set1"])
def test_a_doubtful_title_is_asked_about(file, title):
    with pytest.raises(gk.InputError, match=f"{title!r}, may be a title"):
        gk.read_sequences(file(f"{title}\n{BARE}"))
    assert list(gk.read_sequences(file(f"{title}\n{BARE}"), column=title)) == PEPTIDES


@pytest.mark.parametrize(
    ("text", "alphabet", "records"),
    [
        ("acgt\nACGT\n", None, ["acgt", "ACGT"]),
        ("sequence\nPEPTIDE\nMKV\n", None, ["PEPTIDE", "MKV"]),
        ("ACGT ACGT\n  GG NCC \n", None, ["ACGTACGT", "GGNCC"]),
        ("ATG AAA CC\nATG CCC GGG T\n", None, ["ATGAAACC", "ATGCCCGGGT"]),
        ("M K V L\nM W E\n", None, ["MKVL", "MWE"]),
        ("MKVLAAGIVG LLL\nWEFPQRSTVW KD\n", None, ["MKVLAAGIVGLLL", "WEFPQRSTVWKD"]),
        ("; note\nACGT\t\nGGCC\t\n", None, ["ACGT", "GGCC"]),
        ('"ACGT",\n"GGCC",\n', None, ["ACGT", "GGCC"]),
        ("1 6 2\n6 6 6 3\n", "123456", ["162", "6663"]),
        ("a,b\nb,,\n", "ab,", ["a,b", "b,,"]),
    ],
)
def test_bare_sequences_are_not_taken_for_a_table(file, text, alphabet, records):
    assert list(gk.read_sequences(file(text), alphabet)) == records


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("ACGTACGT\tpos\nGGGTACGT\tneg\n", None, "a table with the columns 1: 'ACGTACGT', 2: 'pos'"),
        ("ACGTACGT POS\nGGGTACGT NEG\n", None, "a table"),
        ("SIINFEKL YES\nGILGFVFTL NO\nNLVPMVATV YES\n", None, "a table"),
        ("SIINFEKL\nGILGFVFTL\tbinder\nNLVPMVATV\n", None, "a table"),
        ("CASSLGQAYEQYF SIINFEKL\nCASSIRSSYEQYF GILGFVFTL\nCASSPVTGGIYGYTF NLVPMVATV\n", None, "a table"),
        ("chr1\t5\t10\n", None, "a table, perhaps a BED file,"),
        (TABLE, "peptide", "no column is titled 'peptide'; the columns are 1: 'name', 2: 'sequence', 3: 'label'"),
        (TABLE, 4, "no column 4"),
        (TABLE, 0, "at least 1"),
        (TABLE.replace("label", "sequence"), None, "several columns are titled 'sequence'"),
        (TABLE.replace("GILGFVFTL", ""), None, r"record 2 \(b\) has no sequence"),
        (TABLE.replace("GILGFVFTL", "NA"), None, r"record 2 \(b\) has no sequence"),
        (TABLE.replace("b,", "b,FLAG,"), None, "record 2 has more cells than there are titles"),
        (TABLE.replace("b,", '"b,'), None, "quotes do not pair up"),
        ("name,sequence\n", None, "only titles"),
        (">a\nACGT\n", "peptide", "no column 'peptide'"),
        (">a\tACGT\n>b\tGGCC\n", None, "every record is empty"),
    ],
)
def test_what_is_unclear_in_a_table_is_refused(file, text, column, message):
    with pytest.raises(gk.InputError, match=message):
        gk.read_sequences(file(text), column=column)


def test_labels_among_several_columns_need_their_title(file):
    path = file("sequence,allele,affinity\nSIINFEKL,A,1\nGILGFVFTL,B,2\n")
    with pytest.raises(gk.InputError, match=r"2: 'allele', 3: 'affinity'; title the one .* \"label\""):
        gk.read_labels(path, gk.read_sequences(path))


def test_a_cell_may_be_long(file):
    assert gk.read_sequences(file("name,sequence\nchr," + "ACGT" * 50_000)).lengths.tolist() == [200_000]


@given(
    st.lists(st.tuples(st.text('ab,;"', min_size=1), st.text("ACGT", min_size=1), st.integers(0, 9)), min_size=1),
    st.sampled_from("\t,;"),
    st.permutations(range(3)),
)
def test_a_written_table_is_read(file, rows, separator, order):
    text = io.StringIO()
    cells = [[row[i] for i in order] for row in [("name", "sequence", "label"), *rows]]
    csv.writer(text, delimiter=separator).writerows(cells)
    batch = gk.read_sequences(path := file(text.getvalue()))
    assert list(zip(batch.names, batch, gk.read_labels(path, batch), strict=True)) == rows


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from([*'\n\n\n\t,; "#>1x-', "sequence", "name", "ACGT", "MKL"]), max_size=14).map("".join),
    st.sampled_from([None, 1, 2, "x"]),
)
def test_any_table_is_read_or_refused(file, text, column):
    with contextlib.suppress(gk.InputError):
        batch = gk.read_sequences(file(text), column=column)
        assert len(batch.names) == len(batch) > 0
        assert len(gk.read_labels(file(text), batch)) == len(batch)


def zipped(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in names:
            archive.writestr(name, "x")
    return content.getvalue()


FOREIGN = {
    "EMBL": "ID   X1; SV 1; linear; DNA; STD; PRO; 8 BP.\nSQ   Sequence 8 BP;\n     acgtacgt  8\n//\n",
    "Clustal": "CLUSTAL W\n\na ACGT\nb ACGA\n",
    "Stockholm": "# STOCKHOLM 1.0\na ACGT\n//\n",
    "PHYLIP": " 2 4\na         ACGT\nb         ACGA\n",
    "NEXUS": "#NEXUS\nbegin data;\n",
    "SAM": "@HD\tVN:1.6\nr\t0\tchr1\t1\t60\t4M\t*\t0\t0\tACGT\tIIII\n",
    "BAM": gzip.compress(b"BAM\1\0\0\0\0"),
    "VCF": "##fileformat=VCFv4.2\n",
    "HMMER": "HMMER3/f [3.4 | Aug 2023]\nNAME  x\n",
    "HTML": "<!DOCTYPE html>\n<title>Not found</title>\n",
    "xlsx": zipped("[Content_Types].xml", "xl/workbook.xml"),
    "xls": bytes.fromhex("d0cf11e0a1b11ae1 0000"),
    "gpukern train": zipped("header.npy", "codes.npy"),
    "NumPy archive": zipped("arr_0.npy"),
    "zip": zipped("a.fa"),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_every_reader_names_a_foreign_format(file, name):
    batch, path = gk.sequences.as_sequences(["ACGT"]), file(FOREIGN[name])
    readers = [gk.read_sequences, gk.load_model, lambda path: gk.read_labels(path, batch)]
    for read in [*readers, lambda path: gk.hmm.read_labels(path, batch, "FL")]:
        with pytest.raises(gk.InputError, match=f"file: this is [^,]*{name}"):
            read(path)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('{"version": 1}', "JSON"),
        ("##gff-version 3\nc\t.\tCDS\t1\t9\t.\t+\t0\tID=a\n", "GFF"),
        ("r\t0\tchr1\t1\t60\t4M\t*\t0\t0\tACGT\tIIII\n", "SAM"),
    ],
)
def test_other_formats_are_not_sequences(file, text, name):
    with pytest.raises(gk.InputError, match=f"{name}.*, not a file of sequences"):
        gk.read_sequences(file(text))


def test_a_table_of_random_peptides_teaches_nothing(cli):
    rng = np.random.default_rng(0)
    peptides = map("".join, rng.choice(list(gk.sequences.PROTEIN.letters), (200, 9)))
    Path("t.tsv").write_text("".join(f"{p}\t{('binder', 'other')[i % 2]}\n" for i, p in enumerate(peptides)))
    command = "train", "t.tsv", "--labels", "t.tsv", "-k", 2, "--folds", 2
    assert "this is a table" in cli(*command).stderr
    assert 0.3 < float(cli(*command, "--column", 1).stdout.split("\n")[1].split("\t")[-1]) < 0.7


def test_the_column_applies_to_those_files_that_are_tables(cli):
    Path("t.csv").write_text(TABLE.replace("sequence", "peptide"))
    Path("s.fa").write_text(">x\nSIINFEKL\n")
    assert cli("matrix", "t.csv", "--against", "s.fa", "--column", "peptide", "-k", 3).stdout.split() == ["6", "0", "0"]


def test_redirected_input_is_not_overwritten(tmp_path):
    (tmp_path / "s.fa").write_text(">a\nACGT\n")
    with (tmp_path / "s.fa").open() as stream:
        command = [sys.executable, "-m", "gpukern", "hmm", "score", "cpg", "-", "-o", tmp_path / "s.fa"]
        result = subprocess.run(command, stdin=stream, capture_output=True, text=True, cwd=Path(gk.__file__).parents[1])
    assert "an output needs its own file" in result.stderr
    assert (tmp_path / "s.fa").read_text() == ">a\nACGT\n"


def test_standard_input_is_read_once(cli):
    assert "only one file" in cli("train", "-", "--labels", "-", "-k", 2, "--folds", 2, input=TABLE).stderr
