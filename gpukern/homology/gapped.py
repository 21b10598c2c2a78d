"""The Viterbi and Forward filters: local alignments with gaps, any number of them in a protein.

They are one recurrence in two semirings. Viterbi has (max, +) on 16-bit scores, and Forward has (+, ×) on odds.

    M(i, k) = (B(i − 1) ⊕ X(i − 1, k − 1)) ⊗ match(k, letter i)      X(i, k) = M(i, k) ⊕ I(i, k) ⊕ D(i, k)
    I(i + 1, k) = M(i, k) ⊗ open_insert(k) ⊕ I(i, k) ⊗ extend_insert(k)
    D(i, k + 1) = M(i, k) ⊗ open_delete(k) ⊕ D(i, k) ⊗ extend_delete(k)
    J(i) = J(i − 1) ⊗ loop ⊕ (the ⊕ over k of M(i, k) ⊗ exit(k))       B(i) = (loopⁱ ⊕ J(i)) ⊗ move

An exit includes the ½ for whether another alignment follows.
The usual weights for entering a match state are absent, because `_weights` has moved them onto the other edges.

A lane owns neighbouring columns, as in Farrar's striped layout. A deletion that comes from the lane before is known
only at the end of a row, so it is added to X while the next row reads X.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, inline, jit, simd
from gpukern.homology.columns import LETTERS, Columns, rounded
from gpukern.homology.pairs import FLANK_LOOPS, Pairs
from gpukern.sequences import offsets_of, spread

MOST_COLUMNS = 8000  # A row must fit in the shared memory of any GPU.

# The weights of a column: one for each letter, and then these.
_EXIT, _OPEN_INSERT, _EXTEND_INSERT, _OPEN_DELETE, _EXTEND_DELETE, _WEIGHTS = range(len(LETTERS), len(LETTERS) + 6)

_BIT = math.log(2)
_UNITS_PER_BIT = 500  # HMMER's, for Viterbi.
_UNITS_PER_NAT = _UNITS_PER_BIT / _BIT
_LEAST_WORD = -32768
_MOST_UNITS = 32767 - 12000  # HMMER's words overflow at this score, and it then passes the pair.
# Weights that are moved onto other edges are raised to these, in bits, which no real profile's are below.
_LEAST_ENTRY, _LEAST_STEP = -32, -10
_BASE = 32767 - _MOST_UNITS + _LEAST_ENTRY * _UNITS_PER_BIT  # The word for a score of 0, which leaves room for them.

_MOST_NATS = 40  # Forward stops here at the latest, so it needs no rescaling.
_NEGLIGIBLE = 1e-18  # Added to long deletions, whose odds would otherwise become denormal numbers, which are slow.
_REGISTER_BYTES = 64 if simd.HAS_AVX512 else 32
_WARP = 32


class _Tables(NamedTuple):
    weights: Array  # vectors × weights × lanes, flat.
    offsets: Array  # Of the profiles among the vectors.


class _Flanks(NamedTuple):
    """For each pair, in the semiring's units."""

    moves: Array
    limits: Array  # The work stops when J reaches this.


@inline
def _viterbi_step(value: Any, weight: Any, other: Any) -> Any:
    return simd.maximum(simd.saturating_add(value, weight), other)


@inline
def _product(a: Any, b: Any) -> Any:
    return a * b


@inline
def _sum(a: Any, b: Any) -> Any:
    return a + b


@functools.cache
def _loop(forward: int) -> Any:
    """`step(a, w, b)` is a ⊗ w ⊕ b."""
    if forward:
        dtype, times, plus, step, zero, one, floor = np.float32, _product, _sum, simd.fma, 0, 1, _NEGLIGIBLE
    else:
        dtype, times, plus, step = np.int16, simd.saturating_add, simd.maximum, _viterbi_step  # type: ignore[assignment]
        zero, one, floor = _LEAST_WORD, 0, _LEAST_WORD
    lanes = _REGISTER_BYTES // np.dtype(dtype).itemsize
    shifted = simd.shuffler(*range(lanes - 1, 2 * lanes - 1))

    @inline
    def weight(weights: Array, vector: int, kind: int) -> Any:
        return simd.load(weights, (vector * _WEIGHTS + kind) * lanes, lanes)

    @inline
    def align(codes: Array, weights: Array, row: Array, move: Any, limit: Any) -> Any:
        """J at the protein's end. For each vector of columns, `row` holds X and then I."""
        simd.keep_loops()
        vectors, nothing = len(weights) // (_WEIGHTS * lanes), simd.full(lanes, zero, weights)
        to_last = across = simd.full(lanes, one, weights)  # Of a deletion up to a lane's last column, and past it.
        for vector in range(vectors):
            simd.store(row, 2 * vector * lanes, nothing)
            simd.store(row, (2 * vector + 1) * lanes, nothing)
            to_last, across = across, step(across, weight(weights, vector, _EXTEND_DELETE), floor)
        flank, found = dtype(1 if forward else _BASE), dtype(zero)
        begin = simd.full(lanes, move if forward else _BASE + move, weights)
        before = incoming = nothing  # The X and D that each lane gets from the one before.
        for i in range(len(codes)):
            letter, last, delete, exits = simd.get(codes, i), nothing, nothing, nothing
            for vector in range(vectors):
                here, extend_delete = 2 * vector * lanes, weight(weights, vector, _EXTEND_DELETE)
                match = times(plus(before, begin), weight(weights, vector, letter))
                before, insert = plus(simd.load(row, here, lanes), incoming), simd.load(row, here + lanes, lanes)
                last = plus(plus(match, insert), delete)
                exits = step(match, weight(weights, vector, _EXIT), exits)
                insert = times(insert, weight(weights, vector, _EXTEND_INSERT))
                insert = step(match, weight(weights, vector, _OPEN_INSERT), insert)
                delete = step(delete, extend_delete, times(match, weight(weights, vector, _OPEN_DELETE)))
                incoming = step(incoming, extend_delete, floor)
                simd.store(row, here, last)
                simd.store(row, here + lanes, insert)
            incoming = shifted(nothing, delete)
            further = shifted(nothing, step(incoming, across, delete))
            while simd.bits(further > incoming):  # A deletion runs through whole lanes.
                incoming, further = further, shifted(nothing, step(further, across, delete))
            before = shifted(nothing, step(incoming, to_last, last))
            if forward:
                flank, found = flank - flank * move, found - found * move + simd.total(exits)
                begin = simd.full(lanes, (flank + found) * move, weights)
            elif simd.bits(exits > found):  # This is rare, so the next row need not wait for the reduction.
                found = simd.largest(exits)
                begin = simd.full(lanes, max(flank, found) + move, weights)
            if found >= limit:
                break
        return found

    def gapped(first: int, last: int, tables: _Tables, pairs: Pairs, flanks: _Flanks, scores: Array) -> None:
        row = simd.scratch(2 * (MOST_COLUMNS + lanes), dtype)
        for pair in range(first, last):
            start, end = tables.offsets[pairs.profiles[pair]], tables.offsets[pairs.profiles[pair] + 1]
            weights = tables.weights[start * _WEIGHTS * lanes : end * _WEIGHTS * lanes]
            codes = pairs.codes[pairs.starts[pair] : pairs.ends[pair]]
            scores[pair] = align(codes, weights, row, flanks.moves[pair], flanks.limits[pair])

    return jit(gapped)


SEARCH_GAPPED = Operation(
    "search_gapped",
    lambda forward, vectors: _loop(forward),
    lambda call: Launch(call.items, _WARP, shared_bytes=2 * call.vectors * _WARP * 4),
    [{"forward": 0, "Weight": np.int16}, {"forward": 1, "Weight": np.float32}],
    constants={
        "EXIT": _EXIT, "OPEN_INSERT": _OPEN_INSERT, "EXTEND_INSERT": _EXTEND_INSERT, "OPEN_DELETE": _OPEN_DELETE,
        "EXTEND_DELETE": _EXTEND_DELETE, "WEIGHTS": _WEIGHTS, "BASE": _BASE, "LEAST_WORD": _LEAST_WORD,
    },
)  # fmt: skip


def _weights(columns: Columns, exits: np.ndarray | float, scaled: Callable[[Any], Any]) -> np.ndarray:
    """Columns × weights, as logarithms in the units that `scaled` turns nats into.

    A state's value is made to include its step to the next match state, less the entry there, so that it can be
    compared with B as it stands. Edges into the state gain this *potential*, and edges out of it lose it.
    """
    mm, mi, md, im, ii, dm, dd = scaled(columns.transitions)
    entries = np.maximum(scaled(columns.entries), scaled(_LEAST_ENTRY * _BIT))
    mm, dm = np.maximum([mm, dm], scaled(_LEAST_STEP * _BIT))
    match, insert, delete = np.array([mm, im, dm]) - np.roll(entries, -1)
    weights = np.empty((len(mm), _WEIGHTS), np.float32)
    weights[:, :_EXIT] = scaled(columns.matches) + (entries + match)[:, None]
    next_delete = np.roll(delete, -1)
    edges = scaled(exits) - match, mi + insert - match, ii, md + next_delete - match, dd + next_delete - delete
    weights[:, _EXIT:] = np.transpose(edges)
    weights[0] = -np.inf
    return weights


class _GappedFilter:
    def __init__(self, columns: Columns, weights: np.ndarray, device: Device) -> None:
        self.device, self._dtype = device, weights.dtype
        lanes = _WARP if device.kind == "cuda" else _REGISTER_BYTES // weights.itemsize
        self._counts = ceil_div(columns.lengths, lanes)
        profiles, ranks = (array[:, None] for array in spread(self._counts))
        table = device.host.aligned_empty((len(ranks), _WEIGHTS, lanes), weights.dtype)
        table[:] = columns.striped(weights, profiles, np.arange(lanes) * self._counts[profiles] + ranks)
        self._tables = _Tables(device.upload(table.ravel()), device.upload(offsets_of(self._counts)))

    def _run(self, pairs: Pairs, moves: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """Each pair's J. One that has reached its limit may be short of its final value."""
        device, scores = self.device, self.device.xp.empty(len(moves), self._dtype)
        flanks = _Flanks(*(device.upload(values.astype(self._dtype)) for values in (moves, limits)))
        variant = {"forward": int(self._dtype.kind == "f"), "vectors": self._counts[pairs.profiles].max(initial=0)}
        device.run(SEARCH_GAPPED, len(moves), self._tables, pairs.on(device), flanks, scores, **variant)
        return device.download(scores)


class ViterbiFilter(_GappedFilter):
    def __init__(self, columns: Columns, device: Device) -> None:
        weights = _weights(columns, -_BIT, lambda nats: np.maximum(rounded(nats, _UNITS_PER_NAT), _LEAST_WORD))
        super().__init__(columns, np.maximum(weights, _LEAST_WORD, out=weights).astype(np.int16), device)

    def reaches(self, pairs: Pairs, nats: np.ndarray) -> np.ndarray:
        """Whether each pair has this score, or one that overflows in HMMER."""
        moves = rounded(np.log(pairs.moves), _UNITS_PER_NAT)
        needed = np.floor((nats - FLANK_LOOPS) * _UNITS_PER_NAT) - moves + _BASE
        needed = needed.clip(_LEAST_WORD, _MOST_UNITS - _UNITS_PER_BIT + _BASE)
        return self._run(pairs, moves, needed) >= needed


class ForwardFilter(_GappedFilter):
    def __init__(self, columns: Columns, device: Device) -> None:
        weights = _weights(columns, columns.exits - _BIT, lambda nats: nats)
        super().__init__(columns, np.exp(weights, out=weights), device)

    def reaches(self, pairs: Pairs, nats: np.ndarray) -> np.ndarray:
        """Whether each pair has this score."""
        needed = np.exp(np.minimum(nats - np.log(pairs.moves), _MOST_NATS))
        # The loops to the protein's end leave more than e⁻³ of J.
        return self._run(pairs, pairs.moves, needed * math.exp(-FLANK_LOOPS)) >= needed
