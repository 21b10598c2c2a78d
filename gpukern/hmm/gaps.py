"""Long runs of unknown letters, such as the gaps of an assembly.

Through one, the best path is merely the state that is cheapest to stay in. In the CpG model that is an island,
which also draws in the letters on both sides. So segments are decoded between gaps, and none lies in a gap.
"""

import numpy as np

from gpukern.devices import Device
from gpukern.hmm.base import Model
from gpukern.hmm.results import Segments, segments_of
from gpukern.hmm.sampling import reachable
from gpukern.sequences import Ragged, Sequences

LEAST_GAP = 10


def gaps_of(batch: Sequences) -> Segments:
    runs = segments_of(Ragged(batch.codes == batch.alphabet.size, batch.offsets))
    is_gap = runs.values & (runs.ends - runs.starts >= LEAST_GAP)
    return Segments(*(column[is_gap] for column in runs))


def _can_restart(model: Model) -> bool:
    """Whether the model has no end and each state leads to every other, so that the far past may be dropped."""
    moves, first = model.transitions > 0, np.arange(len(model.states)) == 0
    return model.end is None and bool((reachable(moves, first) & reachable(moves.T, first)).all())


def paths_between_gaps(model: Model, batch: Sequences, device: Device) -> Ragged:
    """Viterbi's paths, with each stretch between gaps as a record of its own if the model allows that."""
    records, starts, ends, _ = gaps_of(batch)
    if len(records) and _can_restart(model):
        bounds = np.union1d(batch.offsets, batch.offsets[records] + [starts, ends])
        with model._data(Sequences(batch.codes, bounds, batch.alphabet), device, None) as data:
            paths, log_probs = model._viterbi(data)
        if log_probs.min() > -np.inf:
            return Ragged(paths, batch.offsets)
    return model.viterbi(batch, device=device).paths
