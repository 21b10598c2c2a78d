"""What all commands share."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "scripts/example.fa"


def test_an_output_cannot_replace_an_input(cli):
    Path("in.txt").write_text("ACGTACGT\n")
    result = cli("matrix", "in.txt", "-k", 3, "-o", "./in.txt")
    assert result.exit_code == 2 and "needs its own file" in result.stderr
    assert Path("in.txt").read_text() == "ACGTACGT\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "--kernel mismatch needs -k. Choose a string kernel, such as"),
        ("-k 6 -l 10", "-l is for --kernel gapped, estimated or estimated-full, not mismatch"),
        ("--preset lsgkm -m 1", "-m is for --kernel mismatch, not estimated"),
        ("-k 6 --kernel gapped", "needs -l"),
        ("-k 6 --kernel distance --weights 1,x", "--weights"),
        ("-k 6 -k 7", "is given 2 times"),
        ("-k 6 --threads 0", "threads must be"),
    ],
)
def test_options_that_do_not_fit_are_named(cli, words, message):
    result = cli("matrix", EXAMPLE, *words.split())
    assert result.exit_code != 0 and message in result.stderr


@pytest.mark.parametrize(
    "words",
    [
        "matrix x.fa -k 3",
        "neighbors x.fa -k 3 -n 1",
        "hmm score cpg x.fa",
        "hmm decode cpg x.fa",
        "hmm posterior cpg x.fa",
        "hmm fit cpg x.fa",
        "hmm sample cpg --length 5",
        "cpg x.fa",
        "train x.fa y.fa -k 3",
        "predict model.npz x.fa",
        "explain model.npz x.fa",
        "plot heatmap x.fa -k 3",
    ],
)
def test_no_command_writes_under_the_suffix_of_another_format(cli, words):
    Path("x.fa").write_text(">a\nACGTACGT\n>b\nACGTTCGT\n")
    Path("y.fa").write_text(">c\nGGGTAGGG\n>d\nGGGTTGGG\n")
    if "model.npz" in words:
        assert cli("train", "x.fa", "y.fa", "-k", 3, "-o", "model.npz").exit_code == 0
    result = cli(*words.split(), "-o", "out.xlsx")
    assert result.exit_code == 1 and "out.xlsx" in result.stderr and not Path("out.xlsx").exists()


def test_dev_stdout_appends_to_a_log(tmp_path):
    (tmp_path / "x.txt").write_text("ACGT\n")
    (tmp_path / "log.txt").write_text("before\n")
    command = [sys.executable, "-m", "gpukern", "matrix", tmp_path / "x.txt", "-k", "3", "-o", "/dev/stdout"]
    with open(tmp_path / "log.txt", "ab") as log:
        subprocess.run(command, stdout=log, cwd=ROOT, check=True)
    assert (tmp_path / "log.txt").read_text() == "before\n2\n"


def test_a_closed_pipe_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "gpukern", "matrix", EXAMPLE, "-k", "3"]
    result = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True, cwd=ROOT)
    os.close(writing)
    assert result.returncode == 141
    assert [line for line in result.stderr.splitlines() if not line.startswith("compiling")] == []
