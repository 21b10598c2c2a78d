"""Presets, centre weights and the RBF on the command line."""

import json
from pathlib import Path

import numpy as np
import pytest

import gpukern as gk
from tests.strings.definition import random_strings

X = random_strings(0, 4, 20, 40)
CUT = {"max_mismatches": 3, "both_strands": True}


@pytest.fixture
def run(cli):
    Path("x.txt").write_text("\n".join(X))
    return lambda command, words: cli(command, "x.txt", *words.split())


@pytest.mark.parametrize(
    ("words", "kernel"),
    [
        ("--preset lsgkm", gk.EstimatedLmer(11, 7, **CUT)),
        ("--preset lsgkm --one-strand", gk.EstimatedLmer(11, 7, 3)),
        ("--preset lsgkm --kernel gapped", gk.Gapped(11, 7, **CUT)),
        ("--preset lsgkm --kernel estimated-full", gk.EstimatedLmer(11, 7, **CUT, truncated=False)),
        ("--preset lsgkm -l 5 -k 3 --center-weights 9,2.5", gk.EstimatedLmer(5, 3, **CUT, center_weights=(9, 2.5))),
        ("-k 3 --center-weights 50,50", gk.Mismatch(3, 0, center_weights=(50, 50))),
    ],
)
def test_options_override_a_preset(run, words, kernel):
    assert f"by {kernel!r} for" in run("matrix", f"{words} -o K.npy").stderr
    assert (np.load("K.npy") == gk.kernel_matrix(X, kernel=kernel)).all()


def test_zarr_records_the_weights_and_gamma(run):
    assert "the RBF of" in run("matrix", "-k 3 --center-weights 9,4 --gamma 2 -o K.zarr").stderr
    about = json.loads(Path("K.zarr/zarr.json").read_text())["attributes"]["gpukern"]
    assert (about["kernel"]["center_weights"], about["normalize"], about["gamma"]) == ([9, 4], True, 2)


def test_neighbours_by_the_rbf(run):
    values = [float(line.split()[-1]) for line in run("neighbors", "-k 3 -n 1 --gamma 2").stdout.splitlines()[1:]]
    assert values == np.sort(gk.kernel_matrix(X, kernel=gk.Spectrum(3), gamma=2))[:, -2].tolist()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--preset lsgkm -m 1", "-m is for --kernel mismatch"),
        ("-k 3 --center-weights 50", "two numbers"),
        ("-k 3 --center-weights 50,x", "--center-weights"),
        ("-k 3 --center-weights 300,50", "from 1 to 255"),
        ("-k 3 --gamma -1", "gamma must be"),
    ],
)
def test_mistakes(run, words, message):
    result = run("matrix", words)
    assert result.exit_code and message in result.stderr
