"""UCSC's 2bit files: four bases to a byte, with lists of the runs of N and of lower case.

py2bit would crash on a download that was cut off, and searches a chromosome's runs from its start for each region.
"""

import functools
import os
import struct
import weakref

import numpy as np

from gpukern.errors import InputError
from gpukern.sequences import ranges

SIGNATURE = b"C'A\x1a"
_FOUR_BASES = np.frombuffer(b"TCAG", np.uint8)[np.arange(256)[:, None] >> [6, 4, 2, 0] & 3].view(np.uint32).ravel()
_LOWER_CASE_BIT = 32
_DAMAGED = "the 2bit file is cut off or damaged"


class TwoBit:
    def __init__(self, path: str) -> None:
        self._file = open(path, "rb")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._size = os.path.getsize(path)
        self.names, self._places = list[str](), list[int]()
        self._runs = functools.lru_cache(1)(self._read_runs)
        _, version, count, _ = self._numbers("<4I")
        for _ in range(count):
            name, place = self._numbers(f"<{self._numbers('B')[0]}s{'Q' if version else 'I'}")
            self.names.append(name.decode(errors="replace"))
            self._places.append(place)
        self.lengths = [self._numbers("<I", place)[0] for place in self._places]

    def _numbers(self, form: str, place: int | None = None) -> tuple:
        return struct.unpack(form, self._bytes(struct.calcsize(form), place))

    def _bytes(self, size: int, place: int | None = None) -> bytes:
        place = self._file.tell() if place is None else place
        if place + size > self._size:
            raise InputError(_DAMAGED)
        self._file.seek(place)
        return self._file.read(size)

    def _read_runs(self, chromosome: int) -> tuple[list[np.ndarray], int]:
        """The starts and ends of its runs of N and of lower case, and the place of its bases."""
        self._file.seek(self._places[chromosome] + 4)
        runs = [np.frombuffer(self._bytes(8 * self._numbers("<I")[0]), "<u4").reshape(2, -1) for _ in range(2)]
        runs = [each.cumsum(axis=0, dtype=np.int64) for each in runs]
        if any((np.diff(each.T.ravel(), append=self.lengths[chromosome]) < 0).any() for each in runs):
            raise InputError(_DAMAGED)  # The runs are not in order, or pass the end.
        return runs, self._file.tell() + 4

    def fetch(self, chromosome: int, start: int, end: int) -> bytes:
        def places(runs: np.ndarray) -> np.ndarray:
            near = runs[:, runs[1].searchsorted(start) : runs[0].searchsorted(end)]
            firsts, lasts = near.clip(start, end) - start
            return ranges(firsts, lasts - firsts)

        (unknown, lower), bases = self._runs(chromosome)
        packed = np.frombuffer(self._bytes((end + 3) // 4 - start // 4, bases + start // 4), np.uint8)
        letters = _FOUR_BASES[packed].view(np.uint8)[start % 4 :][: end - start]
        letters[places(unknown)] = ord("N")
        letters[places(lower)] |= _LOWER_CASE_BIT
        return letters.tobytes()
