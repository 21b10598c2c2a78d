"""What a job costs on each device: for `auto` to choose by, and to refuse a record that a GPU cannot hold.

The GPU's figures come from counts of instructions, not from timings.
"""

import math
from typing import NamedTuple

import numpy as np

from gpukern.devices import Device, DeviceLike, choose_device
from gpukern.errors import LimitError
from gpukern.report import logger, size_text

_INSTRUCTIONS_PER_SECOND = 4e9  # Of whole warps, on one multiprocessor.
_WAIT_SECONDS = 4e-9  # For an instruction that needs the result of the one before.
_QUICK_FLOAT64 = (8, 0), (9, 0), (10, 0)  # The compute capabilities of the A100, H100 and B200.
_SLOW_FLOAT64 = 8  # How many times as long it all takes on another GPU.
_HOST_SECONDS_PER_BYTE = 2e-10  # To stage it for copying, and to cut the records into chunks.
_USABLE_MEMORY = 0.75  # The rest is for scratch.


class Cost(NamedTuple):
    """What a forward pass costs for each symbol."""

    cpu_seconds: float  # On one thread.
    instructions: float  # What a warp runs, one after another.
    warps: float  # How many warps run them. It is below 1 if a warp works on several chunks.
    chunk: float  # A record longer than this is cut into chunks, which run side by side.
    device_bytes: int  # Of the GPU's memory.
    shared_bytes: int = 0  # Of a block's shared memory, whatever the number of symbols.

    def choose_device(
        self, device: DeviceLike, threads: int | None, lengths: np.ndarray, passes: float, result_bytes: int = 0,
        host_seconds: float = 0.0,
    ) -> Device:  # fmt: skip
        """The device for `passes` forward passes over records of these lengths. A GPU that is too small is refused.

        The result has `result_bytes` for each symbol. The job spends `host_seconds` on the host whatever the device.
        """

        def gpu_seconds(gpu: Device) -> float:
            if self.shared_bytes > gpu.shared_bytes or self._lack_of_room(gpu, lengths):
                return math.inf
            return host_seconds + self._gpu_seconds(gpu, lengths, passes, result_bytes)

        chosen = choose_device(device, threads, host_seconds + passes * lengths.sum() * self.cpu_seconds, gpu_seconds)
        if passes and chosen.kind == "cuda" and (lack := self._lack_of_room(chosen, lengths)):
            raise LimitError(lack)
        logger.debug("running on %r", chosen)
        return chosen

    def _gpu_seconds(self, gpu: Device, lengths: np.ndarray, passes: float, result_bytes: int) -> float:
        symbols = int(lengths.sum())
        slowness = 1 if getattr(gpu, "capability", None) in _QUICK_FLOAT64 else _SLOW_FLOAT64
        busy = slowness * symbols * self.warps / (gpu.workers * _INSTRUCTIONS_PER_SECOND)
        waiting = min(lengths.max(initial=0), self.chunk) * _WAIT_SECONDS
        copying = symbols * (self.device_bytes + result_bytes) * _HOST_SECONDS_PER_BYTE
        # An instruction takes as long as all the warps need for it, or as the longest chunk's steps take in turn.
        return passes * self.instructions * max(busy, waiting) + copying

    def _lack_of_room(self, gpu: Device, lengths: np.ndarray) -> str:
        """Why the GPU cannot hold the longest record; empty if it can."""
        longest = int(lengths.max(initial=0))
        if (needed := longest * self.device_bytes / _USABLE_MEMORY) <= (free := gpu.free_memory()):
            return ""
        return (
            f"a record of {longest:,} symbols needs {size_text(needed)} on {gpu.name}, and {size_text(free)} is free. "
            "Use the CPU, or give shorter records"
        )
