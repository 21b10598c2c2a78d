"""Whatever holds the sequences in Python, every function gives the result of a list of strings."""

import numpy as np
import pandas as pd
import pytest
from Bio.Align import MultipleSeqAlignment
from Bio.Seq import MutableSeq, Seq
from Bio.SeqRecord import SeqRecord
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gpukern as gk
from gpukern.learn import KernelClassifier, StringKernel
from gpukern.sequences import DNA, PROTEIN, as_sequences, in_record_order

TEXTS, NAMES = ["ACGTNA", "GGCATT", "TTACGA"], ["a", "b", "c"]
CODES = as_sequences(TEXTS).codes.reshape(3, 6)
ONE_HOT = np.eye(5, 4)[CODES]
RECORDS = [SeqRecord(Seq(text), name) for text, name in zip(TEXTS, NAMES, strict=True)]
NAMED = {
    "dict": dict(zip(NAMES, TEXTS, strict=True)),
    "dict of records": dict(zip(NAMES, RECORDS, strict=True)),
    "dict of columns": {"name": NAMES, "sequence": list(map(Seq, TEXTS))},
    "frame": pd.DataFrame({"label": [1, 0, 1], "ID": NAMES, "seq": TEXTS}),
    "frame with an index": pd.DataFrame({"peptide": TEXTS}, NAMES),
    "series with an index": pd.Series(TEXTS, NAMES),
    "records": RECORDS,
    "alignment": MultipleSeqAlignment(RECORDS),
    "structured": np.array(list(zip(NAMES, TEXTS, strict=True)), [("name", "U1"), ("sequence", "S6")]),
}
FORMS = NAMED | {
    "frame of one column": pd.DataFrame({"sequence": TEXTS}),
    "series": pd.Series(TEXTS, [7, 2, 5]),
    "categories": pd.Series(TEXTS, dtype="category"),
    "Seq": [Seq(TEXTS[0]), MutableSeq(TEXTS[1]), TEXTS[2]],
    "bytes": [text.encode() for text in TEXTS],
    "array of bytes": np.array(TEXTS, "S"),
    "column": np.array(TEXTS, object)[:, None],
    "letters": np.array(list(map(list, TEXTS))),
    "gaps": ["AC--GTNA", "..GGCATT", "TTACGA~~"],
    "one-hot": ONE_HOT,
    "one-hot, letters first": ONE_HOT.transpose(0, 2, 1).astype(np.int8),
    "one-hot, even for unknown": list(np.where(ONE_HOT.any(axis=2, keepdims=True), ONE_HOT, 0.25)),
}
KERNEL = gk.Spectrum(2)
FUNCTIONS = {
    "kernel_matrix": lambda x: gk.kernel_matrix(x, kernel=KERNEL),
    "against": lambda x: gk.kernel_matrix(TEXTS, x, kernel=KERNEL),
    "kernel_operator": lambda x: gk.kernel_operator(x, kernel=KERNEL) @ np.arange(3.0),
    "feature_matrix": lambda x: gk.feature_matrix(x, KERNEL).toarray(),
    "nearest_neighbors": lambda x: gk.nearest_neighbors(x, kernel=KERNEL, n=1)[1],
    "log_likelihood": lambda x: gk.load_model("cpg").log_likelihood(x),
    "semi-Markov": lambda x: gk.load_model("semi-cpg").log_likelihood(x),
    "fisher_matrix": lambda x: gk.fisher_matrix(gk.load_model("cpg"), x),
    "StringKernel": lambda x: StringKernel(KERNEL).fit(x).transform(x),
    "KernelClassifier": lambda x: KernelClassifier(KERNEL).fit(x, [1, 0, 1]).decision_function(x),
    "fit": lambda x: gk.load_model("dna-background").fit(x).emissions,
    "find_cpg_islands": lambda x: gk.find_cpg_islands(x).skipped,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_batch(form):
    batch = as_sequences(FORMS[form])
    assert (list(batch), batch.alphabet) == (TEXTS, DNA)
    assert batch.names == (NAMES if form in NAMED else ["1", "2", "3"])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_takes_every_form(name):
    expected = FUNCTIONS[name](TEXTS)
    for form, given_form in FORMS.items():
        assert_allclose(FUNCTIONS[name](given_form), expected, err_msg=form)


def test_gaps_do_not_break_a_window():
    assert gk.kernel_matrix(["MKV--LAAG", "MKVLAAG--"], kernel=gk.Spectrum(3))[0, 1] == 5
    assert list(as_sequences(["A-B"], "AB-")) == ["A-B"]


@given(st.lists(st.text("ACGTn-.", max_size=8), min_size=1))
def test_gaps_are_left_out(texts):
    assert list(as_sequences(texts, "dna")) == [text.replace("-", "").replace(".", "") for text in texts]


def test_a_masked_entry_is_a_missing_observation(device):
    casino, rolls = gk.load_model("casino"), np.ma.array([0, 3, 5], mask=[0, 1, 0])
    expected = np.logaddexp.reduce(casino.log_likelihood([[0, face, 5] for face in range(6)]))
    for records in [rolls], rolls[None], [np.ma.masked_less([0, -1, 5], 0)], [rolls[:, None]], rolls[None, :, None]:
        assert_allclose(casino.log_likelihood(records, device=device), [expected])


def test_a_column_of_observations_is_one_record_only_in_a_list():
    casino, column = gk.load_model("casino"), np.arange(3000)[:, None] % 6
    for records in column, column.tolist(), pd.DataFrame(column).to_numpy(), pd.DataFrame(column):
        with pytest.raises(gk.InputError, match=r"one record as \[X.ravel\(\)\]"):
            casino.fit(records)
    assert casino.log_likelihood([column]) == casino.log_likelihood([column.ravel()])


@pytest.mark.parametrize(
    ("text", "alphabet"),
    [
        ("ACGTXXACGT" * 3, DNA),
        ("ACGTACGRYS" * 3, DNA),
        ("acgtacgryk", DNA),
        ("GGGGSGGGGS", PROTEIN),
        ("MKVHAGTCDRS", PROTEIN),
        ("X" * 50 + "MKVL", PROTEIN),
    ],
)
def test_the_guess_of_the_alphabet(text, alphabet):
    assert as_sequences([text]).alphabet == alphabet


def test_x_is_unknown_in_dna():
    assert as_sequences(["AXx"], "dna").codes.tolist() == as_sequences(["ANN"], "dna").codes.tolist()


@pytest.mark.parametrize("alphabet", [None, "dna", "protein"])
@pytest.mark.parametrize("good", ["ACGTTGCAACGT", "MKVLAAGIVE"])
def test_a_placeholder_is_no_sequence(tmp_path, good, alphabet):
    records = [good, good, good, "Sequence unavailable"] * 3
    (tmp_path / "in.fa").write_text("".join(f">g{i}\n{text}\n" for i, text in enumerate(records)))
    with pytest.raises(gk.InputError, match=r"record 4 \(g3\) reads 'Sequence unavailable' .* 2 more"):
        gk.read_sequences(tmp_path / "in.fa", alphabet)


@pytest.mark.parametrize(
    ("given", "alphabet", "message"),
    [
        (["ACGTTGCAACGT", "Retired", "ACGTTGCAACGT"], None, "record 2, position 2: 'e'"),
        (Seq("ACGT"), None, "put a single sequence in a list"),
        (RECORDS[0], None, "put a single sequence in a list"),
        (bytearray(b"ACGT"), None, "put a single sequence in a list"),
        (np.ma.array([0, 3, 5], mask=[0, 1, 0]), 6, "put a single sequence in a list"),
        ([__file__], None, "the name of a file"),
        ([Seq(None, 5)], None, "record 1 is Seq"),
        (pd.Series(["ACGT", None], ["a", "b"]), None, r"record 2 \(b\) is"),
        (pd.DataFrame({"peptide": TEXTS, "label": NAMES}), None, "columns 1: 'peptide', 2: 'label'"),
        (list(zip(NAMES, TEXTS, strict=True)), None, r"record 1 is \('a', 'ACGTNA'\)"),
        (ONE_HOT * 0.7, None, r"must be one-hot.*record 1 has \[0.7"),
        (ONE_HOT, "protein", "among 20 letters"),
        (ONE_HOT.astype(int).reshape(3, -1), "dna", "seems to be one-hot"),
        (ONE_HOT.astype(int).reshape(-1, 4), "dna", "seems to be one-hot"),
        (ONE_HOT.astype(int).reshape(-1, 4).T, "dna", "seems to be one-hot"),
    ],
)
def test_refusals(given, alphabet, message):
    with pytest.raises(gk.InputError, match=message):
        as_sequences(given, alphabet)


def test_labels_with_names_are_matched_by_name():
    batch, by_name = as_sequences(NAMED["dict"]), {"c": 3, "a": 1, "unused": 9, "b": 2}
    for labels in by_name, pd.Series(by_name), pd.Series(by_name).to_frame(), pd.Series([1, 2, 3], [9, 8, 7]):
        assert list(in_record_order(labels, batch)) == [1, 2, 3]
    with pytest.raises(gk.InputError, match=r"no label has the name of record 2 \(b\)"):
        in_record_order({"a": 1}, batch)
    with pytest.raises(gk.InputError, match="the sequences have no names"):
        in_record_order(by_name, as_sequences(TEXTS))


def test_training_takes_labels_by_name():
    records, classes, paths = NAMED["dict"], {"c": 1, "a": 1, "b": 0}, {"c": [1] * 6, "a": [0] * 6, "b": [0, 1] * 3}
    for holder in dict, pd.Series:
        assert KernelClassifier(KERNEL).fit(records, holder(classes)).predict(records).tolist() == [1, 0, 1]
        by_name, in_order = (
            gk.HMM.random(2, "dna").fit(records, labels) for labels in (holder(paths), [paths[name] for name in NAMES])
        )
        assert_allclose(by_name.emissions, in_order.emissions)
