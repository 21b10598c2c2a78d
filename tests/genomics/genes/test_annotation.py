import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.formats.sequence_files import parse_sequences
from gpukern.genomics.genes.annotation import read_annotation
from gpukern.sequences import as_sequences
from tests.genomics.reference import calls_of, f1_scores, simulated_genome

TEXT, TRUE = simulated_genome(100, seed=2)
BATCH = as_sequences(parse_sequences(f">plasmid\nACGT\n>NC_1.2\n{TEXT}\n"))
ROWS = [f"NC_1.2\ttool\tCDS\t{start + 1}\t{end}\t.\t{strand}\t0\tID=a b\n" for _, start, end, strand in sorted(TRUE)]
GFF = "##gff-version 3\n" + "".join(ROWS)


def found_with(text, tmp_path):
    (tmp_path / "genes.gff3").write_bytes(text if isinstance(text, bytes) else text.encode())
    return gk.find_genes(BATCH, annotation=tmp_path / "genes.gff3")


@pytest.mark.parametrize("rows", [ROWS, ROWS[::4]], ids=["every gene", "a few genes"])
def test_training_on_an_annotation(rows, tmp_path):
    calls = {(0, *call[1:]) for call in calls_of(found_with("".join(rows), tmp_path))}
    assert min(f1_scores(calls, TRUE)) > 90


def test_the_annotation_is_what_is_trained_on(tmp_path):
    def gtg_share(rows):
        return found_with("".join(rows), tmp_path).model.parameters["starts"][1]

    is_gtg = [
        TEXT[s : s + 3] == "GTG" if strand == "+" else TEXT[e - 3 : e] == "CAC" for _, s, e, strand in sorted(TRUE)
    ]
    assert gtg_share(row for row, gtg in zip(ROWS, is_gtg, strict=True) if not gtg) < 0.02 < 0.08 < gtg_share(ROWS)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + GFF.replace("\n", "\r\n\r\n"),
        gzip.compress(GFF.encode()),
        GFF.replace("\t", "  "),
        GFF.replace("NC_1.2", "NC_1"),
        GFF.replace("NC_1.2", "NC%5F1.2"),
        "seqid\tsource\ttype\tstart\tend\n" + "".join(ROWS[::-1] + ROWS) + GFF.replace("CDS", "gene"),
        GFF + "other\tx\tCDS\t1\t9\t.\t+\t0\t.\n##FASTA\n>NC_1.2\nACGT\n",
    ],
    ids=["BOM and CRLF", "gzip", "spaces", "no version", "escaped", "header, repeats, other types", "FASTA"],
)
def test_files_as_people_save_them(text, tmp_path):
    assert list(found_with(text, tmp_path)) == list(found_with(GFF, tmp_path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no CDS rows"),
        (GFF.replace("NC_1.2", "chr"), "genes are on 'chr', but the records are plasmid, NC_1.2"),
        (GFF.replace("\t+\t", "\t.\t"), r"line \d+: a CDS row needs"),
        (GFF.replace("NC_1.2", "plasmid"), "not within plasmid"),
        ("".join(ROWS[:5]), "only 5 of its 5 CDS rows"),
    ],
)
def test_a_wrong_annotation_is_named(text, message, tmp_path):
    with pytest.raises(gk.InputError, match=f"genes.gff3.*{message}"):
        found_with(text, tmp_path)


@pytest.mark.parametrize("attribute", [";transl_table={}", '; transl_table "{}";'], ids=["GFF3", "GTF"])
def test_the_annotation_names_the_genetic_code(attribute, tmp_path):
    text, true = simulated_genome(100, 0.3, 25, seed=2)
    path = tmp_path / "genes.gff3"

    def found(code, table=None):
        rows = [f"1\tx\tCDS\t{s + 1}\t{e}\t.\t{strand}\t0\tID=a{attribute.format(code)}\n" for _, s, e, strand in true]
        path.write_text("".join(rows))
        return gk.find_genes([text], table, annotation=path)

    for code in 4, 25:
        assert found(code).model.table == code and min(f1_scores(calls_of(found(code)), true)) > 90
    with pytest.warns(gk.GpukernWarning, match="has transl_table=4, but genetic code 25 was asked for"):
        assert found(4, table=25).model.table == 25
    with pytest.raises(gk.InputError, match=r"genes\.gff3 has transl_table=2, but the genetic code must be one of"):
        found(2)


def test_an_annotation_that_names_no_code_leaves_it_to_the_sequence(data):
    genome = gk.read_sequences(data / "genomes/mgenitalium_G37.fna.gz")
    with pytest.warns(gk.GpukernWarning, match="using genetic code 4"):
        assert gk.find_genes(genome, annotation=data / "genomes/mgenitalium_G37.gff3.gz").model.table == 4


CELLS = st.sampled_from(["NC_1.2", "CDS", "1", "99", "9" * 30, "-5", "²", "+", "-", "", "#", "%"])


@given(st.lists(st.tuples(st.integers(0, 8), CELLS), max_size=4), st.integers(0, 9))
def test_any_row_is_read_or_refused(tmp_path, changes, kept):
    cells = dict(enumerate(ROWS[0].split("\t"))) | dict(changes)
    (tmp_path / "row.gff3").write_text("\t".join(list(cells.values())[:kept]), encoding="utf-8")
    try:
        ((start, end, _),) = read_annotation(tmp_path / "row.gff3", BATCH).rows
        assert 0 <= start < end <= len(BATCH.codes)
    except gk.InputError as error:
        assert "row.gff3" in str(error)
