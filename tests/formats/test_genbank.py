import gzip
import io
from pathlib import Path

import pytest
from Bio import SeqIO
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.formats import read_cds
from gpukern.sequences import as_sequences

PLASMID = """\
LOCUS       pX                        70 bp    DNA     circular SYN 01-JAN-2020
DEFINITION  A plasmid whose LOCUS is made up.
VERSION     AB000001.2
FEATURES             Location/Qualifiers
     CDS             4..12
                     /note="not a /pseudo one;
                     CDS 1..2"
                     /transl_table=4
     CDS             complement(join(61..70,
                     1..5))
                     /transl_table=4
     CDS             <1..9
     CDS             join(1..9,20..28)
     CDS             30..38
                     /pseudo
     gene            40..48
ORIGIN
        1 acgatgaaat aaccccgggg ttttacgtac gtacgtacgt acgtacgtac gtacgtacgt
       61 nnacgtacgt
//
"""
CONTIG = "LOCUS       NODE_1_length_8_cov_12.58 bp    DNA     linear\nVERSION\nORIGIN\n        1 acgtacgt\n//\n"


def read(text, tmp_path):
    Path(tmp_path, "x.gb").write_bytes(text if isinstance(text, bytes) else text.encode())
    batch = gk.read_sequences(tmp_path / "x.gb")
    rows, codes = read_cds(tmp_path / "x.gb", batch)
    return batch.names, list(batch), batch.circular.tolist(), rows.tolist(), codes


def test_records_and_their_whole_cds(tmp_path):
    names, texts, circular, rows, codes = read(CONTIG + PLASMID, tmp_path)
    assert names == ["NODE_1_length_8_cov_12.5", "AB000001.2"] and circular == [False, True]
    assert texts[0] == "ACGTACGT" and texts[1].startswith("ACGATGAAATAA") and texts[1][60:] == "NNACGTACGT"
    assert rows == [[8 + 3, 8 + 12, 0], [8 + 60, 8 + 75, 1]] and codes == {4: 2}
    assert gk.read_sequences(tmp_path / "x.gb")[::-1].circular.tolist() == [True, False]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff\n" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "  \n\n"),
        lambda text: text.removesuffix("//\n"),
        lambda text: gzip.compress(text.encode()),
    ],
    ids=["BOM and CRLF", "blanks", "no last line", "gzip"],
)
def test_files_as_people_save_them(change, tmp_path):
    assert read(change(CONTIG + PLASMID), tmp_path) == read(CONTIG + PLASMID, tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CONTIG + PLASMID[:-14], "line 6: LOCUS says 70, but 60 letters follow"),
        (PLASMID.replace(" 70 bp", "170 bp"), "LOCUS says 170, but 70"),
        (PLASMID.partition("ORIGIN")[0] + "CONTIG      join(X:1..70)\n//\n", "has no ORIGIN"),
        (PLASMID + ">fasta\nACGT\n", "followed by other text: '>fasta"),
        (PLASMID + "LOCUS x\n", "line 21: a LOCUS line needs"),
        (PLASMID.replace("4..12", "80..90"), "line 5: 80 to 90 is not within AB000001.2"),
    ],
)
def test_a_damaged_file_is_named(text, message, tmp_path):
    with pytest.raises(gk.InputError, match=f"x.gb: .*{message}"):
        read(text, tmp_path)


@given(st.integers(0, len(PLASMID)), st.integers(0, 40))
def test_a_file_with_a_hole_is_read_whole_or_refused(tmp_path, place, length):
    try:
        texts = read(PLASMID[:80] + (PLASMID[:place] + PLASMID[place + length :])[80:], tmp_path)[1]
    except gk.InputError as error:
        assert "x.gb" in str(error)
    else:
        assert list(map(len, texts)) == [70]


@pytest.mark.parametrize("name", ["phiX174", "pPCP1"])
def test_real_files_read_as_in_biopython(data, name, tmp_path):
    packed = (data / f"genomes/{name}.gb.gz").read_bytes()
    record = SeqIO.read(io.StringIO(gzip.decompress(packed).decode()), "genbank")
    spans = [(f.location.parts[0].start, len(f), f.location.strand < 0) for f in record.features if f.type == "CDS"]
    rows = sorted([start, start + length, reverse] for start, length, reverse in spans)
    assert read(packed, tmp_path)[:4] == ([record.id], [str(record.seq)], [True], rows)


def test_biopythons_records_keep_their_topology():
    records = [SeqRecord(Seq("ACGT"), annotations={"topology": kind}) for kind in ("linear", "circular")]
    assert as_sequences(records).circular.tolist() == [False, True]
