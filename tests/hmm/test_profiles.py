"""Alignments, and the profiles built from them."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings

import gpukern as gk
from tests.hmm.test_label_files import damaged

STOCKHOLM = "# STOCKHOLM 1.0\n#=GF ID x\n\na ACG-\nb AC..\nc ATGt\n#=GR c SS ....\n\na TA\nb TA\nc TN\n//\n"


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "file").write_bytes(text.encode())
        return tmp_path / "file"

    return write


@settings(max_examples=80)
@given(damaged(STOCKHOLM, ">a\nAC-T\n>b\nACGT\n"))
def test_damaged_files_give_a_result_or_a_message(file, alignment):
    with contextlib.suppress(gk.GpukernError):
        assert gk.HMM.from_alignment(file(alignment)).silent


def test_stockholm_and_fasta_give_one_profile(file):
    model = gk.HMM.from_alignment(file(STOCKHOLM))
    other = gk.HMM.from_alignment(file(">a\nACG-\nTA\n>b\nAC--TA\n>c\nATGTTN\n"))
    np.testing.assert_equal(model._arguments(), other._arguments())
    path = model.viterbi(["GGACGCCTAGG"]).paths[0]
    assert " ".join(model.states[s] for s in path) == "before before M1 M2 M3 I3 I3 M4 M5 after after"
    assert len(gk.HMM.from_alignment(file(STOCKHOLM.replace("//", "#=GC RF xx...x\n//"))).silent) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STOCKHOLM[:-3], "cut off"),
        (STOCKHOLM * 2, "give one alignment"),
        (">a\nACGT\n>b\nACG\n", "not aligned: record 1 .a. has 4 columns, but record 2 .b. has 3"),
        ("CLUSTAL W\n", "starts with"),
        (">a\n---\n", "no residues"),
        (">a\n" + "A" * 4000, "3,333 match columns"),
    ],
)
def test_wrong_alignments_are_refused(file, text, message):
    with pytest.raises(gk.GpukernError, match=message):
        gk.HMM.from_alignment(file(text))


def test_the_globin_profile_ranks_globins_first(data):
    model, null = (gk.HMM.from_alignment(data / "families/globins4.sto.gz"), gk.load_model("protein-background"))
    globins = gk.read_sequences(data / "families/globins45.fa.gz")
    others = gk.read_sequences(data / "protein/uniprot20k.fasta.gz")[:1000]
    high, low = (model.log_likelihood(batch) - null.log_likelihood(batch) for batch in (globins, others))
    assert (high[:, None] > low).mean() >= 0.99
