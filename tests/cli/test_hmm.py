import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpukern as gk
from gpukern.hmm import commands
from tests.hmm.test_gaps import SPLICING, transcript

ROLLS = ">=a\n" + "12345" * 6 + "6" * 20 + "\n>empty\n>b\n66\n"


def rows(result):
    assert result.exit_code == 0, result.stderr
    return [line.split("\t") for line in result.stdout.splitlines()]


def test_score_gives_log_odds(cli):
    gk.HMM([1], [[1]], [[0.2] * 5 + [0]], "123456").save("null.json")
    result = cli("hmm", "score", "casino", "-", "--against", "null.json", input=">-x\n12\n>b\n6\n")
    header, first, second = rows(result)
    assert header == ["name", "length", "log_likelihood", "against", "log_odds"]
    expected = gk.load_model("casino").log_likelihood(["12"])[0]
    assert first[:2] == ["'-x", "2"]
    assert_allclose(np.array(first[2:], float), [expected, np.log(0.04), expected - np.log(0.04)], atol=1e-8)
    assert second[3:] == ["-inf", "inf"]
    assert "cannot emit record 2 (b)" in result.stderr
    assert "scored 2 records, 3 letters, alphabet 123456, on cpu" in result.stderr


def test_decode_on_every_device(cli, emulated_cuda):
    expected = [["'=a", "0", "30", "fair"], ["'=a", "30", "50", "loaded"], ["b", "0", "2", "loaded"]]
    for device in "cpu", "cuda:1":
        assert rows(cli("hmm", "decode", "casino", "-", "--device", device, input=ROLLS)) == expected
    assert rows(cli("hmm", "decode", "casino", "-", "--states", "loaded", input=ROLLS)) == expected[1:]
    paths = cli("hmm", "decode", "casino", "-", "--format", "paths", "--method", "posterior", input=ROLLS)
    assert paths.stdout.endswith("loaded\n>empty\n\n>b\nloaded loaded\n")


def test_decode_joins_states(cli):
    island = rows(cli("hmm", "decode", "cpg", "-", "--states", "A+,C+,G+,T+", input="AT" * 50 + "CG" * 50))
    assert island == [["1", "100", "200", "A+,C+,G+,T+"]]
    gk.load_model("casino").with_min_length("loaded", 5).save("long.json")
    joined = rows(cli("hmm", "decode", "long.json", "-", "--join-tied", input=ROLLS))
    assert joined[1][1:] == ["30", "50", "loaded"]


def test_a_run_of_n_is_no_island(cli):
    text = "AT" * 48 + "GCCG" + "N" * 500 + "AT" * 50 + "CG" * 25 + "NN" + "CG" * 25 + "N" * 10
    result = cli("hmm", "decode", "cpg", "-", "--states", "A+,C+,G+,T+", input=f">a\n{text}\n>a\nNNNNNNNNNN\n")
    assert [row[:3] for row in rows(result)] == [["a", "700", "802"]]
    assert "left out 520 unknown letters" in result.stderr and "several records are named 'a'" in result.stderr


def test_an_intron_goes_on_after_a_gap(cli):
    SPLICING.save("splicing.json")
    nine, ten = (rows(cli("hmm", "decode", "splicing.json", "-", input=transcript(n))) for n in (9, 10))
    assert nine[3] == ["1", "86", "146", "intron"]
    assert ten == [*nine[:3], ["1", "86", "111", "intron"], ["1", "121", "146", "intron"], *nine[4:]]


def test_a_track_has_no_rows_in_a_gap(cli):
    found = rows(cli("hmm", "posterior", "semi-cpg", "-", "--states", "island", input="A" + "N" * 10 + "C" + "N" * 30))
    assert [row[1:3] for row in found] == [["0", "1"], ["11", "12"]]


@pytest.mark.parametrize("method", ["viterbi", "posterior"])
def test_a_name_means_its_copies_and_labels_lead_through_them(cli, method):
    gk.load_model("casino").with_lengths("loaded", [0] * 9 + [1 / 21] * 21).save("long.json")
    Path("rolls.fa").write_text("12345" * 6 + "6" * 20 + "12345" * 6)
    found = rows(cli("hmm", "decode", "long.json", "rolls.fa", "--method", method, "--states", "loaded"))
    ((_, start, end, name),) = found
    assert abs(int(start) - 30) <= 1 and abs(int(end) - 50) <= 1 and name == "loaded"
    rows(cli("hmm", "decode", "long.json", "rolls.fa", "--method", method, "-o", "out.bed"))
    assert len(Path("out.bed").read_text().splitlines()) == 3
    rows(cli("hmm", "fit", "long.json", "rolls.fa", "--labels", "out.bed", "--pseudocount", 0, "-o", "fitted.json"))
    fitted = gk.load_model("fitted.json")
    assert fitted.transitions[fitted.states.index(f"loaded.{int(end) - int(start)}"), 0] == 1


def test_tables_may_be_csv(cli):
    for command in "score", "posterior":
        rows(cli("hmm", command, "casino", "-", "-o", "out.csv", input=ROLLS))
        table = [line.split(",") for line in Path("out.csv").read_text().splitlines()]
        assert table == rows(cli("hmm", command, "casino", "-", input=ROLLS))


def test_a_model_that_cannot_restart_is_decoded_across_a_gap(cli):
    gk.HMM([1, 0], [[0.5, 0.5], [0, 1]], [[0.9, 0.1, 0, 0], [0.1, 0, 0.9, 0]]).save("a.json")
    found = rows(cli("hmm", "decode", "a.json", "-", input="AG" + "N" * 10 + "AA"))
    assert found == [["1", "0", "1", "0"], ["1", "1", "2", "1"], ["1", "12", "14", "1"]]


def test_gaps_keep_their_places_after_an_impossible_record(cli):
    gk.HMM([1], [[1]], [[1, 0, 0, 0]]).save("a.json")
    found = rows(cli("hmm", "decode", "a.json", "-", input="C" + "N" * 30 + "\nA" + "N" * 10 + "AA"))
    assert found == [["2", "0", "1", "0"], ["2", "11", "13", "0"]]


def test_fit_takes_what_decode_wrote(cli):
    Path("rolls.fa").write_text(ROLLS)
    for form in "bed", "paths":
        rows(cli("hmm", "decode", "casino", "rolls.fa", "--format", form, "-o", form))
        rows(cli("hmm", "fit", "casino", "rolls.fa", "--labels", form, "--pseudocount", 0, "-o", "fitted.json"))
        assert_allclose(gk.load_model("fitted.json").transitions, [[29 / 30, 1 / 30], [0, 1]])


@pytest.mark.parametrize("at_once", [1, 1000])
def test_posterior_as_a_table_and_as_a_track(cli, monkeypatch, at_once):
    monkeypatch.setattr(commands, "_VALUES_AT_ONCE", at_once)
    expected = gk.load_model("casino").posterior(["12345" * 6 + "6" * 20, "66"]).values
    header, *table = rows(cli("hmm", "posterior", "casino", "-", input=ROLLS))
    assert header == ["name", "position", "fair", "loaded"] and table[-1][:2] == ["b", "2"]
    assert_allclose(np.array(table)[:, 2:].astype(float), expected, atol=1e-6)
    track = np.array(rows(cli("hmm", "posterior", "casino", "-", "--states", "loaded", input=ROLLS)))[:, 1:]
    starts, ends, values = track.astype(float).T
    assert_allclose(np.repeat(values, (ends - starts).astype(int)), expected[:, 1], atol=1e-4)


def test_parts_keep_the_numbers_of_the_records(cli, monkeypatch):
    monkeypatch.setattr(commands, "_VALUES_AT_ONCE", 1)
    gk.HMM([1], [[1]], [[1, 0, 0, 0]]).save("a.json")
    result = cli("hmm", "posterior", "a.json", "-", input="A\nA\nC\n")
    assert rows(result)[1:] == [["1", "1", "1"], ["2", "1", "1"], ["3", "1", "0"]]
    assert "cannot emit record 3" in result.stderr


def test_sample_then_fit(cli):
    assert not rows(cli("hmm", "sample", "casino", "-n", 20, "-l", 1000, "--paths", "paths.txt", "-o", "rolls.fa"))
    counted = cli("hmm", "fit", "casino", "rolls.fa", "--labels", "paths.txt", "-o", "counted.json")
    assert "counted from labels" in counted.stderr
    assert_allclose(gk.load_model("counted.json").transitions, [[0.95, 0.05], [0.1, 0.9]], atol=0.01)
    learnt = cli("hmm", "fit", 2, "rolls.fa", "--alphabet", "123456")
    assert "converged after" in learnt.stderr
    sixes = sorted(state["emissions"][5] for state in json.loads(learnt.stdout)["states"])
    assert_allclose(sixes, [1 / 6, 1 / 2], atol=0.04)


def test_profile_then_score(cli):
    assert "6 match columns" in cli("hmm", "profile", "-", "-o", "p.json", input=">\nMKWVHC\n>\nMRWIHC\n").stderr
    _, member, other = rows(
        cli("hmm", "score", "p.json", "-", "--against", "protein-background", input="AMKWIHCA\nAAGGSSAA")
    )
    assert float(member[4]) > float(other[4]) + 10


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["score", "kasino", "-"], "no such file, and the built-in models are casino, cpg"),
        (["score", "cpg", "-"], "'1' is not in the alphabet (dna)"),
        (["score", "casino", "-", "--against", "cpg"], "different alphabets"),
        (["posterior", "casino", "-", "--states", "foul"], "no state 'foul'; the states are fair, loaded"),
        (["fit", "casino", "-", "--pseudocount", "-1"], "at least 0"),
        (["fit", "casino", "-", "--order", "1"], "go with a number of states"),
        (["sample", "casino"], "needs a length"),
    ],
)
def test_an_error_leaves_the_output_alone(cli, words, message):
    Path("out").write_text("old")
    result = cli("hmm", *words, "-o", "out", input=ROLLS)
    assert result.exit_code and message in result.stderr
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


@pytest.mark.parametrize(
    "words",
    [
        "hmm score model.json x.fa -o x.fa",
        "hmm decode model.json x.fa -o model.json",
        "hmm score cpg x.fa --against model.json -o ./model.json",
        "hmm sample model.json -l 5 --paths out -o out",
        "cpg x.fa --model model.json -o model.json",
        "genes x.fa --proteins x.fa",
    ],
)
def test_an_output_never_replaces_another_file(cli, words):
    Path("x.fa").write_text("ACGT")
    gk.load_model("cpg").save("model.json")
    before = {path: path.read_text() for path in Path().iterdir()}
    result = cli(*words.split())
    assert result.exit_code and "its own file" in result.stderr
    assert {path: path.read_text() for path in Path().iterdir()} == before
