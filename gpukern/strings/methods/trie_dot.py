"""The operation that takes the rows' windows down a forest of tries, and adds up the postings that they reach."""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, every, inline, jit, simd
from gpukern.strings.masks import spell
from gpukern.strings.methods.base import Target
from gpukern.strings.problem import SUM_TYPES
from gpukern.strings.trie import COUNT_SHIFT, MAX_RECORDS, RECORD_SHIFT, Forest, descend
from gpukern.strings.windows import KEY_TYPES, KeyFormat, nonzero_fields, weight_at

REST_TYPES = (np.dtype(np.uint16), *KEY_TYPES)
_LANES = 32  # Postings that are taken at once.
PACKED_LETTERS = COUNT_SHIFT // 2  # A packed rest has the low bits of up to this many letters, and then the high ones.
_PACKED_LANES = 16  # A cache line.
_AHEAD, _LINES_AHEAD = 4, 8  # Packed postings are prefetched this many windows ahead, and up to this many lines.
_BATCH = 256  # Windows that descend together.
_MATCHES = 1024  # Matches gathered before they are added, in one loop whose end is seldom mispredicted.
_LANE_NUMBERS = np.arange(_LANES, dtype=np.uint16)
_CPU_COLUMNS = 1 << 32 - RECORD_SHIFT  # So that a row's sums stay near the core. Packed postings can number these.
_CUDA_THREADS = 512


class Search(NamedTuple):
    """How the rows' windows meet each trie of a forest."""

    fields: Array  # For each trie, those that spell a window's word
    rest_fields: Array  # and its rest.
    rest_form: KeyFormat
    # For each trie, the field_masks of the parts of a rest that must all differ. If postings are packed, a word with a
    # bit for each mismatch_pattern that belongs to the trie, counted from bit 31 down.
    belonging: Array
    weights: Array  # By the distance between two rests.
    by_rest: Array | None  # If postings are packed: for each trie, the weight of each XOR of two rests.


class _Found(NamedTuple):
    """The windows of a batch that reach any postings."""

    begins: Array
    ends: Array
    places: Array  # In the batch.


@inline
def _add_bare(columns: Array, found: _Found, limit: int, weight: Any, matches: Array, sums: Array) -> None:
    """Add `weight` for each posting that is found, if its column is below `limit`."""
    n_matches, lanes = np.uint64(0), np.uint64(_LANES)
    for i in range(len(found.places)):
        at, end, taken = found.begins[i], found.ends[i], lanes
        while taken == lanes:
            some = simd.load(columns, at, _LANES)
            simd.store(matches, n_matches, some)
            taken = min(end - at, simd.lowest_bit(~simd.bits(some < limit)))  # A range is sorted by column.
            at, n_matches = at + lanes, n_matches + taken
            if n_matches >= _MATCHES:
                for match in range(n_matches):
                    sums[matches[match]] += weight
                n_matches = np.uint64(0)
    for match in range(n_matches):
        sums[matches[match]] += weight


@inline
def _add_counted(forest: Forest, trie: int, found: _Found, times: Array, limit: int, weight: Any, sums: Array) -> None:
    """As `_add_bare`, for postings with counts."""
    columns, counts = forest.postings.records[trie], forest.postings.counts[trie]
    for i in range(len(found.places)):
        at, end, worth = found.begins[i], found.ends[i], np.int64(weight) * times[found.places[i]]
        while at < end and columns[at] < limit:
            sums[columns[at]] += worth * counts[at]
            at += np.uint64(1)


@inline
def mismatch_pattern(differences: Any) -> Any:
    """A bit for each letter in which two packed rests differ, from their XOR."""
    return (differences | differences >> PACKED_LETTERS) & (1 << PACKED_LETTERS) - 1


@inline
def _add_packed_matches(matches: Array, times: Array | None, n_matches: Any, by_rest: Array, sums: Array) -> None:
    """A match is a packed posting whose rest has been XORed with the window's. Without `times`, all counts are 1."""
    for i in range(n_matches):
        match = np.uint64(matches[i])
        count = 1 if times is None else np.int64(np.uint8(match >> np.uint64(COUNT_SHIFT))) * times[i]
        sums[match >> np.uint64(RECORD_SHIFT)] += by_rest[match & np.uint64((1 << COUNT_SHIFT) - 1)] * count


@jit
def _add_packed(
    postings: Array,
    found: _Found,
    batch: Any,
    limit: int,
    tables: Any,
    matches: Array,
    times: Array | None,
    sums: Array,
) -> None:
    """`batch` has the rests, and all counts with the place of its first. As a call, this gets all the registers."""
    (rests, counts, start), (belonging, by_rest), n_matches = batch, tables, np.uint64(0)
    belongs = simd.full(_PACKED_LANES, belonging, np.uint32)
    lane_numbers = simd.convert(simd.load(_LANE_NUMBERS, 0, belongs), np.uint32)
    for i in range(len(found.places)):
        ahead = np.uint64(min(i + _AHEAD, len(found.places) - 1))
        for line in range(_LINES_AHEAD):
            simd.prefetch(postings, min(found.begins[ahead] + np.uint64(line * _PACKED_LANES), found.ends[ahead]))
        at, end, rest = found.begins[i], found.ends[i], rests[found.places[i]]
        own_times = simd.full(_PACKED_LANES, weight_at(counts, np.uint64(start) + found.places[i]), np.uint8)
        while at < end and np.int64(postings[at] >> RECORD_SHIFT) < limit:
            some = simd.load(postings, at, belongs) ^ rest
            # The top bit says whether a pair belongs here, and whether a lane is before the end.
            wanted = belongs << mismatch_pattern(some) & lane_numbers - (end - at)
            if times is not None:
                simd.store(times, n_matches, own_times)
            n_matches = simd.append(matches, n_matches, simd.reinterpret(wanted, np.int32) < 0, some)
            at += np.uint64(_PACKED_LANES)
            if n_matches >= _MATCHES:
                _add_packed_matches(matches, times, n_matches, by_rest, sums)
                n_matches = np.uint64(0)
    _add_packed_matches(matches, times, n_matches, by_rest, sums)


@inline
def _compare(search: Search, trie: int, rests: Array, at: Any, rest: Any) -> Any:
    """For a vector of postings: their distances from a window, and whether each is a match that this trie owns."""
    differences, skipped_tops = simd.load(rests, at, _LANES) ^ rest, search.belonging[trie, 1]
    distances = simd.popcount(nonzero_fields(differences, search.rest_form.lows, search.rest_form.tops))
    owned = nonzero_fields(differences, search.belonging[trie, 0], skipped_tops) == skipped_tops
    return simd.convert(distances, np.uint16), owned & (distances < len(search.weights))


@inline
def _add_matches(matches: Array, n_matches: Any, weights: Array, sums: Array) -> None:
    """A match has its column in the low 16 bits, and its distance above them."""
    for i in range(n_matches):
        sums[matches[i] & np.uint32(0xFFFF)] += weights[matches[i] >> np.uint32(16)]


@functools.cache
def _loop(bare: bool, packed: bool, counted: bool, weighted: bool) -> Any:
    @inline
    def add_found(
        forest: Forest, search: Search, trie: int, found: _Found, batch: Any, limit: int, matches: Array, sums: Array
    ) -> None:
        """For postings whose rests are compared."""
        columns, n_matches = forest.postings.records[trie], np.uint64(0)
        lane_numbers = simd.load(_LANE_NUMBERS, 0, _LANES)
        for i in range(len(found.places)):
            at, end, place = found.begins[i], found.ends[i], found.places[i]
            while at < end and columns[at] < limit:
                distances, wanted = _compare(search, trie, forest.postings.rests[trie], at, batch[0][place])
                wanted &= lane_numbers < min(end - at, np.uint64(_LANES))
                if counted:
                    chosen = simd.bits(wanted)
                    while chosen:
                        lane, chosen = simd.lowest_bit(chosen), chosen & chosen - np.uint64(1)
                        pairs = np.int64(batch[1][place]) * forest.postings.counts[trie, at + lane]
                        sums[columns[at + lane]] += search.weights[simd.lane(distances, lane)] * pairs
                else:
                    some = simd.convert(simd.load(columns, at, _LANES), np.uint32)
                    n_matches = simd.append(matches, n_matches, wanted, some | simd.convert(distances, some) << 16)
                    if n_matches >= _MATCHES:
                        _add_matches(matches, n_matches, search.weights, sums)
                        n_matches = np.uint64(0)
                at += np.uint64(_LANES)
        _add_matches(matches, n_matches, search.weights, sums)

    @jit
    def dot(first: int, last: int, rows: Any, bands: int, forest: Forest, search: Any, target: Target) -> None:
        """An item is a band: one row in every `bands`. Its rows go through one trie at a time, in the cache."""
        simd.keep_loops()
        words, rests = np.empty(_BATCH, rows.keys.dtype), np.empty(_BATCH, rows.keys.dtype)
        begins, ends, places = np.empty(_BATCH, np.uint64), np.empty(_BATCH, np.uint64), np.empty(_BATCH, np.uint64)
        matches = np.empty(_MATCHES + _LANES, np.uint16 if bare and not counted else np.uint32)
        times = np.empty(len(matches), np.uint8) if weighted else None  # The count of each packed match's window.
        for item in range(first * len(search.fields), last * len(search.fields)):
            band, trie = divmod(item, len(search.fields))
            columns, fields, rest_fields = forest.postings.records[trie], search.fields[trie], search.rest_fields[trie]
            for row in range(band, len(rows.starts), bands):
                sums, limit = target.sums[row, target.first_column :], target.limits[row]
                if target.fresh and trie == 0:
                    for column in range(limit):
                        sums[column] = 0
                for start in range(rows.starts[row], rows.ends[row] if limit else 0, _BATCH):
                    size, n = min(_BATCH, rows.ends[row] - start), 0
                    spell(rows.keys, start, size, fields, words)
                    descend(forest, trie, words[:size], begins, ends)
                    for i in range(size):  # Dropping those without postings, branch-free, spares a misprediction each.
                        begins[n], ends[n], places[n] = begins[i], ends[i], i
                        if not packed:
                            simd.prefetch(columns, begins[i])
                            simd.prefetch(columns, begins[i] + np.uint64(_LANES - 1))
                        if not packed and not bare:
                            simd.prefetch(forest.postings.rests, (trie, begins[i]))
                        n += begins[i] != ends[i]
                    found = _Found(begins, ends, places[:n])
                    if not bare:
                        spell(rows.keys, start, size, rest_fields, rests)
                    if packed:
                        postings, batch = forest.postings.rests[trie], (rests, rows.counts, start)
                        tables = search.belonging[trie, 0], search.by_rest[trie]
                        _add_packed(postings, found, batch, limit, tables, matches, times, sums)
                    elif bare and counted:
                        _add_counted(forest, trie, found, rows.counts[start:], limit, search.weights[0], sums)
                    elif bare:
                        _add_bare(columns, found, limit, search.weights[0], matches, sums)
                    elif counted:
                        add_found(forest, search, trie, found, (rests, rows.counts[start:]), limit, matches, sums)
                    else:
                        add_found(forest, search, trie, found, (rests,), limit, matches, sums)

    return dot


def most_columns(device: Device, sum_type: np.dtype, packed: bool) -> int:
    """The most in a block. A GPU sums a row in shared memory, with room for two blocks if it can."""
    if device.kind == "cpu":
        return _CPU_COLUMNS
    return int(
        min(
            1 << 32 - RECORD_SHIFT if packed else MAX_RECORDS,
            max(device.shared_bytes / 2 - 2048, 32 << 10) / sum_type.itemsize,
        )
    )


def _launch(call: Any) -> Launch:
    sums = call.target.sums
    columns = min(sums.shape[1] - call.target.first_column, most_columns(call.gpu, sums.dtype, call.packed))
    return Launch(call.items, _CUDA_THREADS, columns * sums.dtype.itemsize)


_BOTH = False, True
_VARIANTS = [
    variant
    for variant in every(Key=KEY_TYPES, Rest=REST_TYPES, Sum=SUM_TYPES, bare=_BOTH, counted=_BOTH, packed=[False])
    if variant["Rest"] == variant["Key"] or (variant["Rest"].itemsize < variant["Key"].itemsize and not variant["bare"])
] + every(Key=KEY_TYPES, Rest=KEY_TYPES[:1], Sum=SUM_TYPES, bare=[False], counted=[False], packed=[True])
_CONSTANTS = {"THREADS": _CUDA_THREADS, "COUNT_SHIFT": COUNT_SHIFT, "RECORD_SHIFT": RECORD_SHIFT}
TRIE_DOT = Operation("trie_dot", _loop, _launch, _VARIANTS, _CONSTANTS)
