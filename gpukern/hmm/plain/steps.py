"""The step that the forward, backward and Viterbi recurrences share, on the CPU. CUDA's is `hmm_steps.cuh`.

    emit      row[s] = predicted[s] × e(s, x), rescaled if the row has shrunk
    predict   predicted[s] = Σ over r of row[r] × a(r, s), through the silent nodes

A thread runs a *group* of LANES chunks at once, so each entry of a row is a vector, with a lane for each chunk.
`scale` is what has been taken out of the rows so far: in SCALED an exponent of two, and otherwise a logarithm.
`least` is the least sum so far, for the underflow test. `semiring` is a constant wherever these are inlined.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import inline, jit, simd
from gpukern.devices.simd import bits, fma, full, get, keep_loops, lane, load, maximum, put, reinterpret, store, where
from gpukern.hmm.emissions import lanes
from gpukern.hmm.plain import arguments, semirings
from gpukern.hmm.plain.arguments import BEGIN, ENTRY, EXIT, FORWARD, LENGTH, Edges, Emissions
from gpukern.hmm.plain.semirings import LANES, LOG, SCALED, log_lanes, on_grid, times, zero
from gpukern.hmm.probabilities import exp_lanes

# Where each vector lies in a group: first the columns of its chunks, and then room to work in.
BEGINS, LENGTHS, ENTRIES, EXITS = (column * LANES for column in (BEGIN, LENGTH, ENTRY, EXIT))
_WORDS = 4 * LANES  # Eight bytes of each chunk's observations: all the first fours, and then all the second.
SPILL = 5 * LANES  # A vector is stored here so that its lanes can be read one at a time.
NODES = 6 * LANES  # The node that each traceback has reached.
_HELD = 7 * LANES  # Which eight bytes the words are.

BAND_LANES = LANES if simd.HAS_AVX512 else LANES // 2  # So that the sums of four states stay in registers.
# Up to this many observations, emissions are picked from registers. Protein has 21, which only AVX-512 picks quickly.
_SMALL_TABLE = 24 if simd.HAS_AVX512 else 8
_LOW_THEN_HIGH = simd.shuffler(*range(0, 2 * LANES, 2), *range(1, 2 * LANES, 2))
_HALF = LANES // 2
_SAFE_BITS = np.float64(semirings.SAFE_SUM).view(np.uint64)

one_way = jit(arguments.one_way)


class Reader(NamedTuple):
    """What `observe` and `emit` need to find a group's emissions."""

    group: Any
    observations: Any
    table: Any
    origin: int
    by_state: Any  # A spare vector, and then the table's first rows, transposed.
    computed: Any  # The `lanes.Lanes` that stand in for the observations and the table, or None.


@jit
def new_row(nodes: int) -> Any:
    return simd.scratch(nodes * LANES, np.float64)


@jit
def _new_lanes(source: Any, origin: Any, states: int, kept_steps: int, counting: bool) -> Any:
    """One of the first two is None. Numba then drops its branch, and the result is of one type."""
    if source is not None:
        computed = lanes.new_lanes(source, states, kept_steps, counting)
    if origin is not None:
        computed = None
    return computed


@jit
def new_reader(emissions: Emissions, kept_steps: int, counting: bool) -> Reader:
    """If rows are computed, those of `kept_steps` stay for `observe_again`."""
    keep_loops()
    observations, table, origin = emissions.observations, emissions.table, emissions.origin
    computed = _new_lanes(getattr(emissions, "source", None), origin, table.shape[1], kept_steps, counting)
    group, by_state = new_row(_HELD // LANES + 1).view(np.int64), new_row(1 + 2 * table.shape[1])
    for state in range(table.shape[1]):
        for observation in range(min(len(table), _SMALL_TABLE)):
            put(by_state, LANES + state * _SMALL_TABLE + observation, get(table, (observation, state)))
    return Reader(group, observations, table, origin, by_state, computed)


@inline
def open_group(chunks: Any, schedule: Any, turn: int, last_turn: int, group: Any) -> int:
    """Fill the group with the chunks from `turn` on, longest first, and count them. Spare lanes get the length 0."""
    keep_loops()
    count = min(LANES, last_turn - turn)
    put(group, _HELD, -1)
    for i in range(LANES):
        chunk = get(schedule, turn + min(i, count - 1))
        for column in range(4):
            put(group, column * LANES + i, get(chunks, (column, chunk)))
        if i >= count:
            put(group, LENGTHS + i, 0)
    return count


@inline
def read_vectors(vectors: Any, group: Any, column: int, closing: Any, row: Any) -> None:
    """Fill each lane of `row` with the vector that its chunk names in `column`, or with `closing` if it names none."""
    keep_loops()
    for i in range(LANES):
        chosen = get(group, column + i)
        vector = closing if chosen < 0 else vectors[chosen]
        for state in range(len(vector)):
            put(row, state * LANES + i, get(vector, state))


@inline
def write_exit(semiring: int, predicted: Any, group: Any, i: int, top: float, vectors: Any) -> None:
    """Write lane i of `predicted`, over `top`, to its chunk's exit vector, if it has one."""
    keep_loops()
    if get(group, EXITS + i) >= 0:
        vector = vectors[get(group, EXITS + i)]
        for state in range(len(vector)):
            value = get(predicted, state * LANES + i)
            put(vector, state, value / top if semiring == SCALED else value - top)


@inline
def observe(semiring: int, reader: Reader, direction: int, step: int) -> Any:
    """As `observe_again`, for a pass that takes the steps in order from 0, and so computes any rows."""
    if reader.computed is not None and step % lanes.BLOCK == 0:
        lanes.compute_block(reader.computed, reader.group, step, direction == FORWARD, semiring != SCALED)
    return observe_again(reader, direction, step)


@inline
def observe_again(reader: Reader, direction: int, step: int) -> Any:
    """Each lane's observation at `step`. They are read a word at a time.

    A lane past the end of its chunk sees some other valid observation. For computed rows the observation is the step.
    """
    keep_loops()
    group, data, table, origin, _, _ = reader
    if origin is None:
        return full(LANES, step, np.int32)
    if data is None:
        within = full(LANES, step, group) if direction == FORWARD else load(group, LENGTHS, LANES) - (step + 1)
        rows = simd.minimum(maximum(load(group, BEGINS, LANES) + within - origin, 0), len(table) - 1)
        return simd.convert(rows, np.int32)
    width, size = data.shape[1], data.size
    byte, held = step * width, step * width >> 3
    if held != get(group, _HELD):
        put(group, _HELD, held)
        ahead, backward = (8 * held, 0) if direction == FORWARD else (-8 * held - 8, -1)
        for i in range(LANES):
            at = (get(group, BEGINS + i) + (get(group, LENGTHS + i) & backward)) * width + ahead
            if 0 <= at <= size - 8:  # The bytes are contiguous, so their first row runs on into the others.
                store(group, _WORDS + i, reinterpret(load(data, (0, at), 8), np.int64))
            else:
                put(group, _WORDS + i, _word_near_an_end(data, at))
        words = reinterpret(load(group, _WORDS, LANES), np.int32)
        store(group, _WORDS, reinterpret(_LOW_THEN_HIGH(words, words), np.int64))
    within = byte & 7 if direction == FORWARD else 8 - width - (byte & 7)
    words = reinterpret(load(group, _WORDS + (within >> 2) * _HALF, _HALF), np.int32)
    return words >> 8 * (within & 3) & (1 << 8 * width) - 1


@inline
def _word_near_an_end(data: Any, at: int) -> int:
    """The eight bytes from `at` on, with zeros for any outside the data."""
    keep_loops()
    word: Any = 0
    byte = min(at + 8, data.size) - 1
    while byte >= at and at > -8:
        word, byte = word << 8 | (np.int64(get(data, (0, byte))) if byte >= 0 else 0), byte - 1
    return word


@inline
def emission(reader: Reader, observed: Any, state: int) -> Any:
    """A state's in each lane, as the table has it."""
    _, data, table, _, by_state, computed = reader
    if computed is not None:
        return load(computed.rows, lanes.row_of(computed, lane(observed, 0)) + state * LANES, LANES)
    # The rows of weighted positions come last in a table, and are seldom wanted.
    if data is None or (len(table) > _SMALL_TABLE and bits(observed >= _SMALL_TABLE)):
        # The table is contiguous, so its first row runs on into the others.
        return simd.gather(table, (0, state), observed * table.shape[1], by_state)
    at = LANES + state * _SMALL_TABLE
    found = simd.permute(load(by_state, at, 8), observed)
    if _SMALL_TABLE > 8 and len(table) > 8:
        found = where(observed < 8, found, simd.permute(load(by_state, at + 8, 8), observed))
        found = where(observed < 16, found, simd.permute(load(by_state, at + 16, 8), observed))
    return found


@inline
def shifted(semiring: int, reader: Reader, observed: Any, scale: Any) -> Any:
    """`scale`, with what was taken out of any computed emissions."""
    if reader.computed is None:
        return scale
    shift = lanes.shift_of(reader.computed, lane(observed, 0))
    return fma(shift, 1 / semirings.LN2 if semiring == SCALED else 1.0, scale)


@inline
def emit(
    semiring: int, reader: Reader, observed: Any, predicted: Any, rows: Any, row: int, scale: Any, least: Any
) -> Any:
    """Make the emitting nodes of the row that begins at `rows[row]`. Gives the new `scale` and `least`."""
    keep_loops()
    emitting, top, scale = reader.table.shape[1], zero(semiring), shifted(semiring, reader, observed, scale)
    for state in range(emitting):
        emitted = on_grid(semiring, emission(reader, observed, state))
        value = times(semiring, load(predicted, state * LANES, LANES), emitted)
        store(rows, row + state * LANES, value)
        top = maximum(top, value)
    shrunk = top < (semirings.RESCALE_BELOW if semiring == SCALED else semirings.SHIFT_BELOW)
    if bits(shrunk) and bits(shrunk & (top > zero(semiring))):
        alive = top > zero(semiring)
        if semiring == SCALED:
            least = where(alive & (top < semirings.SAFE_TOP), 0, least)
            exponent = where(alive, reinterpret(top, np.int64) >> 52, 1023)  # With its bias of 1023.
            factor = reinterpret((2046 - exponent) << 52, top)
            scale += simd.convert(exponent - 1023, top)
        else:
            factor = where(alive, 0.0 - top, 0.0)
            scale -= factor
        for state in range(emitting):
            store(rows, row + state * LANES, times(semiring, load(rows, row + state * LANES, LANES), factor))
    return scale, least


@inline
def _add_edge(semiring: int, total: Any, value: Any, weight: float) -> Any:
    """In LOG this finds only the largest term, which the log-sum-exp then needs."""
    return fma(value, weight, total) if semiring == SCALED else maximum(value + weight, total)


@inline
def _sum_into(semiring: int, edges: Edges, node: int, rows: Any, row: int) -> Any:
    keep_loops()
    firsts, degrees, sources, weights, _ = edges
    first = get(firsts, node)
    last = first + get(degrees, node)
    total = zero(semiring)
    for edge in range(first, last):
        total = _add_edge(semiring, total, load(rows, row + get(sources, edge) * LANES, LANES), get(weights, edge))
    if semiring == LOG and last - first > 1:
        # The largest term's ratio is 1, so only the loser of each comparison needs an exponential.
        ratios = full(LANES, 1.0, total)
        top = load(rows, row + get(sources, first) * LANES, LANES) + get(weights, first)
        for edge in range(first + 1, last):
            term = load(rows, row + get(sources, edge) * LANES, LANES) + get(weights, edge)
            ratios, top = ratios + exp_lanes(simd.minimum(top, term) - total), maximum(top, term)
        total += log_lanes(ratios)
    return total


@inline
def is_dense(edges: Edges) -> bool:
    """Whether no node is silent and every edge is there. `sources` holds those of both directions."""
    firsts, _, sources, _, emitting = edges
    return len(firsts) == emitting and len(sources) == 2 * emitting * emitting


@inline
def states_in_bands(semiring: int, edges: Edges) -> int:
    """How many states go in bands of four. In a dense model they have the same sources, and so share their loads."""
    return edges.n_emitting & -4 if semiring != LOG and is_dense(edges) else 0


@inline
def predict(semiring: int, edges: Edges, rows: Any, row: int, predicted: Any, least: Any) -> Any:
    """Make the row's silent nodes, and from the whole row the next `predicted`. Gives the new `least`."""
    keep_loops()
    firsts, _, _, weights, emitting = edges
    for node in range(emitting, len(firsts)):
        store(rows, row + node * LANES, _sum_into(semiring, edges, node, rows, row))
    in_bands = states_in_bands(semiring, edges)
    for band in range(in_bands >> 2):
        first = get(firsts, 4 * band)
        for part in range(0, LANES, BAND_LANES):
            a = b = c = d = full(BAND_LANES, lane(zero(semiring), 0), rows)
            for source in range(emitting):
                value = load(rows, row + source * LANES + part, BAND_LANES)
                a = _add_edge(semiring, a, value, get(weights, first + source))
                b = _add_edge(semiring, b, value, get(weights, first + source + emitting))
                c = _add_edge(semiring, c, value, get(weights, first + source + 2 * emitting))
                d = _add_edge(semiring, d, value, get(weights, first + source + 3 * emitting))
            at = 4 * band * LANES + part
            store(predicted, at, a)
            store(predicted, at + LANES, b)
            store(predicted, at + 2 * LANES, c)
            store(predicted, at + 3 * LANES, d)
    if semiring != LOG and is_dense(edges) and emitting & 2:  # Two more, with all their lanes at once.
        first, e, f = get(firsts, in_bands), zero(semiring), zero(semiring)
        for source in range(emitting):
            whole = load(rows, row + source * LANES, LANES)
            e = _add_edge(semiring, e, whole, get(weights, first + source))
            f = _add_edge(semiring, f, whole, get(weights, first + source + emitting))
        store(predicted, in_bands * LANES, e)
        store(predicted, (in_bands + 1) * LANES, f)
        in_bands += 2
    for node in range(in_bands if semiring == SCALED else 0):
        least = watch(semiring, least, load(predicted, node * LANES, LANES))
    for node in range(in_bands, emitting):
        total = _sum_into(semiring, edges, node, rows, row)
        store(predicted, node * LANES, total)
        least = watch(semiring, least, total)
    return least


@inline
def dot(semiring: int, emitting: int, rows: Any, row: int, other: Any) -> Any:
    keep_loops()
    total = zero(semiring)
    for state in range(emitting):
        term = times(semiring, load(rows, row + state * LANES, LANES), load(other, state * LANES, LANES))
        total = total + term if semiring == SCALED else maximum(total, term)
    if semiring == LOG:
        ratios = full(LANES, 0.0, total)
        for state in range(emitting):
            ratios += exp_lanes(load(rows, row + state * LANES, LANES) + load(other, state * LANES, LANES) - total)
        total += log_lanes(ratios)
    return total


@inline
def start_scaling() -> Any:
    """`scale` and `least` at the start of a chunk."""
    return full(LANES, 0.0, np.float64), full(LANES, _SAFE_BITS, np.uint64)


@inline
def watch(semiring: int, least: Any, value: Any) -> Any:
    """`least` after one more sum. Only its high words count, and AVX2 has no minimum of 64 bits."""
    if semiring != SCALED:
        return least
    return reinterpret(simd.minimum(reinterpret(least, np.uint32), reinterpret(value, np.uint32)), least)


@inline
def unscaled_log(semiring: int, value: Any, scale: Any) -> Any:
    return fma(scale, semirings.LN2, log_lanes(value)) if semiring == SCALED else value + scale


@inline
def nan_if_underflow(least: Any, score: Any) -> Any:
    return where(least < _SAFE_BITS, np.nan, score)


@inline
def write_state(paths: Any, place: int, state: int) -> None:
    """A path has one or two bytes for each position."""
    put(paths, (place, 0), state)
    if paths.shape[1] > 1:
        put(paths, (place, 1), state >> 8)
