import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.formats.sequence_batches import read_batches

records = st.lists(st.text("ACGT", min_size=1, max_size=90), min_size=1, max_size=30)


def fasta(texts, width=20, ending="\n"):
    lines = []
    for i, text in enumerate(texts):
        lines += [f">r{i} the >{i}th; of some", *(text[at : at + width] for at in range(0, len(text), width))]
    return ending.join(lines) + ending


def fastq(texts):
    """The qualities look like headers."""
    return "".join(f"@r{i}\n{text}\n+\n@{'A' * (len(text) - 1)}\n" for i, text in enumerate(texts))


@given(records, st.integers(1, 400), st.sampled_from([fasta, fastq, lambda texts: "\ufeff" + fasta(texts, 99, "\r\n")]))
def test_batches_are_the_whole_file_in_order(file, texts, size, written):
    batches = list(read_batches(file(written(texts)), "dna", size))
    assert [text for batch in batches for text in batch.sequences] == texts
    assert [batch.sequences.names[0] for batch in batches] == [f"r{batch.first}" for batch in batches]
    assert [batch.share == 1 for batch in batches] == [False] * (len(batches) - 1) + [True]


@pytest.mark.parametrize(
    ("written", "length"), [(fasta, 10), (fastq, 10), (fasta, 3000), (lambda texts: fasta(texts, width=10**6), 3000)]
)
def test_a_batch_holds_about_its_size_or_one_record(file, written, length):
    text = written(["ACGT" * length] * (40_000 // length))
    batches = list(read_batches(file(gzip.compress(text.encode())), "dna", 1000))
    assert max(len(batch.sequences.codes) for batch in batches) <= max(2000, 4 * length)


def test_descriptions(file):
    (batch,) = read_batches(file("; a >comment\n>a  first > one \nAC\n; >\n>b\n\n>  c\tthird\nGT\n"), "dna")
    assert (batch.sequences.names, batch.descriptions(range(3))) == (["a", "b", "c"], ["first > one", "", "third"])


@pytest.mark.parametrize(
    ("text", "reading"), [("ACGT\nGGCC\n" * 50, {}), ("x,dna\n" + "1,ACGT\n2,GGCC\n" * 50, {"column": "dna"})]
)
def test_other_formats_are_one_batch(file, text, reading):
    (batch,) = read_batches(file(text), "dna", 10, **reading)
    assert list(batch.sequences) == ["ACGT", "GGCC"] * 50 and batch.descriptions([7]) == [""]


def test_an_error_says_where_its_batch_begins(file):
    with pytest.raises(gk.InputError, match=r"file, counting from record \d+: record \d+ \(r50\), position 3"):
        list(read_batches(file(fasta(["ACGT"] * 50 + ["AC!T"])), "dna", 100))


@pytest.mark.parametrize(
    ("content", "message"), [("", "empty"), (gzip.compress(fasta(["ACGT"] * 99).encode())[:-30], "cut off")]
)
def test_a_damaged_file_is_refused(file, content, message):
    with pytest.raises(gk.InputError, match=f"file: .*{message}"):
        list(read_batches(file(content), "dna", 100))
