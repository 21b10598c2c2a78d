import io
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import zarr
from sklearn import metrics
from sklearn.decomposition import KernelPCA

import gpukern as gk
from gpukern import plot
from gpukern.hmm.emissions import Gaussian
from gpukern.learn import HeldOut, KernelClassifier
from tests.strings.definition import related_strings

matplotlib.use("agg")
KERNEL = gk.Mismatch(5, 1)
FAMILIES = [related_strings(seed, 6, 60) for seed in range(3)]
X, LABELS = [s for trio in zip(*FAMILIES, strict=True) for s in trio], np.tile([0, 1, 2], 6)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_the_heat_map_puts_each_family_together():
    ax = plot.heatmap(X, KERNEL, LABELS)
    order = np.array([int(tick.get_text()) - 1 for tick in ax.get_yticklabels()])
    assert np.count_nonzero(np.diff(LABELS[order])) == 2
    expected = gk.kernel_matrix(X, kernel=KERNEL, normalize=True)[np.ix_(order, order)]
    np.testing.assert_allclose(ax.images[0].get_array(), expected)
    np.testing.assert_allclose(plot.heatmap(gk.kernel_matrix(X, kernel=KERNEL)).images[0].get_array(), expected)
    rbf = plot.heatmap(X, KERNEL, gamma=2).images[0].get_array()
    np.testing.assert_allclose(np.sort(rbf, None), np.sort(np.exp(2 * (expected - 1)), None))
    assert plot.heatmap(X, KERNEL, sample=7).images[0].get_array().shape == (7, 7)


def test_kernel_pca_matches_scikit_learn():
    matrix = gk.kernel_matrix(X, kernel=KERNEL, normalize=True)
    expected = np.sort(abs(KernelPCA(2, kernel="precomputed").fit_transform(matrix)), axis=0)
    for ax in plot.kernel_pca(X, KERNEL, LABELS), plot.kernel_pca(matrix, labels=np.arange(18.0)):
        np.testing.assert_allclose(np.sort(abs(ax.collections[0].get_offsets()), axis=0), expected, atol=1e-4)
    assert abs(plot.kernel_pca(np.ones((4, 4))).collections[0].get_offsets()).max() < 1e-4


def test_states_show_the_posterior():
    casino, rolls = gk.load_model("casino"), "123451234512345" + "6" * 12 + "54321"
    ax = plot.states(casino, rolls, ["loaded"], start=10, end=30)
    assert ax.get_xlim() == (10.5, 30.5)
    drawn = ax.collections[1].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(np.unique(drawn)[1:], np.unique(casino.posterior([rolls], "loaded")[0][10:30]))


def test_states_of_numbers_are_drawn(cli):
    model = gk.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], Gaussian([[0], [5]], [[1], [1]]))
    x, y = plot.states(model, np.repeat([0.0, 5.0], 20), [1]).collections[1].get_paths()[0].vertices.T
    assert y[x < 20].max() < 0.01 and y[x > 22].max() > 0.99
    model.save("numbers.json"), np.savetxt("x.tsv", np.repeat([0.0, 5.0], 20))
    assert "drew" in cli("plot", "states", "numbers.json", "x.tsv", "-o", "out.png").stderr


def test_bins_are_drawn_in_the_genome_with_a_colour_for_each_state(tmp_path):
    rows = (f"chr7\t{5000 + 100 * i}\t{5100 + 100 * i}\t{i // 4}\n" for i in range(60))
    (tmp_path / "x.bedgraph").write_text("".join(rows))
    model = gk.HMM(np.full(15, 1 / 15), np.full((15, 15), 1 / 15), Gaussian(np.arange(15)[:, None], [[0.01]] * 15))
    tracks = gk.read_tracks(tmp_path / "x.bedgraph")
    ax = plot.states(model, tracks)
    assert ax.get_xlim() == (5000.5, 11000.5)
    assert len({patch.get_facecolor() for patch in ax.get_legend().get_patches()}) == 15
    ax = plot.states(model, tracks, [3], start=6000, end=7000)
    x, y = ax.collections[1].get_paths()[0].vertices.T
    assert ax.get_xlim() == (6000.5, 7000.5) and (x[y > 0.99].min(), x[y > 0.99].max()) == (6200.5, 6600.5)
    with pytest.raises(gk.InputError, match="no bin with its middle from 1 to 4,000"):
        plot.states(model, tracks, end=4000)


def test_a_gap_is_left_white():
    ax = plot.states(gk.load_model("cpg"), "AT" * 50 + "N" * 1000 + "CG" * 50, ["A+", "C+", "G+", "T+"])
    for area in ax.collections[:2]:
        x, y = area.get_paths()[0].vertices.T
        assert not y[(x > 101) & (x < 1100)].any() and y[x > 1150].max() > 0.99
    band = ax.collections[2].get_array()[0]
    assert (band[100:1100] == 1).all() and (band[:100] < 1).all() and (band[1100:] < 1).all()


@pytest.mark.parametrize("states", [None, ["loaded"]])
def test_a_state_is_drawn_with_its_copies(states):
    model = gk.load_model("casino").with_min_length("loaded", 10)
    ax = plot.states(model, "12345" * 6 + "6" * 20, states)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == (states or ["fair", "loaded"])
    x, y = ax.collections[-2].get_paths()[0].vertices.T
    assert np.ptp(y[x == 40.5]) > 0.99


def test_letters_are_as_tall_as_their_contributions():
    fitted = KernelClassifier(kernel=KERNEL).fit(X, LABELS == 0)
    boxes = [patch.get_path().get_extents() for patch in plot.contributions(fitted, X[0]).patches]
    np.testing.assert_allclose([box.y0 + box.y1 for box in boxes], fitted.model_.contributions(X[:1])[0], atol=1e-9)
    assert plot.contributions(fitted, X[0]).get_title("right") == f"score {fitted.decision_function(X[:1])[0]:.3f}"
    assert len(plot.contributions(fitted, X[0] * 10).patches) == 2


def test_the_map_shows_every_substitution():
    fitted = KernelClassifier(kernel=KERNEL).fit(X, LABELS == 0)
    mesh, dots = plot.mutagenesis(fitted, X[0], start=5, end=25).collections
    np.testing.assert_allclose(mesh.get_array(), fitted.letter_effects(X[:1])[0][5:25].T)
    assert "".join("ACGT"[int(row)] for _, row in dots.get_offsets()) == X[0][5:25].replace("N", "")
    shown, effects = plot.mutagenesis(fitted, X[0] * 60).collections[0].get_array(), fitted.letter_effects([X[0] * 60])
    assert shown.shape == (4, 1500) and abs(shown).max() == abs(effects[0]).max()


@pytest.mark.parametrize(
    ("draw", "measure"), [(plot.roc, metrics.roc_auc_score), (plot.precision_recall, metrics.average_precision_score)]
)
def test_a_curve_has_the_area_that_its_legend_gives(draw, measure):
    labels, folds = LABELS == 0, np.arange(18) // 12
    scores = np.random.default_rng(0).integers(0, 6, 18) + 2 * labels + 10.0 * folds  # The folds' intercepts differ.
    held_out = HeldOut(list(X), labels, folds, np.ones(1), np.array([True]), scores[None, :, None])
    mean = (2 * measure(labels[:12], scores[:12]) + measure(labels[12:], scores[12:])) / 3
    for ax, area in (draw(labels, scores), measure(labels, scores)), (draw(held_out), mean):
        assert np.trapezoid(*ax.lines[0].get_data()[::-1]) == pytest.approx(area)
        assert ax.get_legend().get_texts()[0].get_text() == f"AUC {area:.3f}"
    with pytest.raises(gk.InputError, match="labels of two classes"):
        draw(LABELS, scores)


def test_names_stay_text(tmp_path):
    names = [r"$\frac$", "_hidden", "a$b$" * 30]
    (tmp_path / "in.fa").write_text("".join(f">{name}\n{s}\n" for name, s in zip(names, X, strict=False)))
    ax = plot.heatmap(gk.read_sequences(tmp_path / "in.fa"), KERNEL, names)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    assert svg.getvalue().count(r">$\frac$<") == svg.getvalue().count(">_hidden<") == 2


def test_a_stored_matrix_and_a_record_are_found_from_python(tmp_path):
    (tmp_path / "x.fa").write_text("".join(f">s{i}\n{s}\n" for i, s in enumerate(X)))
    (tmp_path / "labels").write_text("".join(f"s{i},{LABELS[i]}\n" for i in reversed(range(len(X)))))
    batch = gk.read_sequences(tmp_path / "x.fa")
    gk.kernel_matrix(batch, kernel=KERNEL, out=tmp_path / "K.zarr")
    matrix, labels = plot.read_matrix(tmp_path / "K.zarr", tmp_path / "labels")
    np.testing.assert_array_equal(matrix, gk.kernel_matrix(X, kernel=KERNEL))
    np.testing.assert_array_equal(labels, LABELS)
    assert plot.choose_record(batch, "s3").names == plot.choose_record(batch, "4").names == ["s3"]


def test_the_commands(cli):
    Path("x.fa").write_text("".join(f">s{i}\n{s}\n" for i, s in enumerate(X)))
    Path("labels").write_text("".join(f"s{i},{label}\n" for i, label in enumerate(LABELS)))
    assert cli("matrix", "x.fa", "-k", 5, "-m", 1, "-o", "K.zarr").exit_code == 0
    training = "train x.fa --labels labels -k 5 -m 1 -C 0.1,1,9 --folds 2 --held-out cv.tsv -o model.npz"
    assert cli(*training.split()).exit_code == 0
    for words in [
        "heatmap K.zarr --labels labels",
        "pca x.fa -k 5 -m 1 --labels labels",
        "states cpg x.fa --record s3 --states A+,C+ --region 5-50",
        "contributions model.npz x.fa --record 2 --class 1",
        "mutagenesis model.npz x.fa --class 1",
        "roc cv.tsv",
        "pr cv.tsv",
    ]:
        result = cli("plot", *words.split(), "-o", "out.png")
        assert result.exit_code == 0, result.stderr
        assert plt.imread("out.png").std() > 0.05
        Path("out.png").unlink()
    matrix = zarr.open_array("K.zarr")
    matrix.attrs["gpukern"] = matrix.attrs["gpukern"] | {"format_version": 99}
    for words, message in [
        ("heatmap K.zarr -o out.png", "needs a newer gpukern"),
        ("heatmap x.fa -o out.png", "kernel's options"),
        ("heatmap x.fa -k 5 -o out.bmp", "must end in"),
        ("roc labels -o out.png", "its columns must be name, label"),
        ("pca absent.npy -o out.png", "not a matrix"),
        ("states cpg x.fa --record s99 -o out.png", "0 records are named"),
        ("states cpg x.fa --region 70-90 -o out.png", "start must be"),
    ]:
        result = cli("plot", *words.split())
        assert result.exit_code == 1 and message in result.stderr
        assert not Path("out.png").exists()
