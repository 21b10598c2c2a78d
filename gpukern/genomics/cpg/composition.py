"""Gardiner-Garden and Frommer's criteria for an island's letters, which UCSC's track has too."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import CpuDevice, inline, jit
from gpukern.genomics.contigs import Contigs
from gpukern.sequences import DNA, cut, offsets_of, record_at

_LEAST_GC, _LEAST_RATIO = 0.5, 0.6
_C, _G = map(DNA.letters.index, "CG")
_CHUNK_LENGTH = 1 << 18


class Composition(NamedTuple):
    """Of spans of letters."""

    cpg_counts: np.ndarray
    gc_content: np.ndarray
    observed_expected: np.ndarray  # The CpG count, over what independent letters would give.
    is_rich: np.ndarray  # Whether it meets the criteria.


@inline
def _is_rich(c: int, g: int, cpg: int, length: int) -> bool:
    return (c + g >= _LEAST_GC * length) & (cpg * length > _LEAST_RATIO * (c * g))


@inline
def _counts(letters: Any) -> tuple[int, int, int]:
    c = g = cpg = 0
    for i in range(len(letters)):
        c, g = c + (letters[i] == _C), g + (letters[i] == _G)
    for i in range(len(letters) - 1):
        cpg += (letters[i] == _C) & (letters[i + 1] == _G)
    return c, g, cpg


@jit
def _measure(codes: Any, starts: Any, ends: Any, out: Any) -> None:
    for i in range(len(starts)):
        (c, g, cpg), length = _counts(codes[starts[i] : ends[i]]), ends[i] - starts[i]
        out.cpg_counts[i], out.is_rich[i] = cpg, _is_rich(c, g, cpg, length)
        out.gc_content[i], out.observed_expected[i] = (c + g) / length, cpg * length / max(c * g, 1)


def composition(codes: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Composition:
    out = Composition._make(np.empty(len(starts), dtype) for dtype in (np.int64, float, float, bool))
    _measure(np.broadcast_to(codes, codes.shape), starts, ends, out)
    return out


@jit
def _find_rich_windows(first: int, last: int, codes: Any, chunks: Any, window: int, reach: int, found: Any) -> None:
    """Note where the first and the last rich window of each cluster begin. Clusters are `reach` or more apart."""
    lows, highs, slots = chunks
    for chunk in range(first, last):
        low, slot, latest = lows[chunk], slots[chunk] - 1, -reach
        oldest, newest = codes[low:], codes[low + window - 2 :]
        c, g, cpg = _counts(oldest[: window - 1])
        for i in range(highs[chunk] - low):
            c, g = c + (newest[i + 1] == _C), g + (newest[i + 1] == _G)
            cpg += (newest[i] == _C) & (newest[i + 1] == _G)
            if _is_rich(c, g, cpg, window):
                if i - latest >= reach:
                    slot += 1
                    found[0, slot] = low + i
                found[1, slot], latest = low + i, i
            c, g = c - (oldest[i] == _C), g - (oldest[i] == _G)
            cpg -= (oldest[i] == _C) & (oldest[i + 1] == _G)


def near_rich_windows(host: CpuDevice, codes: np.ndarray, contigs: Contigs, window: int, flank: int) -> Contigs:
    """The parts of the contigs that lie within `flank` letters of a window that meets the criteria."""
    (_, lows, highs), reach = cut(contigs.starts, contigs.ends - window + 1, most=_CHUNK_LENGTH), window + 2 * flank
    slots = offsets_of((highs - lows) // reach + 1)
    found, codes = np.full((2, slots[-1]), -1), np.broadcast_to(codes, codes.shape)
    host.split(_find_rich_windows, len(lows), codes, (lows, highs, slots), window, reach, found)
    firsts, lasts = found[:, found[0] >= 0]
    owners = record_at(contigs.starts, firsts)
    starts = np.maximum(firsts - flank, contigs.starts[owners])
    ends = np.minimum(lasts + window + flank, contigs.ends[owners])
    is_apart = np.ones(len(starts) + 1, bool)  # A cluster may go on in the next chunk.
    is_apart[1:-1] = starts[1:] >= ends[:-1]
    return Contigs(contigs.records[owners[is_apart[:-1]]], starts[is_apart[:-1]], ends[is_apart[1:]])
