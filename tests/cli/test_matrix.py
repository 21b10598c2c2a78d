from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

FASTA = ">a first\nCCCG\n>b\nGCCCCCG\n>c\nAAAA\n"
EXPECTED = [[5, 9, 0], [9, 18, 0], [0, 0, 9]]


@pytest.fixture
def matrix(cli):
    Path("x.fa").write_text(FASTA)
    return lambda *words, **options: cli("matrix", "x.fa", *["-k", 2] * ("-k" not in words), *words, **options)


@pytest.mark.parametrize("method", ["auto", "trie"])
def test_values_go_to_stdout_and_a_summary_to_stderr(matrix, method):
    result = matrix("--threads", 1, "--method", method)
    assert result.stdout == "5\t9\t0\n9\t18\t0\n0\t0\t9\n"
    assert result.stderr.splitlines()[-1] == (
        "wrote a 3 × 3 int64 matrix by Mismatch(k=2, m=0) for 3 records, 15 letters, alphabet dna, on cpu (1 thread)"
    )


def test_npy(matrix):
    assert matrix("-o", "K.npy").stdout == ""
    assert np.load("K.npy").tolist() == EXPECTED


def test_tsv_against_standard_input(matrix):
    matrix("--against", "-", "-o", "K.tsv", input=">y\nCCA\n")
    assert Path("K.tsv").read_text() == "name\ty\na\t2\nb\t4\nc\t0\n"


def test_libsvm_has_the_serial_column_and_the_zeros(matrix):
    Path("labels.csv").write_text("name,label\nc,-1\nb,+1\na,1\n")
    matrix("--labels", "labels.csv", "-o", "K.libsvm")
    assert Path("K.libsvm").read_text().splitlines()[2] == "-1 0:3 1:0 2:0 3:9"
    values, labels = load_svmlight_file("K.libsvm")
    assert values.toarray()[:, 1:].tolist() == EXPECTED and labels.tolist() == [1, 1, -1]
    assert matrix("--labels", "labels.csv").stdout == Path("K.libsvm").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "K.xlsx"], "cannot tell the format"),
        (["-o", "K.libsvm"], "--labels FILE"),
        (["-o", "missing/K.tsv"], "cannot write missing/K.tsv"),
        (["--scheduler", "tcp://127.0.0.1:1"], "name the output .zarr"),
        (["--method", "fast"], "the method must be"),
        (["--normalize", "--dtype", "int32", "-o", "K.npy"], "not whole numbers"),
        (["-k", 9, "-o", "K.zarr"], "shorter than the window"),
        (["--against", "missing.fa"], "missing.fa: No such file"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(matrix, words, message):
    result = matrix(*words)
    assert result.exit_code == 1 and message in result.stderr and result.stdout == ""
    assert [file.name for file in Path().iterdir()] == ["x.fa"]
