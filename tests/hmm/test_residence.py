"""Batches that stay on a GPU, arrays that are there already, and semi-Markov batches that do not fit."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpukern as gk
from gpukern.devices import cuda_transfers
from gpukern.hmm import Geometric, NegativeBinomial
from gpukern.hmm.emissions import Gaussian, Poisson
from gpukern.sequences import residence
from tests.emulator import emulated_gpu
from tests.emulator.arrays import memory
from tests.hmm.reference import random_model

CHAIN = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
MODELS = {
    "symbols": gk.load_model("casino"),
    "order 1": random_model(0, 2, order=1),
    "gaussian": gk.HMM(*CHAIN, Gaussian([[0, 1], [3, 2]], [[1, 1], [2, 1]])),
    "poisson": gk.HMM(*CHAIN, Poisson([[2], [9]])),
    "semi-markov": gk.load_model("semi-casino"),
    "semi-markov gaussian": gk.SemiHMM(
        [0.5, 0.5], 1 - np.eye(2), Gaussian([[0], [3]], [[1], [2]]), [Geometric(9), NegativeBinomial(5, 4)]
    ),
}


@pytest.fixture
def named_gpu(gpu, monkeypatch):
    """The GPU, which its arrays also lead to."""
    monkeypatch.setattr(residence, "choose_device", lambda name, real=residence.choose_device: (
        gpu if name == gpu.name else real(name)
    ))  # fmt: skip
    return gpu


class Foreign:
    """An array of some other library, which offers only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def results(model, x, **where):
    decoding = model.viterbi(x, **where)
    return [
        model.log_likelihood(x, **where),
        model.log_odds(x, model, **where),
        decoding.paths.values,
        decoding.log_probs,
        model.path_log_probability(x, decoding.paths, **where),
        model.posterior_decode(x, **where).paths.values,
        model.posterior(x, 1, **where).values,
        model.forward(x, **where).values,
        model.viterbi_table(x, **where).values,
        model.sample_paths(x, 2, **where)[1],
    ]


def as_array(batch):
    values = batch.values if isinstance(batch, gk.Tracks) else batch.codes
    return values.reshape(len(batch), -1, *values.shape[1:])


@pytest.mark.parametrize("name", MODELS)
def test_a_batch_is_uploaded_once_for_all_calls_and_models(gpu, monkeypatch, name):
    model, sizes = MODELS[name], []
    batch, other = model.sample(3, 3000)[0], model.fit(model.sample(1, 200)[0], max_iter=1, tol=-np.inf)
    on_gpu = batch.to(gpu)
    assert_allclose(model.log_likelihood(on_gpu), model.log_likelihood(batch, device="cpu"))
    upload = cuda_transfers.upload
    monkeypatch.setattr(cuda_transfers, "upload", lambda xp, a, host: sizes.append(len(a)) or upload(xp, a, host))
    decoding = other.viterbi(on_gpu)
    assert_array_equal(decoding.paths.values, other.viterbi(batch, device="cpu").paths.values)
    assert decoding.device == other.fit(on_gpu, max_iter=1, tol=-np.inf).device == repr(gpu)
    assert 0 < max(sizes) < 3000


@pytest.mark.parametrize("name", MODELS)
def test_arrays_on_the_gpu_give_results_there(named_gpu, name):
    model = MODELS[name]
    values = as_array(model.sample(2, 60)[0])
    on_gpu = named_gpu.upload(values)
    for found, expected in zip(results(model, on_gpu), results(model, values, device="cpu"), strict=True):
        assert named_gpu.owns(found)
        assert_allclose(found.get(), expected, atol=1e-9)
    segments = model.viterbi([on_gpu[0], on_gpu[1, :9]]).segments()
    assert_array_equal(segments, model.viterbi([values[0], values[1, :9]], device="cpu").segments())
    assert_allclose(model.log_likelihood(on_gpu, device="cpu"), model.log_likelihood(values, device="cpu"))
    for method in "baum-welch", "viterbi":
        fitted = [model.fit(x, method=method, max_iter=1, tol=-np.inf) for x in (on_gpu, values)]
        assert_allclose(fitted[0].bic(on_gpu), fitted[1].bic(values))


def test_gaps_and_a_start_from_data_on_the_gpu(named_gpu):
    values = MODELS["gaussian"].sample(1, 200)[0].values.copy()
    values[50:80] = np.nan
    models = [gk.HMM.from_data(x, 2) for x in (named_gpu.upload(values), values)]
    assert_allclose(models[0].emissions.means, models[1].emissions.means)
    paths = models[0].viterbi(named_gpu.upload(values)).paths
    assert_array_equal(paths[0].get(), models[0].viterbi(values).paths[0])


@pytest.mark.parametrize("name", ["symbols", "gaussian"])
def test_dlpack(device, monkeypatch, name):
    model = MODELS[name]
    values = as_array(model.sample(2, 30)[0])
    if not hasattr(array := device.upload(values), "__dlpack__"):
        pytest.skip("the emulator's arrays do not speak DLPack")
    for records in Foreign(array), [Foreign(array[0]), Foreign(array[1])]:
        found = model.log_likelihood(records)
        assert device.owns(found)
        assert_allclose(device.download(found), model.log_likelihood(values))


def test_string_kernels_take_arrays_from_the_gpu(named_gpu):
    codes = np.random.default_rng(0).integers(0, 4, (3, 20))
    matrices = [gk.kernel_matrix(x, kernel=gk.Spectrum(2), alphabet="dna") for x in (named_gpu.upload(codes), codes)]
    assert_array_equal(*matrices)


def test_tracks_in_another_order_are_not_taken_from_the_gpus_copy(gpu):
    values = np.random.default_rng(0).normal(size=(50, 2))
    batch = gk.Tracks(values, np.array([0, 50]), titles=("a", "b")).to(gpu)
    for titles in ("a", "b"), ("b", "a"):
        model = MODELS["gaussian"]
        model = model.replace(emissions=model.emissions.titled_as(gk.Tracks(values, batch.offsets, titles=titles)))
        assert_allclose(model.log_likelihood(batch), model.log_likelihood(batch.to("cpu"), device="cpu"))


def test_a_pickled_batch_is_on_the_host(gpu):
    batch = pickle.loads(pickle.dumps(MODELS["symbols"].sample(2, 5)[0].to(gpu)))
    assert (batch.residence, batch.lengths.tolist()) == (None, [5, 5])


def test_a_semi_markov_batch_is_cut_to_fit_the_gpu(emulated_cuda, monkeypatch):
    model, gpu = MODELS["semi-markov"], emulated_gpu()
    batch, gpu.workers = model.sample(60, 1000)[0], 1
    monkeypatch.setattr(memory, "capacity", memory.used[0] + 700_000)  # The posteriors alone take 960,000 bytes.
    monkeypatch.setattr("gpukern.hmm.semi.chunks.SURELY_FITS", 0)
    assert_allclose(model.posterior(batch, device=gpu).values, model.posterior(batch, device="cpu").values, atol=1e-11)
    assert_array_equal(model.viterbi(batch, device=gpu).paths.values, model.viterbi(batch, device="cpu").paths.values)
    fitted = [model.fit(batch, max_iter=1, tol=-np.inf, device=device) for device in (gpu, "cpu")]
    assert_allclose(fitted[0].emissions, fitted[1].emissions)
