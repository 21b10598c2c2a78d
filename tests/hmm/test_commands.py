"""Python gives what each `gpukern hmm` command gives."""

from pathlib import Path

import pytest

import gpukern as gk
from gpukern import hmm

CASINO = gk.load_model("casino")


@pytest.fixture
def rolls(cli):
    assert cli("hmm", "sample", "casino", "-n", 3, "-l", 300, "--paths", "paths.txt", "-o", "x.fa").exit_code == 0
    return gk.read_sequences("x.fa", "123456")


@pytest.mark.filterwarnings("ignore:training has not converged")
@pytest.mark.parametrize(
    ("words", "write"),
    [
        (
            "score casino x.fa --against semi-casino",
            lambda x: hmm.write_scores("out", CASINO, x, gk.load_model("semi-casino")),
        ),
        ("decode casino x.fa", lambda x: CASINO.viterbi(x).write_bed("out")),
        ("decode casino x.fa --method posterior", lambda x: hmm.write_segments("out", CASINO, x, method="posterior")),
        ("posterior casino x.fa", lambda x: hmm.write_posteriors("out", CASINO, x)),
        ("posterior casino x.fa --states loaded", lambda x: hmm.write_posteriors("out", CASINO, x, "loaded")),
        ("sample casino -n 2 -l 9 --seed 3", lambda _: hmm.write_sample("out", CASINO, 2, 9, seed=3)),
        ("fit casino x.fa --labels paths.txt", lambda x: hmm.fit_model(CASINO, x, "paths.txt").save("out")),
        ("fit 2 x.fa --alphabet 123456 --max-iter 3", lambda x: hmm.fit_model(2, x, max_iter=3).save("out")),
    ],
)
def test_the_same_bytes(cli, rolls, words, write):
    write(rolls)
    assert Path("out").read_text() == cli("hmm", *words.split()).stdout != ""


@pytest.mark.parametrize(("start", "runs"), [(2, 5), (CASINO, 1)])
def test_only_a_random_start_gets_restarts(rolls, caplog, start, runs):
    with caplog.at_level("DEBUG", "gpukern"):
        hmm.fit_model(start, rolls, max_iter=1, tol=-float("inf"))
    assert sum(": iteration 1," in message for message in caplog.messages) == runs
