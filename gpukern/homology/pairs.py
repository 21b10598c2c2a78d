"""The pairs of a profile and a protein that are still in the running."""

from typing import NamedTuple

import numpy as np

from gpukern.devices import Array, Device

FLANK_LOOPS = -3.0  # In nats: what HMMER's first two filters charge for all the letters outside alignments.


def move_probability(lengths: np.ndarray) -> np.ndarray:
    """Of leaving a flank, which is the part of a protein before, between or after alignments."""
    return 3 / (lengths + 3)


class Pairs(NamedTuple):
    """For each, the profile's number and the protein's span of `codes`. In CUDA it is in search.cuh."""

    codes: Array  # On the device already.
    profiles: Array
    starts: Array
    ends: Array

    @property
    def moves(self) -> np.ndarray:
        return move_probability(self.ends - self.starts)

    def only(self, chosen: np.ndarray) -> "Pairs":
        return Pairs(self.codes, *(array[chosen] for array in self[1:]))

    def on(self, device: Device) -> "Pairs":
        return Pairs(self.codes, *map(device.upload, self[1:]))
