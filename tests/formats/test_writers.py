"""What the writers write, and that the readers take it back."""

import io

import numpy as np
import pytest

import gpukern as gk
from gpukern import formats
from gpukern.formats import bed_writing, columns
from gpukern.sequences import Ragged, as_sequences

BATCH = as_sequences({"=a": "ACGTA", "none": "", "b c": "GGC"})
PATHS = Ragged(np.array([0, 0, 0, 1, 1, 1, -1, 0], np.int8), BATCH.offsets)


def written(write, *arguments):
    write(stream := io.BytesIO(), *arguments)
    return stream.getvalue().decode()


@pytest.fixture(params=[2, 100])
def in_parts(request, monkeypatch):
    for module in bed_writing, columns:
        monkeypatch.setattr(module, "ROWS_AT_ONCE", request.param)


def test_bed_has_a_row_for_each_run(in_parts):
    text = written(formats.write_bed, formats.bed_names(BATCH.names), PATHS, "xy")
    assert text == "'=a\t0\t3\tx\n'=a\t3\t5\ty\nb c\t0\t1\ty\nb c\t2\t3\tx\n"


def test_bedgraph_joins_values_that_round_alike():
    steps = formats.bedgraph_steps(Ragged(np.array([0.25, 0.25001, 1]), np.array([0, 3])))
    assert written(formats.write_bed, ["a"], steps, None) == "a\t0\t2\t0.25\na\t2\t3\t1\n"


def test_a_row_for_each_letter(in_parts):
    text = written(formats.write_letter_rows, BATCH.names, BATCH.offsets, lambda span: [PATHS.values[span]], ",")
    assert text.splitlines()[3:] == ["'=a,4,1", "'=a,5,1", "b c,1,1", "b c,2,-1", "b c,3,0"]


def test_fasta_of_letters_and_of_numbers():
    assert written(formats.write_sequences, BATCH) == ">=a\nACGTA\n>none\n\n>b c\nGGC\n"
    assert written(formats.write_sequences, as_sequences([[10, 2]], 11)) == ">1\n10 2\n"


def test_gff_is_read_back_under_escaped_names(tmp_path):
    attributes = [formats.Texts(["ID=x;transl_table=4", "ID=y"], np.arange(2))]
    rows = formats.CdsColumns(*np.array([[0, 2], [1, 0], [4, 3], [1, 2], [0, 1]]), attributes)
    regions = formats.GffRegions(formats.gff_names(BATCH.names, set()), BATCH.lengths, np.zeros(3, bool))
    text = written(formats.write_cds, regions, rows, True, 1)
    assert "%3Da\tgpukern\tCDS\t2\t4\t1.0\t+\t0\tID=x" in text
    (tmp_path / "genes.gff").write_text(text)
    spans, codes = formats.read_cds(tmp_path / "genes.gff", BATCH)
    assert (spans.tolist(), codes) == ([[1, 4, 0], [5, 8, 1]], {4: 1})


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (gk.read_labels, "{}\t1\n"),
        (lambda path, batch: gk.hmm.read_labels(path, batch, "FL"), "{}\t0\t3\tF\n"),
        (lambda path, batch: gk.hmm.read_labels(path, batch, "FL"), ">{}\nFFL\n"),
        (formats.read_cds, "{}\tx\tCDS\t1\t3\t.\t+\t0\t.\n"),
    ],
    ids=["labels", "BED", "paths", "GFF3"],
)
def test_every_reader_treats_versions_alike(tmp_path, read, text):
    batch, path = as_sequences({"NC_1.2": "ATG"}), tmp_path / "rows"
    path.write_text(text.format("NC_1"))
    assert len(read(path, batch)[:1]) == 1
    path.write_text(text.format("NC_1.1"))
    with pytest.raises(gk.InputError, match=r"NC_1\.2"):
        read(path, batch)
