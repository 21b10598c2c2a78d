"""NamedTuples, absent arrays and constants, on an operation that weighs and shifts values."""

import shutil
from typing import Any, NamedTuple

import numpy as np
import pytest

from gpukern.devices import Launch, Operation, cuda_source, every, inline, jit
from tests.emulator import emulated_gpu

HEADER = """
struct Shift {
    u8 small;  // Padding follows it.
    f64 large;
    bool negated;
};
struct Inputs {
    static constexpr int UNUSED = 1;
    i16 row;
    Array<const Value, 2> values;
    __device__ f64 value(i64 i) const {
        if (weights) { return values(row, i) * weights[i]; }
        return values(row, i);
    }
    Array<const f64> weights, spare;
    Shift shift;
};
"""
SOURCE = """
#include "inputs.cuh"
extern "C" __global__ void weigh(i64 items, Inputs inputs, Array<const Extra> extra, Array<f64> out) {
    const i64 i = thread_id();
    if (i >= items) return;
    const f64 value = inputs.value(i) + inputs.shift.small + inputs.shift.large + (extra ? extra[i] : 0);
    out[i] = (inputs.shift.negated ? -value : value) * THIRD + (HIGH_BIT >> 63) + (LARGE >> 40);
}
"""
THIRD, HIGH_BIT, LARGE = 1 / 3, np.uint64(1 << 63), -1 << 40
VALUES, WEIGHTS = np.arange(10, dtype=np.int32).reshape(2, 5), np.linspace(0, 1, 5)


class Shift(NamedTuple):
    small: int
    large: float
    negated: bool


class Inputs(NamedTuple):
    row: int
    values: Any
    weights: Any
    spare: Any
    shift: Shift


@inline
def value_of(inputs, i):
    row, values, weights, _, _ = inputs
    return values[row, i] * (1 if weights is None else weights[i])


@jit
def weigh(first, last, inputs, extra, out):
    small, large, negated, spare = inputs.shift.small, inputs.shift.large, inputs.shift.negated, inputs.spare
    for i in range(first, last):
        value = value_of(inputs, i) + small + large
        if spare is not None:
            value += inputs.spare[i]
        if extra is not None:
            value += extra[i]
        out[i] = (-value if negated else value) * THIRD + (HIGH_BIT >> np.uint64(63)) + (LARGE >> 40)


@pytest.fixture
def operation(tmp_path, monkeypatch):
    shutil.copy(cuda_source.FOLDER / "common.cuh", tmp_path)
    (tmp_path / "inputs.cuh").write_text(HEADER)
    (tmp_path / "weigh.cu").write_text(SOURCE)
    monkeypatch.setattr(cuda_source, "FOLDER", tmp_path)
    variants = every(Value=[np.int32], Extra=[np.float32, np.float64])
    constants = {"THIRD": THIRD, "HIGH_BIT": HIGH_BIT, "LARGE": LARGE}
    return Operation("weigh", weigh, lambda c: Launch(1, c.inputs.values.shape[1]), variants, constants)


@pytest.mark.parametrize("present", [False, True])
def test_fields_absent_arrays_and_constants_reach_every_device(device, operation, present):
    with device.active():
        weights, out = device.upload(WEIGHTS) if present else None, device.xp.zeros(5)
        inputs = Inputs(1, device.upload(VALUES), weights, None, Shift(200, 0.5, True))
        device.run(operation, 5, inputs, weights, out)
        expected = VALUES[1] * WEIGHTS + WEIGHTS if present else VALUES[1]
        np.testing.assert_allclose(device.download(out), -(expected + 200.5) / 3, rtol=1e-14)


def test_wrong_fields_are_refused(operation, emulated_cuda):
    gpu = emulated_gpu()
    good = Inputs(1, gpu.upload(VALUES), None, None, Shift(1, 0.5, False))
    for inputs, message in [
        (tuple(good), "inputs must be a NamedTuple with the fields"),
        (good._replace(shift=good), "inputs.shift must be a NamedTuple with the fields"),
        (good._replace(weights=good.values), "inputs.weights must be 1-D float64"),
        (good._replace(values=VALUES), "inputs.values is not an array on cuda:0"),
        (good._replace(values=good.values.astype(float)), "does not declare the variant"),
        (good._replace(row=0.5), "integer"),
    ]:
        with pytest.raises(TypeError, match=message):
            gpu.run(operation, 5, inputs, None, gpu.xp.zeros(5))
