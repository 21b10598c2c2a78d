"""The Fisher kernel: sequences compared by how each would pull an HMM's probabilities."""

import numpy as np

from gpukern.checks import check_room
from gpukern.devices import CpuDevice, DeviceLike, choose_device
from gpukern.errors import InputError
from gpukern.hmm import HMM, Counts
from gpukern.sequences import Sequences, SequencesLike, as_sequences, slices
from gpukern.strings.operator import blas_threads

_VALUES_AT_ONCE = 1 << 24
_MULTIPLY_SECONDS = 4e-11  # On one thread.
_ADVICE = "give fewer records at a time"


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
        self.distributions = np.unique(np.concatenate(rows), return_inverse=True)[1]
        self.ranking = np.argsort(self.distributions, kind="stable")
        self.firsts = np.searchsorted(self.distributions[self.ranking], np.arange(self.distributions.max() + 1))

    def scores(self, counts: Counts) -> np.ndarray:
        emitted = counts.emissions.copy() if self.model.tied else counts.emissions
        for first, *others in self.model.tied:
            emitted[:, first] += emitted[:, others].sum(axis=1)
        emitted = emitted.reshape(len(emitted), -1)[:, self.emitted]
        used = np.hstack([counts.start[:, self.starts], counts.transitions, counts.end[:, self.ends], emitted])
        totals = np.add.reduceat(used[:, self.ranking], self.firsts, axis=1)
        return (used - totals[:, self.distributions] * self.values) / np.sqrt(self.values)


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
    check_room(CpuDevice(), 8 * len(batch) * len(parameters.values), "the Fisher scores", _ADVICE)
    chosen = model.choose_device(batch, device, threads, passes=4)
    scores = np.empty((len(batch), len(parameters.values)))
    step = max(1, _VALUES_AT_ONCE // (model.emissions.size + len(parameters.values)))
    if step < len(batch):  # A part keeps its records' numbers as names, so that a warning can point to one.
        batch = Sequences(batch.codes, batch.offsets, batch.alphabet, batch.names)
    for part in slices(0, len(batch), step):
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
    check_room(CpuDevice(), 8 * shape[0] * shape[1], "the matrix", _ADVICE)
    for scores in sides if normalize else []:
        norms = np.linalg.norm(scores, axis=1, keepdims=True)
        scores /= np.where(norms > 0, norms, 1)
    chosen = choose_device(device, threads, sides[0].size * shape[1] * _MULTIPLY_SECONDS)
    with chosen.active(), blas_threads(chosen.host.workers):
        uploaded = [chosen.upload(scores) for scores in sides]
        matrix = uploaded[0] @ uploaded[-1].T
        if y is None and chosen.xp is not np:  # NumPy sees that the product is symmetric; cuBLAS does not.
            matrix = chosen.xp.maximum(matrix, matrix.T)
        return chosen.download(matrix)
