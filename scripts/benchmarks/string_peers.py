"""What a capable user would run in place of gpukern: explicit features, gkmsvm-lite and FastSK.

Each peer takes encoded sequences and gives (the work to time, how to get the matrix from its result), or
None if it cannot do the job. `xp` is NumPy, or CuPy for the same code on cuBLAS and cuSPARSE.
"""

import importlib
import itertools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

import gpukern as gk
from gpukern.devices import Array, Device
from gpukern.sequences import DNA, Sequences
from scripts.benchmarks import int8_peer

_DENSE_BYTES = 4 << 30
_DENSE_MASK_FEATURES = 1024  # A mask with no more features than this is quicker as a dense product.

Prepared = tuple[Callable[[], Any], Callable[[Any], Array]]


@dataclass
class Task:
    x: Sequences
    y: Sequences | None
    kernel: Any
    device: Device

    @property
    def xp(self) -> Any:
        return self.device.xp

    @property
    def sides(self) -> list[Sequences]:
        return [self.x] if self.y is None else [self.x, self.y]

    @property
    def sparse(self) -> Any:
        return importlib.import_module("scipy.sparse" if self.xp is np else "cupyx.scipy.sparse")


def _as_it_is(matrix: Array) -> Array:
    return matrix


def _windows(task: Task, batch: Sequences, strands: int = 1) -> tuple[Any, Any]:
    """The letters of every window, as (position, window), and where each record's windows begin."""
    xp, k = task.xp, task.kernel.window
    codes, offsets = xp.asarray(batch.codes), xp.asarray(batch.offsets)
    broken = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(codes == batch.alphabet.size)])
    last = xp.zeros(len(codes) + 1, np.int64)
    last[offsets] = 1
    last = xp.cumsum(last)
    starts = xp.flatnonzero((broken[k:] == broken[:-k]) & (last[k - 1 : -1] == last[:-k]))
    letters = xp.stack([codes[starts + position] for position in range(k)])
    if strands == 2:
        letters = xp.stack([letters, 3 - letters[::-1]], axis=2).reshape(k, -1)
    return letters, strands * xp.searchsorted(starts, offsets)


def _counts(task: Task, windows: list[tuple[Any, Any]], positions: tuple[int, ...], dtype: Any) -> list[Any]:
    """For each side, the sparse counts of the words that these positions spell."""
    xp, size = task.xp, task.x.alphabet.size
    words = []
    for letters, _ in windows:
        word = xp.zeros(letters.shape[1], np.int64)
        for position in positions:
            word = word * size + letters[position]
        words.append(word)
    features = size ** len(positions)
    if features > 1 << 22:
        distinct, numbers = xp.unique(xp.concatenate(words), return_inverse=True)
        features, words = len(distinct), [numbers[: len(words[0])], numbers[len(words[0]) :]][: len(words)]
    sides = []
    for word, (_, offsets) in zip(words, windows, strict=True):
        parts = xp.ones(len(word), dtype), word.astype(np.int32), offsets.astype(np.int32)
        sides.append(task.sparse.csr_matrix(parts, shape=(len(offsets) - 1, features)))
    return sides


def _both_sides(task: Task) -> list[tuple[Any, Any]]:
    if task.kernel.both_strands:
        return [_windows(task, task.x), _windows(task, task.sides[-1], 2)]
    return [_windows(task, side) for side in task.sides]


def _dense_product(task: Task, a: Any, b: Any) -> Any:
    """In float32 where that is exact."""
    if float(abs(a).sum(axis=1).max()) * float(abs(b).max()) >= 2**24:
        a, b = (a.astype(float),) * 2 if a is b else (a.astype(float), b.astype(float))
    return a @ b.T


def _sparse_product(task: Task, a: Any, b: Any, out: Any) -> None:
    """Adds a bᵀ to `out` a band of rows at a time, on all threads: SciPy's product releases the GIL."""
    for side in {id(a): a, id(b): b}.values():
        side.sum_duplicates()
    transposed = b.T.tocsr()
    band = 512 if task.xp is np else 4096

    def add(first: int) -> None:
        out[first : first + band] += (a[first : first + band] @ transposed).toarray()

    with ThreadPoolExecutor(task.device.workers if task.xp is np else 1) as pool:
        list(pool.map(add, range(0, a.shape[0], band)))


def _mismatch_features(task: Task) -> list[Any]:
    """Each side's sparse (k, m) features, with repeats still listed one by one."""
    xp, k, size = task.xp, task.kernel.window, task.x.alphabet.size
    sides = []
    for letters, offsets in _both_sides(task):
        places = [letters[p].astype(np.int32) for p in range(k)]
        word = sum(place * size ** (k - 1 - p) for p, place in enumerate(places))
        steps = [[((places[p] + s) % size - places[p]) * size ** (k - 1 - p) for s in range(1, size)] for p in range(k)]
        words = [
            word + sum(changes)
            for n in range(getattr(task.kernel, "m", 0) + 1)
            for positions in itertools.combinations(steps, n)
            for changes in itertools.product(*positions)
        ]
        parts = xp.ones(len(word) * len(words), np.float32), xp.stack(words, 1).ravel(), offsets * len(words)
        sides.append(task.sparse.csr_matrix(parts, shape=(len(offsets) - 1, size**k)))
    return sides


def _has_features(task: Task, most: int) -> bool:
    return isinstance(task.kernel, gk.Spectrum | gk.Mismatch) and task.x.alphabet.size**task.kernel.window <= most


def dense_features(task: Task) -> Prepared | None:
    if not _has_features(task, _DENSE_BYTES // 4 // sum(map(len, task.sides))):
        return None

    def work() -> Any:
        size, k = task.x.alphabet.size, task.kernel.window
        if getattr(task.kernel, "m", 0) == 1:  # A word's neighbours are its line along each axis.
            sides = []
            for counts in _counts(task, _both_sides(task), tuple(range(k)), np.float32):
                counts = task.xp.ascontiguousarray(counts.T.toarray())
                features = counts * (1 - k)
                for p in range(k):
                    shape = size**p, size, -1
                    features.reshape(shape)[...] += counts.reshape(shape).sum(axis=1, keepdims=True)
                sides.append(features.T)
        else:
            sides = [features.toarray() for features in _mismatch_features(task)]
        return _dense_product(task, sides[0], sides[-1]).astype(np.int64)

    return work, _as_it_is


def int8_features(task: Task) -> Prepared | None:
    if task.xp is np or int8_peer.n_features(task.kernel, task.x.alphabet.size) > int8_peer.MOST_FEATURES:
        return None
    return lambda: int8_peer.int8_matrix(task.device, task.sides, task.kernel), _as_it_is


def sparse_features(task: Task) -> Prepared | None:
    if not _has_features(task, 1 << 22) or getattr(task.kernel, "m", 0) != 1:
        return None  # With no mismatches this is the sum over masks, and with two it is out of reach.

    def work() -> Any:
        sides = [features.astype(float) for features in _mismatch_features(task)]
        out = task.xp.zeros((sides[0].shape[0], sides[-1].shape[0]))
        _sparse_product(task, sides[0], sides[-1], out)
        return out

    return work, _as_it_is


def sum_over_masks(task: Task) -> Prepared | None:
    """One spectrum for each set of ignored positions. They are stacked, so that the output is written once."""
    xp, k, size = task.xp, task.kernel.window, task.x.alphabet.size
    by_distance = task.kernel.distance_weights(task.x.alphabet)
    weights = [  # By inclusion and exclusion.
        float(sum((-1) ** (h - j) * math.comb(k - j, h - j) * w for h, w in enumerate(by_distance) if h >= j))
        for j in range(len(by_distance))
    ]

    def work() -> Any:
        windows = _both_sides(task)
        out = xp.zeros((len(task.x), len(task.sides[-1])))
        for ignored, weight in enumerate(weights):
            masks = list(itertools.combinations(range(k), k - ignored)) if weight else []
            for first in range(0, len(masks), 32):
                counts = [_counts(task, windows, mask, float) for mask in masks[first : first + 32]]
                sides = [task.sparse.hstack(side, format="csr") for side in zip(*counts, strict=True)]
                if size ** (k - ignored) <= _DENSE_MASK_FEATURES * (1 if xp is np else 16):
                    sides = [side.astype(np.float32).toarray() for side in sides]
                    out += weight * _dense_product(task, sides[0], sides[-1]).astype(float)
                else:
                    _sparse_product(task, sides[0] * weight, sides[-1], out)
        return out

    return work, _as_it_is


def gkmsvm_lite(task: Task) -> Prepared | None:
    from gkmsvm.gram import compute_gram
    from gkmsvm.kernels.direct import DirectGkmKernel
    from gkmsvm.kernels.esttrunc import EstTruncGkmKernel

    kernel = task.kernel
    if task.x.alphabet != DNA or not isinstance(kernel, gk.Spectrum | gk.Gapped | gk.EstimatedLmer):
        return None
    make = EstTruncGkmKernel if isinstance(kernel, gk.EstimatedLmer) else DirectGkmKernel
    cut = getattr(kernel, "max_mismatches", None)
    theirs = make(kernel.window, kernel.k, d=cut, normalize=False, include_rc=kernel.both_strands)
    if any(np.ptp(side.lengths) for side in task.sides):
        return None
    one_hot = np.eye(5, 4, dtype=np.float32)
    sides = [one_hot[side.codes.reshape(len(side), -1)].transpose(0, 2, 1).copy() for side in task.sides]
    sides = [task.xp.asarray(side) for side in sides]
    return lambda: compute_gram(theirs, *sides), _as_it_is


@contextmanager
def _quiet() -> Any:
    """FastSK prints its progress from C++."""
    saved, null = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    try:
        yield
    finally:
        importlib.import_module("ctypes").CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(null)
        os.close(saved)


def fastsk(task: Task) -> Prepared | None:
    """Its time leaves out handing over the matrix, which it does as Python lists."""
    from fastsk import FastSK

    kernel = task.kernel
    if not isinstance(kernel, gk.Spectrum | gk.Gapped) or kernel.both_strands or task.y or task.xp is not np:
        return None
    lists = [codes.tolist() for codes in np.split(task.x.codes + 1, task.x.offsets[1:-1])]

    def work() -> Any:
        threads = min(task.device.workers, math.comb(kernel.window, kernel.k))
        theirs = FastSK(g=kernel.window, m=kernel.window - kernel.k, t=threads)
        with _quiet():
            theirs.compute_train(lists)
        return theirs

    def raw(theirs: Any) -> np.ndarray:  # It gives only the normalised matrix.
        scale = np.sqrt([gk.kernel_matrix(task.x[i : i + 1], kernel=kernel)[0, 0] for i in range(len(task.x))])
        return np.rint(np.array(theirs.get_train_kernel()) * scale * scale[:, None])

    return work, raw


PEERS = {
    "int8 cuBLAS": int8_features,
    "dense features": dense_features,
    "sparse features": sparse_features,
    "sum over masks": sum_over_masks,
    "gkmsvm-lite": gkmsvm_lite,
    "FastSK": fastsk,
}
