from pathlib import Path

import numpy as np
import pytest

import gpukern as gk
from gpukern.devices import CpuDevice
from gpukern.sequences import as_sequences
from scripts.benchmarks import int8_peer, string_peers, strings
from scripts.benchmarks.harness import Row, random_sequences, rows_may_fail
from tests.emulator import emulated_gpu
from tests.strings.definition import by_distance, random_strings

PLAIN = [*random_strings(0, 17, 8, 20), "AC", "ACGTNACGTACGTAC"]
REPEATS = ["A" * 140, "CA" * 135 + "N" + "A" * 10]  # With counts above 127.
KERNELS = [gk.Spectrum(3), gk.Mismatch(3, 1), gk.Mismatch(4, 2), gk.Gapped(4, 2)]


def defined(x, y, kernel):
    return by_distance(x, y, kernel.window, list(map(int, kernel.distance_weights(gk.sequences.DNA))), "ACGT")


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("sides", [[PLAIN + REPEATS], [REPEATS[:1] + PLAIN[:3], PLAIN[2:6] + REPEATS]], ids=len)
def test_the_int8_peer_is_exact(gpu, monkeypatch, kernel, sides):
    monkeypatch.setattr(int8_peer, "_TRIANGLE_FEATURES", 96)
    monkeypatch.setattr(gpu, "free_memory", lambda: 2 * 32 * 112)  # Room for 112 features at once.
    with gpu.active():
        found = int8_peer.int8_matrix(gpu, [as_sequences(side, "dna") for side in sides], kernel)
    assert found.get().tolist() == defined(sides[0], sides[-1], kernel)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_the_sum_over_masks_is_exact(kernel):
    work, _ = string_peers.sum_over_masks(string_peers.Task(as_sequences(PLAIN, "dna"), None, kernel, CpuDevice()))
    assert work().tolist() == defined(PLAIN, PLAIN, kernel)


@pytest.fixture
def task(emulated_cuda, monkeypatch):
    monkeypatch.setattr(strings, "_BUDGET", 1e-9)
    return string_peers.Task(random_sequences(6, 20), None, gk.Spectrum(3), emulated_gpu())


def rows(task, *peers):
    return list(rows_may_fail("job", task.device, strings.compare, "job", task, 1, peers))


def test_a_failing_peer_loses_only_its_row(task, monkeypatch, capsys):
    monkeypatch.setitem(string_peers.PEERS, "broken", lambda task: (lambda: 1 / 0, None))
    (row,) = rows(task, "broken", "int8 cuBLAS")
    assert (row.peer, row.failed) == ("int8 cuBLAS", False)
    assert "SKIPPED broken: ZeroDivisionError" in capsys.readouterr().err


def test_a_result_that_differs_fails_its_row(task, monkeypatch):
    def off_by_one(task):
        work, _ = string_peers.int8_features(task)
        return work, lambda matrix: matrix + task.xp.eye(len(matrix), dtype=np.int32)

    monkeypatch.setitem(string_peers.PEERS, "other", off_by_one)
    (row,) = rows(task, "other")
    assert row.failed and "other differs" in row.note
    assert "target 1 s" in strings.target_row("job", task, 1).note


def test_a_broken_device_ends_the_rows(task, monkeypatch):
    def illegal_access():
        raise RuntimeError("cudaErrorIllegalAddress")

    assert [row.failed for row in rows_may_fail("job", task.device, illegal_access)] == [True]
    assert [row.failed for row in rows_may_fail("job", task.device, __import__, "no_such_package")] == [False]
    monkeypatch.setattr(task.device, "synchronize", illegal_access)
    with pytest.raises(RuntimeError, match="IllegalAddress"):
        list(rows_may_fail("job", task.device, illegal_access))


def test_beside_another_checkout():
    task = string_peers.Task(random_sequences(6, 20), random_sequences(4, 20), gk.Mismatch(3, 1), CpuDevice(1))
    row = strings.checkout_row("job", task, str(Path(gk.__file__).parents[1]))
    assert isinstance(row, Row) and row.peer_seconds > 0 and row.note
