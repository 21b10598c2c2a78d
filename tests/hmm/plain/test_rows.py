"""A row of emissions for each position gives what the table of the same emissions gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpukern.devices import choose_device
from gpukern.hmm.data import Data
from gpukern.hmm.plain import counts, forward, forward_backward, viterbi, windows
from tests.hmm.plain.test_long_records import MODELS, cut_short
from tests.hmm.reference import random_batch, random_model


class LookedUp:
    """Rows from a table. Their statistics are the table's counts."""

    def __init__(self, table, data, position_bytes):
        self.table, self.observations, self.device = table, data.host_observations, data.device
        self.data, self.states = data, table.states
        self.position_bytes, self.statistics_shape = position_bytes, table.logs.shape

    def fill(self, places, logs, out):
        out[:] = self.device.upload((self.table.logs if logs else self.table.probabilities)[self.observations[places]])

    def statistics(self, places, gamma):
        return self.device.upload(
            np.eye(len(self.table.logs))[self.observations[places]].T @ self.device.download(gamma)
        )


def results(graph, data):
    found, _ = counts.expected_counts(graph, data, per_record=False)
    trellises = [forward.log_trellis(graph, data, direction)[0] for direction in (1, -1)]
    posteriors = forward_backward.posteriors(graph, data)
    paths, best = viterbi.best_paths(graph, data)
    return *vars(found).values(), *trellises, *posteriors, paths[(best > -np.inf).repeat(data.batch.lengths)], best


@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("name", ["forgets slowly", "underflows", "dies", "silent"])
def test_rows_equal_their_table(device, name, fits, monkeypatch):
    model = MODELS.get(name) or random_model(2, 11, silent=3, end=True, density=0.6)
    batch = random_batch(1, model, [150, 0, 7, 20, 61])
    batch.codes[:60] //= 2
    data, on_cpu = Data(batch, 0, device), Data(batch, 0, choose_device("cpu"))
    graph = model._graph.with_emissions(model._emitted(on_cpu))
    expected = results(graph, on_cpu)
    cut_short(monkeypatch)
    monkeypatch.setattr(windows, "_LEAST_WINDOW_BYTES", 0)
    with device.active():
        found = results(graph.with_emissions(LookedUp(graph.emissions, data, 0 if fits else 1 << 23)), data)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-11, atol=1e-10)
