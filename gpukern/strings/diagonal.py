"""K(x, x) for each record, which normalising needs, without the rest of the matrix."""

from dataclasses import replace

import numpy as np

from gpukern.checks import real_number
from gpukern.devices import CpuDevice, Device, DeviceLike, ceil_div, choose_device, simd
from gpukern.errors import InputError
from gpukern.sequences import AlphabetLike, SequencesLike, grouped, offsets_of, slices
from gpukern.strings.kernels import DEFAULT_KERNEL, Kernel
from gpukern.strings.planner import plan
from gpukern.strings.problem import Problem
from gpukern.strings.record_pairs import compared_norms
from gpukern.strings.squares import squaring_seconds, summed_squares
from gpukern.strings.stacked import stacked_norms, stacking_pays

_PART_LETTERS = {"cpu": 1 << 21, "cuda": 1 << 26}  # Records are taken in parts, which bounds the memory.
_PAIR_SECONDS = {"cpu": 1e-11 if simd.HAS_AVX512 else 2e-11, "cuda": 4e-11}  # For two windows, on one worker.
_PLANNING_SECONDS, _INDEXING_SECONDS = 5e-3, 5e-4  # What a plan and an index cost before any of the work is done.
_SMALL_TABLE_BITS, _TABLE_LANES = 18, 32  # With keys this short, so many records share an index.


def _comparing_seconds(problem: Problem, device: Device) -> np.ndarray:
    """For each row, the time that one worker takes to compare all of its windows."""
    return problem.x.totals.astype(float) ** 2 * problem.strands * _PAIR_SECONDS[device.kind]


def _of_records(problem: Problem, records: np.ndarray) -> Problem:
    side = problem.x if len(records) == len(problem.x) else problem.x[records]
    return replace(problem.between(side, side), only_diagonal=True)


def _long_diagonal(problem: Problem, device: Device) -> np.ndarray | None:
    """For records of about one length, unless comparing all of their windows is the quickest way."""
    n, comparing = len(problem.x), _comparing_seconds(problem, device)
    rival, squaring = max(comparing.sum() / device.workers, comparing.max()), squaring_seconds(problem)
    if rival < _PLANNING_SECONDS:
        return None
    method = min((plan(problem, each).method for each in {device, device.host}), key=lambda method: method.seconds)
    if min(rival, squaring) < method.seconds + ceil_div(n, method.lanes) * _INDEXING_SECONDS:
        return summed_squares(problem) if squaring < rival else None
    squares = (method.sums(records, records) for records in slices(0, n, method.lanes))
    return np.concatenate([method.device.download(square.diagonal()) for square in squares])


def _integer_diagonal(problem: Problem, device: Device) -> np.ndarray:
    """Comparing all windows takes the square of a record's length, so long records have ways of their own."""
    side, sums = problem.x, np.zeros(len(problem.x), np.int64)
    sharing = _TABLE_LANES if side.bits * side.window <= _SMALL_TABLE_BITS else 1
    is_long = _comparing_seconds(problem, device) > _INDEXING_SECONDS / sharing * device.workers
    sizes = np.frexp(side.totals)[1] // 2  # Lengths that differ up to four times are planned together.
    for size in np.unique(sizes[is_long]):
        records = np.flatnonzero(is_long & (sizes == size))
        found = _long_diagonal(_of_records(problem, records), device)
        sums[records], is_long[records] = (0, False) if found is None else (found, True)
    short = np.flatnonzero(~is_long)
    if device.kind == "cpu" and stacking_pays(problem, short):
        sums[short] = stacked_norms(problem, short)
        return sums
    for run in grouped(offsets_of(side.batch.lengths[short]), _PART_LETTERS[device.kind]):
        sums[short[run]] = compared_norms(_of_records(problem, short[run]), device)
    return sums


def diagonal(problem: Problem, device: Device) -> np.ndarray:
    """Each row's value with itself: int64 if the weights are whole numbers, and otherwise float64."""
    own = problem.between(problem.x, problem.x)
    with device.active():
        parts = [(unit, _integer_diagonal(part, device)) for unit, part in own.integer_parts()]
    return parts[0][1] if own.is_whole else np.sum([unit * sums for unit, sums in parts], axis=0)


def row_norms(problem: Problem, device: Device) -> np.ndarray:
    """Each row's value with itself; infinite for one without windows, so that dividing gives zero."""
    norms = diagonal(problem, device).astype(np.float64)
    norms[problem.x.totals == 0] = np.inf
    if (norms <= 0).any():
        record = int(norms.argmin())
        raise InputError(f"cannot normalise: {problem.x.batch.label(record)} scores {norms[record]:g} with itself")
    return norms


def checked_gamma(gamma: float | None) -> float | None:
    return None if gamma is None else real_number("gamma", gamma, above=True)


def normalized(problem: Problem, device: Device, gamma: float | None = None) -> Problem:
    """The problem with its norms, and with `gamma` the RBF of that."""
    gamma, rows = checked_gamma(gamma), row_norms(problem, device)
    columns = rows if problem.symmetric else row_norms(problem.transposed(), device)
    return replace(problem, norms=(rows, columns), gamma=gamma)


def kernel_diagonal(
    x: SequencesLike,
    kernel: Kernel = DEFAULT_KERNEL,
    alphabet: AlphabetLike | None = None,
    device: DeviceLike = "auto",
    threads: int | None = None,
) -> np.ndarray:
    """Each record's value with itself: the diagonal of `kernel_matrix`, in time linear in the number of records."""
    problem = Problem.from_user(kernel, x, None, alphabet, CpuDevice(threads))
    seconds = float(_comparing_seconds(problem, problem.host).sum())
    return diagonal(problem, choose_device(device, threads, seconds))
