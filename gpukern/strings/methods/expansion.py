"""Mismatch expansion: for each column and every possible window u, the score T[u] = Σ w[h(a, u)].

Some of a window's letters are not expanded to their neighbours one by one. The window is added to a *cell* for each
choice of those letters to be wildcards, and an entry is the sum of the cells that match it. The CUDA kernel and the
CPU's loops in expansion_loops.py differ in which letters those are.
"""

import functools
from typing import Any

import numpy as np

from gpukern.devices import Array, CpuDevice, Device, Launch, Operation, every
from gpukern.strings.kernels import mask_weights
from gpukern.strings.methods.expansion_loops import BLOCK_LETTERS, WILD_LETTERS, dense_loop, sparse_loop
from gpukern.strings.windows import KeyFormat, Windows

ENTRY_TYPES = (np.dtype(np.uint16), np.dtype(np.int32), np.dtype(np.int64))
GROUP_BYTES = {"cpu": 64, "cuda": 128}  # The entries of one key for a group of columns fill a cache line.
CUDA_SUFFIX = {1: 5, 2: 4, 3: 2, 4: 2, 5: 1, 6: 1, 7: 1, 8: 1}  # Wildcard letters by their bits: at most 625 cells.
LEAST_KEY_BITS = {"cpu": 0, "cuda": 8}  # A table has at least one CUDA block's keys.
_CUDA_THREADS = 256
_CUDA_LIST_BYTES = 6 << 10  # A block's shared memory besides its cells.


@functools.lru_cache(maxsize=16)
def _cell_weights(letters: int, weights: tuple[int, ...]) -> np.ndarray:
    """What a window adds to a cell: by its mismatches outside these letters, and by the wildcards among them."""
    rows = [mask_weights(letters, [*weights[used:], *[0] * letters][: letters + 1]) for used in range(len(weights))]
    return np.array([[weight % 2**64 for weight in row] for row in rows], np.uint64).view(np.int64)


@functools.lru_cache(maxsize=16)
def _cell_vectors(weights: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The same for the CPU's sparse loop: by mismatches in the prefix, its last two letters, wildcards, and a key's."""
    pairs = np.arange(16, dtype=np.uint64)
    distances = np.arange(len(weights))[:, None, None] + KeyFormat.of(2, 4).distances(pairs[:, None] ^ pairs)
    vectors = CpuDevice(1).aligned_empty((len(weights), 16, WILD_LETTERS + 1, 16), dtype)
    vectors[:] = np.pad(_cell_weights(WILD_LETTERS, weights), [(0, 2), (0, 0)])[distances].swapaxes(2, 3)
    return vectors


def _loop(lanes: int, bits: int, sparse: bool, counted: bool, suffix: int) -> Any:
    return sparse_loop(lanes) if sparse else dense_loop(lanes, bits)


def _launch(call: Any) -> Launch:
    groups, keys, _ = call.table.shape
    cell_bytes = GROUP_BYTES["cuda"] // 2 + max(call.table.itemsize, 4)
    shared_bytes = ((1 << call.bits) + 1) ** call.suffix * cell_bytes + _CUDA_LIST_BYTES
    return Launch((2 * keys >> call.bits * call.suffix, groups), _CUDA_THREADS, shared_bytes)


_VARIANTS = [
    variant | {"lanes": GROUP_BYTES["cuda"] // variant["Entry"].itemsize, "suffix": CUDA_SUFFIX[variant["bits"]]}
    for variant in every(Key=[np.uint32], Entry=ENTRY_TYPES, bits=CUDA_SUFFIX, counted=[False, True])
]
TABLE_EXPAND = Operation("table_expand", _loop, _launch, _VARIANTS, constants={"THREADS": _CUDA_THREADS})


def expand(
    device: Device, columns: Windows, form: KeyFormat, weights: tuple[int, ...], sparse: bool, table: Array
) -> None:
    """Fill a table, by group, key and column. On the CPU, `sparse` chooses the loop."""
    wild = CUDA_SUFFIX[form.bits] if device.kind == "cuda" else WILD_LETTERS if sparse else form.window
    items = len(table) * 4 ** max(form.window - BLOCK_LETTERS, 0) if sparse else len(table)
    shape = {"lanes": table.shape[2], "bits": form.bits, "suffix": wild, "counted": columns.counts is not None}
    if sparse and device.kind == "cpu":
        cell_weights = _cell_vectors(weights, table.dtype)
    else:
        cell_weights = device.upload(_cell_weights(wild, weights))
    device.run(TABLE_EXPAND, items, columns, form, cell_weights, table, sparse=sparse, **shape)
