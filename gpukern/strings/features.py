"""Explicit k-mer counts: of one sequence as a trie, and of many as a sparse matrix."""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.checks import check_room
from gpukern.devices import Array, CpuDevice, DeviceLike, jit
from gpukern.errors import InputError, LimitError
from gpukern.sequences import AlphabetLike, SequencesLike, as_batches, as_sequences, grouped, offsets_of
from gpukern.strings.kernels import Kernel, Mismatch, Spectrum
from gpukern.strings.matrix import kernel_matrix
from gpukern.strings.side import Side
from gpukern.strings.windows import KeyFormat, Windows

if TYPE_CHECKING:
    import scipy.sparse

_BYTES_PER_ENTRY = 32  # A feature and its count, in its band and again when the bands are stacked.
_BAND_ENTRIES = 1 << 16  # These are sorted within a core's cache.


@jit
def _list_neighbours(
    first: int, last: int, windows: Any, form: KeyFormat, changes: Array, features: Array, values: Array
) -> None:
    """For each window, its neighbours' numbers in lexicographic order, each with the window's count."""
    size, at = form.size, 0
    moves = np.zeros(form.window * size, np.int64)  # What stepping a position's letter on adds to the number.
    for record in range(first, last):
        for i in range(windows.starts[record], windows.ends[record]):
            number, place = np.int64(0), 1
            for position in range(form.window):
                letter = np.int64(windows.keys[i] >> np.uint64(form.bits * position)) & (1 << form.bits) - 1
                number += letter * place
                for step in range(1, size if changes.shape[1] else 0):
                    moves[position * size + step] = (step if letter + step < size else step - size) * place
                place *= size
            for neighbour in range(len(changes)):
                features[at], values[at] = number, windows.counts[i]
                for j in range(changes.shape[1]):
                    features[at] += moves[changes[neighbour, j]]
                at += 1


def _expand(side: Side, windows: Windows, m: int) -> "scipy.sparse.csr_array":
    """The counts of all k-mers within m mismatches of the windows."""
    import scipy.sparse

    k, size = side.window, side.batch.alphabet.size
    if size**k >= 2**63:
        raise LimitError(f"{size}^{k} features are more than an index can number; use a smaller k")
    ball = sum(math.comb(k, n) * (size - 1) ** n for n in range(m + 1))
    needed = ball * (int(windows.sizes.sum()) + m) * _BYTES_PER_ENTRY
    check_room(side.host, needed, "listing these features", "kernel_matrix needs none")
    changes = [
        [position * size + step for position, step in zip(positions, steps, strict=True)] + [0] * (m - n)
        for n in range(m + 1)
        for positions in itertools.combinations(range(k), n)
        for steps in itertools.product(range(1, size), repeat=n)
    ]
    offsets, steps = offsets_of(windows.sizes * ball), np.array(changes, np.int64).reshape(ball, m)
    bands: dict[int, Any] = {}

    def merge(records: slice) -> None:
        own = offsets[records.start : records.stop + 1] - offsets[records.start]
        rows, features, values = len(own) - 1, np.empty(own[-1], np.int64), np.empty(own[-1], np.int64)
        _list_neighbours(records.start, records.stop, windows, side.form, steps, features, values)
        if rows * size**k < 2**63:  # NumPy sorts with vectors, several times as fast as SciPy would below.
            order = (np.repeat(np.arange(rows) * size**k, np.diff(own)) + features).argsort()
            features, values = features[order], values[order]
        bands[records.start] = band = scipy.sparse.csr_array((values, features, own), shape=(rows, size**k))
        band.sum_duplicates()

    side.host.each(merge, grouped(offsets, _BAND_ENTRIES))
    return scipy.sparse.vstack([bands[band] for band in sorted(bands)], format="csr")


def feature_matrix(
    x: SequencesLike, kernel: Kernel, alphabet: AlphabetLike | None = None, threads: int | None = None
) -> "scipy.sparse.csr_array":
    """Each record's k-mer counts, as a sparse int64 matrix X with its columns in lexicographic order.

    X @ X.T is the kernel matrix. With both strands, a record's counts include those of its reverse complement,
    and X @ X.T is twice the kernel matrix.
    """
    if not isinstance(kernel, Spectrum | Mismatch):
        raise InputError(f"feature_matrix takes Spectrum or Mismatch, not {kernel!r}")
    batch = as_sequences(x, alphabet)
    kernel.distance_weights(batch.alphabet)  # Checks that the two suit each other.
    if not len(batch):
        raise InputError("there are no sequences")
    side = Side(batch, kernel.k, CpuDevice(threads), 1 + kernel.both_strands, kernel.position_weights(batch))
    return _expand(side, side.distinct, getattr(kernel, "m", 0))


class KmerTrie:
    """The k-mers of one sequence. With m mismatches, a window counts for every k-mer within m of it."""

    def __init__(
        self, sequence: str | Sequence[int] | np.ndarray, k: int, m: int = 0, alphabet: AlphabetLike | None = None
    ) -> None:
        self._kernel, self._batch = Mismatch(k, m), as_sequences([sequence], alphabet)
        self.k, self.m, self.alphabet = self._kernel.k, self._kernel.m, self._batch.alphabet
        self._kernel.distance_weights(self.alphabet)
        self._side = side = Side(self._batch, self.k, CpuDevice(1))
        self._keys, self._counts = np.unique(side.listed.keys[: side.n_windows], return_counts=True)  # The leaves.

    def __repr__(self) -> str:
        windows = f"{self._counts.sum():,} windows ({len(self._keys):,} distinct)"
        return f"<KmerTrie: k={self.k}, m={self.m}, alphabet {self.alphabet}, {windows}>"

    def count(self, kmer: str | Sequence[int] | np.ndarray) -> int:
        """How many windows lie within m mismatches of `kmer`."""
        codes = as_sequences([kmer], self.alphabet).codes.tolist()
        if len(codes) != self.k or self.alphabet.size in codes:
            raise InputError(f"{kmer!r} is not {self.k} known letters of the alphabet ({self.alphabet})")
        key = self._keys.dtype.type(sum(code << self._side.bits * i for i, code in enumerate(reversed(codes))))
        if self.m == 0:
            return int(self._counts[self._keys.searchsorted(key) : self._keys.searchsorted(key, "right")].sum())
        return int(self._counts[self._side.form.distances(self._keys ^ key) <= self.m].sum())

    def kmers(self) -> dict[Any, int]:
        """Every k-mer whose count is not zero, in lexicographic order; tuples if the symbols are numbers."""
        size, shifts = self.alphabet.size, self._side.bits * np.arange(self.k, dtype=np.uint64)[::-1]
        codes, counts = self._keys[:, None] >> shifts & (1 << self._side.bits) - 1, self._counts
        if self.m:
            leaves = Windows(
                self._keys, self._counts.astype(np.int32), np.zeros(1, np.int64), np.array([len(self._keys)])
            )
            features = _expand(self._side, leaves, self.m)
            codes, counts = features.indices[:, None] // size ** np.arange(self.k)[::-1] % size, features.data
        if self.alphabet.letters:
            text = self.alphabet.decode(codes.ravel())
            names: Any = (text[at : at + self.k] for at in range(0, len(text), self.k))
        else:
            names = map(tuple, codes.tolist())
        return dict(zip(names, counts.tolist(), strict=True))

    def dot(self, other: "KmerTrie", device: DeviceLike = "auto") -> int:
        """The dot product of the two tries' counts: the string kernel's value for their sequences."""
        if not isinstance(other, KmerTrie) or other._kernel != self._kernel:
            raise InputError(f"{self!r} needs a KmerTrie with the same k and m, not {other!r}")
        x, y = as_batches(self._batch, other._batch)
        if not all(Side(batch, self.k, self._side.host).totals[0] for batch in (x, y)):
            return 0
        return int(kernel_matrix(x, y, self._kernel, device=device, method="trie")[0, 0])
