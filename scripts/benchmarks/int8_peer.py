"""The GPU peer to beat: each record's explicit features as int8, times their transpose on the tensor cores.

A small CUDA kernel counts the features. A window adds at most 1 to a feature, so a record with a count above 127
is counted again in pieces of 127 windows, whose rows of the product are added up.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import gpukern as gk
from gpukern.devices import Array, CudaDevice, ceil_div

MOST_FEATURES = 1 << 22  # Beyond, sparse products are quicker.
_LARGEST, _ALIGNMENT, _THREADS = 127, 16, 256
_TRIANGLE_FEATURES, _BANDS = 1 << 14, 8  # From this many features, only a triangle of bands is multiplied.

# `chunks` neighbouring blocks share a row, which keeps its counts in the cache. A thread takes one window's one
# feature at a time: that variant's offset, plus each letter, shifted, times its place value.
_COUNT = """
extern "C" __global__ void count_features(
    const unsigned char* codes, const long long* spans, const int* variants, unsigned* counts, int* overflows,
    int n_variants, int chunks, int first, int width) {
    const long long row = blockIdx.x / chunks, begin = spans[2 * row];
    const unsigned work = (spans[2 * row + 1] - begin) * n_variants;
    for (unsigned i = blockIdx.x % chunks * blockDim.x + threadIdx.x; i < work; i += chunks * blockDim.x) {
        const unsigned char* window = codes + begin + i / n_variants;
        const int* variant = variants + i % n_variants;
        int feature = variant[0] - first;
        bool known = true;
        for (int p = 0; p < WINDOW; ++p) {
            const int packed = variant[(1 + p) * n_variants];
            known &= window[p] < LETTERS;
            feature += (window[p] + packed % 256u) % LETTERS * (packed >> 8);
        }
        if (!known || feature < 0 || feature >= width) continue;
        const int shift = feature % 4 * 8;
        if ((atomicAdd(&counts[(row * width + feature) / 4], 1u << shift) >> shift & 255) == 127) overflows[row] = 1;
    }
}
"""


def n_features(kernel: Any, size: int) -> float:
    """Infinite for a string kernel that does not simply count features."""
    if kernel.both_strands or not isinstance(kernel, gk.Spectrum | gk.Mismatch | gk.Gapped):
        return math.inf
    if getattr(kernel, "max_mismatches", None) is not None:
        return math.inf
    return math.comb(kernel.window, kernel.k) * size**kernel.k


@functools.cache
def _variants(kernel: Any, size: int) -> np.ndarray:
    """A column for each feature of a window: its offset, then for each position 256 × its place value + its shift."""
    columns = []
    for mask, kept in enumerate(itertools.combinations(range(kernel.window), kernel.k)):
        places = [size ** kept.index(p) if p in kept else 0 for p in range(kernel.window)]
        for n in range(getattr(kernel, "m", 0) + 1):
            for changed, steps in itertools.product(
                itertools.combinations(kept, n), itertools.product(range(1, size), repeat=n)
            ):
                shifts = dict(zip(changed, steps, strict=True))
                columns.append([mask * size**kernel.k, *(256 * v + shifts.get(p, 0) for p, v in enumerate(places))])
    return np.array(columns, np.int32).T


@functools.cache
def _counter(cupy: Any, window: int, size: int) -> Any:
    return cupy.RawKernel(f"constexpr int WINDOW = {window}, LETTERS = {size};{_COUNT}", "count_features")


def _padded(n: int) -> int:
    return ceil_div(n, _ALIGNMENT) * _ALIGNMENT


class _Side:
    def __init__(self, gpu: CudaDevice, batch: gk.Sequences, kernel: Any) -> None:
        self.gpu, self.counter = gpu, _counter(gpu.xp, kernel.window, batch.alphabet.size)
        self.codes, self.variants = gpu.upload(batch.codes), gpu.upload(_variants(kernel, batch.alphabet.size))
        begins = batch.offsets[:-1]
        self.spans = np.column_stack([begins, np.maximum(begins, batch.offsets[1:] - kernel.window + 1)])

    def _count(self, spans: np.ndarray, first: int, width: int) -> tuple[Array, np.ndarray]:
        """The features from `first` on of the windows that begin in each span, and the spans that overflowed."""
        xp, n_variants = self.gpu.xp, self.variants.shape[1]
        counts, overflows = xp.zeros((_padded(len(spans)), width), np.int8), xp.zeros(len(spans), np.int32)
        chunks = 1 + int(np.diff(spans).mean() * n_variants / (4 * _THREADS))
        arrays = self.codes, self.gpu.upload(spans.astype(np.int64)), self.variants, counts, overflows
        arguments = *(np.uint64(array.data.ptr) for array in arrays), *map(np.int32, (n_variants, chunks, first, width))
        self.counter((len(spans) * chunks,), (_THREADS,), arguments)
        return counts, np.flatnonzero(overflows.get())

    def blocks(self, first: int, width: int) -> Iterator[tuple[Array, np.ndarray]]:
        """Rows of counts and the record of each: one for every record, and then the pieces."""
        counts, large = self._count(self.spans, first, width)
        if len(large):
            counts[self.gpu.upload(large)] = 0
        yield counts, np.arange(len(self.spans))
        if len(large):
            pieces = np.array(
                [(i, at, min(at + _LARGEST, self.spans[i, 1])) for i in large for at in range(*self.spans[i], _LARGEST)]
            )
            yield self._count(pieces[:, 1:], first, width)[0], pieces[:, 0]


def _multiply(gpu: CudaDevice, a: Array, b: Array, out: Array, add: bool) -> None:
    if a is not b or a.shape[1] < _TRIANGLE_FEATURES:
        gpu.int8_product(a, b, out, add)
        return
    band = _padded(ceil_div(len(a), _BANDS))
    for top in range(0, len(a), band):
        gpu.int8_product(a[top : top + band], a[: top + band], out[top : top + band, : top + band], add)
        out[:top, top : top + band] = out[top : top + band, :top].T


def int8_matrix(gpu: CudaDevice, batches: list[gk.Sequences], kernel: Any) -> Array:
    """The int32 matrix within one batch or between two. It takes as many features at once as the memory holds."""
    xp, sides = gpu.xp, [_Side(gpu, batch, kernel) for batch in batches]
    features = int(n_features(kernel, batches[0].alphabet.size))
    out = xp.empty((_padded(len(batches[0])), _padded(len(batches[-1]))), np.int32)
    width = _padded(min(features, gpu.free_memory() // 2 // sum(_padded(len(batch)) for batch in batches)))
    for first in range(0, features, width):
        blocks = [list(side.blocks(first, width)) for side in sides]
        _multiply(gpu, blocks[0][0][0], blocks[-1][0][0], out, add=first > 0)
        for (a, rows), (b, columns) in list(itertools.product(blocks[0], blocks[-1]))[1:]:
            part = xp.empty((len(a), len(b)), np.int32)
            gpu.int8_product(a, b, part)
            xp.add.at(out, (gpu.upload(rows)[:, None], gpu.upload(columns)), part[: len(rows), : len(columns)])
        blocks = a = b = None  # Frees the counts for the next pass.
    return out[: len(batches[0]), : len(batches[-1])]
