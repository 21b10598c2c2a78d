import warnings

import numpy as np
import pytest

from gpukern import HMM, GpukernWarning, LimitError
from gpukern.devices import CpuDevice
from gpukern.hmm.semi import Geometric, SemiHMM, boundaries, chunks


def test_boundaries_are_checked_closely_in_a_model_that_forgets_slowly(device, monkeypatch):
    model = SemiHMM([0.5, 0.5], [[0, 1], [1, 0]], [[0.52, 0.48], [0.48, 0.52]], [Geometric(200), Geometric(300)], 2)
    plain = HMM(model.start, [[199 / 200, 1 / 200], [1 / 300, 299 / 300]], model.emissions, 2)
    batch = model.sample(1, 9000)[0]
    monkeypatch.setattr(chunks, "_LEAST_WARM_UP", 900)  # Guesses are then right to about 1e-4.
    found = model.posterior(batch, device=CpuDevice(8) if device.kind == "cpu" else device)
    np.testing.assert_allclose(found.values, plain.posterior(batch).values, atol=1e-10)


def results(model, records, device):
    best = model.viterbi(records, device=device)
    fitted = model.fit(records, max_iter=1, tol=-np.inf, device=device)
    tables = [method(records, device=device).values for method in (model.forward, model.backward, model.posterior)]
    sums = [best.log_probs, model.log_likelihood(records, device=device), fitted.emissions, fitted.transitions]
    return best.paths.values, [*tables, *sums, [duration.mean for duration in fitted.durations]]


@pytest.mark.parametrize("case", ["forgetful", "gap", "periodic"])
def test_cutting_a_record_into_chunks_changes_nothing(device, case, monkeypatch):
    durations = [Geometric(8), Geometric(5)] if case != "periodic" else [[0, 1], [0, 0, 1]]
    model = SemiHMM([0.5, 0.5], [[0, 1], [1, 0]], [[0.6, 0.4, 0, 0], [0.05, 0.3, 0.3, 0.35]], durations, "dna")
    if case == "gap":
        model = model.replace(durations=[Geometric(60), Geometric(50)])
    text = model.sample(1, 1300 if case == "periodic" else 800, seed=3)[0][0]
    records = [
        text[:100],
        "N" * 1300 if case == "periodic" else text[:300] + "N" * 100 * (case != "forgetful") + text[300:],
    ]
    paths, values = results(model, records, CpuDevice(1))
    monkeypatch.setattr(chunks, "_LEAST_WARM_UP", 1 if case == "periodic" else 24)
    cut = []
    monkeypatch.setattr(
        boundaries, "_compare", lambda *a, real=boundaries._compare: cut.append(len(a[1]) // 2) or real(*a)
    )
    cut_paths, cut_values = results(model, records, CpuDevice(8) if device.kind == "cpu" else device)
    assert max(cut) >= 2
    np.testing.assert_array_equal(cut_paths, paths)
    for found, expected in zip(cut_values, values, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9)


def test_an_impossible_record_in_chunks(device, monkeypatch):
    monkeypatch.setattr(chunks, "_LEAST_WARM_UP", 16)
    model = SemiHMM([1, 0], [[0, 1], [1, 0]], [[1, 0, 0], [0.5, 0.5, 0]], [Geometric(3)] * 2, 3)
    with warnings.catch_warnings(action="ignore", category=GpukernWarning):
        for record in [0, 1] * 100 + [2] + [0, 1] * 200, [0, 1] * 300 + [2], [1] + [0, 1] * 300:
            assert model.viterbi([record], device=device).log_probs[0] == -np.inf
            assert model.log_likelihood([record], device=device)[0] == -np.inf


def test_a_record_that_cannot_be_cut_or_held_is_refused(monkeypatch):
    one_way = SemiHMM([1, 0, 0], [[0, 1, 0], [0, 0, 1], [0, 1, 0]], np.full((3, 2), 0.5), [Geometric(5)] * 3, 2)
    monkeypatch.setattr(CpuDevice, "free_memory", lambda _: 1 << 26)
    with pytest.raises(LimitError, match="3,000,000 positions, which this model cannot split"):
        one_way.viterbi([np.zeros(3_000_000, np.uint8)], device="cpu")
