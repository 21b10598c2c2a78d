import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.devices import CpuDevice
from gpukern.sequences import as_sequences
from gpukern.strings import Problem, diagonal, kernel_diagonal, side, squares
from tests.strings.definition import by_distance, random_strings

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
