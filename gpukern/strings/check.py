"""Checking that a device gives known answers."""

from collections.abc import Iterator
from typing import NamedTuple

from gpukern.devices import Device, choose_device, count_gpus
from gpukern.errors import DeviceError
from gpukern.report import size_text
from gpukern.strings.kernels import Mismatch
from gpukern.strings.matrix import kernel_matrix
from gpukern.strings.methods import METHODS

# Over C and G, with k = 3 and m = 1, these have the counts 2 1 1 2 0 1 1 0 and 2 1 1 0 2 1 1 0.
_SEQUENCES, _ANSWER = ["CCGC", "GCCC"], [[12, 8], [8, 12]]


class DeviceReport(NamedTuple):
    name: str  # As `device=` takes it.
    state: str  # "ok", "not available" or "failed".
    message: str  # What the device is, or how to mend it.


def check_devices() -> Iterator[DeviceReport]:
    """Try the CPU and each GPU on a matrix whose values are known."""
    try:
        gpus = [f"cuda:{index}" for index in range(count_gpus())]
    except DeviceError:
        gpus = ["cuda"]  # Choosing it gives the reason.
    for name in "cpu", *gpus:
        try:
            device = choose_device(name)
        except DeviceError as error:
            yield DeviceReport(name, "not available", f"not available: {error}")
            continue
        if fault := _fault(device):
            yield DeviceReport(name, "failed", f"{device.description}, FAILED: {fault}")
        else:
            yield DeviceReport(name, "ok", f"{device.description}, {size_text(device.free_memory())} free: ok")


def _fault(device: Device) -> str | None:
    """What is wrong, unless every method gives the right matrix on `device`."""
    advice = "check that the driver is as new as the cuda12 or cuda13 extra that is installed"
    for method in METHODS:
        try:
            found = kernel_matrix(_SEQUENCES, None, Mismatch(3, 1), "CG", device=device, method=method).tolist()
        except Exception as error:  # CUDA's libraries each raise their own class.
            return f"the {method} method does not run ({error}); {advice}"
        if found != _ANSWER:
            return f"the {method} method gives {found}, not {_ANSWER}; do not use this device"
    return None
