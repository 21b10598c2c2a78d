"""Any model as states that emit segments, in natural logarithms. In a plain model each segment lasts one symbol.

The nodes are the states, and then the start, which emits nothing. `hmm_segments.cuh` has the same structs.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpukern.checks import check_room
from gpukern.devices import Array, Device
from gpukern.hmm.data import Data
from gpukern.hmm.parameters import Parameters
from gpukern.hmm.probabilities import log
from gpukern.sequences import grouped, offsets_of

_BYTES_AT_ONCE = {"cpu": 1 << 26, "cuda": 1 << 30}


class Edges(NamedTuple):
    """Those into, or out of, each node. Node i has those from `offsets[i]` to `offsets[i + 1]`, likeliest first."""

    offsets: Array
    others: Array  # The node at each one's other end.
    weights: Array


class Durations(NamedTuple):
    """State s has the entries from `offsets[s]` to `offsets[s + 1]`, for the durations 1, 2, ...; none if it is silent.

    Each duration past a state's last entry adds `stay[s]` to that entry once more.
    """

    offsets: Array
    probability: Array  # Of lasting exactly so long.
    survival: Array  # Of lasting at least so long.
    stay: Array


def edges_of(model: Parameters, device: Device, inward: bool) -> Edges:
    moves = np.vstack([model.transitions, model.start])
    sources, targets = np.nonzero(moves)
    nodes, others = (targets, sources) if inward else (sources, targets)
    weights = log(moves[sources, targets])
    ranking = np.lexsort((-weights, nodes))
    offsets = offsets_of(np.bincount(nodes, minlength=len(moves)))
    return Edges._make(map(device.upload, (offsets, others[ranking], weights[ranking])))


def durations_of(model: Parameters, device: Device) -> Durations:
    probabilities, survivals, stays = [], [], []
    for state, (bins, stay) in enumerate(model._segment_lengths()):  # The last bin is the whole geometric tail.
        kept = slice(0 if state in model.silent else None)
        probabilities.append(np.append(bins[:-1], bins[-1] * (1 - stay))[kept])
        survivals.append(bins[::-1].cumsum()[::-1][kept])
        stays.append(stay)
    logs = log(np.concatenate(probabilities)), log(np.concatenate(survivals)), log(stays)
    return Durations._make(map(device.upload, (offsets_of(map(len, survivals)), *logs)))


def parts_with_tables(data: Data, columns: int) -> Iterator[tuple[slice, slice, Data]]:
    """Runs of records, with their positions, for which the device can hold so many float64 a position."""
    device, offsets = data.device, data.batch.offsets
    what = f"the tables for a record of {data.batch.lengths.max(initial=0):,} positions"
    check_room(device, 12 * columns * int(data.batch.lengths.max(initial=0)), what, "give shorter records")
    for records in grouped(offsets, min(_BYTES_AT_ONCE[device.kind], device.free_memory() // 4) // (8 * columns)):
        part = replace(data.spans(offsets[records], data.batch.lengths[records]), keeps_results=True)
        yield records, slice(offsets[records.start], offsets[records.stop]), part
