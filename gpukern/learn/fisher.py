"""The Fisher kernel: sequences compared by how each would pull an HMM's probabilities."""

from collections.abc import Callable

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


def _score_function(model: HMM) -> tuple[int, Callable[[Counts], np.ndarray]]:
    """How many of the model's probabilities are not zero, and the function from expected counts to their scores."""
    states, size, own = len(model.states), model.alphabet.size, model.emissions.copy()
    for _, *others in model.tied:
        own[others] = 0
    edges, end = np.nonzero(model.transitions), np.zeros(0) if model.end is None else model.end
    starts, ends, emitted = map(np.flatnonzero, (model.start, end, own))
    values = np.concatenate([model.start[starts], model.transitions[edges], end[ends], own.flat[emitted]])
    # A number for the distribution that each belongs to. A state's end is part of its transitions.
    rows = np.concatenate([np.full(len(starts), -1), edges[0], ends, states + emitted // size])
    distributions, ranking = np.unique(rows, return_inverse=True)[1], np.argsort(rows, kind="stable")
    firsts = np.unique(rows[ranking], return_index=True)[1]

    def scores(counts: Counts) -> np.ndarray:
        for first, *others in model.tied:
            counts.emissions[:, first] += counts.emissions[:, others].sum(axis=1)
        emissions = counts.emissions.reshape(len(counts.start), -1)[:, emitted]
        used = np.hstack([counts.start[:, starts], counts.transitions, counts.end[:, ends], emissions])
        totals = np.add.reduceat(used[:, ranking], firsts, axis=1)
        return (used - totals[:, distributions] * values) / np.sqrt(values)

    return len(values), scores


def fisher_scores(
    model: HMM, sequences: SequencesLike, *, device: DeviceLike = "auto", threads: int | None = None
) -> np.ndarray:
    """The gradient of each record's log-likelihood, as records × probabilities.

    A probability p with the expected count c, in a distribution whose counts sum to n, gives (c − n p) / √p: the
    derivative by t when p becomes p + t √p and its distribution is scaled back to 1. That is the scale of each
    distribution's own Fisher information. The columns are the start, transitions, end and emissions, each in the
    order of its array, without zeros, and with tied emissions once.
    """
    if not isinstance(model, HMM) or model.alphabet is None:
        raise InputError(f"the Fisher kernel needs a plain HMM of symbols, not {model!r}")
    batch, (columns, scores_of) = as_sequences(sequences, model.alphabet), _score_function(model)
    if not len(batch):
        raise InputError("there are no sequences")
    check_room(CpuDevice(), 8 * len(batch) * columns, "the Fisher scores", _ADVICE)
    chosen = model.choose_device(batch, device, threads, passes=4)
    scores, step = np.empty((len(batch), columns)), max(1, _VALUES_AT_ONCE // (model.emissions.size + columns))
    if step < len(batch):  # A part keeps its records' numbers as names, so that a warning can point to one.
        batch = Sequences(batch.codes, batch.offsets, batch.alphabet, batch.names)
    for part in slices(0, len(batch), step):
        scores[part] = scores_of(model.edge_counts(batch[part], device=chosen))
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
