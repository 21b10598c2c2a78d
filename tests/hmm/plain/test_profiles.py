"""Alignments, and the profiles built from them."""

import contextlib
import io
from pathlib import Path

import numpy as np
import pyhmmer
import pytest
from hypothesis import given, settings

import gpukern as gk
from gpukern.hmm.plain import profile
from tests.formats.test_path_files import damaged

STOCKHOLM = "# STOCKHOLM 1.0\n#=GF ID x\n\na ACG-\nb AC..\nc ATGt\n#=GR c SS ....\n\na TA\nb TA\nc TN\n//\n"
FORMATS = {
    "aligned FASTA": ">a\nACG-\nTA\n>b\nAC--TA\n>c\nATGTTN\n",
    "lower case": ">a\nacg-ta\n>b\nac--ta\n>c\natgttn\n",
    "soft-masked": ">a\nacG-TA\n>b\nAC--ta\n>c\nATGTTN\n",
    "A2M": ">a\nACG.TA\n>b\nAC-.TA\n>c\nATGtTN\n",
    "A3M": "#A3M#\n>ss_pred\nCCHHC\n>a\nACGTA\n>b\nAC-TA\n>c\nATGtTN\n",
    "Clustal": "CLUSTAL W (1.83)\n\na  ACG- 3\nb  AC-- 2\nc  ATGT 4\n   *\n\na  TA\nb  TA\nc  TN\n   *\n",
    "no stars": "MUSCLE (3.8) multiple sequence alignment\n\na  ACG-TA\nb  AC--TA\nc  ATGTTN",
    "PHYLIP": " 3 6\na         ACG-TA\nb         AC--TA\nc         ATGTTN\n",
    "relaxed PHYLIP": "3 6\na_name_of_some_length ACG\nb AC-\nc ATG\n\n-TA\n-TA\nTTN\n",
    "sequential PHYLIP": "3 6\na         ACG-\nTA\nb         AC--\nTA\nc         ATGT\nTN\n",
}
AMINO_ACIDS = list(gk.sequences.PROTEIN.letters)


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "file").write_bytes(text.encode())
        return tmp_path / "file"

    return write


@settings(max_examples=300)
@given(damaged(STOCKHOLM, *FORMATS.values()))
def test_damaged_files_give_a_result_or_a_message(file, alignment):
    with contextlib.suppress(gk.GpukernError):
        assert gk.HMM.from_alignment(file(alignment)).silent


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_gives_one_profile(file, form):
    model, other = (gk.HMM.from_alignment(file(text)) for text in (STOCKHOLM, FORMATS[form]))
    np.testing.assert_equal(model._arguments(), other._arguments())


def test_the_states_of_a_profile(file):
    model = gk.HMM.from_alignment(file(STOCKHOLM))
    path = model.viterbi(["GGACGCCTAGG"]).paths[0]
    assert " ".join(model.states[s] for s in path) == "before before M1 M2 M3 I3 I3 M4 M5 after after"
    assert len(gk.HMM.from_alignment(file(STOCKHOLM.replace("//", "#=GC RF xx...x\n//"))).silent) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STOCKHOLM[:-3], "cut off"),
        (STOCKHOLM * 2, "give one alignment"),
        (">a\nACGT\n>b\nACG\n", "not aligned: record 1 .a. has 4 columns, but record 2 .b. has 3"),
        ("CLUSTAL W\n", "no sequences"),
        (FORMATS["PHYLIP"].replace("a    ", "a")[:-3], "cannot be read"),
        ("ACGT\nACGT\n", "none of Stockholm"),
        ("HMMER3/f [3.4]\nNAME x\n", "this is a HMMER profile"),
        ("@a\nACGT\n+\nIIII\n", "this is a FASTQ file, not an alignment"),
        (STOCKHOLM.replace("b TA", "b T"), "cannot be read"),
        (">a\n---\n", "no residues"),
        (">a\n" + "A" * 4000, "3,333 match columns"),
    ],
)
def test_wrong_alignments_are_refused(file, text, message):
    with pytest.raises(gk.GpukernError, match=message):
        gk.HMM.from_alignment(file(text))


def test_blosum62_is_biopython_s():
    peer = pytest.importorskip("Bio.Align.substitution_matrices").load("BLOSUM62").select("".join(AMINO_ACIDS))
    np.testing.assert_array_equal(np.loadtxt(Path(profile.__file__).with_name("blosum62.txt")), np.array(peer))


def test_the_globin_profile_ranks_globins_first(data):
    model, null = (gk.HMM.from_alignment(data / "families/globins4.sto.gz"), gk.load_model("protein-background"))
    globins = gk.read_sequences(data / "families/globins45.fa.gz")
    others = gk.read_sequences(data / "protein/uniprot20k.fasta.gz")[:1000]
    high, low = (model.log_odds(batch, null) for batch in (globins, others))
    assert (high[:, None] > low).mean() >= 0.99


def fasta(rows):
    return "".join(f">{number}\n{''.join(row)}\n" for number, row in enumerate(rows))


def test_the_suffix_settles_whether_case_marks_insertions(tmp_path):
    for name, columns in ("x.a3m", 3), ("x.fa", 4):
        (tmp_path / name).write_text(">a\nACgT\n>b\nAcCT\n")
        assert len(gk.HMM.from_alignment(tmp_path / name).silent) == columns


def test_the_ends_of_fragments_are_not_deletions(file):
    whole = "".join(np.random.default_rng(0).choice(AMINO_ACIDS, 120))
    model = gk.HMM.from_alignment(file(fasta([whole] * 4 + [whole[:40] + "-" * 80] * 6)))
    assert len(model.silent) == 120
    assert model.transitions[model.states.index("M40"), model.states.index("M41")] > 0.95


@pytest.mark.parametrize("seed", range(30))
def test_the_match_columns_are_those_of_hmmbuild(file, seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 12), rng.integers(20, 80)
    rows = np.where(rng.random(shape) < 0.3, rng.choice(AMINO_ACIDS, shape), rng.choice(AMINO_ACIDS, shape[1]))
    rows[rng.random(shape) < rng.random(shape[1]) ** 3] = "-"
    for row in rows[::2]:
        start, end = sorted(rng.integers(0, shape[1], 2))
        row[:start] = row[end + 5 :] = "-"
    amino = pyhmmer.easel.Alphabet.amino()
    with pyhmmer.easel.MSAFile(io.BytesIO(fasta(rows).encode()), "afa", digital=True, alphabet=amino) as peer:
        alignment = peer.read()
    alignment.name = "x"
    built = pyhmmer.plan7.Builder(amino, EmN=2, EvN=2, EfN=50).build_msa(alignment, pyhmmer.plan7.Background(amino))[0]
    assert len(gk.HMM.from_alignment(file(fasta(rows)), "protein").silent) == built.M


def test_a_motif_scores_high_in_a_long_record(file):
    null = gk.load_model("dna-background")
    motif, flank = (null.sample(1, length, seed=length)[0][0] for length in (60, 40_000))
    records = [flank[:20_000] + motif + flank[20_000:], flank, flank[:4000], flank[:400], flank[:40], flank[:4]]
    odds = gk.HMM.from_alignment(file(fasta([motif] * 3))).log_odds(records, null)
    assert odds[0] > 40
    assert odds[1:].max() < 3


def test_odds_average_one_under_the_null_at_any_length(file, device):
    model, null = gk.HMM.from_alignment(file(STOCKHOLM)), gk.load_model("dna-background")
    for length in 2, 4:
        every = gk.sequences.as_sequences(np.indices([4] * length).reshape(length, -1).T, "dna")
        odds = model.log_odds(every, null, device=device)
        assert np.exp(odds).mean() == pytest.approx(1)
        np.testing.assert_allclose(null.log_odds(every, model, device=device), -odds)


def test_models_without_ends_are_compared_as_they_are():
    model, null, batch = gk.load_model("cpg"), gk.load_model("dna-background"), gk.sequences.as_sequences(["ACGCG"])
    assert model.log_odds(batch, null) == pytest.approx(model.log_likelihood(batch) - 5 * np.log(0.25))


def test_made1_is_found_in_its_target(data):
    model, target = gk.HMM.from_alignment(data / "families/MADE1.sto.gz"), data / "families/dna_target.fa.gz"
    assert model.log_odds(gk.read_sequences(target), gk.load_model("dna-background"))[0] > 25
