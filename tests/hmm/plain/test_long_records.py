"""Records that are cut into chunks, large models, and batches that are cut to fit the device."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpukern as gk
from gpukern.hmm.plain import boundaries
from gpukern.hmm.plain.runner import TUNING
from tests.emulator import emulated_gpu
from tests.emulator.arrays import memory
from tests.hmm.reference import random_batch, random_model, records, textbook

pytestmark = pytest.mark.filterwarnings("ignore:the model cannot emit")

EMISSIONS = [[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]]
MODELS = {
    "forgets": random_model(0, 5, order=1, end=True),
    "forgets slowly": gk.HMM([0.5, 0.5], [[1 - 1e-9, 1e-9], [1e-7, 1 - 1e-7]], EMISSIONS),
    "never forgets": gk.HMM([0.3, 0.7], np.eye(2), EMISSIONS),
    "alternates, all ties": gk.HMM([0.5, 0.5], [[0, 1], [1, 0]], [EMISSIONS[0]] * 2),
    "underflows": gk.HMM([1, 0], [[0.9, 0.1], [0, 1]], [[1 - 2e-12, 1e-12, 1e-12], [1e-9, 0.5, 0.5 - 1e-9]]),
    "dies": gk.HMM([0.5, 0.5], [[0.9, 0.1], [0, 1]], [[0.5, 0.5, 0], [0, 0.5, 0.5]]),
}


def cut_short(monkeypatch, way=None):
    """Chunks of 12 to 20 symbols. `way` makes the transfer matrices, or the chunks in turn, the cheaper."""
    for kind, tuning in TUNING.items():
        monkeypatch.setitem(TUNING, kind, tuning._replace(shortest=12, longest=20, uncut=30, launch_work=1))
    if way:
        costs, repair = SimpleNamespace(matrix_cost={"matrices": 0, "in turn": 10**6}[way], width=1), boundaries.repair
        monkeypatch.setattr(boundaries, "repair", lambda _, *rest: repair(costs, *rest))


def all_results(model, batch, device):
    decoding, counts = model.viterbi(batch, device=device), model.edge_counts(batch, device=device)
    return {
        "log_likelihood": model.log_likelihood(batch, device=device),
        "best": decoding.log_probs,
        "paths": decoding.paths.values,
        "forward": model.forward(batch, device=device).values,
        "backward": model.backward(batch, device=device).values,
        "posterior": model.posterior(batch, device=device).values,
        "transitions": model.expected_counts(batch, device=device).transitions,
        **{f"{name} of each record": rows for name, rows in vars(counts).items()},
    }


def assert_same(found, expected):
    for name, values in expected.items():
        assert_allclose(found[name], values, rtol=1e-11, atol=1e-10, err_msg=name)


def by_textbook(model, batch):
    each = [vars(textbook(model, codes)) for codes in records(batch)]
    joins = {"transitions": sum, "best": np.array, "log_likelihood": np.array}
    return {name: joins.get(name, np.vstack)([result[name] for result in each]) for name in each[0]}


@pytest.mark.parametrize("way", ["matrices", "in turn"])
@pytest.mark.parametrize("name", MODELS)
def test_cutting_changes_nothing(device, name, way, monkeypatch):
    model = MODELS[name]
    batch = random_batch(1, model, [250, 7, 61])
    batch.codes[:100] //= 2  # Underflow and death then come in the middle of the record.
    whole = all_results(model, batch, "cpu")
    cut_short(monkeypatch, way)
    found = all_results(model, batch, device)
    assert_same(found, by_textbook(model, batch))
    assert_same(found, whole)


def test_cutting_a_model_with_silent_states(device, monkeypatch):
    model = random_model(2, 7, silent=3, end=True, density=0.6)
    batch = random_batch(3, model, [70, 0, 35])
    whole = all_results(model, batch, "cpu")
    cut_short(monkeypatch)
    assert_same(all_results(model, batch, device), whole)


@pytest.mark.parametrize(("states", "density", "symbols"), [(37, 1, 4), (8, 1, 30), (140, 0.03, 9)])
def test_many_states(device, states, density, symbols):
    model = random_model(4, states, symbols, density=density)
    batch = random_batch(5, model, [40, 3])
    found = all_results(model, batch, device)
    assert_same(found, by_textbook(model, batch))
    assert_array_equal(found["paths"], model.viterbi(batch, device="cpu").paths.values)


def test_counts_of_more_records_than_lanes(device):
    model = random_model(11, 5)
    batch = random_batch(12, model, range(1, 28))
    found = model.expected_counts(batch, per_record=True, device=device).transitions
    assert_allclose(found, [textbook(model, codes).transitions for codes in records(batch)], atol=1e-12)


def test_more_silent_states_than_a_warp(emulated_cuda):
    model = random_model(6, 80, silent=70, end=True, density=0.1)
    batch = random_batch(7, model, [5, 2])
    assert_same(all_results(model, batch, emulated_gpu()), all_results(model, batch, "cpu"))


def test_a_batch_is_cut_to_fit_the_device(emulated_cuda, monkeypatch):
    model = MODELS["underflows"]
    batch = random_batch(8, model, [900, *[3, 60] * 1600])
    monkeypatch.setattr(memory, "capacity", memory.used[0] + 480_000)
    assert_same(all_results(model, batch, emulated_gpu()), all_results(model, batch, "cpu"))


def test_paths_do_not_depend_on_threads():
    model = gk.load_model("casino")
    batch, _ = model.sample(1, 300_000, seed=1)
    one, three = (model.viterbi(batch, threads=threads).paths[0] for threads in (1, 3))
    assert_array_equal(one, three)


def test_agreement_with_hmmlearn(device):
    hmm = pytest.importorskip("hmmlearn.hmm")
    model = random_model(9, 5, symbols=4)
    batch = random_batch(10, model, [5000, 300, 1], missing=0)
    peer = hmm.CategoricalHMM(5, n_features=4, n_iter=3, tol=0, init_params="", implementation="scaling")
    peer.startprob_, peer.transmat_, peer.emissionprob_ = model.start, model.transitions, model.emissions
    given = batch.codes[:, None].astype(int), batch.lengths
    assert_allclose(model.log_likelihood(batch, device=device).sum(), peer.score(*given), rtol=1e-12)
    assert_allclose(model.posterior(batch, device=device).values, peer.predict_proba(*given), atol=1e-11)
    assert_allclose(model.viterbi(batch, device=device).log_probs.sum(), peer.decode(*given)[0], rtol=1e-12)
    fitted, _ = model.fit(batch, pseudocount=0, max_iter=3, tol=-np.inf, device=device), peer.fit(*given)
    assert_allclose(fitted.history, list(peer.monitor_.history), rtol=1e-12)
    assert_allclose(fitted.transitions, peer.transmat_, rtol=1e-9)
    assert_allclose(fitted.emissions, peer.emissionprob_, rtol=1e-9)


@pytest.mark.parametrize(("symbols", "order"), [(3, 0), (20, 0), (40, 0), (4, 4)])
@pytest.mark.parametrize("states", [2, 3, 16, 17])
def test_each_traceback_on_the_cpu(states, symbols, order):
    model = random_model(states, states, symbols, order=order, end=True)
    batch = random_batch(1, model, [*range(1, 20), 33, 47])
    decoding = model.viterbi(batch, device="cpu")
    assert_allclose(decoding.log_probs, [textbook(model, codes).best for codes in records(batch)], rtol=1e-13)
    assert_allclose(model.path_log_probability(batch, decoding.paths), decoding.log_probs, rtol=1e-13)


def test_the_cpg_model_takes_few_launches_on_real_dna(data, emulated_cuda, monkeypatch):
    """This part has a gap, and many islands."""
    record = gk.read_sequences(data / "human/hg19_chr19_1-1500000.fa.gz")[0][:400_000]
    model, gpu, launches = gk.load_model("cpg"), emulated_gpu(), []
    run = gpu.run
    monkeypatch.setattr(gpu, "run", lambda *arguments, **keywords: launches.append(run(*arguments, **keywords)))
    assert_allclose(
        model.log_likelihood([record], device=gpu), model.log_likelihood([record], device="cpu"), rtol=1e-13
    )
    assert len(launches) <= 6
