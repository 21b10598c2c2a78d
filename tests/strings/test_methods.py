"""Every method, forced, against the definition."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.devices import CpuDevice
from gpukern.sequences import PROTEIN, as_batches
from gpukern.strings import diagonal
from gpukern.strings.methods import METHODS, Job, base
from gpukern.strings.planner import plan
from gpukern.strings.windows import Side
from tests.strings.definition import by_distance, random_strings, related_strings

every_method = pytest.mark.parametrize("method", METHODS)


def make_job(x, y, k, weights, letters="ACGT", strands=1):
    sides = [Side(batch, k, CpuDevice()) for batch in as_batches(x, *[y] * bool(y), alphabet=letters)]
    return Job(sides[0], sides[-1], weights, strands)


def sums_of(method, rows, columns, lower=False):
    with method.device.active():
        return method.device.download(method.sums(rows, columns, lower))


@pytest.mark.filterwarnings("ignore::gpukern.GpukernWarning")
@every_method
@given(
    x=st.lists(st.text("AAACGTN", max_size=45), max_size=5),
    y=st.none() | st.lists(st.text("AACGT", max_size=45), min_size=1, max_size=3),
    weights=st.lists(st.integers(1, 99), min_size=3, max_size=3),
    both_strands=st.booleans(),
)
def test_any_dna(device, method, x, y, weights, both_strands):
    x = [*x, "ACGTAC"]
    kernel = gk.DistanceKernel(5, weights, both_strands=both_strands)
    matrix = gk.kernel_matrix(x, y, kernel, "dna", device=device, method=method)
    assert matrix.tolist() == by_distance(x, y or x, 5, weights, "ACGT", both_strands)


@given(data=st.data(), letters=st.sampled_from(["A", "CG", "123", "ACGT", "123456", PROTEIN.letters]))
def test_any_window_and_alphabet_in_the_trie(device, data, letters):
    k = data.draw(st.integers(1, 32 if len(letters) <= 4 else 12))
    weights = [*data.draw(st.lists(st.integers(-9, 9), max_size=k)), 1]
    x = related_strings(k, 3, k + 9, letters)
    matrix = gk.kernel_matrix(x, None, gk.DistanceKernel(k, weights), letters, device=device, method="trie")
    assert matrix.tolist() == by_distance(x, x, k, weights, letters)


@pytest.mark.parametrize(("k", "radius", "letters"), [(7, 2, "ACGT"), (32, 3, "ACGT"), (7, 3, PROTEIN.letters)])
def test_each_cut_of_the_window_finds_each_pair_once(device, k, radius, letters):
    x, weights = related_strings(0, 5, k + 12, letters), [1000, 100, 10, 1][: radius + 1]
    expected = by_distance(x, x, k, weights, letters)
    for parts in radius, radius + 1, radius + 2, 7:
        trie = METHODS["trie"](make_job(x, None, k, weights, letters), device)
        trie.parts, trie.kept_parts = parts, parts - radius
        assert sums_of(trie, slice(0, 5), slice(0, 5)).tolist() == expected


@pytest.mark.parametrize(
    ("method", "k", "weights", "letters"),
    [
        ("table", 1, [3, 1], "ACGT"),
        ("table", 6, [1], "ACGT"),
        ("table", 6, [64, 32, 16, 8, 4, 2, 1], "ACGT"),
        ("table", 5, [5, -7, 2], "ACGT"),
        ("table", 5, [2**40, 1, 3], "ACGT"),
        ("table", 3, [58, 20, 2], PROTEIN.letters),
        ("planes", 5, [6, 5, 4, 3, 2, 1], "123456"),
        ("planes", 32, list(range(20, 0, -1)), "ACGT"),
        ("planes", 12, [2**40, -5, 3, 2, 1], PROTEIN.letters),
    ],
)
def test_wide_values_and_other_shapes(device, method, k, weights, letters):
    x = [*related_strings(1, 4, 70, letters, changed=0.2), letters[0] * 50]
    matrix = gk.kernel_matrix(x, None, gk.DistanceKernel(k, weights), letters, device=device, method=method)
    assert matrix.tolist() == by_distance(x, x, k, weights, letters)


@pytest.mark.parametrize(("k", "letters"), [(6, "ACGT"), (7, "CG")])
def test_each_way_to_expand_on_the_cpu(k, letters):
    x = random_strings(0, 35, k, 30, letters)
    for weights, suffix in itertools.product([[7, 2], [50, 9, 0, 1], list(range(k + 1, 0, -1))], range(5)):
        table = METHODS["table"](make_job(x, None, k, weights, letters), CpuDevice())
        table.suffix = suffix
        assert sums_of(table, slice(0, 5), slice(0, 35)).tolist() == by_distance(x[:5], x, k, weights, letters)


@pytest.mark.parametrize(("k", "letters", "weights"), [(1, "ACGT", [5, 1]), (4, "ACGT", [100, 4]), (3, "123", [7])])
def test_looking_up_two_windows_at_once(k, letters, weights):
    x = [*random_strings(0, 40, 0, 30, "ACGTACGTN" if letters == "ACGT" else letters), letters[0] * 300]
    table = METHODS["table"](make_job(x, None, k, weights, letters), CpuDevice())
    table.paired = True
    assert sums_of(table, slice(0, 41), slice(0, 41)).tolist() == by_distance(x, x, k, weights, letters)


def test_rare_distances_are_counted_too():
    x = related_strings(0, 6, 60)
    planes = METHODS["planes"](make_job(x, None, 5, [16, 8, 4, 2, 1]), CpuDevice())
    planes.rare = 4
    assert sums_of(planes, slice(0, 6), slice(0, 6)).tolist() == by_distance(x, x, 5, [16, 8, 4, 2, 1], "ACGT")


@every_method
def test_repeats_do_not_overflow(device, method):
    x = ["A" * 700, "AC" * 400, "AAAAC" * 300, *random_strings(2, 2, 50, 50)]
    matrix = gk.kernel_matrix(x, kernel=gk.DistanceKernel(5, [100, 4, 2]), device=device, method=method)
    assert matrix.tolist() == by_distance(x, x, 5, [100, 4, 2], "ACGT")


@every_method
def test_blocks_tiles_and_pieces_change_nothing(device, method, monkeypatch):
    x = random_strings(3, 150, 0, 30)
    expected = np.array(by_distance(x, x, 5, [16, 4, 2], "ACGT", both_strands=True))
    monkeypatch.setitem(base._PIECE, device.kind, 16)
    chosen = METHODS[method](make_job(x, None, 5, [16, 4, 2], strands=2), device)
    chosen.width, chosen.block_windows = 64, 1500
    for rows, columns in itertools.product([slice(0, 150), slice(101, 139)], [slice(0, 150), slice(67, 120)]):
        lower = np.tril(np.ones((150, 150), bool))[rows, columns]
        assert (sums_of(chosen, rows, columns, lower=True) == expected[rows, columns])[lower].all()
    assert (sums_of(chosen, slice(3, 9), slice(0, 150)) == expected[3:9]).all()


@every_method
def test_normalised_values_are_symmetric_and_the_same_on_every_device(device, method):
    x, kernel = random_strings(4, 140, 5, 25), gk.DistanceKernel(5, [16, 4, 2])
    raw = np.array(by_distance(x, x, 5, kernel.weights, "ACGT"), float)
    matrix = gk.kernel_matrix(x, kernel=kernel, normalize=True, device=device, method=method)
    assert (matrix == raw / np.sqrt(np.outer(raw.diagonal(), raw.diagonal()))).all()
    assert (matrix.diagonal() == 1).all()


@pytest.mark.parametrize("strands", [1, 2])
@pytest.mark.parametrize("indexed", [False, True])
def test_the_diagonal_by_all_pairs_and_by_an_index(device, strands, indexed, monkeypatch):
    monkeypatch.setitem(diagonal._PAIR_SECONDS, device.kind, 1e-6 if indexed else 0)
    x = [*random_strings(5, 2, 1200, 1300), "ACGTAC", "", "A" * 900]
    found = diagonal.diagonal(
        make_job(x, None, 6, [1]).x, gk.Mismatch(6, 1).distance_weights(gk.Alphabet(4)), strands, device
    )
    assert found.tolist() == [by_distance([s], [s], 6, [19, 4, 2], "ACGT", strands == 2)[0][0] for s in x]


@pytest.mark.parametrize(
    ("n", "k", "weights", "expected"),
    [(3000, 5, [16, 4, 2], "table"), (3000, 20, [1], "trie"), (100, 14, list(range(9, 0, -1)), "planes")],
)
def test_the_planner_takes_the_method_that_suits(n, k, weights, expected):
    x = np.random.default_rng(0).integers(0, 4, (n, 100))
    assert plan(make_job(x, None, k, weights), CpuDevice(2)).method.name == expected


def test_the_planner_indexes_the_smaller_side():
    x = np.random.default_rng(0).integers(0, 4, (20_000, 100))
    job = make_job(x[:64], list(x), 8, [25, 4, 2], letters="dna")
    assert plan(job, CpuDevice(2)).swapped
