"""The seam between the algorithms and the hardware: arrays, transfers and operations."""

from gpukern.devices.choice import DeviceLike, choose_device, choose_devices
from gpukern.devices.compiling import inline, jit
from gpukern.devices.cpu import CpuDevice
from gpukern.devices.device import Array, Device, Launch, Operation, ceil_div, every

__all__ = [
    "Array",
    "CpuDevice",
    "Device",
    "DeviceLike",
    "Launch",
    "Operation",
    "ceil_div",
    "choose_device",
    "choose_devices",
    "every",
    "inline",
    "jit",
]
