"""The parts of records that lie between runs of blocked letters, such as N."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import CpuDevice, jit
from gpukern.sequences import offsets_of

_SAME = np.arange(256, dtype=np.uint8)


class Stretches(NamedTuple):
    """Zero-based, half-open spans of a batch's codes. None crosses from one record into the next."""

    records: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts


@jit
def _scan(letters: Any, blocked: Any, offsets: Any, run: int, shortest: int, found: Any) -> int:
    count = 0
    for record in range(len(offsets) - 1):
        start = end = offsets[record]
        for place in range(offsets[record], offsets[record + 1] + 1):
            closing = place == offsets[record + 1]
            if not closing and blocked[letters[np.uint64(place)]]:
                continue
            if closing or (place > end and (place - end >= run or start == end)):
                if end - start >= shortest:
                    found[0, count], found[1, count], found[2, count] = record, start, end
                    count += 1
                start = place
            end = place + 1
    return count


def stretches_of(letters: np.ndarray, blocked: np.ndarray, offsets: np.ndarray, run: int, shortest: int) -> Stretches:
    """The stretches of `shortest` letters or more that hold no `run` letters in a row for which `blocked`."""
    found = np.empty((3, len(letters) // shortest), np.int64)
    return Stretches(*found[:, : _scan(_read_only(letters), blocked, offsets, run, shortest, found)].copy())


@jit
def _search(letters: Any, wanted: Any, offsets: Any, found: Any) -> None:
    for record in range(len(found)):
        place, end = offsets[record], offsets[record + 1]
        while place < end and not wanted[letters[np.uint64(place)]]:
            place += 1
        found[record] = place < end


def holds_any(letters: np.ndarray, wanted: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each record, whether it has a letter for which `wanted`."""
    found = np.empty(len(offsets) - 1, bool)
    _search(_read_only(letters), wanted, offsets, found)
    return found


@jit
def _copy(first: int, last: int, letters: Any, codes: Any, starts: Any, offsets: Any, out: Any) -> None:
    for span in range(first, last):
        source, target = letters[starts[span] :], out[offsets[span] : offsets[span + 1]]
        for i in range(len(target)):
            target[i] = codes[source[i]]


def packed(
    host: CpuDevice, letters: np.ndarray, starts: np.ndarray, ends: np.ndarray, codes: np.ndarray = _SAME
) -> tuple[np.ndarray, np.ndarray]:
    """The letters in these spans, or their `codes`, laid end to end; and their offsets."""
    offsets = offsets_of(ends - starts)
    out = np.empty(offsets[-1], np.uint8)
    host.split(_copy, len(starts), _read_only(letters), codes, starts, offsets, out)
    return out, offsets


def _read_only(letters: np.ndarray) -> np.ndarray:
    """Numba would compile again for a writable array."""
    return np.broadcast_to(letters, letters.shape)
