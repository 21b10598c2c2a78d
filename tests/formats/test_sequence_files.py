import bz2
import contextlib
import gzip
import io

import pytest
from Bio.SeqIO.QualityIO import FastqGeneralIterator
from hypothesis import given, settings
from hypothesis import strategies as st

import gpukern as gk
from gpukern.formats.sequence_files import parse_sequences, read_together
from gpukern.sequences import as_sequences

CLEAN = b">one\nACGTACGT\n>two\nGGNCC\n"
SAME_AS_CLEAN = {
    "gzip": gzip.compress(CLEAN),
    "bzip2": bz2.compress(CLEAN),
    "joined gzip members": gzip.compress(CLEAN[:14]) + gzip.compress(CLEAN[14:]),
    "byte-order marks": b"\xef\xbb\xbf>one\nACGTACGT\n\xef\xbb\xbf>two\nGGNCC\n",
    "CRLF": CLEAN.replace(b"\n", b"\r\n"),
    "CR": CLEAN.replace(b"\n", b"\r"),
    "uneven wrapping": b">one\nA\nCGTAC\nGT\n>two\nGGNC\nC\n",
    "blank lines": b"\n \n>one\n\nACGT\n\nACGT\n\n>two\nGGNCC\n\n\n",
    "no last newline": CLEAN.rstrip(),
    "comments": b"; made today\n>one\n;a > b\nACGTACGT\n>two\nGGNCC\n;end",
    "spaces": b" > one \nACGT ACGT\t\n >two\n  GG NCC \n",
    "lower case": CLEAN.lower(),
    "RNA": CLEAN.replace(b"T", b"U"),
    "> in a header": b">one A>G; 5'->3'\nACGTACGT\n>two\nGGNCC\n",
    "Latin-1 in a header": b">one caf\xe9\nACGTACGT\n>two\nGGNCC\n",
    "FASTQ": b"@one x\nACGTACGT\n+\n@>;IIIII\n@two\nGGNCC\n+two\n;IIII\n",
    "untidy FASTQ": b"\n@one\nACGT\nacgt\n+\nIIII\nIIII\n\n@two\n\nGGNCC\n\n+\n\nIIIII\r\n\n",
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "in.fa").write_bytes(content)
        return gk.read_sequences(tmp_path / "in.fa", **options)

    return read


def contents(batch):
    return batch.names, batch.codes.tolist(), batch.offsets.tolist(), str(batch.alphabet)


def test_a_clean_file(read):
    assert contents(read(CLEAN)) == (["one", "two"], [0, 1, 2, 3, 0, 1, 2, 3, 2, 2, 4, 1, 1], [0, 8, 13], "dna")


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_files_as_people_save_them(read, form):
    assert contents(read(SAME_AS_CLEAN[form])) == contents(read(CLEAN))


@pytest.mark.parametrize("content", [CLEAN, gzip.compress(CLEAN)], ids=["plain", "gzip"])
def test_standard_input(read, monkeypatch, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
    assert contents(gk.read_sequences("-")) == contents(read(CLEAN))


@pytest.mark.parametrize("title", [b"", b"Sequence\n"])
def test_one_sequence_per_line(read, title):
    assert contents(read(title + b"ACGTACGT\n\nGGNCC\n")) == (["1", "2"], *contents(read(CLEAN))[1:])


def test_every_record_keeps_its_row(read):
    batch = read(b">a\nAC\n>a\n>\nGT\n>b")
    assert (batch.names, list(batch)) == (["a", "a", "", "b"], ["AC", "", "GT", ""])


@pytest.mark.parametrize(
    ("content", "alphabet", "message"),
    [
        (b"", None, "empty"),
        (b"\n; nothing\n", None, "empty"),
        (gzip.compress(CLEAN)[:-10], None, "cut off"),
        (CLEAN.decode().encode("utf-16"), None, "UTF-16"),
        (b"my peaks\n" + CLEAN, None, "before the first '>' header, on line 2: 'my peaks'"),
        (b">one\nACGT>two\nGGCC\n", None, r"record 1 \(one\), position 5.*glued"),
        (b">one\nACGT>2\nGGCC\n", None, r"record 1 \(one\), position 5.*glued"),
        (b">one\nMKVL>two\nWWEF\n", None, r"record 1 \(one\), position 5.*glued"),
        (b">one\nACGT\n>two\n1 ACGTACGT\n", None, r"record 2 \(two\), position 1: '1'"),
        (b"ACGT,ACGT\n", None, "a table with the columns 1: 'ACGT', 2: 'ACGT'"),
        (b"@one\nACGT\n+\nIIII\n@two\nACGT\n+\nII", None, "FASTQ record 2 is cut short"),
        (b"@one\nACGT\n+\nIIII\n@two\nAC", None, "FASTQ record 2 is cut short"),
        (b"@one\nACGT\n+\nII\n@two\nACGT\n+\nIIII\n", None, "FASTQ record 1 is cut short or damaged.*line 5"),
        (b"@one\nACGT\n+\nIIII\ntwo\nACGT\n+\nIIII\n", None, "FASTQ record 2 does not begin with '@', at line 5"),
        (b">p\nMKVLE\n", "dna", r"record 1 \(p\), position 4: 'L'.*protein"),
        (b">rolls\n162534\n", None, "neither DNA nor protein"),
        (">one\nACGTé\n".encode(), None, "position 5: 'é'"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_errors_name_the_file_and_the_cause(read, content, alphabet, message):
    with pytest.raises(gk.InputError, match=f"in.fa: .*{message}"):
        read(content, alphabet=alphabet)


def test_a_missing_file(tmp_path):
    with pytest.raises(gk.InputError, match=r"absent\.fa: No such file"):
        gk.read_sequences(tmp_path / "absent.fa")


def test_files_share_one_alphabet(tmp_path):
    (tmp_path / "a").write_text("GATTACA\n")
    (tmp_path / "b").write_text("MKVLEWF\n")
    assert [str(batch.alphabet) for batch in read_together(tmp_path / "a", tmp_path / "b")] == ["protein"] * 2


@settings(max_examples=300)
@given(st.text(">@+;ACGTNW1 \n\té", max_size=30))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(gk.InputError):
        batch = as_sequences(parse_sequences(text))
        assert len(batch.names) == len(batch) > 0
        assert batch.codes.max(initial=0) <= batch.alphabet.size


@given(st.lists(st.tuples(st.text("ab>;@", max_size=4), st.text("ACGTn", max_size=12)), min_size=1), st.integers(1, 9))
def test_what_is_written_is_read(records, width):
    lines = [[f">{name}", *(body[i : i + width] for i in range(0, len(body), width))] for name, body in records]
    batch = as_sequences(parse_sequences("\n".join(line for record in lines for line in record)))
    assert list(zip(batch.names, batch, strict=True)) == records


@given(st.lists(st.tuples(st.text("ab+@", min_size=1), st.text("@+;>I", min_size=1)), min_size=1), st.integers(1, 9))
def test_fastq_agrees_with_biopython(records, width):
    def wrapped(text):
        return "".join(text[i : i + width] + "\n" for i in range(0, len(text), width))

    text = "".join(
        f"@{name}\n{wrapped(('ACG' * 99)[: len(quality)])}+\n{wrapped(quality)}" for name, quality in records
    )
    batch = as_sequences(parse_sequences(text))
    assert list(zip(batch.names, batch, strict=True)) == [
        record[:2] for record in FastqGeneralIterator(io.StringIO(text))
    ]
