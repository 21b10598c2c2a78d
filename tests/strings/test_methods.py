"""Every method, forced, against the definition."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.devices import CpuDevice, choose_device
from gpukern.jobs import worker
from gpukern.sequences import PROTEIN, as_batches
from gpukern.strings import diagonal, planner, tiled, trie, windows
from gpukern.strings.masks import word_fields
from gpukern.strings.methods import METHODS, base, candidates, int8, table
from gpukern.strings.methods.counting import Words
from gpukern.strings.methods.filters import Cover, Parts
from gpukern.strings.methods.planes import PlanesMethod
from gpukern.strings.methods.split import Split
from gpukern.strings.methods.table import TableMethod
from gpukern.strings.methods.trie import TrieMethod
from gpukern.strings.planner import plan
from gpukern.strings.problem import Problem
from tests.emulator.storage import memory
from tests.strings.definition import by_distance, random_strings, related_strings, reverse_complement
from tests.strings.definition import windows as windows_of

every_method = pytest.mark.parametrize("method", METHODS)


def make_problem(x, y, k, weights, letters="ACGT", strands=1):
    kernel = gk.DistanceKernel(k, weights, both_strands=strands == 2)
    rows, *columns = as_batches(x, *[y] * bool(y), alphabet=letters)
    return Problem.of(kernel, rows, columns[0] if y else None, CpuDevice()).with_weights(weights)


def every_way(problem, device, method):
    return candidates(problem, device, method, margin=np.inf)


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
        forest = TrieMethod(make_problem(x, None, k, weights, letters), device)
        forest.parts, forest.merges_rows = Parts(forest.problem.x.form, parts, parts - radius), parts % 2 == 1
        assert sums_of(forest, slice(0, 5), slice(0, 5)).tolist() == expected


@pytest.mark.parametrize(("k", "radius", "letters"), [(11, 3, "ACGT"), (6, 1, "123"), (20, 2, "ACGT")])
def test_each_cover_finds_each_pair_once(device, k, radius, letters):
    x, weights = related_strings(0, 5, k + 12, letters, changed=0.2), [1000, -100, 10, 1][: radius + 1]
    problem = make_problem(x, None, k, weights, letters)
    covers = list(Cover.choices(problem.x.form, radius))
    assert covers
    for cover in covers:
        forest = TrieMethod(problem, device)
        forest.parts, forest.merges_rows = cover, False
        assert sums_of(forest, slice(0, 5), slice(0, 5)).tolist() == by_distance(x, x, k, weights, letters)


@pytest.mark.parametrize("longest", [60, 600])
def test_a_cover_merges_repeats_however_frequent(device, longest):
    x, weights = [*related_strings(0, 3, 40), "A" * longest + "C", "AT" * longest + "AAAAAAAAAAAG", ""], [90, 9, 1]
    forest = TrieMethod(make_problem(x, None, 11, weights, strands=2), device)
    forest.parts = Cover(forest.problem.x.form, ignored=4, radius=2)
    assert forest.merges_rows
    assert sums_of(forest, slice(0, 6), slice(0, 6)).tolist() == by_distance(x, x, 11, weights, "ACGT", True)


@pytest.mark.parametrize(
    ("method", "k", "weights", "letters"),
    [
        ("table", 1, [3, 1], "ACGT"),
        ("table", 6, [1], "ACGT"),
        ("table", 6, [64, 32, 16, 8, 4, 2, 1], "ACGT"),
        ("table", 5, [5, -7, 2], "ACGT"),
        ("table", 5, [2**40, 1, 3], "ACGT"),
        ("table", 3, [58, 20, 2], PROTEIN.letters),
        ("table", 7, [9, 4, 1], "CG"),
        ("table", 3, [9, 4, 1], "123456"),
        ("dense", 1, [3, 1], "ACGT"),
        ("dense", 5, [5, -7, 2], "ACGT"),
        ("dense", 5, [2**40, 1, 3], "ACGT"),
        ("dense", 4, [67, 36, 18, 6], "123"),
        ("dense", 3, [58, 20, 2], PROTEIN.letters),
        ("planes", 5, [6, 5, 4, 3, 2, 1], "123456"),
        ("planes", 32, list(range(20, 0, -1)), "ACGT"),
        ("planes", 12, [2**40, -5, 3, 2, 1], PROTEIN.letters),
    ],
)
def test_wide_values_and_other_shapes(device, method, k, weights, letters):
    x = [*related_strings(1, 4, 70, letters, changed=0.2), letters[0] * 50]
    matrix = gk.kernel_matrix(x, None, gk.DistanceKernel(k, weights), letters, device=device, method=method)
    assert matrix.tolist() == by_distance(x, x, k, weights, letters)


@pytest.mark.parametrize("weights", [[7, 2], [50, 9, 0, 1], list(range(8, 0, -1)), [3, -5, 1], [2**40, 3, 1]])
@pytest.mark.parametrize("repeats", [0, 3000])
def test_each_way_to_expand(device, weights, repeats):
    x = [*random_strings(0, 35, 7, 70), "ACG" * repeats]
    for sparse in [True, False][: 1 + (device.kind == "cpu")]:
        method = TableMethod(make_problem(x[:5], x, 7, weights), device)
        method.sparse = sparse
        assert sums_of(method, slice(0, 5), slice(0, 36)).tolist() == by_distance(x[:5], x, 7, weights, "ACGT")


@pytest.mark.parametrize(("k", "letters", "weights"), [(1, "ACGT", [5, 1]), (4, "ACGT", [100, 4]), (3, "123", [7])])
def test_looking_up_two_windows_at_once(k, letters, weights):
    x = [*random_strings(0, 40, 0, 30, "ACGTACGTN" if letters == "ACGT" else letters), letters[0] * 300]
    method = TableMethod(make_problem(x, None, k, weights, letters), CpuDevice())
    method.paired, method.merges_rows = True, False
    assert sums_of(method, slice(0, 41), slice(0, 41)).tolist() == by_distance(x, x, k, weights, letters)


def test_threads_own_tables_that_fit_their_caches():
    x = [*random_strings(0, 300, 5, 30), "AC" * 8000]
    problem = make_problem(x, None, 7, [22, 4, 2])
    method, whole = TableMethod(problem, CpuDevice(2)), slice(0, 301)
    lower, alone = sums_of(method, whole, whole, lower=True), sums_of(TableMethod(problem, CpuDevice(1)), whole, whole)
    assert method._by_thread and (np.tril(lower) == np.tril(alone)).all()
    assert sums_of(method, slice(5, 9), slice(7, 300)).tolist() == by_distance(x[5:9], x[7:300], 7, [22, 4, 2], "ACGT")


def test_a_gpu_sorts_the_rows_of_a_large_table(gpu, monkeypatch):
    monkeypatch.setattr(table, "_GPU_CACHE_BYTES", 1)
    monkeypatch.setattr(table, "_SORTED_AT_ONCE", 300)
    x = [*random_strings(0, 40, 0, 60), *random_strings(1, 1, 400, 400)]
    method = TableMethod(make_problem(x, None, 5, [16, 4, 2]), gpu)
    assert sums_of(method, slice(0, 41), slice(0, 41)).tolist() == by_distance(x, x, 5, [16, 4, 2], "ACGT")
    keys, _, starts, ends = (part if part is None else gpu.download(part) for part in method._chunks.firsts)
    assert all((np.diff(keys[start:end].astype(int)) >= 0).all() for start, end in zip(starts[:40], ends, strict=False))


def test_rare_distances_are_counted_too():
    x = related_strings(0, 6, 60)
    planes = PlanesMethod(make_problem(x, None, 5, [16, 8, 4, 2, 1]), CpuDevice())
    planes.rare = 4
    assert sums_of(planes, slice(0, 6), slice(0, 6)).tolist() == by_distance(x, x, 5, [16, 8, 4, 2, 1], "ACGT")


@every_method
def test_repeats_do_not_overflow(device, method):
    x = ["A" * 700, "AC" * 400, "AAAAC" * 300, *random_strings(2, 2, 50, 50)]
    for weights in [100, 4, 2], [16, 4, 2]:
        for chosen in every_way(make_problem(x, None, 5, weights), device, method):
            assert sums_of(chosen, slice(0, 5), slice(0, 5)).tolist() == by_distance(x, x, 5, weights, "ACGT")


@pytest.mark.parametrize("method", ["dense", "trie"])
def test_counts_of_many_digits(device, method, monkeypatch):
    monkeypatch.setattr(int8, "_EXACT_FEATURES", 16)
    x = ["ACGTT", "A" * 70_000, "AC" * 100, "CCAAAC", "A" * 130 + "C" * 17_000]
    counts = np.array(
        [[windows_of(s, 3, "ACGT").count(a + b + c) for a in "AC" for b in "AC" for c in "AC"] for s in x]
    )
    matrix = gk.kernel_matrix(x[1:], x, gk.Spectrum(3), device=device, method=method)
    assert (matrix == counts[1:] @ counts.T).all()


@given(
    x=st.lists(st.text("AAAACDEW", min_size=4, max_size=40), min_size=1, max_size=6),
    weights=st.lists(st.integers(-(2**27), 2**27), min_size=1, max_size=4),
    dense=st.lists(st.booleans(), min_size=5, max_size=5),
)
def test_any_split_of_the_terms(device, x, weights, dense):
    problem = make_problem(x, None, 4, [*weights, 1], "ACDEW")
    ways = [every_way(problem, device, name)[0].terms for name in ("trie", "dense")]
    split = Split([pair[is_dense] for *pair, is_dense in zip(*ways, dense, strict=False)])
    assert sums_of(split, slice(0, len(x)), slice(0, len(x))).tolist() == by_distance(x, x, 4, problem.weights, "ACDEW")


@given(x=st.lists(st.text("ACGTTTTN", max_size=80), min_size=1, max_size=4), k=st.integers(1, 32), both=st.booleans())
def test_a_device_lists_the_windows_from_the_letters(device, x, k, both):
    with pytest.MonkeyPatch.context() as patch, device.active():
        patch.setattr(windows, "CHUNK", 37)
        side = make_problem(x, None, k, [1]).x
        listed = (side.with_reverse if both else side).listed_on(device)
        keys, starts, ends = map(device.download, (listed.keys, listed.starts, listed.ends))
    for record, start, end in zip(x, starts, ends, strict=True):
        expected = [
            form for own in windows_of(record, k, "ACGT") for form in (own, reverse_complement(own))[: 1 + both]
        ]
        assert keys[start:end].tolist() == [int(own.translate(str.maketrans("ACGT", "0123")), 4) for own in expected]


def test_words_are_counted_with_their_changes(device):
    x = ["ACGTACGTT", "A" * 300, "AC"]
    side = make_problem(x, None, 3, [1]).x
    expected = np.zeros((4, 2, 16), int)
    for record, text in enumerate(x):
        for a, b, c in (map("ACGT".index, own) for own in windows_of(text, 3, "ACGT")):
            for last in c, c ^ 1:
                expected[record, [0, 1], [4 * a + last, 4 * b + last]] += 1
    with device.active():
        counter = Words.on(device, word_fields(side.form, ((0, 2), (1, 2))), np.array([0, 1], np.uint32), 16)
        low, high = (device.download(counter.features(device, side.listed_on(device), digit)) for digit in (0, 1))
        assert counter.largest(device, side.listed_on(device)).tolist() == expected.max(axis=(1, 2))[:3].tolist()
    assert (low + 128 * high.astype(int) == expected.reshape(4, -1)).all()


@pytest.mark.parametrize(("k", "letters"), [(6, "ACGT"), (15, "ACGT"), (32, "ACGT"), (12, PROTEIN.letters)])
def test_all_threads_build_one_sorted_trie(k, letters):
    side = make_problem([*random_strings(0, 30, 0, 9000, letters), letters[-1] * 3000], None, k, [1], letters).x
    keys, fields = side.listed.keys[: side.totals.sum()], word_fields(side.form, (tuple(range(k)),))
    forest = trie.ForestBuilder(side.listed, fields, fields, len(letters) ** k, side.key_type).build(CpuDevice(3))
    order = np.argsort(keys, kind="stable")
    assert (forest.postings.records[0, : len(keys)] == np.repeat(np.arange(31), side.totals)[order]).all()
    words = sum((keys >> shift & bits) * factor for shift, bits, factor in fields[0])[order]
    assert (forest.postings.rests[0, : len(keys)] == words).all()
    nodes = np.arange(forest.children.shape[1])
    assert (forest.children[0] == np.searchsorted((words >> forest.node_shift).astype(np.int64), nodes)).all()


@every_method
def test_blocks_tiles_and_chunks_change_nothing(device, method, monkeypatch):
    x = random_strings(3, 150, 0, 30)
    expected = np.array(by_distance(x, x, 5, [16, 4, 2], "ACGT", both_strands=True))
    monkeypatch.setitem(base._CHUNK, device.kind, 16)
    monkeypatch.setattr(base, "_CHUNK_SUMS", 64 * 20)
    monkeypatch.setattr(int8, "_BAND", 50)
    for chosen in every_way(make_problem(x, None, 5, [16, 4, 2], strands=2), device, method):
        for part in getattr(chosen, "terms", [chosen]):
            part.width, part.block_windows = 64, 1500
        for rows, columns in (slice(0, 150), slice(0, 150)), (slice(101, 139), slice(67, 120)):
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
    found = diagonal.diagonal(make_problem(x, None, 6, [19, 4, 2], strands=strands), device)
    assert found.tolist() == [by_distance([s], [s], 6, [19, 4, 2], "ACGT", strands == 2)[0][0] for s in x]


@pytest.mark.parametrize(
    ("n", "k", "weights", "expected"),
    [(3000, 5, [16, 4, 2], "table"), (3000, 20, [1], "trie"), (100, 14, list(range(9, 0, -1)), "planes")],
)
def test_the_planner_takes_the_method_that_suits(n, k, weights, expected):
    x = np.random.default_rng(0).integers(0, 4, (n, 100))
    assert str(plan(make_problem(x, None, k, weights), CpuDevice(2)).method).startswith(expected)


def test_the_planner_indexes_the_smaller_side():
    x = np.random.default_rng(0).integers(0, 4, (20_000, 100))
    problem = make_problem(x[:64], list(x), 8, [25, 4, 2], letters="dna")
    assert plan(problem, CpuDevice(2)).swapped


def test_protein_goes_to_dense_counts_and_tries(device):
    x = np.random.default_rng(0).integers(0, 20, (10_000, 300))
    chosen = plan(make_problem(x, None, 5, [96, 20, 2], letters="protein"), device).method
    assert str(chosen) == "dense (80,000 features) + trie (a forest of 5) + trie (a forest of 1)"


@pytest.mark.parametrize("slow", [TableMethod, PlanesMethod])
def test_a_timed_strip_decides_between_close_plans(slow, monkeypatch):
    """The clock is a stand-in, on which one method takes far longer than its estimate."""
    problem, clock = make_problem(np.random.default_rng(0).integers(0, 4, (4000, 20)), None, 5, [16, 4, 2]), [0.0]
    for kind in TableMethod, PlanesMethod:

        def write(self, *arguments, inner=kind.write, **options):
            clock[0] += 1000 if type(self) is slow else 1e-9
            inner(self, *arguments, **options)

        monkeypatch.setattr(kind, "write", write)
    monkeypatch.setattr(planner, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(
        planner,
        "candidates",
        lambda problem, device, *_, **__: [TableMethod(problem, device), PlanesMethod(problem, device)],
    )
    monkeypatch.setitem(planner._TRIALS, "cpu", planner._Trials(least_seconds=0, margin=1000))
    assert type(plan(problem, CpuDevice(2), trials=True).method) is ({TableMethod, PlanesMethod} - {slow}).pop()


def test_the_diagonal_of_copies_is_not_taken_from_their_triangle():
    problem = make_problem(random_strings(0, 20, 12_000, 12_000) * 2, None, 16, [9, 3, 1])
    assert plan(problem, CpuDevice(2)).method.name == "gathered"
    assert plan(replace(problem, only_diagonal=True), CpuDevice(2)).method.name != "gathered"


@pytest.mark.parametrize("method", ["table", "dense", "trie", "planes"])
def test_a_result_on_the_gpu_is_written_in_place(gpu, method, monkeypatch):
    x, kernel = random_strings(6, 44, 5, 25), gk.Mismatch(4, 1)
    monkeypatch.setitem(worker._TILE_VALUES, "cuda", 500)
    sums = tiled._Tiles.sums  # It now fails unless it is given its place in the result.
    monkeypatch.setattr(
        tiled._Tiles, "sums", lambda self, rows, columns, lower, out: sums(self, rows, columns, lower, out)
    )
    for y in None, x[:23]:
        with gpu.active():
            out = gpu.xp.empty((44, 48), np.int32)[:, 4 : 4 + len(y or x)]
        monkeypatch.setitem(planner._COPY_SECONDS, "cuda", 1)  # So that the sides are not swapped.
        gk.kernel_matrix(x, y, kernel, out=out, device=gpu, method=method)
        assert gpu.download(out).tolist() == by_distance(x, y or x, 4, [13, 4, 2], "ACGT")


def test_the_chunks_of_long_rows_are_added_in_bounded_batches(emulated_cuda, monkeypatch):
    x, probes = random_strings(7, 3, 900, 1000), random_strings(8, 20, 8, 8)
    monkeypatch.setitem(base._CHUNK, "cuda", 16)
    monkeypatch.setattr(base, "_CHUNK_SUMS", 400)
    monkeypatch.setattr(memory, "longest_scan", 401)
    forest = TrieMethod(make_problem(x, probes, 4, [1]), choose_device("cuda"), ignored=0)
    assert sums_of(forest, slice(0, 3), slice(0, 20)).tolist() == by_distance(x, probes, 4, [1], "ACGT")
