"""Letter sums from the near pairs of windows, where each record may weigh the support differently."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device, Launch, Operation, ceil_div, every, inline, jit, simd
from gpukern.learn.explaining.index import (
    LANES,
    Index,
    Listed,
    Part,
    best_parts,
    find_near,
    indexed,
    lowest_mismatch,
    window_seconds,
)
from gpukern.learn.explaining.rules import Rule
from gpukern.learn.explaining.windows import Covering, Span, weight_for
from gpukern.sequences import slices
from gpukern.strings import KeyFormat, Problem, nonzero_fields

_CHUNK, _RUN = 256, 4096  # On the CPU: the letters of an item, and the candidates whose near ones are added at once.
_WARPS, _SHARED_DOUBLES = 4, 4096  # The most of a CUDA block.
_PIECE_WINDOWS = {"cpu": 1 << 19, "cuda": 1 << 22}  # The support is indexed in pieces that stay in the last cache.
_LARGE_PIECE, _UNCACHED = 16, 3  # Where few pairs are near, pieces so much larger win, though they are so much slower.
_INDEX_SECONDS = 6e-8  # To index a window, on one CPU thread.


class Factors(NamedTuple):
    """A window's pair with a window of the support's record s is multiplied by `values[its row, s]`."""

    rows: Array  # Each window's record. All share the values if those have just one row.
    values: Array


@inline
def add_to_letters(
    windows: Covering, w: int, total: float, found: Array, form: KeyFormat, own: Any, sums: Array
) -> None:
    """Adds a window's sums to those of its letters that lie in the span `own`, and clears `found`.

    `total` is the sum of all its pairs' amounts for a column that agrees. `found[column, flip]` has the sums of both
    amounts over the pairs that differ there by this flip.
    """
    for column in range(form.window):
        letter = np.uint64(windows.keys[w]) >> np.uint64(column * form.bits) & np.uint64((1 << form.bits) - 1)
        is_own, agreed = own[0] <= w - column < own[1], total
        p, weight = np.uint64(w - column if is_own else own[0]), float(weight_for(windows, w, column) * is_own)
        for x in range(np.uint64(form.size)):
            place = np.uint64(column), x ^ letter
            agreed -= found[(*place, 0)]
            sums[p, x] += weight * found[(*place, 1)]
            found[(*place, 0)] = found[(*place, 1)] = 0
        sums[p, letter] += weight * agreed


@inline
def _add_pairs(
    key: Any, near: Array, index: Index, form: KeyFormat, amounts: Array, factors: Array, found: Array
) -> Any:
    """Adds to `found[shift of a column, flip]`, and gives the total. Its rows past the window take what is spare."""
    total, letter_mask = simd.full(2, 0, np.float64), np.uint64((1 << form.bits) - 1)
    for other in near:
        flips = np.uint64(simd.get(index.keys, other) ^ key)
        mismatches = nonzero_fields(flips, form.lows, form.tops)
        is_new = (other < index.second) | (np.int64(simd.popcount(mismatches & index.first_part)) > index.first_radius)
        value = simd.get(factors, simd.get(index.owners, other)) * (simd.get(index.weights, other) * is_new)
        both = simd.load(amounts, (simd.popcount(mismatches), 0), total) * value
        total += both
        for _ in range(len(amounts) - 1):
            shift, mismatches = lowest_mismatch(mismatches, form)
            place = shift, flips >> (shift & np.uint64(63)) & letter_mask, 0
            simd.store(found, place, simd.load(found, place, total) + both)
    return simd.lane(total, 0)


@jit
def _explain_pairs(
    first: int, last: int, windows: Covering, index: Index, form: KeyFormat, amounts: Array,
    factors: Factors, sums: Array,
) -> None:  # fmt: skip
    """An item is a chunk of letters, which takes all the windows that cover it. `amounts` is `Rule.by_distance`."""
    simd.keep_loops()
    own, radius = (first * _CHUNK, min(last * _CHUNK, len(sums))), len(amounts) - 1
    found, near = np.empty((65, 1 << form.bits, 2)), np.empty(2 * _RUN + LANES, np.int32)
    probes, buckets = index.probes, np.empty((len(index.probes), 2), np.int64)
    found.fill(0)
    for w in range(own[0], own[1] + form.window - 1):
        if not windows.weights[w]:
            continue
        key, total = windows.keys[w], 0.0
        own_factors = factors.values[min(factors.rows[w], len(factors.values) - 1)]
        for probe in range(len(probes)):  # All the buckets are on their way from memory before the first is read.
            word = np.int64(key >> np.uint64(simd.get(probes, (probe, 0)))) & simd.get(probes, (probe, 1))
            bucket = simd.get(probes, (probe, 3)) + (word ^ simd.get(probes, (probe, 2)))
            simd.store(buckets, (probe, 0), simd.load(index.starts, bucket, 2))
            simd.prefetch(index.keys, simd.get(index.starts, bucket))
        probe, at, n = 0, simd.get(buckets, (0, 0)), np.uint64(0)
        while probe < len(probes):
            end = min(at + _RUN, simd.get(buckets, (probe, 1)))
            at, n = end, find_near(key, index.keys, at, end, form, radius, near, n)
            if end == simd.get(buckets, (probe, 1)):
                probe += 1
                at = simd.get(buckets, (min(probe, len(probes) - 1), 0))
            if n >= _RUN or probe == len(probes):
                total += _add_pairs(key, near[:n], index, form, amounts, own_factors, found)
                n = np.uint64(0)
        add_to_letters(windows, w, total, found[:: form.bits], form, own, sums)


def warp_launch(call: Any) -> Launch:
    """A warp for each window, with that window's sums in shared memory."""
    doubles = call.form.window * call.form.size
    warps = min(_WARPS, _SHARED_DOUBLES // doubles)
    return Launch(ceil_div(len(call.windows.keys), warps), 32 * warps, shared_bytes=8 * warps * doubles)


EXPLAIN_PAIRS = Operation(
    "explain_pairs", _explain_pairs, warp_launch, every(Key=[np.uint32, np.uint64]), {"THREADS": 32 * _WARPS}
)


class SupportIndex:
    """The columns of a problem in pieces, for finding pairs within one radius. It is made when it is first used."""

    def __init__(self, support: Problem, radius: int, device: Device) -> None:
        self.support, self.device, self.form = support, device, support.x.form
        self._windows = max(support.y.n_windows * support.strands, 1)

        def plan(most: int, slowing: float) -> tuple[float, int, list[Part]]:
            piece = min(self._windows, most)
            parts = best_parts(self.form, radius, piece)
            return slowing * window_seconds(self.form, radius, parts, piece) * self._windows / piece, piece, parts

        cached = _PIECE_WINDOWS[device.kind]
        self._window_seconds, self._piece, self._parts = min(plan(cached, 1), plan(_LARGE_PIECE * cached, _UNCACHED))

    def seconds(self, letters: int) -> float:
        """An estimate for one pass of so many letters."""
        return letters * self._window_seconds + ("_pieces" not in vars(self)) * self._windows * _INDEX_SECONDS

    @cached_property
    def _pieces(self) -> list[Index]:
        listed = Listed.of_columns(self.support)
        pieces = map(listed.chosen, slices(0, len(listed.keys), self._piece))
        return [indexed(piece, self.form, self._parts, self.device) for piece in pieces]

    def sums(self, span: Span, factors: Array, rule: Rule) -> Array:
        """Without the rule's `common`. `factors` is the span's records, or one row for all, × the support's."""
        device, sums = self.device, span.zeros()
        weighing = self.form, device.upload(rule.by_distance()), Factors(span.owners, factors)
        for piece in self._pieces:
            device.run(EXPLAIN_PAIRS, ceil_div(len(span), _CHUNK), span.windows, piece, *weighing, sums)
        return sums
