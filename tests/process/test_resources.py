"""Limits on memory, cores and threads."""

import os
import resource
import sys
import threading

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.devices import CpuDevice
from gpukern.process import resources, threads
from tests.strings.definition import random_strings

MB = 10**6


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Lays out the files of a machine with 64 cores."""

    def forget():
        for function in resources._control_groups, resources._cpu_quota, resources._free_memory:
            function.cache_clear()

    def lay_out(groups, files):
        for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        forget()

    monkeypatch.setattr(resources, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    yield lay_out
    forget()


def test_version_2_with_the_limits_on_a_group_above(system):
    system(
        "0::/job/step",
        {
            "job/memory.max": 100 * MB,
            "job/memory.stat": f"anon {30 * MB}\nfile {60 * MB}",
            "job/cpu.max": "250000 100000",
            "job/step/memory.max": "max",
            "job/step/cpu.max": "max 100000",
        },
    )
    assert (CpuDevice().free_memory(), CpuDevice().workers) == (70 * MB, 3)


@pytest.mark.parametrize("folder", ["docker/1/", ""])  # A container sees its own group as the root.
def test_version_1(system, folder):
    system(
        "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n3:cpuset:/\n0::/",
        {
            f"memory/{folder}memory.limit_in_bytes": 100 * MB,
            f"memory/{folder}memory.stat": f"cache {60 * MB}\nrss 1\ntotal_rss {30 * MB}",
            f"cpu/{folder}cpu.cfs_quota_us": 100000,
            f"cpu/{folder}cpu.cfs_period_us": 100000,
        },
    )
    assert (CpuDevice().free_memory(), CpuDevice().workers, resources.total_memory()) == (70 * MB, 1, 100 * MB)
    with pytest.raises(gk.LimitError, match=r"70\.0MB of memory is free"):
        gk.kernel_matrix(["ACGT"] * 4000, kernel=gk.Spectrum(3))


def test_version_1_without_a_quota(system):
    system("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000})
    assert CpuDevice().workers == 64


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_ulimit_v(system, monkeypatch):
    system("0::/", {})
    limits = {resource.RLIMIT_AS: 2 << 30}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (limits.get(kind, resource.RLIM_INFINITY),) * 2)
    assert CpuDevice().workers == CpuDevice(64).workers == 16
    limits[resource.RLIMIT_AS] = psutil.Process().memory_info().vms + 100 * MB
    assert 0 < CpuDevice().free_memory() < 100 * MB


@pytest.mark.parametrize("name", ["K.npy", "K.txt"])
def test_a_job_gets_done_when_no_thread_can_start(tmp_path, monkeypatch, name):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    x = random_strings(0, 400, 10, 30)
    expected = gk.kernel_matrix(x, kernel=gk.Spectrum(3))
    monkeypatch.setattr(threads, "_idle", [])
    monkeypatch.setattr(threading.Thread, "start", refuse)
    gk.kernel_matrix(x, kernel=gk.Spectrum(3), out=tmp_path / name, threads=4)
    assert np.array_equal((np.load if name == "K.npy" else np.loadtxt)(tmp_path / name), expected)


@given(st.integers(0, 5000), st.integers(1, 5))
def test_nested_splits_cover_each_item_once(items, workers):
    host, counts = CpuDevice(workers), np.zeros((3, items), int)

    def count(first, last, row):
        row[first:last] += 1

    host.each(lambda row: host.split(count, items, row), counts)
    assert (counts == 1).all()
