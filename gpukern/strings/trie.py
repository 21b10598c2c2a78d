"""Tries of words, as CSR arrays: built on the CPU, and searched on any device.

A trie holds a *posting* for each window of a block of records, sorted by the word that one mask spells, and then by
record. It is level- and path-compressed. The root has a child for every beginning of a word, so that step is one
index, and the postings below a node are `children[node]:children[node + 1]`. Where the words are few, the node is
the whole word. Otherwise `labels` has each posting's word, and a search among those ends the descent.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, CpuDevice, Device, ceil_div, inline, jit, simd
from gpukern.sequences import cut, offsets_of, slices
from gpukern.strings.masks import spell
from gpukern.strings.windows import PADDING, Windows, weight_at

MAX_RECORDS = 1 << 16
COUNT_SHIFT, RECORD_SHIFT = 10, 18  # Within a packed posting.
DIGIT_BITS = 11  # The most that one pass sorts by, below the node.
_CHUNK = 1024  # Windows that are spelled together.
_LEAST_SHARE = 1 << 15  # Windows that are worth a thread.
_BUCKET_BITS, _MOST_BUCKET_BITS = 12, 10  # A bucket of 2¹² postings sorts within the cache.
_POSTINGS_AT_ONCE = 1 << 19  # For each thread: small tries are built several at a time.
_CACHED_WORDS, _CACHED_POSTINGS = 1 << 19, 1 << 22  # The largest trie that a thread builds alone.
_WHOLE_KEY = np.array([0, 2**64 - 1, 1], np.uint64)  # The field that spells a key itself.


class Postings(NamedTuple):
    """A row for each trie. A posting is *bare* if it is just its record's number; the other two have no columns.

    A *packed* one is all in `rests`, as a uint32: its record, its count and its rest, from the highest bits down.
    """

    records: Array
    rests: Array  # The letters that the mask ignores, as a key.
    counts: Array  # How often the window occurs in the record.


class Forest(NamedTuple):
    """A trie for each of several masks."""

    node_shift: int  # A word's node is word >> node_shift. If that is 0, `labels` has no columns.
    children: Array
    labels: Array
    postings: Postings

    def on(self, device: Device) -> "Forest":
        postings = Postings(*map(device.upload, self.postings))
        return Forest(self.node_shift, device.upload(self.children), device.upload(self.labels), postings)


class _Source(NamedTuple):
    """What some tries are built from."""

    chunks: Windows
    records: Array  # Of the chunks.
    fields: Array  # For each trie, those that spell its words
    rest_fields: Array  # and its rests.


def node_shift(n_words: int, n_postings: float) -> int:
    """Zero, unless a node for each word would take more memory than labels do."""
    if n_words <= max(4 * n_postings, 256):
        return 0
    return (n_words - 1).bit_length() - min(max(int(n_postings).bit_length(), 1), 24)


class ForestBuilder:
    """Builds the tries of some masks over up to MAX_RECORDS records. They keep their rests if those have a dtype."""

    def __init__(
        self, windows: Windows, fields: Array, rest_fields: Array, n_words: int, rest_type: Any, packed: bool = False
    ) -> None:
        records, starts, ends = cut(windows.starts, windows.ends, most=_CHUNK)
        self.source = _Source(windows._replace(starts=starts, ends=ends), records, fields, rest_fields)
        self.filled = offsets_of(ends - starts)
        self.n = int(self.filled[-1])
        self.room, shift = (ceil_div(self.n, PADDING) + 1) * PADDING, node_shift(n_words, self.n)
        self.fits_cache = not shift and n_words <= _CACHED_WORDS and self.n < _CACHED_POSTINGS
        bucket_bits = min(max((self.n >> _BUCKET_BITS).bit_length(), 1), _MOST_BUCKET_BITS)
        self.bucket_shift = max((n_words - 1).bit_length() - bucket_bits, shift)
        self.buckets = (n_words - 1 >> self.bucket_shift) + 1
        children = np.empty((len(fields), (self.buckets << self.bucket_shift - shift) + 1), np.uint32)
        children[:, -1] = self.n
        labels = np.empty((len(fields), self.room if shift else 0), windows.keys.dtype)
        self.forest = Forest(shift, children, labels, self._room_for(len(fields), rest_type, packed))

    def _room_for(self, tries: int, rest_type: Any, packed: bool = False) -> Postings:
        return Postings(
            np.empty((tries, 0 if packed else self.room), np.uint16),
            np.empty((tries, 0 if rest_type is None else self.room), rest_type or self.source.chunks.keys.dtype),
            np.empty((tries, 0 if packed or self.source.chunks.counts is None else self.room), np.int32),
        )

    def build(self, host: CpuDevice) -> Forest:
        tries = len(self.source.fields)
        if self.fits_cache and 3 * tries > host.workers:  # One step on one thread is as quick as two steps on three.
            whole, places = np.array([0, len(self.filled) - 1]), self.forest.children
            host.split(_deal_shares, tries, self.source, whole, 0, places, self.forest.postings, (True, True))
        elif self.n < _CACHED_POSTINGS and tries >= 4 * host.workers:
            shares = np.linspace(0, tries, host.workers + 1).astype(int).tolist()
            host.each(lambda share: self._by_buckets(*share, CpuDevice(1)), pairwise(shares))
        else:
            self._by_buckets(0, tries, host)
        return self.forest

    def _by_buckets(self, first: int, last: int, host: CpuDevice) -> None:
        """A radix sort: deal the windows into buckets by their words' first bits, and then sort each bucket alone.

        Both steps keep the order of records, and both are shared among threads.
        """
        n_shares = 1 + min(self.n // _LEAST_SHARE, 4 * host.workers - 4)
        shares = np.searchsorted(self.filled, np.linspace(0, self.n, n_shares + 1))
        at_once = min(max(1, host.workers * _POSTINGS_AT_ONCE // self.room), last - first)
        dealt = self._room_for(at_once, self.source.chunks.keys.dtype)
        for tries in slices(first, last, at_once):
            source = self.source._replace(fields=self.source.fields[tries], rest_fields=self.source.rest_fields[tries])
            n_tries, whole_keys = tries.stop - tries.start, np.tile(_WHOLE_KEY, (at_once, 1, 1))
            dealing = source._replace(rest_fields=whole_keys), shares, self.bucket_shift
            sizes = np.empty((n_tries * n_shares, 1 + self.buckets), np.uint32)
            host.split(_deal_shares, len(sizes), *dealing, sizes, dealt, (True, False))
            by_share = sizes.reshape(n_tries, n_shares, -1)
            edges = by_share.sum(axis=1, dtype=np.int64).cumsum(axis=1)
            by_share[..., 1:] = (by_share.cumsum(axis=1, dtype=np.int64) - by_share)[..., 1:] + edges[:, None, :-1]
            host.split(_deal_shares, len(sizes), *dealing, sizes, dealt, (False, True))
            sorting = source, self.bucket_shift, edges, dealt, tries.start
            host.split(_sort_buckets, n_tries * self.buckets, *sorting, self.forest)


@inline
def _packed(record: Any, count: Any, rest: Any) -> Any:
    return np.uint32(record) << RECORD_SHIFT | np.uint32(count) << COUNT_SHIFT | np.uint32(rest)


@inline
def _scatter(source: _Source, chunk: int, places: Array, rests: Array, to: Postings, trie: int) -> None:
    """Put a chunk's windows at these places. As loops of their own, these steps do not wait for one another."""
    start, n = source.chunks.starts[chunk], source.chunks.ends[chunk] - source.chunks.starts[chunk]
    if not to.records.shape[1]:
        record, row = source.records[chunk], to.rests[trie]
        for i in range(n):
            row[places[i]] = _packed(record, weight_at(source.chunks.counts, np.uint64(start + i)), rests[i])
        return
    for i in range(n):
        to.records[trie, places[i]] = source.records[chunk]
    for i in range(n if to.rests.shape[1] else 0):
        to.rests[trie, places[i]] = rests[i]
    if source.chunks.counts is not None:
        for i in range(n):
            to.counts[trie, places[i]] = source.chunks.counts[start + i]


@inline
def _sizes_to_starts(places: Array, start: int) -> None:
    for bucket in range(len(places)):
        places[bucket], start = start, start + places[bucket]


@jit
def _deal_shares(
    first: int, last: int, source: _Source, shares: Array, shift: int, places: Array, dealt: Postings, steps: Any
) -> None:
    """A counting sort by word >> shift. An item is one trie's share of the chunks, and has a row of `places`.

    The two `steps` say whether to count the buckets, into a row from its second place on, and whether to deal.
    Dealing turns each bucket's start into its end.
    """
    keys, starts, ends = source.chunks.keys, source.chunks.starts, source.chunks.ends
    words, rests = np.empty(_CHUNK, keys.dtype), np.empty(_CHUNK, keys.dtype)
    for item in range(first, last):
        (trie, share), own = divmod(item, len(shares) - 1), places[item, 1:]
        fields, rest_fields = source.fields[trie], source.rest_fields[trie]
        for at in range(len(own) + 1 if steps[0] else 0):
            places[item, at] = 0
        for step in range(1 - steps[0], 1 + steps[1]):
            if step and steps[0]:
                _sizes_to_starts(own, np.int64(0))
            for chunk in range(shares[share], shares[share + 1]):
                n = ends[chunk] - starts[chunk]
                spell(keys, starts[chunk], n, fields, words)
                for i in range(n):  # Each word is replaced by its place.
                    bucket = words[i] >> np.uint64(shift)
                    words[i] = own[bucket]
                    own[bucket] += 1
                if step:
                    spell(keys, starts[chunk], n if dealt.rests.shape[1] else 0, rest_fields, rests)
                    _scatter(source, chunk, words, rests, dealt, trie)


@inline
def _digit_starts(words: Array, shift: int, start: int, places: Array) -> None:
    """For a counting sort by the digit at `shift`, which has len(places) values: where each value begins."""
    for value in range(len(places)):
        places[value] = 0
    for i in range(len(words)):
        places[words[i] >> np.uint64(shift) & np.uint64(len(places) - 1)] += 1
    _sizes_to_starts(places, start)


@jit
def _sort_buckets(
    first: int, last: int, source: _Source, shift: int, edges: Array, dealt: Postings, first_trie: int, forest: Forest
) -> None:
    """Counting sorts by the digits below the node, lowest first, and last by the node."""
    simd.keep_loops()
    buckets, nodes, most, to = edges.shape[1] - 1, 1 << shift - forest.node_shift, 0, forest.postings
    for item in range(first, last):
        most = max(most, edges[item // buckets, item % buckets + 1] - edges[item // buckets, item % buckets])
    words, rests = np.empty(most + PADDING, dealt.rests.dtype), np.empty(most + PADDING, dealt.rests.dtype)
    ranking, reranked = np.empty(most, np.uint32), np.empty(most, np.uint32)
    passes = (forest.node_shift + DIGIT_BITS - 1) // DIGIT_BITS
    digit_bits = (forest.node_shift + passes - 1) // passes if passes else 0
    digit_places, places = np.empty(1 << digit_bits, np.uint32), np.empty(nodes, np.uint32)
    for item in range(first, last):
        trie, bucket = divmod(item, buckets)
        start, n, row = edges[trie, bucket], edges[trie, bucket + 1] - edges[trie, bucket], np.uint64(first_trie + trie)
        spell(dealt.rests[trie], start, n, source.fields[trie], words)
        spell(dealt.rests[trie], start, n if to.rests.shape[1] else 0, source.rest_fields[trie], rests)
        for digit in range(passes):
            _digit_starts(words[:n], digit * digit_bits, np.int64(0), digit_places)
            for i in range(n):
                at = ranking[i] if digit else np.uint32(i)
                value = words[at] >> np.uint64(digit * digit_bits) & np.uint64(len(digit_places) - 1)
                reranked[digit_places[value]] = at
                digit_places[value] += 1
            ranking, reranked = reranked, ranking
        _digit_starts(words[:n], forest.node_shift, start, places)
        children, labels = forest.children[row, bucket * nodes :], forest.labels[row]
        records, counts = dealt.records[trie, start:], dealt.counts[trie]
        to_records, to_rests, to_counts = to.records[row], to.rests[row], to.counts[row]
        for node in range(nodes):
            children[node] = places[node]
        for i in range(n):
            at = ranking[i] if passes else np.uint32(i)
            child = words[at] >> np.uint64(forest.node_shift) & np.uint64(nodes - 1)
            place = places[child]
            places[child] = place + 1
            if passes:
                labels[place] = words[at]
            if not len(to_records):
                to_rests[place] = _packed(records[at], counts[start + at] if len(counts) else 1, rests[at])
                continue
            to_records[place] = records[at]
            if len(to_rests):
                to_rests[place] = rests[at]
            if len(to_counts):
                to_counts[place] = counts[start + at]


@inline
def _bisect(labels: Array, begin: Any, end: Any, word: Any) -> Any:
    """The first place in a range whose label is above `word`."""
    while begin < end:
        middle = begin + end >> np.uint64(1)
        if labels[middle] <= word:
            begin = middle + np.uint64(1)
        else:
            end = middle
    return begin


@inline
def descend(forest: Forest, trie: int, words: Array, begins: Array, ends: Array) -> None:
    """Find the range of each word's postings. All words take each step together, so that their cache misses overlap."""
    one, children, labels = np.uint64(1), forest.children[trie], forest.labels[trie]
    for i in range(len(words)):
        node = words[i] >> np.uint64(forest.node_shift)
        begins[i], ends[i] = children[node], children[node + one]
        if forest.node_shift:
            simd.prefetch(labels, begins[i])
    for i in range(len(words) if forest.node_shift else 0):
        begin, end, word = begins[i], ends[i], np.uint64(words[i])
        if end - begin <= 8:
            near, inside = simd.load(labels, begin, 8), (one << end - begin) - one
            begins[i] = begin + simd.popcount(simd.bits(near < word) & inside)
            ends[i] = begin + simd.popcount(simd.bits(near <= word) & inside)
        else:
            begins[i] = _bisect(labels, begin, end, word - one) if word else begin
            ends[i] = _bisect(labels, begins[i], end, word)
