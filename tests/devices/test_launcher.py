"""The launcher's checks, and the emulator's own, on a small CUDA kernel that reverses and sums rows."""

import shutil

import numpy as np
import pytest

from gpukern.devices import Launch, Operation, cuda_source, every, jit
from tests.emulator import emulated_gpu
from tests.emulator.kernels import KernelFault

SOURCE = """
#include "common.cuh"
extern "C" __global__ void __launch_bounds__(WIDTH) NAME(
    i64 items, Array<const Value, 2> rows,  // comment, with (punctuation)
    i32 extra, Array<Value, 2> out, Array<i32> sums) {
    Value* row = dynamic_shared<Value>();
    row[threadIdx.x] = rows(blockIdx.x, threadIdx.x);
    __syncthreads();
    out(blockIdx.x, threadIdx.x) = row[WIDTH - 1 - threadIdx.x] + extra;
    const i32 sum = warp_sum(i32(row[threadIdx.x]));
    if (lane_id() == 0) atomicAdd(&sums[blockIdx.x], sum);
}
"""
ROWS = np.arange(3 * 64, dtype=np.int32).reshape(3, 64)


@jit
def reverse_rows(first, last, rows, extra, out, sums):
    for i in range(first, last):
        for j in range(64):
            out[i, j] = rows[i, 63 - j] + extra
            sums[i] += rows[i, j]


@pytest.fixture
def operation(tmp_path, monkeypatch):
    shutil.copy(cuda_source.FOLDER / "common.cuh", tmp_path)
    monkeypatch.setattr(cuda_source, "FOLDER", tmp_path)

    def make(old="", new=""):
        (tmp_path / "reverse_rows.cu").write_text(SOURCE.replace("NAME", "reverse_rows").replace(old, new))
        variants = every(width=[64], Value=[np.int32])
        return Operation("reverse_rows", reverse_rows, lambda c: Launch(c.items, c.width, 4 * c.width), variants)

    return make


def run(device, operation, rows=ROWS):
    with device.active():
        wide, sums = device.xp.zeros((3, 100), rows.dtype), device.xp.zeros(3, np.int32)
        device.run(operation, 3, device.upload(rows), 5, wide[:, 10:74], sums, width=64)
        return device.start_download(wide[:, 10:74])(), device.download(sums)


def test_an_operation_writes_into_a_view(device, operation):
    out, sums = run(device, operation())
    np.testing.assert_array_equal(out, ROWS[:, ::-1] + 5)
    np.testing.assert_array_equal(sums, ROWS.sum(axis=1))


def test_wrong_arguments_are_refused(operation, emulated_cuda):
    gpu, op = emulated_gpu(), operation()
    rows, sums = gpu.upload(ROWS), gpu.xp.zeros(3, np.int32)
    for arguments, message in [
        ((rows, 5, rows), "takes 4 arguments"),
        ((ROWS, 5, rows, sums), "rows is not an array on cuda:0"),
        ((emulated_gpu(1).upload(ROWS), 5, rows, sums), "rows is not an array on cuda:0"),
        ((rows, 5, rows.astype(np.int64), sums), "out must be 2-D int32"),
        ((rows, 5, rows, rows), "sums must be 1-D int32"),
        ((rows[:, ::2], 5, rows, sums), "contiguous"),
        ((rows, 0.5, rows, sums), "integer"),
        ((rows.astype(float), 5, rows.astype(float), sums), "does not declare the variant"),
    ]:
        with pytest.raises(TypeError, match=message):
            gpu.run(op, 3, *arguments, width=64)


def test_the_emulator_shows_a_missing_barrier(operation, emulated_cuda):
    out, _ = run(emulated_gpu(), operation("__syncthreads();", ""))
    assert (out != ROWS[:, ::-1] + 5).any()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rows(blockIdx.x,", "rows(blockIdx.x + 1,", "out of bounds"),
        ("row[threadIdx.x] =", "row[threadIdx.x + 1] =", "past the end of dynamic shared"),
        ("const i32 sum", "if (lane_id() == 3) return; const i32 sum", "deadlock"),
    ],
)
def test_the_emulator_stops_a_faulty_kernel(operation, emulated_cuda, old, new, message):
    with pytest.raises(KernelFault, match=message):
        run(emulated_gpu(), operation(old, new))
    assert run(emulated_gpu(), operation())[1][0] == ROWS[0].sum()
