"""The parser of FASTA, FASTQ and a sequence on each line.

It is compiled, because any that makes a Python object for each line takes longer than most jobs do.
"""

from typing import Any

import numpy as np

from gpukern.devices import Array, jit, simd
from gpukern.errors import InputError
from gpukern.sequences import Text

_LANES = 32
_PAST_LANES = np.uint64(1 << _LANES)
_NEWLINE, _SPACE, _FASTA, _FASTQ, _QUALITY, _COMMENT = b"\n >@+;"
# What the parser can find: no fault, or one of four.
_WHOLE, _LATE_HEADER, _NO_HEADER, _CUT_SHORT, _LONG_QUALITY = range(5)
_FASTQ_FAULTS = {
    _NO_HEADER: "does not begin with '@'",
    _CUT_SHORT: "is cut short",
    _LONG_QUALITY: "is cut short or damaged: its quality and its sequence differ in length",
}


def parse_records(text: str, mark: str) -> Text:
    """The records under headers that begin with `mark`, or on a line each if it is a newline."""
    data = np.frombuffer(text.encode(), np.uint8)
    letters, names = bytearray(len(data)), np.empty(len(data) + 1, np.uint8)
    offsets = np.empty(len(data) // 2 + 2, np.int64)
    fault, at, records, n_names = _parse(data, ord(mark), np.frombuffer(letters, np.uint8), names, offsets)
    line = 1 + np.count_nonzero(data[:at] == _NEWLINE) if fault else 0
    if fault == _LATE_HEADER:
        first = text.lstrip()[:40].partition("\n")[0]
        raise InputError(f"there is text before the first '>' header, on line {line}: {first!r}")
    if fault:
        raise InputError(f"FASTQ record {records + (fault == _NO_HEADER)} {_FASTQ_FAULTS[fault]}, at line {line}")
    if not records:
        raise InputError("there are no sequences, only a title or comments")
    found = None if mark == "\n" else names[: n_names - 1].tobytes().decode().split("\n")
    return Text(letters[: offsets[records]], offsets[: records + 1].copy(), found)


@jit
def _parse(data: Array, mark: int, letters: Array, names: Array, offsets: Array) -> tuple[int, int, int, int]:
    """Fill in the letters, the names (one to a line) and the offsets, for headers that begin with `mark`.

    Gives any fault, where it is, and how many records and bytes of names there are.
    """
    size, at, records, n_letters, n_names = len(data), 0, 0, 0, 0
    in_sequence, owed = False, 0  # In FASTQ: whether the '+' line is to come, and how many qualities are.
    while at < size:
        first, is_quality, is_sequence = data[at], owed > 0, False
        if first <= _SPACE:
            at += 1
            continue
        if is_quality or first == _COMMENT:
            pass
        elif first == mark and not in_sequence:
            name_start, at = n_names, at + 1
            while at < size:  # The name is the first word.
                byte = data[at]
                if byte == _NEWLINE or (byte <= _SPACE and n_names > name_start):
                    break
                names[n_names] = byte
                at, n_names = at + 1, n_names + (byte > _SPACE)
            names[n_names] = _NEWLINE
            offsets[records] = n_letters
            n_names, records, in_sequence = n_names + 1, records + 1, mark == _FASTQ
        elif first == _QUALITY and in_sequence:
            in_sequence, owed = False, n_letters - offsets[records - 1]
        elif mark == _FASTQ and (first == _FASTQ or not in_sequence):
            return _CUT_SHORT if in_sequence else _NO_HEADER, at, records, n_names
        elif mark == _NEWLINE and first == _FASTA:
            return _LATE_HEADER, at, records, n_names
        else:
            offsets[records] = n_letters
            records, is_sequence = records + (mark == _NEWLINE), True

        end = n_letters  # The rest of any line is copied, without blanks. Only a sequence's is kept.
        while at < size:
            byte = data[at]
            if byte == _NEWLINE:
                break
            if byte <= _SPACE or at + _LANES > size:
                letters[end] = byte
                at, end = at + 1, end + (byte > _SPACE)
            else:
                some = simd.load(data, at, _LANES)
                simd.store(letters, end, some)
                run: Any = np.int64(simd.lowest_bit(simd.bits(some <= _SPACE) | _PAST_LANES))
                at, end = at + run, end + run
        owed -= is_quality * (end - n_letters)
        if owed < 0:
            return _LONG_QUALITY, at, records, n_names
        n_letters += is_sequence * (end - n_letters)
    offsets[records] = n_letters
    return _CUT_SHORT if in_sequence or owed else _WHOLE, at, records, n_names
