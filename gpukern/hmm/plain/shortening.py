"""Leaving the middle out of long contigs, for the sums that lead Viterbi around gaps.

Suppose that a contig's first symbols leave the same vector whichever state they start from, and its last symbols do
too. Its middle then only multiplies every path through the record by one factor. That factor is missing both from the
record's likelihood and from the contig's, so it cancels in the score that `contigs.py` reports.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpukern.hmm.data import Data
from gpukern.hmm.emissions import Emitted
from gpukern.hmm.plain import transfers
from gpukern.hmm.plain.arguments import FORWARD
from gpukern.hmm.plain.chunks import Chunks
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.plain.memory import parts_of
from gpukern.hmm.plain.runner import Runner, memory_length
from gpukern.hmm.plain.semirings import AGREEMENT, SCALED
from gpukern.sequences import offsets_of

LONGEST_END = 4096
_LEAST_SAVING = 4  # A contig is tested if it is this many times as long as the runs of one end from every state.


def shortened(
    graph: Graph, emitted: Callable[[Data], Emitted], data: Data, bounds: np.ndarray, is_gap: np.ndarray
) -> tuple[Data, np.ndarray]:
    """The data without the middles that do not matter, and the bounds of its spans."""
    sizes, kept = np.diff(bounds), int(min(memory_length(graph, SCALED), LONGEST_END)) + data.order
    long = np.flatnonzero(~is_gap & (sizes > _LEAST_SAVING * graph.emitting * kept))
    if graph.flanks or not len(long):
        return data, bounds
    ends = data.spans(np.append(bounds[long], bounds[long + 1] - kept), np.full(2 * len(long), kept))
    long = long[_forget(graph.with_emissions(emitted(ends)), ends).reshape(2, -1).all(axis=0)]
    starts, stops = np.append(0, bounds[long + 1] - kept), np.append(bounds[long] + kept, data.positions)
    sizes[long] = 2 * kept
    pieces, new_bounds = data.spans(starts, stops - starts), offsets_of(sizes)
    batch = replace(pieces.batch, offsets=new_bounds[bounds.searchsorted(data.batch.offsets)])
    return replace(pieces, batch=batch), new_bounds


def _forget(graph: Graph, data: Data) -> np.ndarray:
    """Whether each record leaves one vector from every state. Its first symbols are only the context of the others."""
    answers = []
    for part in parts_of(graph, data):
        runner, begins = Runner(graph, SCALED, part), part.offsets[:-1] + data.order
        chunks = Chunks(data.device, FORWARD, begins, part.offsets[1:] - begins, entries=0, exits=-1)
        for ids in transfers.few_at_a_time(runner, np.arange(len(chunks))):
            vectors, scores = transfers.from_every_state(runner, chunks, ids)
            likeliest = vectors[np.arange(len(ids)), scores.argmax(axis=1), None]
            answers.append((np.isclose(vectors, likeliest, 0, AGREEMENT).all(axis=2) | (scores == -np.inf)).all(axis=1))
    return np.concatenate(answers)
