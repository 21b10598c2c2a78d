import pickle

import numpy as np
import pytest

import gpukern as gk
from gpukern.sequences import DNA, PROTEIN, as_alphabet, as_batches, as_sequences


@pytest.mark.parametrize(
    "given",
    [["ACG", "tua"], np.array(["ACG", "TTA"]), [[0, 1, 2], np.array([3, 3, 0])], np.array([[0, 1, 2], [3, 3, 0]])],
)
def test_every_form_of_input(given):
    batch = as_sequences(given, "dna")
    assert (batch.codes.tolist(), batch.offsets.tolist()) == ([0, 1, 2, 3, 3, 0], [0, 3, 6])


def test_indexing():
    batch = pickle.loads(pickle.dumps(as_sequences(["ACgtA", "", "nnGG", "T"])))
    assert (batch[0], batch[-1], list(batch[1:3]), list(batch[::-2])) == ("ACgtA", "T", ["", "nnGG"], ["T", ""])
    assert list(batch[np.array([True, False, True, False])]) == list(batch[[0, 2]]) == ["ACgtA", "nnGG"]
    assert len(batch[2:2]) == len(batch[[]]) == 0
    assert [runs.tolist() for runs in batch.masked] == [[[2, 4]], [], [[0, 2]], []]
    assert repr(batch) == "<Sequences: 4 records, 10 letters (2 unknown), alphabet dna>"


def test_the_alphabet_is_chosen_from_all_inputs():
    assert as_sequences(["ACGTUNACGR"]).alphabet == DNA
    assert as_sequences(["ACGTUNACRL"]).alphabet == PROTEIN
    peptide, protein = as_batches(as_sequences(["GATTACA"]), ["MKVLEWF"])
    assert peptide.alphabet == protein.alphabet == PROTEIN
    assert PROTEIN.decode(peptide.codes) == "GATTACA"
    assert as_batches(as_sequences(["CG"], "CG"), ["GG"])[1].alphabet == as_alphabet("CG")
    assert as_alphabet("acgt") == DNA


@pytest.mark.parametrize(
    ("inputs", "alphabet", "message"),
    [
        (["ACGT"], None, "put a single sequence in a list"),
        ([["ACGT", None]], None, "record 2 is None"),
        ([[[0.5, 1]]], 2, "arrays of integers"),
        ([[[0, 1]]], None, "need alphabet="),
        ([[[0, 1], [1, 2]]], 2, "record 2, position 2: 2 is not a symbol from 0 to 1"),
        ([[[-1]]], 2, "-1 is not a symbol"),
        ([["01"]], 2, "takes integers"),
        ([["CGN"]], "CG", "position 3: 'N'"),
        ([["CG"]], "CGc", "distinct"),
        ([[[0]]], 300, "from 1 to 254"),
        ([as_sequences(["CG"], "CG"), as_sequences(["CG"], "dna")], None, "different alphabets"),
    ],
)
def test_refusals(inputs, alphabet, message):
    with pytest.raises(gk.InputError, match=message):
        as_batches(*inputs, alphabet=alphabet)
