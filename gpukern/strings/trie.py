"""Tries of words, as CSR arrays: built on the CPU, and searched on any device.

A trie holds a *posting* for each window of a block of records, in order of the word that one mask spells, and then
of record. It is level- and path-compressed. The root has a child for every beginning of a word, so that step is one
index, and the postings below a node are `children[node]:children[node + 1]`. Where the words are few, the node is
the whole word. Otherwise `labels` has each posting's word, and a search among those ends the descent.

A posting is just its record's number, in 16 bits. Its window's key and count are kept beside it only if needed.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, CpuDevice, ceil_div, inline, jit, simd
from gpukern.sequences import offsets_of
from gpukern.strings.masks import spell
from gpukern.strings.windows import PADDING, Windows, cut_spans

MAX_RECORDS = 1 << 16
_PIECE = 1024  # Windows that are spelled together.
_LEAST_CHUNK = 1 << 15  # Windows that are worth a thread.
_BUCKET_BITS, _MOST_BUCKET_BITS = 12, 10  # A bucket of 2¹² postings sorts within the cache.
_POSTINGS_AT_ONCE = 1 << 19  # For each thread: small tries are built several at a time.
_CACHED_WORDS, _CACHED_POSTINGS = 1 << 19, 1 << 22  # The largest trie that a thread builds alone.


class Forest(NamedTuple):
    """Each array has a row for each trie. One that is not needed has no columns."""

    node_shift: int  # A word's node is word >> node_shift.
    children: Array
    labels: Array
    postings: Array
    posting_keys: Array
    posting_counts: Array


def node_shift(n_words: int, n_postings: float) -> int:
    """Zero, unless a node for each word would take more memory than labels do."""
    if n_words <= max(4 * n_postings, 256):
        return 0
    return (n_words - 1).bit_length() - min(max(int(n_postings).bit_length(), 1), 24)


def build_forest(windows: Windows, fields: np.ndarray, n_words: int, with_keys: bool, host: CpuDevice) -> Forest:
    """A trie for each mask's fields, over up to MAX_RECORDS records."""
    builder, tries = _Builder(windows, fields, n_words, with_keys), len(fields)
    if builder.fits_cache and 3 * tries > host.workers:  # One step on one thread is as quick as two steps on three.
        host.split(_build_at_once, tries, *builder.windows, fields, builder.forest.children, *builder.forest[3:])
    elif builder.n < _CACHED_POSTINGS and tries >= 4 * host.workers:
        shares = np.linspace(0, tries, host.workers + 1).astype(int).tolist()
        host.each(lambda share: builder.by_buckets(*share, CpuDevice(1)), pairwise(shares))
    else:
        builder.by_buckets(0, tries, host)
    return builder.forest


class _Builder:
    """A forest's arrays, and the radix sort that fills them."""

    def __init__(self, windows: Windows, fields: np.ndarray, n_words: int, with_keys: bool) -> None:
        records, starts, ends = cut_spans(windows.starts, windows.ends, _PIECE)
        self.windows, self.fields = (windows.keys, windows.counts, records, starts, ends), fields
        self.filled = offsets_of(ends - starts)
        self.n = int(self.filled[-1])
        self.room, shift = (ceil_div(self.n, PADDING) + 1) * PADDING, node_shift(n_words, self.n)
        self.fits_cache = not shift and n_words <= _CACHED_WORDS and self.n < _CACHED_POSTINGS
        bucket_bits = min(max((self.n >> _BUCKET_BITS).bit_length(), 1), _MOST_BUCKET_BITS)
        self.bucket_shift = max((n_words - 1).bit_length() - bucket_bits, shift)
        self.buckets = (n_words - 1 >> self.bucket_shift) + 1
        children = np.empty((len(fields), (self.buckets << self.bucket_shift - shift) + 1), np.uint32)
        children[:, -1] = self.n
        labels = np.empty((len(fields), self.room * (shift > 0)), windows.keys.dtype)
        self.forest = Forest(shift, children, labels, *self._postings(len(fields), with_keys))

    def _postings(self, tries: int, with_keys: bool) -> list[Array]:
        keys, counts, *_ = self.windows
        kinds = (True, np.uint16), (with_keys, keys.dtype), (len(counts) > 0, counts.dtype)
        return [np.empty((tries, self.room * needed), dtype) for needed, dtype in kinds]

    def by_buckets(self, first: int, last: int, host: CpuDevice) -> None:
        """Deal chunks of windows into buckets by their words' first bits, and then sort each bucket alone.

        Both steps keep the order of records, and both are shared among threads.
        """
        n_chunks = 1 + min(self.n // _LEAST_CHUNK, 4 * host.workers - 4)
        chunks = np.searchsorted(self.filled, np.linspace(0, self.n, n_chunks + 1))
        at_once = min(max(1, host.workers * _POSTINGS_AT_ONCE // self.room), last - first)
        dealt = self._postings(at_once, with_keys=True)
        for tries in (slice(at, min(at + at_once, last)) for at in range(first, last, at_once)):
            fields = self.fields[tries]
            sizes = np.zeros((len(fields), n_chunks, self.buckets), np.uint32)
            dealing = len(fields) * n_chunks, *self.windows, chunks, fields, self.bucket_shift
            host.split(_deal_chunks, *dealing, sizes, *(array[:0] for array in dealt))
            edges = np.zeros((len(fields), self.buckets + 1), np.int64)
            sizes.sum(axis=1, dtype=np.int64).cumsum(axis=1, out=edges[:, 1:])
            places = edges[:, None, :-1] + sizes.cumsum(axis=1, dtype=np.int64) - sizes
            host.split(_deal_chunks, *dealing, places.astype(np.uint32), *dealt)
            sorting = fields, self.bucket_shift, self.forest.node_shift, edges, *dealt
            targets = (array[tries] for array in self.forest[1:])
            host.split(_sort_buckets, len(fields) * self.buckets, *sorting, *targets)


@inline
def _count(keys: Array, starts: Array, ends: Array, fields: Array, shift: Any, sizes: Array, words: Array) -> None:
    """Add each window to the size of its bucket, which is its word >> shift."""
    for piece in range(len(starts)):
        spell(keys, starts[piece], ends[piece] - starts[piece], fields, words)
        for i in range(ends[piece] - starts[piece]):
            sizes[words[i] >> shift] += 1


@inline
def _deal(
    keys: Array, counts: Array, records: Array, starts: Array, ends: Array, fields: Array, shift: Any, places: Array,
    words: Array, to_records: Array, to_keys: Array, to_counts: Array,
) -> None:  # fmt: skip
    """Put each window at its bucket's next place. Keys and counts go along if there is room for them."""
    for piece in range(len(starts)):
        start, n = np.uint64(starts[piece]), np.uint64(ends[piece] - starts[piece])
        spell(keys, starts[piece], ends[piece] - starts[piece], fields, words)
        for i in range(n):  # Apart from the scattering, whose addresses would otherwise hold these steps up.
            bucket = words[i] >> shift
            words[i] = places[bucket]
            places[bucket] += 1
        for i in range(n):
            to_records[words[i]] = records[piece]
        for i in range(n if len(to_keys) else np.uint64(0)):
            to_keys[words[i]] = keys[start + i]
        for i in range(n if len(to_counts) else np.uint64(0)):
            to_counts[words[i]] = counts[start + i]


@jit
def _build_at_once(
    first: int, last: int, keys: Array, counts: Array, records: Array, starts: Array, ends: Array, fields: Array,
    children: Array, postings: Array, posting_keys: Array, posting_counts: Array,
) -> None:  # fmt: skip
    """A counting sort for each trie, in which every word is a bucket. Dealing turns its start into its end."""
    words, unshifted = np.empty(_PIECE, keys.dtype), np.uint64(0)
    for trie in range(first, last):
        children[trie].fill(0)
        places, start = children[trie, 1:], 0
        _count(keys, starts, ends, fields[trie], unshifted, places, words)
        for word in range(len(places)):
            places[word], start = start, start + places[word]
        targets = postings[trie], posting_keys[trie], posting_counts[trie]
        _deal(keys, counts, records, starts, ends, fields[trie], unshifted, places, words, *targets)


@jit
def _deal_chunks(
    first: int, last: int, keys: Array, counts: Array, records: Array, starts: Array, ends: Array, chunks: Array,
    fields: Array, bucket_shift: int, places: Array, dealt_records: Array, dealt_keys: Array, dealt_counts: Array,
) -> None:  # fmt: skip
    """An item is a chunk of one trie. Given no rows to deal into, it only counts in `places`."""
    words, shift = np.empty(_PIECE, keys.dtype), np.uint64(bucket_shift)
    for item in range(first, last):
        trie, chunk = divmod(item, len(chunks) - 1)
        own = slice(chunks[chunk], chunks[chunk + 1])
        dealing = starts[own], ends[own], fields[trie], shift, places[trie, chunk], words
        if len(dealt_keys):
            _deal(keys, counts, records[own], *dealing, dealt_records[trie], dealt_keys[trie], dealt_counts[trie])
        else:
            _count(keys, *dealing)


@inline
def _first_places(words: Array, shift: Any, start: int, places: Array) -> None:
    """For a counting sort by the digit at `shift`, which has len(places) values: where each value begins."""
    for value in range(len(places)):
        places[value] = 0
    for i in range(len(words)):
        places[words[i] >> shift & np.uint64(len(places) - 1)] += 1
    for value in range(len(places)):
        places[value], start = start, start + places[value]


@jit
def _sort_buckets(
    first: int, last: int, fields: Array, bucket_shift: int, node_shift: int, edges: Array,
    dealt_records: Array, dealt_keys: Array, dealt_counts: Array,
    children: Array, labels: Array, postings: Array, posting_keys: Array, posting_counts: Array,
) -> None:  # fmt: skip
    """Counting sorts by the digits below the node, lowest first, and last by the node."""
    buckets, nodes, most = edges.shape[1] - 1, 1 << bucket_shift - node_shift, 0
    for item in range(first, last):
        most = max(most, edges[item // buckets, item % buckets + 1] - edges[item // buckets, item % buckets])
    words, orders = np.empty(most + PADDING, dealt_keys.dtype), np.empty((2, most), np.uint32)
    passes = (node_shift + 10) // 11
    digit_bits = (node_shift + passes - 1) // max(passes, 1)
    places = np.empty(max(nodes, 1 << digit_bits), np.uint32)
    for item in range(first, last):
        trie, bucket = divmod(item, buckets)
        start, n = edges[trie, bucket], edges[trie, bucket + 1] - edges[trie, bucket]
        spell(dealt_keys[trie], start, n, fields[trie], words)
        order, new_order = orders[0], orders[1]
        for digit in range(passes):
            shift, digit_mask = np.uint64(digit * digit_bits), np.uint64((1 << digit_bits) - 1)
            _first_places(words[:n], shift, 0, places[: 1 << digit_bits])
            for i in range(n):
                source = order[i] if digit else np.uint32(i)
                value = words[source] >> shift & digit_mask
                new_order[places[value]] = source
                places[value] += 1
            order, new_order = new_order, order
        shift, own_children = np.uint64(node_shift), children[trie, bucket * nodes :]
        _first_places(words[:n], shift, start, places[:nodes])
        for node in range(nodes):
            own_children[node] = places[node]
        records, own_postings = dealt_records[trie, start:], postings[trie]
        for i in range(n):
            source = order[i] if passes else np.uint32(i)
            child = words[source] >> shift & np.uint64(nodes - 1)
            place = places[child]
            places[child], own_postings[place] = place + 1, records[source]
            if passes:
                labels[trie, place] = words[source]
            if posting_keys.shape[1]:
                posting_keys[trie, place] = dealt_keys[trie, start + source]
            if posting_counts.shape[1]:
                posting_counts[trie, place] = dealt_counts[trie, start + source]


@inline
def _bisect(labels: Array, begin: Any, end: Any, word: Any, past_equal: bool) -> Any:
    while begin < end:
        middle = begin + end >> np.uint64(1)
        if labels[middle] < word or (past_equal and labels[middle] == word):
            begin = middle + np.uint64(1)
        else:
            end = middle
    return begin


@inline
def descend(words: Array, node_shift: int, children: Array, labels: Array, begins: Array, ends: Array) -> None:
    """Find the range of each word's postings. All words take each step together, so that their cache misses overlap."""
    one = np.uint64(1)
    for i in range(len(words)):
        node = words[i] >> np.uint64(node_shift)
        begins[i], ends[i] = children[node], children[node + one]
        if node_shift:
            simd.prefetch(labels, begins[i])
    for i in range(len(words) if node_shift else 0):
        begin, end, word = begins[i], ends[i], words[i]
        if end - begin <= 8:
            near, inside = simd.load(labels, begin, 8), (one << end - begin) - one
            begins[i] = begin + simd.popcount(simd.bits(near < word) & inside)
            ends[i] = begin + simd.popcount(simd.bits(near <= word) & inside)
        else:
            begins[i] = _bisect(labels, begin, end, word, False)
            ends[i] = _bisect(labels, begins[i], end, word, True)
