"""Sums over all segmentations: the likelihood, forward and backward tables, posteriors and expected counts."""

import math
from typing import NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Operation
from gpukern.hmm.semi import wide
from gpukern.hmm.semi.chunks import BACKWARD, FORWARD, Outcome, Round, block_per_slot, run_in_pieces
from gpukern.hmm.semi.lattice import SURVIVAL, Grammar, Sites, padded, upload_aligned
from gpukern.hmm.semi.sum_loop import BACKWARD_TABLE, COUNTS, FORWARD_TABLE, LIKELIHOOD, POSTERIOR, sweep

_SEAM_TOLERANCE = 1e-11  # In logarithms.
_TABLES = {"forward": FORWARD_TABLE, "backward": BACKWARD_TABLE, "posterior": POSTERIOR}

SWEEP = Operation("semi_sums", sweep, lambda c: block_per_slot(c.items, len(c.widths), c.lengths.shape[2]))


class ExpectedCounts(NamedTuple):
    start: np.ndarray
    transitions: np.ndarray
    steps: np.ndarray  # kinds × states
    lengths: np.ndarray  # [state, length − 1], to the state's width in the grammar
    in_tail: np.ndarray  # How many segments were longer.
    covered: np.ndarray  # The segments' whole length, with what lies past the ends of the records.


def _tables(grammar: Grammar) -> tuple[np.ndarray, ...]:
    def rows(logs: np.ndarray) -> np.ndarray:  # Each row of logarithms becomes two rows.
        pairs = np.moveaxis(wide.from_logs(padded(logs)), 0, -2)
        return pairs.reshape(*logs.shape[:-2], -1, pairs.shape[-1])

    means = np.array([duration.tail_mean if duration.tail else 1.0 for duration in grammar.durations])
    survival = grammar.lengths[SURVIVAL]
    later = np.column_stack([survival[:, 1:], survival[:, -1] + grammar.decay + np.log(means)])
    logs = np.stack([*grammar.lengths, np.logaddexp.accumulate(later[:, ::-1], axis=1)[:, ::-1]])
    first_in_tail = logs[:, np.arange(grammar.states), grammar.widths]
    constants = np.vstack([grammar.start, grammar.decay, np.zeros(grammar.states), first_in_tail])
    lengths = np.exp(logs)
    return (
        rows(grammar.steps[:, None]),
        rows(np.stack([grammar.transitions, grammar.transitions.T])),
        np.vstack([rows(constants), padded(means, 0)]),
        grammar.widths,
        np.where(lengths > 1e-300, lengths, 0),
    )


def _run(
    device: Device, grammar: Grammar, sites: Sites, job: int, table: Array, chosen: np.ndarray
) -> tuple[Outcome, list[Array]]:
    """The outcome, and each slot's counts."""
    xp, states = device.xp, grammar.states
    inputs = job, sites.kinds, *(upload_aligned(device, array) for array in (*_tables(grammar), chosen))
    columns, ring_shape = len(padded(grammar.start)), (states, 3, grammar.ring_size)
    shapes = [(len(grammar.steps), columns), (states + 1, columns), (2, columns), grammar.lengths.shape[1:]]
    shapes = shapes if job == COUNTS else [(0, 0)] * 4
    counts: list[Array] = []

    def launch(plan: Round) -> None:
        stored = xp.empty((plan.scratch_sites if job >= POSTERIOR else 0, 2, states))
        counts[:] = [device.aligned_empty((plan.slots, *shape), np.float64) for shape in shapes]
        for array in counts:
            array.fill(0)
        outputs = xp.empty((plan.slots, *ring_shape)), stored, table, *counts, plan.seams, plan.ends
        device.run(SWEEP, plan.slots, plan.pieces, plan.scratch_offsets, *inputs, *outputs)

    sizes = 16 * states * (job >= POSTERIOR), 8 * sum(map(math.prod, [ring_shape, *shapes]))
    return run_in_pieces(device, grammar, sites, launch, *sizes, _SEAM_TOLERANCE, job == COUNTS), counts


def log_likelihood(device: Device, grammar: Grammar, sites: Sites) -> np.ndarray:
    return _run(device, grammar, sites, LIKELIHOOD, device.xp.empty((0, 0)), np.zeros(0))[0].log_probs


def table(
    device: Device, grammar: Grammar, sites: Sites, name: str, chosen: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Sites × states on the host, or one column for the `chosen` states' posterior; and the likelihoods."""
    job = _TABLES[name]
    values = device.xp.empty((len(sites.kinds), grammar.states if chosen is None else 1))
    outcome, _ = _run(device, grammar, sites, job, values, np.zeros(0) if chosen is None else chosen)
    values = device.download(values)
    if job == POSTERIOR:
        for record in np.flatnonzero(outcome.log_probs == -np.inf):
            values[sites.offsets[record] : sites.offsets[record + 1]] = 0
    elif outcome.offsets.any():
        lacking = outcome.offsets[BACKWARD if job == BACKWARD_TABLE else FORWARD]
        values += np.repeat(lacking, outcome.kept)[:, None]
    return values, outcome.log_probs


def expected_counts(device: Device, grammar: Grammar, sites: Sites) -> tuple[ExpectedCounts, np.ndarray]:
    outcome, counts = _run(device, grammar, sites, COUNTS, device.xp.empty((0, 0)), np.zeros(0))
    emitted, moved, tails, lasted = (device.download(by_slot.sum(axis=0)) for by_slot in counts)
    emitted, moved, tails = (array[:, : grammar.states].clip(0) for array in (emitted, moved, tails))
    covered = emitted.sum(axis=0) + tails[1]
    return ExpectedCounts(moved[-1], moved[:-1], emitted, lasted, tails[0], covered), outcome.log_probs
