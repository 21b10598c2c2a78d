"""The Fisher kernel: sequences compared by how each would pull an HMM's probabilities."""

import numpy as np

from gpukern.devices import CpuDevice, DeviceLike, choose_device
from gpukern.errors import InputError, LimitError
from gpukern.hmm import HMM, Counts
from gpukern.jobs import spans
from gpukern.report import size_text
from gpukern.sequences import Sequences, SequencesLike, as_sequences
from gpukern.strings.operator import blas_threads

_VALUES_AT_ONCE = 1 << 24
_MULTIPLY_SECONDS = 4e-11  # On one thread.


def _check_room(what: str, rows: int, columns: int) -> None:
    if (needed := 8 * rows * columns) > CpuDevice().free_memory():
        raise LimitError(f"{what} take {size_text(needed)}, more than is free; give fewer records at a time")


class _Parameters:
    """A model's probabilities that are not zero, in order: start, transitions, end, emissions."""

    def __init__(self, model: HMM) -> None:
        if not isinstance(model, HMM):
            raise InputError(f"the Fisher kernel needs a plain HMM, not {model!r}")
        self.model, states = model, len(model.states)
        own = model.emissions.copy()
        for _, *others in model.tied:
            own[others] = 0
        own = own.reshape(-1, model.alphabet.size)
        self.starts, self.emitted = np.flatnonzero(model.start), np.flatnonzero(own)
        edges, end = np.nonzero(model.transitions), np.zeros(0) if model.end is None else model.end
        self.ends = np.flatnonzero(end)
        self.values = np.concatenate(
            [model.start[self.starts], model.transitions[edges], end[self.ends], own.flat[self.emitted]]
        )
        # A number for the distribution that each belongs to. A state's end is part of its transitions.
        rows = [np.full(len(self.starts), -1), edges[0], self.ends, states + self.emitted // model.alphabet.size]
        self.rows = np.unique(np.concatenate(rows), return_inverse=True)[1]
        self.order = np.argsort(self.rows, kind="stable")
        self.firsts = np.searchsorted(self.rows[self.order], np.arange(self.rows.max() + 1))

    def scores(self, counts: Counts) -> np.ndarray:
        emitted = counts.emissions.copy() if self.model.tied else counts.emissions
        for first, *others in self.model.tied:
            emitted[:, first] += emitted[:, others].sum(axis=1)
        emitted = emitted.reshape(len(emitted), -1)[:, self.emitted]
        used = np.hstack([counts.start[:, self.starts], counts.transitions, counts.end[:, self.ends], emitted])
        totals = np.add.reduceat(used[:, self.order], self.firsts, axis=1)
        return (used - totals[:, self.rows] * self.values) / np.sqrt(self.values)


def fisher_scores(
    model: HMM, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None
) -> np.ndarray:
    """The gradient of each record's log-likelihood, as records × probabilities.

    A probability p with the expected count c, in a distribution whose counts sum to n, gives (c − n p) / √p: the
    derivative by t when p becomes p + t √p and its distribution is scaled back to 1. That is the scale of each
    distribution's own Fisher information. The columns are the start, transitions, end and emissions, each in the
    order of its array, without zeros, and with tied emissions once.
    """
    parameters = _Parameters(model)
    batch = as_sequences(sequences, model.alphabet)
    if not len(batch):
        raise InputError("there are no sequences")
    _check_room("the Fisher scores", len(batch), len(parameters.values))
    chosen = model.choose_device(batch, device, threads, passes=4)
    scores = np.empty((len(batch), len(parameters.values)))
    step = max(1, _VALUES_AT_ONCE // (model.emissions.size + len(parameters.values)))
    if step < len(batch):  # A part keeps its records' numbers as names, so that a warning can point to one.
        batch = Sequences(batch.codes, batch.offsets, batch.alphabet, batch.names)
    for part in spans(0, len(batch), step):
        scores[part] = parameters.scores(model.edge_counts(batch[part], device=chosen))
    return scores


def fisher_matrix(
    model: HMM,
    x: SequencesLike,
    y: SequencesLike | None = None,
    normalize: bool = False,
    *,
    device: DeviceLike = "auto",
    threads: int | None = None,
) -> np.ndarray:
    """The dot products of the `fisher_scores` of x with those of y, or of x; their cosines with `normalize`."""
    sides = [fisher_scores(model, side, device=device, threads=threads) for side in ([x] if y is None else [x, y])]
    shape = len(sides[0]), len(sides[-1])
    _check_room("the matrix's values", *shape)
    for scores in sides * normalize:
        norms = np.linalg.norm(scores, axis=1, keepdims=True)
        scores /= np.where(norms > 0, norms, 1)
    chosen = choose_device(device, threads, sides[0].size * shape[1] * _MULTIPLY_SECONDS)
    with chosen.active(), blas_threads(chosen.host.workers):
        uploaded = [chosen.upload(scores) for scores in sides]
        matrix = uploaded[0] @ uploaded[-1].T
        if y is None and chosen.xp is not np:  # NumPy sees that the product is symmetric; cuBLAS does not.
            matrix = chosen.xp.maximum(matrix, matrix.T)
        return chosen.download(matrix)
