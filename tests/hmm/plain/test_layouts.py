"""Each of CUDA's layouts gives the CPU's results, and a tape does what its edges do."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gpukern as gk
from gpukern.hmm.plain import layouts, semirings, tape
from gpukern.hmm.plain.arguments import Edges, one_way
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.plain.layouts import Layout
from gpukern.hmm.plain.semirings import MAX, SCALED
from tests.hmm.plain.test_long_records import all_results, assert_same, cut_short
from tests.hmm.reference import random_batch, random_model

pytestmark = pytest.mark.filterwarnings("ignore:the model cannot emit")

SHARED = [Layout(32), Layout(8), Layout(1), Layout(2, tape=1), Layout(1, tape=1)]


def chained(seed, emitting, silent, chains=1, hubs=0, noise=0.0):
    """A ring of emitting states, and chains of silent ones that it enters and leaves everywhere."""
    rng, states = np.random.default_rng(seed), emitting + silent
    moves, quiet = (rng.random((states, states)) < noise) * 1.0, np.arange(emitting, states)
    moves[np.arange(states), (np.arange(states) + 1) % emitting] = 1
    moves[quiet % emitting, quiet] = moves[quiet[:-chains], quiet[chains:]] = 1
    hub = rng.permutation(states)[:hubs]
    moves[hub] = moves[:, hub] = 1
    moves[emitting:, emitting:] = np.triu(moves[emitting:, emitting:], 1)
    moves *= rng.random(moves.shape) + 0.1
    emissions = rng.dirichlet(np.ones(3), states) * (rng.random((states, 3)) < [1, 1, 0.7])
    normalised = (rows / rows.sum(axis=1, keepdims=True) for rows in (moves, emissions))
    return gk.HMM(np.eye(states)[0], *normalised, silent=quiet.tolist())


@pytest.mark.parametrize("layout", SHARED, ids=str)
def test_any_layout_runs_any_model(gpu, layout, monkeypatch):
    model = chained(0, 19, 18, hubs=1)
    batch = random_batch(1, model, [41, 0, 3, 34, 1])
    expected = all_results(model, batch, "cpu")
    monkeypatch.setattr(layouts, "layout_for", lambda *_: layout)
    cut_short(monkeypatch)
    assert_same(all_results(model, batch, gpu), expected)


@pytest.mark.parametrize("layout", [Layout(32), Layout(8), Layout(2, tape=1)], ids=str)
def test_underflow_is_told_from_a_true_zero(gpu, layout, monkeypatch, caplog):
    """The first state sinks by 40 bits a symbol, and alone emits the last. The others are reached late, or never."""
    moves = 0.5 * (np.eye(12) + np.eye(12, k=1))
    moves[10:] = np.eye(12)[10:]
    model = gk.HMM(np.eye(12)[0], moves, [[0.5, 1e-12, 0.5 - 1e-12]] + [[0.5, 0.5, 0]] * 11)
    monkeypatch.setattr(layouts, "layout_for", lambda *_: layout)
    for sinking, in_logs in (2, False), (30, True):
        record = [np.array([0] * 20 + [1] * sinking + [2])]
        expected = (21 + sinking + 20) * np.log(0.5) + sinking * np.log(1e-12)
        caplog.clear()
        with caplog.at_level("DEBUG", "gpukern"):
            assert_allclose(model.log_likelihood(record, device=gpu), expected, rtol=1e-12)
        assert ("log space" in caplog.text) == in_logs


@pytest.mark.parametrize(("states", "silent"), [(2, 1), (4, 1), (7, 0), (8, 2), (9, 0), (17, 1), (33, 0), (65, 1)])
def test_states_around_each_step(gpu, states, silent):
    model = random_model(states, states, silent=silent, end=bool(silent))
    batch = random_batch(2, model, [9, 2] if states > 9 else range(35))
    assert_same(all_results(model, batch, gpu), all_results(model, batch, "cpu"))


@given(st.integers(0, 10**6), st.integers(1, 60), st.integers(0, 300), st.integers(1, 3), st.integers(0, 2))
def test_a_tape_equals_its_edges(seed, emitting, silent, chains, hubs):
    graph = chained(seed, emitting, silent, chains, hubs, noise=seed % 3 * 0.01)._graph
    semiring, direction = (SCALED, MAX)[seed % 2], (1, -1)[seed // 2 % 2]
    firsts, degrees, sources, probabilities, _ = graph.edge_lists
    weights = semirings.from_probabilities(semiring, probabilities)
    edges = one_way(Edges(firsts, degrees, sources, weights, emitting), direction)
    made, nodes = tape.tape_of(edges, semiring), graph.nodes
    assert made.cells <= tape.most_cells(nodes)

    def total(values, weights):
        return (
            (values * weights).sum(axis=-1) if semiring == SCALED else (values + weights).max(axis=-1, initial=-np.inf)
        )

    expected, cells = np.empty(nodes + emitting), np.full(made.cells, np.nan)
    expected[:emitting] = cells[:emitting] = semirings.from_logs(
        semiring, -np.random.default_rng(seed).random(emitting)
    )
    for node in *range(emitting, nodes), *range(emitting):
        own = slice(edges.firsts[node], edges.firsts[node] + edges.degrees[node])
        expected[node + nodes * (node < emitting)] = total(expected[sources[own]], weights[own])
    cells[nodes + emitting] = semirings.from_probabilities(semiring, np.zeros(1))[0]
    for weights, places in zip(made.weights.reshape(-1, 32, 3), made.places.reshape(-1, 32, 4), strict=True):
        read, written = places[:, :3], places[:, 3]
        assert len(set(written)) == 32
        assert not (np.isin(read, written) & (read != written[:, None])).any()  # No lane reads what another writes.
        cells[written] = total(cells[read], weights)
    assert_allclose(cells[: len(expected)], expected, rtol=1e-12 * (semiring == SCALED))


def test_one_more_state_never_triples_the_estimate():
    def instructions(states, silent):
        moves = np.ones((states, states))
        moves[:silent, :silent] = 0
        graph = Graph(np.ones(states), moves, None, list(range(silent)))
        layout = layouts.layout_for(graph)
        return layout.instructions(graph) / layout.chunks

    for states in *range(1, 70), 128, 512:
        assert max(instructions(states + 1, 0), instructions(states + 1, 1)) < 3 * instructions(states, 0)
