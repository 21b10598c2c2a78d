import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.devices import CpuDevice
from gpukern.sequences import as_sequences
from gpukern.strings import Problem, kernel_diagonal, stacked
from tests.strings.definition import by_distance, random_strings

PIECES = st.sampled_from(["A", "C", "G", "T", "N", "AAAAAAAAAAAAAAAAAAAA", "ATATATATAT", "GAATTC", "CCGTAGCATTG"])


@pytest.mark.parametrize(("window", "weights"), [(1, [3, 1]), (8, [1000, 90, -7, 1])])
@given(st.lists(st.lists(PIECES, max_size=20).map("".join), min_size=1, max_size=8), st.booleans())
def test_stacks_give_the_definition(window, weights, records, both_strands):
    kernel = gk.DistanceKernel(window, weights, both_strands=both_strands)
    problem = Problem.of(kernel, as_sequences(records, "dna"), None, CpuDevice())
    expected = [by_distance([each], [each], window, weights, "ACGT", both_strands)[0][0] for each in records]
    assert stacked.stacked_norms(problem, np.arange(len(records))).tolist() == expected


@pytest.mark.parametrize(("alphabet", "letters"), [("dna", "ACGT" * 9 + "N"), ("XYZ", "XYZ")])
def test_many_short_records_are_stacked(alphabet, letters, monkeypatch):
    batch = as_sequences(random_strings(0, 1100, 30, 70, letters), alphabet)
    kernel = gk.DistanceKernel(8, [1000, 90, 7, 1], both_strands=alphabet == "dna")
    problem = Problem.of(kernel, batch, None, CpuDevice(2))
    assert stacked.stacking_pays(problem, np.arange(1100)) and not stacked.stacking_pays(problem, np.arange(100))
    found = kernel_diagonal(batch, kernel, device="cpu", threads=2)
    monkeypatch.setattr(stacked, "_GAIN", 0)
    assert found.tolist() == kernel_diagonal(batch, kernel, device="cpu", threads=2).tolist()
