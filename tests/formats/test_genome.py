"""Genomes as people keep them, and the regions that are read from them."""

import contextlib
import gzip
import lzma
import multiprocessing
import os
import pickle
import struct
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpukern as gk
from gpukern.formats import faidx, genome
from gpukern.formats.genome import Genome
from gpukern.sequences import as_sequences
from gpukern.sequences.regions import Regions, chromosomes_of, regions_of

RNG = np.random.default_rng(0)
CHROMOSOMES = {
    name: "".join(RNG.choice(list("ACGTacgtN"), n)) for name, n in [("chr1", 500), ("chr2", 130), ("chrM", 60)]
}
BED = "chr2\t10\t20\nchr1\t100\t300\nchr1\t0\t7\n"
EXPECTED = [CHROMOSOMES["chr2"][10:20], CHROMOSOMES["chr1"][100:300], CHROMOSOMES["chr1"][:7]]


def fasta(chromosomes=CHROMOSOMES, width=60):
    lines = [[f">{name} x", *(s[i : i + width] for i in range(0, len(s), width))] for name, s in chromosomes.items()]
    return "".join(f"{line}\n" for record in lines for line in record).encode()


def bgzipped(path, content):
    from pysam import BGZFile

    with BGZFile(str(path), "wb") as file:
        for start in range(0, len(content), 100):
            file.write(content[start : start + 100])
            file.flush()


def two_bit():
    def blocks(letters, test):
        runs = [list(run) for holds, run in groupby(range(len(letters)), lambda i: test(letters[i])) if holds]
        return struct.pack(f"<{1 + 2 * len(runs)}I", len(runs), *(run[0] for run in runs), *map(len, runs))

    head, body = struct.pack("<4I", 0x1A412743, 0, len(CHROMOSOMES), 0), b""
    first = len(head) + sum(5 + len(name) for name in CHROMOSOMES)
    for name, letters in CHROMOSOMES.items():
        head += bytes([len(name)]) + name.encode() + struct.pack("<I", first + len(body))
        codes = np.array([max("TCAG".find(c), 0) for c in letters.upper() + "T" * (-len(letters) % 4)])
        body += struct.pack("<I", len(letters)) + blocks(letters, "N".__eq__) + blocks(letters, str.islower) + bytes(4)
        body += (codes.reshape(-1, 4) @ [64, 16, 4, 1]).astype(np.uint8).tobytes()
    return head + body


@pytest.fixture
def read(tmp_path):
    def read(bed=BED, source=CHROMOSOMES, **options):
        (tmp_path / "peaks").write_text(bed)
        if isinstance(source, bytes):
            (tmp_path / "genome").write_bytes(source)
            source = tmp_path / "genome"
        return gk.read_sequences(tmp_path / "peaks", genome=source, **options)

    return read


FORMS = {
    "plain": fasta(),
    "one line each": fasta(width=999),
    "gzip": gzip.compress(fasta()),
    "xz": lzma.compress(fasta()),
    "2bit": two_bit(),
    "CRLF": fasta().replace(b"\n", b"\r\n"),
    "CR": fasta().replace(b"\n", b"\r"),
    "byte-order mark": b"\xef\xbb\xbf" + fasta(),
    "uneven lines": fasta().replace(b"A", b"A\n"),
    "spaces at the ends": fasta().replace(b"\n", b" \n"),
    "spaces at the starts": fasta().replace(b"\n", b"\n ").replace(b" >", b">"),
    "blocks of ten": fasta(
        {name: " ".join(s[i : i + 10] for i in range(0, len(s), 10)) for name, s in CHROMOSOMES.items()}, 66
    ),
    "blank lines": fasta().replace(b"\n>", b"\n\n>") + b"\n\n",
    "an empty record": b">none\n" + fasta(),
    "no last newline": fasta().rstrip(),
    "without chr": fasta().replace(b">chr", b">"),
}


@pytest.mark.parametrize("form", FORMS)
def test_genomes_as_people_keep_them(read, form, monkeypatch, capfd):
    monkeypatch.setattr(genome, "_LETTERS_AT_ONCE", 90)
    assert list(read(source=FORMS[form])) == list(read(source=FORMS[form])) == EXPECTED
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("write", [bgzipped, lambda path, content: path.write_bytes(content)], ids=["bgzip", "plain"])
def test_an_index_is_made_once_and_a_stale_one_is_not_believed(read, tmp_path, monkeypatch, write):
    import pysam

    write(path := tmp_path / "genome.fa", fasta())
    assert list(read(source=path)) == EXPECTED
    with monkeypatch.context() as patch:
        patch.delattr(pysam, "faidx")
        os.utime(f"{path}.fai", (0, 0))  # Its date does not matter.
        assert list(read(source=path)) == EXPECTED
    for changed in fasta(width=50), fasta().replace(b" x", b""), fasta(CHROMOSOMES | {"chrY": "ACGT"}):
        write(path, changed)
        with pytest.warns(gk.GpukernWarning, match="does not fit its genome"):
            assert list(read(source=path)) == EXPECTED


def test_a_read_only_folder(read, tmp_path, monkeypatch):
    def refuse(*_):
        raise gk.InputError("cannot write")

    monkeypatch.setattr(faidx, "writing", refuse)  # Permissions would not stop root.
    monkeypatch.delattr(genome, "_unpacked")
    assert list(read(source=fasta())) == EXPECTED
    assert sorted(os.listdir(tmp_path)) == ["genome", "peaks"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (BED.encode(), "a BED file, not a genome"),
        (b"ACGT\n", "FASTA or 2bit"),
        (gzip.compress(fasta())[:-20], "cut off"),
        (two_bit()[:20], "damaged"),
        (two_bit()[:-700], "damaged"),
        (fasta() * 2, "more than one record is named 'chr2'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_genome_is_named(read, content, message):
    with pytest.raises(gk.InputError, match=f"genome: .*{message}"):
        read(source=content)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-20, 520), st.integers(0, 90))), st.integers(0, 50))
def test_any_regions_are_gathered_in_their_order(monkeypatch, spans, near):
    monkeypatch.setattr(genome, "_NEAR", near)
    monkeypatch.setattr(genome, "_LONGEST_READ", 30)
    monkeypatch.setattr(genome, "_LETTERS_AT_ONCE", 100)
    chromosomes, starts, lengths = np.array(spans, np.int64).reshape(-1, 3).T
    padded = ["N" * 20 + letters + "N" * 600 for letters in CHROMOSOMES.values()]
    found = Genome(CHROMOSOMES).gather(Regions(list(CHROMOSOMES), chromosomes, starts, starts + lengths))
    assert found.decode() == "".join(padded[c][20 + start : 20 + start + n] for c, start, n in spans)


@pytest.mark.parametrize(
    "text",
    [
        "\ufefftrack name=x\r\nbrowser hide all\r\n# note\r\n\r\n" + BED.replace("\n", "\r\n"),
        BED.replace("\t", "  "),
        BED.replace("\t1", " 1"),
        BED.replace("chr", ""),
        BED.replace("chr", "Chr").replace("100", "1e+02").replace("20", "20.0"),
        "chrom\tchromStart\tchromEnd\n" + BED,
        "chr;start;end\n" + BED.replace("\t", ";"),
        ",chrom,start,end\n0,2,10,20\n1,1,100,300\n2,1,0,7\n",
        '"chr" "start" "end"\n"1" "chr2" 10 20\n"2" "chr1" 100 300\n"3" "chr1" 0 7\n',
        "#bin\tchrom\tchromStart\tchromEnd\n" + BED.replace("chr", "585\tchr"),
        BED.replace("\n", "\t.\t0\t-\n"),
    ],
)
def test_bed_as_people_save_it(read, text):
    batch = read(text)
    assert (list(batch), batch.names) == (EXPECTED, ["chr2:10-20", "chr1:100-300", "chr1:0-7"])


@pytest.mark.parametrize(
    ("tail", "name"),
    [
        ("", "chr1:195-205"),
        ("\tp 1\t0\t.\t1.5\t-1\t2\t30", "p_1::chr1:125-135"),
        ("\t.\t0\t.\t1.5\t-1\t2\t-1", "chr1:195-205"),
        ("\t.\t0\t.\t1.5\t-1\t2\t30\t5.0\t4.2\t100\t300", "chr1:125-135"),  # From IDR.
        ("\t.\t0\t+\t100\t300\t0\t2\t10,10,\t0,190,", "chr1:195-205"),  # BED12.
    ],
)
def test_a_width_is_taken_around_the_summit_or_the_middle(read, tail, name):
    batch = read(f"chr1\t100\t300{tail}\n", width=10)
    (start,) = regions_of(batch.names, batch.lengths).starts
    assert (batch.names, batch[0]) == ([name], CHROMOSOMES["chr1"][start : start + 10])


def test_regions_that_the_genome_lacks_are_left_out_and_counted(read):
    with pytest.warns(gk.GpukernWarning, match="left out 3 regions: 1 on no chromosome .*chr9:.*; 2 off a chromosome"):
        batch = read("chr9\t40\t50\nchr1\t0\t4\nMT\t20\t30\nchr2\t125\t131\n", width=10)
    assert batch.names == ["chrM:20-30"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (BED + "chr1\t9\t5\n", {}, "line 4: the end comes before the start"),
        ("# x\n" + BED + "chr1\t1.23457e+08\t5\n", {}, "line 5: expected a chromosome"),
        (BED + "chr1\t5\n", {}, "line 4: expected"),
        (BED + "chr1\t-5\t5\n", {}, "line 4: expected"),
        ("seqnames,start,end,width\nchr1,1,10,10\n", {}, "counts from 1"),
        ("chr1\t100\t300\t.\t0\t.\t1\t1\t1\t250\n", {"width": 10}, "the summit of chr1:100-300 is 250"),
        ("scaffold\t1\t5\n", {}, "no regions to read.*its chromosomes are chr1, chr2, chrM"),
        (">a\nACGT\n", {}, "a genome is for regions"),
        (BED, {"source": None}, "--genome"),
        (">a\nACGT\n", {"source": None, "width": 4}, "needs --genome"),
        (BED, {"width": 0}, "the width must be"),
    ],
)
def test_bad_regions_are_refused(read, text, options, message):
    with pytest.raises(gk.InputError, match=message):
        read(text, **options)


def test_a_record_knows_its_chromosome():
    names = ["chr1:5-9", "p::2:0-4(+)", "chr3:2-5", "HLA:01:0-4", "chr4:5-9(-)", "chrUn_x_1_5_pos_1"]
    batch = as_sequences(dict.fromkeys(names, "ACGT"))
    assert chromosomes_of(batch).tolist() == ["chr1", "2", "chr3", "HLA:01", "chr4", "chrUn_x"]
    assert regions_of(batch.names, batch.lengths).names == [
        "chr1:5-9",
        "2:0-4",
        "chr3:1-5",
        "HLA:01:0-4",
        *(f"{n}:0-4" for n in names[4:]),
    ]
    with pytest.raises(gk.InputError, match=r"record 1 \(a\) is not named like"):
        chromosomes_of(as_sequences({"a": "ACGT"}))


def test_labels_go_by_the_regions_own_names(read, file):
    batch = read("chr1\t0\t9\ta\nchr1\t9\t19\tb\n")
    assert gk.read_labels(file("b 1\nc 5\na 0\n"), batch).tolist() == [0, 1]


def test_commands_take_regions_beside_sequences(cli, tmp_path):
    (tmp_path / "g.fa").write_bytes(fasta())
    (tmp_path / "x.bed").write_text("chr1\t100\t300\n")
    (tmp_path / "x.fa").write_text(f">chr1:150-250\n{CHROMOSOMES['chr1'][150:250]}\n")
    result = cli("matrix", "x.bed", "--against", "x.fa", "--genome", "g.fa", "--width", 100, "-k", 2, "-m", 0)
    assert result.stdout == cli("matrix", "x.fa", "-k", 2, "-m", 0).stdout != ""


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("form", ["plain", "gzip", "2bit"])
def test_threads_and_processes_may_share_a_genome(tmp_path, form):
    def read_often(shared):
        for start in range(0, 400, 2):
            starts = np.array([start, 400 - start] * 3)
            found = shared.letters(Regions(shared.names, np.zeros_like(starts), starts, starts + 99))
            assert found.tobytes().decode() == "".join(CHROMOSOMES["chr1"][at : at + 99] for at in starts)

    (tmp_path / "genome").write_bytes(FORMS[form])
    shared = Genome(tmp_path / "genome")
    child = multiprocessing.get_context("fork").Process(target=read_often, args=[shared])
    child.start()
    with ThreadPoolExecutor() as pool:
        list(pool.map(read_often, [shared, shared, pickle.loads(pickle.dumps(shared))]))
    child.join()
    assert child.exitcode == 0


@settings(max_examples=150)
@given(st.integers(4, 700), st.binary(min_size=1, max_size=4))
def test_a_damaged_2bit_file_gives_letters_or_a_message(file, at, damage):
    with contextlib.suppress(gk.InputError):
        opened = Genome(file(FORMS["2bit"][:at] + damage + FORMS["2bit"][at + len(damage) :]))
        count = len(opened.names)
        starts = Regions(opened.names, np.arange(count), np.zeros(count, np.int64), np.full(count, 999))
        assert set(opened.gather(starts)) <= set(b"ACGTNacgtn")


@pytest.mark.filterwarnings("ignore:.*left out")
@settings(max_examples=150)
@given(st.integers(0, 70), st.integers(0, 8), st.text('\n\t ,;#"-_.19eé', max_size=3))
def test_damaged_peaks_give_regions_or_a_message(file, at, n, damage):
    text = BED.replace("\n", "\t.\t0\t.\t1\t1\t1\t5\n")
    with contextlib.suppress(gk.InputError):
        batch = gk.read_sequences(file(text[:at] + damage + text[at + n :]), "dna", genome=CHROMOSOMES, width=6)
        assert set(batch.lengths) == {6}
