import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.devices import CpuDevice
from gpukern.sequences import as_sequences
from gpukern.strings import Problem, diagonal, kernel_diagonal, side, squares
from gpukern.strings.methods import cells
from gpukern.strings.planner import plan
from tests.strings.definition import by_distance, centered, random_strings, related_strings

PIECES = st.sampled_from(["A", "C", "G", "T", "N", "AAAAAAAAAAAA", "ATATATATAT", "GAATTC", "CCGTAGCATTG"])
RECORDS = st.lists(st.lists(PIECES, max_size=20).map("".join), min_size=1, max_size=4)


@given(RECORDS, st.integers(2, 9), st.integers(1, 8), st.booleans(), st.sampled_from(["ACGT", "ACGTN"]))
def test_squares_of_counts_give_the_definition(records, length, k, both_strands, letters):
    kernel = gk.Gapped(length, min(k, length - 1, 5), both_strands=both_strands and letters == "ACGT")
    batch = as_sequences(records, "dna" if letters == "ACGT" else letters)
    problem = Problem.of(kernel, batch, None, CpuDevice())
    ((_, integers),) = problem.integer_parts()
    expected = [by_distance([x], [x], length, integers.weights, letters, kernel.both_strands)[0][0] for x in records]
    assert squares.summed_squares(integers).tolist() == expected


@pytest.mark.parametrize("center_weights", [None, (200, 300)])
def test_only_long_records_have_their_words_counted(device, center_weights, monkeypatch):
    x = [*random_strings(0, 2, 50, 90), *random_strings(1, 2, 2100, 2500, "ACGT" * 20 + "N")]
    kernel, counted = gk.Gapped(17, 3, both_strands=True, center_weights=center_weights), []
    expected = kernel_diagonal(x, kernel, device="cpu")
    monkeypatch.setitem(diagonal._PAIR_SECONDS, device.kind, 1e-7)
    monkeypatch.setattr(diagonal, "_INDEXING_SECONDS", 0.1 / device.workers)
    monkeypatch.setattr(squares, "_MASK_SECONDS", 0)
    monkeypatch.setattr(diagonal, "summed_squares", lambda each: counted.append(each) or squares.summed_squares(each))
    assert kernel_diagonal(x, kernel, device=device).tolist() == expected.tolist()
    assert [len(each.x) for each in counted] == [2]


@pytest.mark.parametrize("window", [3, 20])
@given(RECORDS, st.sampled_from([1, 2]))
def test_sorting_merges_the_same_windows_as_hashing(window, records, strands):
    def merged(most_hashed):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(side, "_MOST_HASHED", most_hashed)
            own = side.Side(as_sequences(records, "dna"), window, CpuDevice(), strands)
            keys, counts, starts, ends = own.distinct
        pairs = np.stack([keys, counts], axis=1, dtype=np.uint64, casting="unsafe").tolist()
        return [sorted(pairs[start:end]) for start, end in zip(starts, ends, strict=True)], own.commonest.tolist()

    assert merged(30) == merged(10**6)


def by_cells(problem, prefix):
    method = cells.CellMethod(problem, problem.host)
    method.prefix = prefix
    return method.sums(*(slice(0, n) for n in problem.shape)).tolist()


@pytest.mark.parametrize(("window", "letters"), [(2, "ACGT"), (7, "ACGT"), (14, "ACGT"), (20, "ACGT"), (7, "ACGTN")])
@given(RECORDS, RECORDS, st.lists(st.integers(-9, 9), max_size=2), st.integers(1, 3), st.booleans())
def test_cells_give_the_definition(window, letters, x, y, weights, prefix, both_strands):
    weights, x = [*weights, 2**33], [*x, *related_strings(0, 2, 99)]
    kernel = gk.DistanceKernel(window, weights, both_strands=both_strands and letters == "ACGT")
    rows, columns = (as_sequences(each, "dna" if letters == "ACGT" else letters) for each in (x, [*y, *x[-2:]]))
    problem = Problem.of(kernel, rows, columns, CpuDevice()).with_weights(weights)
    expected = by_distance(x, [*y, *x[-2:]], window, weights, letters, kernel.both_strands)
    assert by_cells(problem, min(prefix, window - 1)) == expected


@pytest.mark.parametrize("window", [7, 20])
def test_cells_that_meet_themselves(window):
    x = related_strings(0, 3, 200)
    problem = Problem.of(gk.Spectrum(window), as_sequences(x), None, CpuDevice()).with_weights([9, 4, 1])
    assert by_cells(problem, 2) == by_distance(x, x, window, [9, 4, 1], "ACGT")


def test_cells_take_centre_weights_and_a_single_term():
    x, kernel = related_strings(0, 5, 300), gk.Gapped(9, 4, both_strands=True, center_weights=(200, 30))
    ((_, problem),) = Problem.of(kernel, as_sequences(x), None, CpuDevice()).integer_parts()
    assert by_cells(problem, 4) == centered(x, x, 9, problem.weights, (200, 30), both_strands=True)


def test_the_norm_of_a_long_record_is_planned_in_linear_time():
    def seconds(length):
        x = as_sequences(np.random.default_rng(0).integers(0, 4, (1, length)), "dna")
        _, problem = Problem.of(gk.EstimatedLmer(14, 8), x, None, CpuDevice(2)).integer_parts()[0]
        return plan(problem, problem.host).seconds

    assert seconds(2_000_000) < 5 * seconds(400_000)


def test_long_records_have_their_norms_by_cells(device, monkeypatch):
    x, kernel = random_strings(0, 2, 20_000, 30_000), gk.Mismatch(12, 1, both_strands=True)
    expected = kernel_diagonal(x, kernel, device="cpu")
    monkeypatch.setattr(cells.CellMethod, "_estimate", lambda self, prefix: abs(prefix - 4) * 1e-9)
    monkeypatch.setattr(cells, "_COUNT", {0: 0})
    monkeypatch.setattr(diagonal, "_INDEXING_SECONDS", 1e-9)
    monkeypatch.setattr(diagonal, "_PLANNING_SECONDS", 0)
    monkeypatch.setattr(diagonal, "compared_norms", None)
    assert kernel_diagonal(x, kernel, device=device).tolist() == expected.tolist()
