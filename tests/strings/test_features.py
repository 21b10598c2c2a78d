import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from tests.strings.definition import mismatch_features, random_strings


def test_known_features():
    assert gk.feature_matrix(["CGGCCGCC"], gk.Spectrum(3), "CG").toarray().tolist() == [[0, 1, 1, 1, 2, 0, 1, 0]]
    features = gk.feature_matrix(["CCGC", "GCCC"], gk.Mismatch(3, 1), "CG")
    assert features.toarray().tolist() == [[2, 1, 1, 2, 0, 1, 1, 0], [2, 1, 1, 0, 2, 1, 1, 0]]


@given(data=st.data(), letters=st.sampled_from(["CG", "123", "ACGT"]), k=st.integers(1, 4))
def test_features_and_tries_follow_the_definition(data, letters, k):
    m, x = (data.draw(st.integers(0, k)), data.draw(st.lists(st.text(letters, max_size=20), min_size=2, max_size=4)))
    expected = [mismatch_features(sequence, k, m, letters) for sequence in x]
    assert gk.feature_matrix(x, gk.Mismatch(k, m), letters).toarray().tolist() == expected
    first, second = (gk.KmerTrie(sequence, k, m, letters) for sequence in x[:2])
    counts = dict(zip(map("".join, itertools.product(letters, repeat=k)), expected[0], strict=True))
    assert list(first.kmers().items()) == [(word, count) for word, count in counts.items() if count]
    assert all(first.count(word) == count for word, count in counts.items())
    assert first.dot(second) == np.dot(*expected[:2])


@pytest.mark.parametrize("k", [6, 31])  # 31 has too many columns to number a band's entries in one integer.
def test_features_of_several_bands_are_sorted_and_merged(k):
    x, kernel = [*random_strings(0, 60, 40, 300, "AC"), "ACGT" * 20], gk.Mismatch(k, 1)
    features = gk.feature_matrix(x, kernel, "dna")
    spans = map(slice, features.indptr[:-1], features.indptr[1:])
    rows = [dict(zip(features.indices[span], features.data[span], strict=True)) for span in spans]
    assert all(list(row) == sorted(row) for row in rows) and sum(map(len, rows)) == features.nnz
    products = [sum(count * rows[-2].get(feature, 0) for feature, count in row.items()) for row in rows]
    assert products == gk.kernel_matrix(x, x[-2:-1], kernel, alphabet="dna")[:, 0].tolist()


def test_a_trie(device):
    trie = gk.KmerTrie("CCCG", k=2, alphabet="CG")
    assert (trie.count("cc"), trie.kmers()) == (2, {"CC": 2, "CG": 1})
    assert trie.dot(gk.KmerTrie("GCCCCCG", k=2, alphabet="CG"), device=device) == 9
    assert gk.KmerTrie([0, 1, 1], k=2, alphabet=2).kmers() == {(0, 1): 1, (1, 1): 1}
    assert gk.KmerTrie("A" * 1000, k=32).kmers() == {"A" * 32: 969}


def test_both_strands_count_the_reverse_complement_too():
    x, kernel = random_strings(0, 5, 20, 30), gk.Mismatch(5, 1, both_strands=True)
    features = gk.feature_matrix(x, kernel)
    assert ((features @ features.T).toarray() == 2 * gk.kernel_matrix(x, kernel=kernel)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gk.feature_matrix(["ACGT"], gk.Gapped(3, 2)), "Spectrum or Mismatch"),
        (lambda: gk.feature_matrix(["ACGT" * 9], gk.Spectrum(32)), "smaller k"),
        (lambda: gk.feature_matrix(["ACGT" * 9], gk.Mismatch(30, 12)), "of memory"),
        (lambda: gk.KmerTrie("ACGT", 2).count("ACG"), "not 2 known letters"),
        (lambda: gk.KmerTrie("ACGT", 2).count("AN"), "not 2 known letters"),
        (lambda: gk.KmerTrie("ACGT", 2).dot(gk.KmerTrie("ACGT", 3)), "same k and m"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(gk.GpukernError, match=message):
        call()
