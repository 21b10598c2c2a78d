"""What `auto` chooses, and what a GPU refuses."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.devices import choice
from gpukern.genomics.genes import finder
from tests.emulator import emulated_gpu
from tests.emulator.arrays import memory
from tests.hmm.reference import random_model

JOBS = {
    "log_likelihood": lambda model, x, **where: model.log_likelihood(x, **where),
    "viterbi": lambda model, x, **where: model.viterbi(x, **where),
    "posterior": lambda model, x, **where: model.posterior(x, 0, **where),
    "fit": lambda model, x, **where: model.fit(x, **where),
    "a file": lambda model, x, **where: gk.hmm.write_posteriors(None, model, x, **where),
}


@pytest.fixture
def small_gpu(emulated_cuda, monkeypatch):
    monkeypatch.setattr(memory, "capacity", memory.used[0] + 1_000_000)
    return emulated_gpu()


@pytest.fixture
def h100(emulated_cuda, monkeypatch):
    gpu = emulated_gpu()
    gpu.workers, gpu.capability, gpu.shared_bytes, gpu.free_memory = 132, (9, 0), 227 << 10, lambda: 80 << 30
    monkeypatch.setattr(choice, "open_gpu", lambda *_: gpu)
    monkeypatch.setattr(choice, "_GPU_START_SECONDS", 0)
    return gpu


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("name", ["cpg", "semi-cpg"])
def test_a_record_larger_than_the_gpu_is_refused_before_any_work(small_gpu, monkeypatch, name, job):
    monkeypatch.setattr(small_gpu, "upload", lambda _: pytest.fail("the work began"))
    with pytest.raises(gk.LimitError, match=r"symbols needs .* on cuda:0, and .* is free. Use the CPU"):
        JOBS[job](gk.load_model(name), ["ACGT", "ACGT" * 300_000], device=small_gpu)


def chosen_for(model, lengths, threads=16, passes=4):
    return model.cost().choose_device("auto", threads, np.array(lengths), passes).kind


def test_auto_weighs_both_devices(h100):
    dense, profile_like = random_model(0, 64), random_model(0, 40, silent=20, end=True)
    assert chosen_for(dense, [500] * 200_000) == chosen_for(profile_like, [300] * 200_000) == "cuda"
    assert chosen_for(profile_like, [10**7]) == "cpu"  # One warp would do it all.
    assert chosen_for(gk.load_model("casino"), [10**9], passes=1) == "cpu"  # Copying takes longer than the job.
    assert chosen_for(gk.load_model("cpg"), [10**9], passes=80) == "cuda"
    assert chosen_for(dense, [10**11]) == "cpu"  # It does not fit.


def test_the_finders_leave_a_gpu_alone_beside_many_cores(h100):
    assert finder.gene_device("auto", 16, 10**7, must_train=True).kind == "cpu"
    assert finder.gene_device("auto", 1, 10**7, must_train=True).kind == "cuda"
    assert finder.gene_device("auto", 64, 10**9, must_train=False).kind == "cpu"  # Feeding the GPU takes longer.
    assert finder.gene_device("auto", 4, 10**9, must_train=False).kind == "cuda"
    assert gk.find_cpg_islands(["ACGT" * 500_000], threads=16).device.startswith("cpu")
