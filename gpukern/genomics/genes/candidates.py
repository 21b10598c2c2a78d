"""Every gene that start and stop codons allow.

Each contig is laid out twice, as it is and as its reverse complement, so that later steps read all genes from left
to right and treat the two strands alike.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import CpuDevice, jit
from gpukern.genomics.contigs import Contigs, contigs_of
from gpukern.genomics.genes.codons import UNKNOWN, codon_number, stop_codons
from gpukern.sequences import Sequences, cut, offsets_of, spread

SHORTEST, SHORTEST_PARTIAL = 90, 60  # Letters of a gene, with its stop codon. A partial gene runs off its contig.
PADDING = 64  # Unknown codons before each strand, so that a look upstream needs no bounds.

_LEAST_GAP = 3  # So many unknown letters in a row end a contig. Fewer are read through.
_START, _STOP = 1, 2
_CHUNK_LENGTH = 1 << 18


class Spans(NamedTuple):
    """Genes as half-open spans of the forward strand, measured from the beginning of their contigs."""

    contigs: np.ndarray
    reverse: np.ndarray  # 1 for a gene on the reverse strand, and otherwise 0.
    left: np.ndarray
    right: np.ndarray

    @property
    def followed(self) -> np.ndarray:
        """The genes whose contig has the next gene too."""
        return np.flatnonzero(np.diff(self.contigs) == 0)


@dataclass(frozen=True, eq=False)
class Candidates:
    """Open reading frames (ORFs), and the starts of each from the nearest to the furthest. Each start is a gene.

    Strand 2j is contig j, and strand 2j + 1 its reverse complement. A place is an index of `codons`.
    """

    contigs: Contigs
    origins: np.ndarray  # The place where each strand begins.
    codons: np.ndarray  # The codon that begins at each place.
    # For each ORF:
    strands: np.ndarray
    ends: np.ndarray  # The place after its last codon.
    has_stop: np.ndarray
    offsets: np.ndarray  # ORF i has the starts from offsets[i] to offsets[i + 1].
    # For each start:
    orfs: np.ndarray
    starts: np.ndarray  # Its place.
    has_start: np.ndarray  # If not, the gene began before its contig.

    def is_whole(self, genes: np.ndarray) -> np.ndarray:
        return self.has_start[genes] & self.has_stop[self.orfs[genes]]

    def lengths(self, genes: np.ndarray) -> np.ndarray:
        return self.ends[self.orfs[genes]] - self.starts[genes]

    def spans(self, genes: np.ndarray) -> Spans:
        orfs = self.orfs[genes]
        strands = self.strands[orfs]
        begin, end = self.starts[genes] - self.origins[strands], self.ends[orfs] - self.origins[strands]
        contigs, reverse = strands >> 1, strands & 1
        size = self.contigs.lengths[contigs]
        return Spans(contigs, reverse, np.where(reverse, size - end, begin), np.where(reverse, size - begin, end))


@jit
def _write_codons(first: int, last: int, codes: Any, chunks: Any, codons: Any) -> None:
    """A chunk has a number of codons, and begins somewhere in the codes and on each of the two strands."""
    sizes, in_codes, on_forward, on_reverse = chunks
    for chunk in range(first, last):
        size, letters = sizes[chunk], codes[in_codes[chunk] :]
        forward, reverse = codons[on_forward[chunk] :], codons[on_reverse[chunk] :]
        for i in range(size):
            a, b, c = letters[i], letters[i + 1], letters[i + 2]
            forward[i] = UNKNOWN if (a | b | c) > 3 else a << 4 | b << 2 | c
        for i in range(size):
            codon = forward[np.uint64(size - 1 - i)]
            reverse[i] = UNKNOWN if codon == UNKNOWN else 63 - ((codon & 3) << 4 | codon & 12 | codon >> 4)


@jit
def _scan_frames(first: int, last: int, codons: Any, frames: Any, roles: Any, partial: bool, found: Any) -> None:
    """Walk each reading frame backwards, and list its genes. A place is negated where a gene runs off its contig."""
    (lows, highs), (firsts, counts, starts, ends) = frames, found
    slot = firsts[first]
    for frame in range(first, last):
        firsts[frame] = slot  # The frames of one call lie end to end, to touch few pages.
        low, end = lows[frame], -highs[frame] if partial else 0
        for place in range(highs[frame] - 3, low - 1, -3):
            role = roles[codons[np.uint64(place)]]
            end = place + 3 if role == _STOP else end
            starts[np.uint64(slot)], ends[np.uint64(slot)] = place, end  # Kept only if `slot` moves on.
            slot += (role == _START) & (abs(end) - place >= (SHORTEST_PARTIAL if end < 0 else SHORTEST))
        if partial and abs(end) - low >= SHORTEST_PARTIAL:
            # With nothing upstream, a start codon here cannot be told from any other codon.
            slot -= slot > firsts[frame] and starts[slot - 1] == low
            starts[slot], ends[slot] = -low, end
            slot += 1
        counts[frame] = slot - firsts[frame]


def find_candidates(
    batch: Sequences, genetic_code: int, start_codons: tuple[str, ...], partial: bool, host: CpuDevice
) -> Candidates:
    contigs = contigs_of(batch, _LEAST_GAP, SHORTEST_PARTIAL)
    strand_lengths = np.repeat(contigs.lengths, 2)
    bounds = offsets_of(strand_lengths + PADDING) + PADDING
    origins, codons = bounds[:-1], np.full(bounds[-1], UNKNOWN, np.uint8)
    owners, begins, stops = cut(contigs.starts, contigs.ends - 2, most=_CHUNK_LENGTH)
    on_forward = origins[2 * owners] + begins - contigs.starts[owners]
    on_reverse = origins[2 * owners + 1] + contigs.ends[owners] - 2 - stops
    host.split(_write_codons, len(owners), batch.codes, (stops - begins, begins, on_forward, on_reverse), codons)

    roles = np.append(stop_codons(genetic_code) * _STOP, 0).astype(np.uint8)
    roles[list(map(codon_number, start_codons))] = _START
    lows, in_frame = (origins[:, None] + range(3)).ravel(), (strand_lengths[:, None] - range(3)).ravel() // 3
    # There is room for a start at every codon. The pages that stay untouched cost no memory.
    firsts, counts = offsets_of(in_frame + 1), np.empty(len(lows), np.int64)
    starts, ends = np.empty(firsts[-1], np.int64), np.empty(firsts[-1], np.int64)
    found = firsts, counts, starts, ends
    host.split(_scan_frames, len(lows), codons, (lows, lows + 3 * in_frame), roles, partial, found)
    frames, ranks = spread(counts)
    starts, ends = starts[firsts[frames] + ranks], ends[firsts[frames] + ranks]
    opens_orf = np.diff(ends, prepend=0) != 0
    nearest = np.flatnonzero(opens_orf)
    by_orf = frames[nearest] // 3, np.abs(ends[nearest]), ends[nearest] > 0, np.append(nearest, len(starts))
    return Candidates(contigs, origins, codons, *by_orf, np.cumsum(opens_orf) - 1, np.abs(starts), starts > 0)
