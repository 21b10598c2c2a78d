"""Every gene that start and stop codons allow.

Each contig is laid out twice, as it is and as its reverse complement, so that later steps read all genes from left
to right and treat the two strands alike.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, inline, jit, simd
from gpukern.genomics.contigs import Contigs
from gpukern.genomics.genes.codons import UNKNOWN, codon_number, stop_codons
from gpukern.sequences import cut, offsets_of

SHORTEST, SHORTEST_PARTIAL = 90, 60  # Letters of a gene, with its stop codon. A partial gene runs off its contig.
PADDING = 64  # Unknown codons before each strand, so that a look upstream needs no bounds.

_START, _STOP = 1, 2
_WINDOW = 63  # The CPU tests this many places at once, with a bit for each.
_IN_FRAME = np.uint64(sum(1 << place for place in range(0, _WINDOW, 3)))
_CHUNK_LENGTH = {"cpu": 1 << 18, "cuda": 1 << 12}  # In codons.


class Spans(NamedTuple):
    """Genes as half-open spans of the forward strand, measured from the beginning of their contigs."""

    contigs: Array
    reverse: Array  # 1 for a gene on the reverse strand, and otherwise 0.
    left: Array
    right: Array

    @property
    def followed(self) -> np.ndarray:
        """The genes whose contig has the next gene too."""
        return np.flatnonzero(np.diff(self.contigs) == 0)


class Candidates(NamedTuple):
    """Open reading frames (ORFs), and the starts of each from the nearest to the furthest. Each start is a gene.

    Strand 2j is contig j, and strand 2j + 1 its reverse complement. A place is an index of `codons`.
    """

    contig_lengths: Array
    origins: Array  # The place where each strand begins.
    codons: Array  # The codon that begins at each place.
    # For each ORF:
    strands: Array
    ends: Array  # The place after its last codon.
    has_stop: Array
    offsets: Array  # ORF i has the starts from offsets[i] to offsets[i + 1].
    # For each start:
    orfs: Array
    starts: Array  # Its place.
    has_start: Array  # If not, the gene began before its contig.

    def is_whole(self, genes: Array) -> Array:
        return self.has_start[genes] & self.has_stop[self.orfs[genes]]

    def lengths(self, genes: Array) -> Array:
        return self.ends[self.orfs[genes]] - self.starts[genes]

    def spans(self, genes: Array) -> Spans:
        orfs = self.orfs[genes]
        strands = self.strands[orfs]
        begin, end = self.starts[genes] - self.origins[strands], self.ends[orfs] - self.origins[strands]
        contigs, reverse = strands >> 1, strands & 1
        size = self.contig_lengths[contigs]
        return Spans(contigs, reverse, np.where(reverse, size - end, begin), np.where(reverse, size - begin, end))


class CodonChunks(NamedTuple):
    """A chunk has a number of codons, and begins somewhere in the codes and on each of the two strands."""

    sizes: Array
    in_codes: Array
    on_forward: Array
    on_reverse: Array


class Frames(NamedTuple):
    """Reading frames in chunks, each frame's from its end backwards. A chunk lists the ORFs whose stops it holds."""

    lows: Array  # The place of each chunk's first codon, and that after its last.
    highs: Array
    frame_lows: Array  # The same for its whole frame.
    frame_highs: Array
    roles: Array  # Of each codon: _START, _STOP or 0.
    partial: bool  # Whether a gene may run off its contig.


class Listed(NamedTuple):
    """A place is negated where a gene runs off its contig."""

    firsts: Array  # Where each chunk's genes go.
    starts: Array
    ends: Array
    wanted: bool  # If not, a chunk's genes are only counted.


@jit
def _write_codons(first: int, last: int, codes: Any, chunks: Any, codons: Any, gc_counts: Any) -> None:
    sizes, in_codes, on_forward, on_reverse = chunks
    for chunk in range(first, last):
        size, letters, gc_count = sizes[chunk], codes[in_codes[chunk] :], np.uint32(0)
        forward, reverse = codons[on_forward[chunk] :], codons[on_reverse[chunk] :]
        for i in range(size):
            a, b, c = letters[i], letters[i + 1], letters[i + 2]
            forward[i] = UNKNOWN if (a | b | c) > 3 else a << 4 | b << 2 | c
            gc_count = np.uint32(gc_count + ((b == 1) | (b == 2)))
        for i in range(size):
            codon = forward[np.uint64(size - 1 - i)]
            reverse[i] = UNKNOWN if codon == UNKNOWN else 63 - ((codon & 3) << 4 | codon & 12 | codon >> 4)
        gc_counts[chunk] = gc_count


@inline
def _after_stop(codons: Any, roles: Any, low: int, high: int) -> int:
    """The place after the last stop codon between these, or else `low`."""
    while high > low and roles[codons[np.uint64(high - 3)]] != _STOP:
        high -= 3
    return high


@inline
def _with_role(roles: Any, role: Any) -> tuple[int, int, int]:
    """The codons that have it, which are at most three. A number that is no codon fills the rest."""
    a = b = c = 255
    for codon in range(len(roles)):
        if roles[codon] == role:
            a, b, c = codon, a, b
    return a, b, c


@inline
def _places_of(window: Any, wanted: Any) -> Any:
    """A bit for each of the window's codons that is in frame, and one of those `wanted`."""
    return simd.bits((window == wanted[0]) | (window == wanted[1]) | (window == wanted[2])) & _IN_FRAME


@inline
def _bits_below(count: int) -> Any:
    return (np.uint64(1) << np.uint64(min(max(count, 0), _WINDOW))) - np.uint64(1)


@jit
def _list_genes(first: int, last: int, codons: Any, frames: Any, listed: Any, counts: Any) -> None:
    """Walk each chunk backwards. With nothing upstream, a frame's first codon begins a partial gene.

    A window is shorter than a whole gene, so only the starts after its last stop count, and they all have one end.
    """
    lows, highs, frame_lows, frame_highs, roles, partial = frames
    starts, stops = _with_role(roles, np.uint8(_START)), _with_role(roles, np.uint8(_STOP))
    for chunk in range(first, last):
        low, high, count = lows[chunk], highs[chunk], 0
        high = high if high == frame_highs[chunk] else _after_stop(codons, roles, low, high)
        low = low if high == low else _after_stop(codons, roles, frame_lows[chunk], low)
        end, is_open = -high if partial else 0, partial and low == frame_lows[chunk] < high
        slot = listed.firsts[chunk] if listed.wanted else 0
        for base in range(high - _WINDOW, low - _WINDOW, -_WINDOW):
            window, outside = simd.load(codons, base, 64), _bits_below(low + is_open - base)
            at_stops = to_last_stop = _places_of(window, stops) & ~outside
            for shift in 3, 6, 12, 24, 48:
                to_last_stop |= to_last_stop >> np.uint64(shift)
            long_enough = _bits_below(abs(end) - (SHORTEST_PARTIAL if end < 0 else SHORTEST) + 1 - base)
            genes = _places_of(window, starts) & long_enough & ~(to_last_stop | outside)
            count += int(np.int64(simd.popcount(genes)))
            at = slot + count
            while listed.wanted and genes:
                at, place, genes = at - 1, base + np.int64(simd.lowest_bit(genes)), genes & (genes - np.uint64(1))
                listed.starts[np.uint64(at)], listed.ends[np.uint64(at)] = place, end
            end = base + np.int64(simd.lowest_bit(at_stops)) + 3 if at_stops else end
        if is_open and roles[codons[low]] != _STOP and abs(end) - low >= SHORTEST_PARTIAL:
            if listed.wanted:
                listed.starts[slot + count], listed.ends[slot + count] = -low, end
            count += 1
        counts[chunk] = count


def warp_per_item(call: Any) -> Launch:
    return Launch(ceil_div(call.items, 8), 256)


WRITE_CODONS = Operation("genes_codons", _write_codons, warp_per_item, constants={"UNKNOWN": UNKNOWN})
_CONSTANTS = {"START": _START, "STOP": _STOP, "SHORTEST": SHORTEST, "SHORTEST_PARTIAL": SHORTEST_PARTIAL}
LIST_GENES = Operation("genes_list", _list_genes, warp_per_item, constants=_CONSTANTS)


def find_candidates(
    device: Device, codes: np.ndarray, contigs: Contigs, genetic_code: int, start_codons: tuple[str, ...], partial: bool
) -> tuple[Candidates, np.ndarray]:
    """The candidates, on the device; and how many of each contig's codons have G or C in the middle."""
    xp, strand_lengths = device.xp, np.repeat(contigs.lengths, 2)
    bounds = offsets_of(strand_lengths + PADDING) + PADDING
    codons, gc_counts = _codons(device, codes, contigs, bounds)
    roles = np.append(stop_codons(genetic_code) * _STOP, 0).astype(np.uint8)
    roles[list(map(codon_number, start_codons))] = _START
    lows, in_frame = (bounds[:-1, None] + range(3)).ravel(), (strand_lengths[:, None] - range(3)).ravel() // 3
    owners, nearest, furthest = cut(np.zeros_like(in_frame), in_frame, most=_CHUNK_LENGTH[device.kind])
    lows, highs = lows[owners], (lows + 3 * in_frame)[owners]
    chunks = highs - 3 * furthest, highs - 3 * nearest
    frames = Frames._make([*map(device.upload, (*chunks, lows, highs, roles)), partial])
    counts = xp.empty(len(owners), np.int64)
    device.run(LIST_GENES, len(owners), codons, frames, Listed(counts, counts, counts, wanted=False), counts)
    firsts = offsets_of(device.download(counts))
    starts, ends = xp.empty(int(firsts[-1]), np.int64), xp.empty(int(firsts[-1]), np.int64)
    listed = Listed(device.upload(firsts), starts, ends, wanted=True)
    device.run(LIST_GENES, len(owners), codons, frames, listed, counts)

    opens_orf = xp.ones(len(starts) + 1, bool)
    opens_orf[1:-1] = ends[1:] != ends[:-1]
    offsets, origins = xp.flatnonzero(opens_orf), device.upload(bounds[:-1])
    ends = ends[offsets[:-1]]
    by_orf = xp.searchsorted(origins, abs(ends)) - 1, abs(ends), ends > 0, offsets
    by_start = xp.cumsum(opens_orf[:-1]) - 1, abs(starts), starts > 0
    return Candidates(device.upload(contigs.lengths), origins, codons, *by_orf, *by_start), gc_counts


def _codons(device: Device, codes: np.ndarray, contigs: Contigs, origins: np.ndarray) -> tuple[Array, np.ndarray]:
    """The last of the `origins` is where one more strand would begin."""
    owners, begins, stops = cut(contigs.starts, contigs.ends - 2, most=_CHUNK_LENGTH[device.kind])
    on_forward = origins[2 * owners] + begins - contigs.starts[owners]
    on_reverse = origins[2 * owners + 1] + contigs.ends[owners] - 2 - stops
    chunks = CodonChunks._make(map(device.upload, (stops - begins, begins, on_forward, on_reverse)))
    codons, gc_counts = device.xp.full(int(origins[-1]), UNKNOWN, np.uint8), device.xp.empty(len(owners), np.int64)
    device.run(WRITE_CODONS, len(owners), device.upload(codes), chunks, codons, gc_counts)
    return codons, np.bincount(owners, device.download(gc_counts), len(contigs.starts))
