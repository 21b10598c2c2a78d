"""Every gene that start and stop codons allow.

Each stretch between runs of N is laid out twice, as it is and as its reverse complement, so that later steps
read all genes from left to right and treat the two strands alike.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.devices import CpuDevice, ceil_div, jit
from gpukern.genomics.genes.codons import UNKNOWN, codon_number, stop_codons
from gpukern.genomics.stretches import Stretches, stretches_of
from gpukern.hmm import cut_evenly
from gpukern.sequences import DNA, Sequences, offsets_of, spread

SHORTEST = 90  # Letters of a gene, with its stop codon.
SHORTEST_PARTIAL = 60
N_RUN = 3  # So many unknown letters in a row end a stretch. Fewer are read through.
PADDING = 64  # Unknown codons before each strand, so that a look upstream needs no bounds.

_START, _STOP = 1, 2
_BLOCK = 1 << 18


@dataclass(frozen=True, eq=False)
class Candidates:
    """Open reading frames (ORFs), and the starts of each from the nearest to the furthest.

    Strand 2j is stretch j, and strand 2j + 1 its reverse complement. Places are indices of `codons`.
    """

    stretches: Stretches
    bases: np.ndarray  # Where each strand begins, and last where another would.
    codons: np.ndarray  # The codon that begins at each place.
    strands: np.ndarray  # For each ORF.
    ends: np.ndarray  # For each ORF, the place after its last codon.
    has_stop: np.ndarray  # For each ORF. If not, it runs off its stretch.
    offsets: np.ndarray  # ORF i has the starts from offsets[i] to offsets[i + 1].
    orfs: np.ndarray  # For each start.
    starts: np.ndarray
    has_start: np.ndarray  # For each start. If not, the gene began before its stretch.

    def is_whole(self, chosen: np.ndarray) -> np.ndarray:
        return self.has_start[chosen] & self.has_stop[self.orfs[chosen]]

    def forward_spans(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The strand of each chosen start's gene, and its half-open span from the beginning of its stretch."""
        orfs = self.orfs[chosen]
        strands = self.strands[orfs]
        left, right = self.starts[chosen] - self.bases[strands], self.ends[orfs] - self.bases[strands]
        size, reverse = self.stretches.lengths[strands >> 1], strands & 1
        return strands, np.where(reverse, size - right, left), np.where(reverse, size - left, right)


@jit
def _write_codons(
    first: int, last: int, codes: Any, sources: Any, sizes: Any, targets: Any, mirrors: Any, codons: Any
) -> None:
    for block in range(first, last):
        letters, size = codes[sources[block] :], sizes[block]
        ahead, behind = codons[targets[block] :], codons[mirrors[block] - size + 1 :]
        for i in range(size):
            a, b, c = letters[i], letters[i + 1], letters[i + 2]
            ahead[i] = UNKNOWN if (a | b | c) > 3 else a << 4 | b << 2 | c
        for i in range(size):
            codon = ahead[np.uint64(size - 1 - i)]
            behind[i] = UNKNOWN if codon == UNKNOWN else 63 - ((codon & 3) << 4 | codon & 12 | codon >> 4)


@jit
def _scan_frames(
    first: int, last: int, codons: Any, bases: Any, sizes: Any, roles: Any, partial: bool, room: Any,
    starts: Any, ends: Any, counts: Any,
) -> None:  # fmt: skip
    """Walk each frame of each strand backwards. A place is negated where the gene runs off its stretch."""
    found = room[first]
    for item in range(first, last):
        low, size = bases[item // 3] + item % 3, sizes[item // 6] - item % 3
        high, room[item] = low + size // 3 * 3, found  # The items of one call lie end to end.
        end = -high if partial else 0
        for place in range(high - 3, low - 1, -3):
            role = roles[codons[np.uint64(place)]]
            end = place + 3 if role == _STOP else end
            starts[np.uint64(found)], ends[np.uint64(found)] = place, end
            found += (role == _START) & (abs(end) - place >= (SHORTEST_PARTIAL if end < 0 else SHORTEST))
        if partial and abs(end) - low >= SHORTEST_PARTIAL:
            # With nothing upstream, a start codon here cannot be told from any other codon.
            found -= found > room[item] and starts[found - 1] == low
            starts[found], ends[found] = -low, end
            found += 1
        counts[item] = found - room[item]


def find_candidates(
    batch: Sequences, table: int, start_codons: tuple[str, ...], partial: bool, host: CpuDevice
) -> Candidates:
    stretches = stretches_of(batch.codes, np.arange(256) >= DNA.size, batch.offsets, N_RUN, SHORTEST_PARTIAL)
    sizes = stretches.lengths
    bases = offsets_of(np.repeat(sizes + PADDING, 2)) + PADDING
    codons = np.full(bases[-1], UNKNOWN, np.uint8)
    owners, skipped, counts = cut_evenly(sizes - 2, ceil_div(sizes - 2, _BLOCK))
    ahead, behind = bases[2 * owners] + skipped, bases[2 * owners + 1] + sizes[owners] - 3 - skipped
    blocks = stretches.starts[owners] + skipped, counts, ahead, behind
    host.split(_write_codons, len(owners), batch.codes, *blocks, codons)

    roles = np.append(stop_codons(table) * _STOP, 0).astype(np.uint8)
    roles[list(map(codon_number, start_codons))] = _START
    # Room for a start at every codon. The pages that stay untouched cost no memory.
    room, counts = offsets_of(np.repeat(sizes // 3 + 1, 6)), np.empty(6 * len(sizes), np.int64)
    starts, ends = np.empty(room[-1], np.int64), np.empty(room[-1], np.int64)
    host.split(_scan_frames, len(counts), codons, bases, sizes, roles, partial, room, starts, ends, counts)
    items, ranks = spread(counts)
    starts, ends = starts[room[items] + ranks], ends[room[items] + ranks]
    opens = np.diff(ends, prepend=0) != 0
    firsts = np.flatnonzero(opens)
    by_orf = items[firsts] // 3, np.abs(ends[firsts]), ends[firsts] > 0, np.append(firsts, len(starts))
    return Candidates(stretches, bases, codons, *by_orf, np.cumsum(opens) - 1, np.abs(starts), starts > 0)
