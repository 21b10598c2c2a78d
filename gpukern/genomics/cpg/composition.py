"""Gardiner-Garden and Frommer's criteria for an island's letters, which UCSC's track has too."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import CpuDevice, inline, jit
from gpukern.genomics.contigs import Contigs
from gpukern.sequences import DNA, Ragged, cut, record_at, segments_of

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
def _mark_rich_windows(first: int, last: int, codes: Any, lows: Any, highs: Any, window: int, marks: Any) -> None:
    for chunk in range(first, last):
        oldest, newest, own = codes[lows[chunk] :], codes[lows[chunk] + window - 2 :], marks[lows[chunk] : highs[chunk]]
        c, g, cpg = _counts(oldest[: window - 1])
        for i in range(len(own)):
            c, g = c + (newest[i + 1] == _C), g + (newest[i + 1] == _G)
            cpg += (newest[i] == _C) & (newest[i + 1] == _G)
            own[i] = _is_rich(c, g, cpg, window)
            c, g = c - (oldest[i] == _C), g - (oldest[i] == _G)
            cpg -= (oldest[i] == _C) & (oldest[i + 1] == _G)


def near_rich_windows(host: CpuDevice, codes: np.ndarray, contigs: Contigs, window: int, flank: int) -> Contigs:
    """The parts of the contigs that lie within `flank` letters of a window that meets the criteria."""
    _, lows, highs = cut(contigs.starts, contigs.ends - window + 1, most=_CHUNK_LENGTH)
    marks = np.zeros(len(codes), bool)  # At each such window's first letter.
    host.split(_mark_rich_windows, len(lows), np.broadcast_to(codes, codes.shape), lows, highs, window, marks)
    _, starts, ends, is_marked = segments_of(Ragged(marks, np.array([0, len(codes)])))
    owners = record_at(contigs.starts, starts[is_marked])
    starts = np.maximum(starts[is_marked] - flank, contigs.starts[owners])
    ends = np.minimum(ends[is_marked] - 1 + window + flank, contigs.ends[owners])
    is_apart = np.ones(len(starts) + 1, bool)
    is_apart[1:-1] = starts[1:] >= ends[:-1]
    return Contigs(contigs.records[owners[is_apart[:-1]]], starts[is_apart[:-1]], ends[is_apart[1:]])
