"""Variants' effects against their definition, and VCF files as people save them."""

import contextlib
import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gpukern as gk
from gpukern.formats import vcf
from gpukern.learn import StringModel, write_lmer_scores
from gpukern.learn.genome import alleles, variants
from tests.learn.genome.test_scans import MODEL, dna, model_of

GENOME = {"chr1": "ACGTACGTAC" + dna(90).lower() + "NNN" + dna(97), "chr2": dna(60)}
HEADER = "##fileformat=VCFv4.2\n##source=x\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
ROWS = "chr1\t2\trs1\tC\tT\t.\t.\tAF=1,2\nchr1\t5\t.\tACG\tA,ACGTT\t.\t.\t.\n"


def by_definition(model, chromosome, start, ref, alt, window):
    length, letters, totals = model.kernel.window, "N" * 99 + GENOME[chromosome] + "N" * 99, []
    left, right = letters[: 99 + start], letters[99 + start + len(ref) :]
    for allele in ref, alt:
        if window:
            records = [(left + allele + right)[len(left) + len(allele) // 2 - window // 2 :][:window]]
        else:
            context = left[1 - length :] + allele + right[: length - 1]
            records = [lmer for i in range(len(context) - length + 1) if "N" not in (lmer := context[i : i + length])]
        totals.append(model.scores(records, device="cpu").sum(axis=0))
    return totals[1] - totals[0]


PLACES = st.tuples(st.just("chr1"), st.integers(0, 60) | st.integers(103, 160)) | st.tuples(
    st.just("chr2"), st.integers(0, 59)
)
ALTS = st.lists(st.text("ACGT", min_size=1, max_size=3) | st.just(dna(45)), min_size=1, max_size=3)
MODELS = {
    "linear": MODEL,
    "three classes": model_of(gk.Mismatch(5, 1), outputs=3),
    "not normalised": model_of(normalize=False),
    "RBF": model_of(gk.Gapped(5, 3), gamma=2.0),
    "centre weights": model_of(gk.Gapped(5, 3, center_weights=(50, 10))),
}


@settings(max_examples=4)
@given(st.lists(st.tuples(PLACES, st.sampled_from([1, 1, 2, 40]), ALTS), min_size=1, max_size=5))
@pytest.mark.parametrize("window", [None, 30])
@pytest.mark.parametrize("kind", MODELS)
def test_effects_are_as_defined(device, file, monkeypatch, kind, window, drawn):
    monkeypatch.setattr(alleles, "_LETTERS_AT_ONCE", 250)
    rows = [(name, start, GENOME[name][start : start + n].upper(), alts) for (name, start), n, alts in drawn]
    text = "".join(f"{name}\t{start + 1}\t.\t{ref}\t{','.join(alts)}\n" for name, start, ref, alts in rows)
    found = MODELS[kind].variant_effects(file(text), GENOME, window, device=device)
    each = [(name, start, ref, alt) for name, start, ref, alts in rows for alt in alts]
    assert list(zip(found.chrom, found.pos - 1, found.ref, found.alt, strict=True)) == each
    assert_allclose(found, [by_definition(MODELS[kind], *row, window) for row in each], rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("window", [None, 9, 30])
def test_without_a_table_the_effects_are_the_same(file, monkeypatch, window):
    genome = {"chr1": "ACGTACGTAC"} if window != 9 else {"chr1": "ACGTACGNNN"}  # The deletion leaves no l-mer.
    expected = MODEL.variant_effects(file(ROWS), genome, window)
    monkeypatch.setattr(variants, "table_pays", lambda *_: False)
    assert_allclose(MODEL.variant_effects(file(ROWS), genome, window), expected)


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress((HEADER + ROWS).encode()),
        "\ufeff" + (HEADER + "\n" + ROWS).replace("\n", "\r\n"),
        ROWS.rstrip(),
        (HEADER + ROWS).replace("\t", "  "),
        (HEADER + ROWS).replace("chr", ""),
        (HEADER + ROWS).lower(),
        HEADER.replace("##source=x", '"##INFO=<a,b>"\t\t') + ROWS.replace("A,ACGTT", '"A,ACGTT"') + "\t\t\t\t\t\n",
        "chrom \tpos\tid\tref\talt\n" + ROWS.replace("5\t.\tACG", "5.0\t\t ACG"),
    ],
    ids=["gzip", "Windows", "no header", "spaces", "without chr", "lower case", "Excel", "pandas"],
)
def test_vcf_as_people_save_it(file, monkeypatch, content):
    expected = MODEL.variant_effects(file(HEADER + ROWS), GENOME)
    monkeypatch.setattr(vcf, "_TEXT_AT_ONCE", 30)
    found = MODEL.variant_effects(file(content), GENOME)
    assert (found.pos.tolist(), found.effects.tolist()) == ([2, 5, 5], expected.effects.tolist())


BAD_ROWS = {
    "symbolic allele": ["chr1\t1\t.\tA\t<DEL>", "chr1\t1\t.\tA\t*", "chr1\t1\t.\tA\t.", "chr1\t1\t.\tA\tA]chr2:5]"],
    "REF or ALT is not DNA": ["chr1\t1\t.\tA\t-", "chr1\t1\t.\t\tA", "chr1\t1\t.\tA\tC/G"],
    "unknown chromosome": ["chrUn\t1\t.\tA\tC"],
    "off the chromosome": ["chr1\t0\t.\tA\tC", "chr2\t60\t.\tAA\tC", f"chr2\t{2**63 - 1}\t.\tA\tC"],
    "REF disagrees with the genome": ["chr1\t1\t.\tC\tA", "chr1\t1\t.\tACT\tA", "chr1\t101\t.\tA\tC"],
    "unknown letter in an allele": ["chr1\t1\t.\tA\tN", "chr1\t101\t.\tN\tC"],
}
MIXED = "".join(f"{row}\n" for rows in BAD_ROWS.values() for row in rows) + ROWS


def test_what_cannot_be_scored_is_left_out_and_reported(file, caplog):
    caplog.set_level("INFO", "gpukern")
    with pytest.warns(gk.GpukernWarning) as said:
        found = MODEL.variant_effects(file(MIXED), GENOME)
    assert found.effects.tolist() == MODEL.variant_effects(file(ROWS), GENOME).effects.tolist()
    assert {why: len(some) for why, some in found.left_out.items()} == {why: len(r) for why, r in BAD_ROWS.items()}
    assert "left out 3 variants: REF disagrees with the genome, such as chr1:1 C>A" in str(said[3].message)
    assert found[found.pos == 5].columns()["effect"].tolist() == found.effects[1:].tolist()
    assert "left out 4 variants: symbolic allele" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEADER + ROWS + "chr1\t5\t.\tA", "line 6: expected"),
        (HEADER + ROWS.replace("\t5\t", "\t5e3\t"), "line 5: expected"),
        ("chr\tpos\tref\talt\tname\nchr1\t1\tA\tC\tx\n", "must begin CHROM, POS, ID, REF, ALT"),
        (">a\nACGT\n", "a FASTA file, not a VCF"),
        (gzip.compress(b"BCF\x02\x02"), "a BCF file"),
        ("NC_1\t1\t.\tA\tC\n", "no variant is on a chromosome"),
        ("chr1\t1\t.\tG\tC\n" * 15 + ROWS * 2, "different assemblies"),
        ("chr1\t1\t9\tpeak\t1000\n", "must be REF and ALT as VCF writes them"),
        ("svm_type c_svc\nL 11\n", "an LS-GKM or LIBSVM model, not a VCF"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_files_are_refused(file, text, message):
    with pytest.raises(gk.InputError, match=f"file: .*{message}"):
        MODEL.variant_effects(file(text), GENOME)


@pytest.mark.filterwarnings("ignore:.*left out")
@settings(max_examples=150)
@given(st.integers(50, 130), st.integers(0, 8), st.text('\n\t ,#"-_.19ANé', max_size=3))
def test_a_damaged_file_gives_a_result_or_a_message(file, at, n, text):
    with contextlib.suppress(gk.InputError):
        found = MODEL.variant_effects(file((HEADER + ROWS)[:at] + text + (HEADER + ROWS)[at + n :]), GENOME)
        assert np.isfinite(found.effects).all() and len(found.effects) == len(found)


def test_the_command_takes_many_models(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(alleles, "_LETTERS_AT_ONCE", 64 * 7)
    (tmp_path / "g.fa").write_text("".join(f">{name}\n{letters}\n" for name, letters in GENOME.items()))
    MODEL.save("a.npz")
    MODELS["three classes"].save("b.npz")
    write_lmer_scores(MODEL, "weights.tsv")
    words = "variants", "-", "a.npz", "b.npz", "weights.tsv", "--genome", "g.fa"
    result = cli(*words, "--left-out", "out.csv", input=MIXED.replace("rs1", "=1+1"))
    titles, *rows = (line.split("\t") for line in result.stdout.splitlines())
    assert titles == ["chrom", "pos", "id", "ref", "alt", "a", "b_a", "b_b", "b_c", "weights"]
    assert [row[:5] for row in rows[:2]] == [["chr1", "2", "'=1+1", "C", "T"], ["chr1", "5", ".", "ACG", "A"]]
    (tmp_path / "x.vcf").write_text(ROWS)
    expected = [model.variant_effects("x.vcf", "g.fa") for model in (MODEL, MODELS["three classes"], MODEL)]
    assert_allclose(np.array(rows)[:, 5:].astype(float), np.column_stack(expected), rtol=1e-6, atol=1e-6)
    assert "chr1,1,.,C,A,REF disagrees with the genome\n" in (tmp_path / "out.csv").read_text()
    assert "Warning: standard input: left out 3 variants: REF disagrees" in result.stderr
    assert cli(*words, input=HEADER).stdout.split() == titles
    assert "absent.npz: No such file" in cli(*words, "absent.npz", input=ROWS).stderr


def test_a_model_of_protein_is_refused(file):
    with pytest.raises(gk.InputError, match="need a model of DNA"):
        model_of(gk.Spectrum(2), alphabet="protein").variant_effects(file(ROWS), GENOME)


def test_lsgkms_model_and_its_table_agree(data, file, tmp_path):
    model = StringModel.load(data / "lsgkm/t2_l10_w3.model.txt.gz")
    write_lmer_scores(model, tmp_path / "weights.tsv")
    found = StringModel.load(tmp_path / "weights.tsv").variant_effects(file(ROWS), GENOME)
    each = zip(found.chrom, found.pos - 1, found.ref, found.alt, strict=True)
    assert_allclose(found, [by_definition(model, *row, None) for row in each], atol=1e-6)
