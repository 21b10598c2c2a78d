"""The `hmm` commands on numbers, and on labels that name sets of states."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpukern as gk
from gpukern.hmm.emissions import Gaussian, Poisson

STAY = [[0.98, 0.02], [0.05, 0.95]]


def table(result, **options):
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout), sep="\t", **options)


@pytest.fixture
def depths(cli):
    """A Poisson model, and a bedGraph in which a gain spans chr2:1,400 to 1,700, with a hole from 2,000 to 3,000."""
    gk.HMM([0.5, 0.5], STAY, Poisson([[10], [40]]), states=["normal", "gain"]).save("model.json")
    rows = [(1000, 1050, 0), (1050, 1400, 9), (1400, 1700, 44), (1700, 2000, 11), (3000, 3220, 10)]
    Path("x.bedgraph").write_text("".join("chr2\t{}\t{}\t{}\n".format(*row) for row in rows))


def test_decode_writes_the_genomes_coordinates(cli, depths):
    result = cli("hmm", "decode", "model.json", "x.bedgraph")
    expected = ["1000\t1400\tnormal", "1400\t1700\tgain", "1700\t2000\tnormal", "3000\t3220\tnormal"]
    assert result.stdout.splitlines() == [f"chr2\t{row}" for row in expected]
    assert "left out 20 missing positions" in result.stderr


def test_posteriors_are_in_bins(cli, depths):
    means = gk.read_tracks("x.bedgraph", bin_size=100).values
    expected = gk.load_model("model.json").posterior(means.round())[0]
    found = table(cli("hmm", "posterior", "model.json", "x.bedgraph", "--bin-size", 100))
    assert (list(found), found.start[1], found.end.iloc[-1]) == (
        ["chrom", "start", "end", "normal", "gain"],
        1100,
        3220,
    )
    assert_allclose(found[["normal", "gain"]], expected, atol=1e-6)
    track = table(cli("hmm", "posterior", "model.json", "x.bedgraph", "--states", "gain"), header=None)
    assert track[track[3] > 0.5][[1, 2]].to_numpy().ravel()[[0, -1]].tolist() == [1400, 1700]


def test_labels_are_in_the_genomes_coordinates(cli, depths):
    Path("gains.bed").write_text("chr2\t1390\t1710\n")
    options = "--labels", "gains.bed", "--background", "normal", "--pseudocount", 0, "--frozen", "start,transitions"
    assert cli("hmm", "fit", "model.json", "x.bedgraph", *options, "-o", "new.json").exit_code == 0
    fitted = gk.load_model("new.json")
    assert_allclose(fitted.emissions.rates.ravel(), [(7 * 9 + 6 * 11 + 5 * 10) / 19, 44])
    assert_array_equal(fitted.transitions, STAY)


def test_partial_labels_name_the_states(cli, depths):
    Path("known.bed").write_text("chr2\t1100\t1200\t0\nchr2\t1500\t1600\t1\n")
    assert "--partial" in cli("hmm", "fit", 2, "x.bedgraph", "--labels", "known.bed").stderr
    options = "--labels", "known.bed", "--partial", "--family", "poisson", "-o", "new.json"
    assert cli("hmm", "fit", 2, "x.bedgraph", *options).exit_code == 0
    assert_allclose(gk.load_model("new.json").emissions.rates.ravel(), [9.4, 44], rtol=0.15)


def test_a_sample_is_scored_and_fitted_from_its_table(cli):
    model = gk.HMM([0.5, 0.5], STAY, Gaussian([[0, 1], [5, -3]], [[1, 1], [2, 0.5]]))
    model.save("model.json")
    assert cli("hmm", "sample", "model.json", "-n", 3, "-l", 400, "-o", "x.csv").exit_code == 0
    scores = table(cli("hmm", "score", "model.json", "x.csv"))
    assert_allclose(scores.log_likelihood, model.log_likelihood(model.sample(3, 400)[0]))
    result = cli("hmm", "fit", 2, "x.csv", "-o", "new.json")
    assert "gaussian emissions, 11 parameters" in result.stderr
    assert_allclose(np.sort(gk.load_model("new.json").emissions.means[:, 0]), [0, 5], atol=0.3)


def test_options_for_the_other_kind_of_input_are_refused(cli, depths):
    assert "--column is for reading sequences" in cli("hmm", "score", "model.json", "x.bedgraph", "--column", 4).stderr
    assert "--bin-size is for reading numbers" in cli("hmm", "score", "cpg", "x.bedgraph", "--bin-size", 4).stderr
    assert "2 tracks, not 1" in cli("hmm", "score", "model.json", "x.bedgraph", "x.bedgraph").stderr


def test_the_eight_state_model_is_counted_from_islands(cli):
    text = "".join(np.random.default_rng(0).choice(list("ACGT"), 3000))
    Path("x.fa").write_text(f">chr1\n{text}\n")
    Path("islands.bed").write_text("chr1\t500\t1400\tCpG: 70\nchr1\t2000\t2600\tCpG: 52\n")
    options = "--labels", "islands.bed", "--background", "A-,C-,G-,T-", "--pseudocount", 0, "-o", "new.json"
    assert cli("hmm", "fit", "cpg", "x.fa", *options).exit_code == 0
    states = np.array(list(map("ACGT".index, text))) + 4
    states[np.r_[500:1400, 2000:2600]] -= 4
    counts = np.zeros((8, 8))
    np.add.at(counts, (states[:-1], states[1:]), 1)
    assert_allclose(gk.load_model("new.json").transitions, counts / counts.sum(axis=1, keepdims=True), atol=1e-12)


def test_a_model_of_one_cell_type_segments_another(cli, data):
    first, second = (data / f"chromatin/{cell}_chr11_binary.txt.gz" for cell in ("GM12878", "K562"))
    result = cli("hmm", "fit", 4, first, "--restarts", 0, "--tol", 1e-3, "-o", "model.json")
    assert "bernoulli emissions" in result.stderr
    segments = table(cli("hmm", "decode", "model.json", second, "--method", "posterior"), header=None)
    assert (set(segments[0]), segments[2].iloc[-1], segments[3].nunique()) == ({"chr11"}, 200 * 672_261, 4)
    assert_array_equal(segments[1][1:], segments[2][:-1])


def test_chromhmms_own_model(cli):
    lines = ["2\t2\tE\t-12.5\t8", "probinit\t1\t1.0", "probinit\t2\t0.0"]
    lines += [f"transitionprobs\t{i + 1}\t{j + 1}\t{STAY[i][j]}" for i in (0, 1) for j in (0, 1)]
    for state, row in (1, [1e-3, 0.02]), (2, [0.9, 1e-3]):
        for mark, p in enumerate(row):
            lines += [f"emissionprobs\t{state}\t{mark}\t{'AB'[mark]}\t{v}\t{p if v else 1 - p:E}" for v in (0, 1)]
    Path("model_2.txt").write_text("\n".join(lines))
    Path("x_binary.txt").write_text("K562\tchr1\nB\tA\n" + "0\t0\n" * 3 + "0\t1\n" * 2)
    assert cli("hmm", "decode", "model_2.txt", "x_binary.txt").stdout == "chr1\t0\t600\tE1\nchr1\t600\t1000\tE2\n"
    Path("model_2.txt").write_text("\n".join(lines[:-1]))
    assert "cut off" in cli("hmm", "decode", "model_2.txt", "x_binary.txt").stderr
