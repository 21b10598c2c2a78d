"""The parser of FASTA, FASTQ and a sequence on each line.

It is compiled, because any that makes a Python object for each line takes longer than most jobs do.
"""

import numpy as np

from gpukern.devices import Array, inline, jit, simd
from gpukern.errors import InputError
from gpukern.sequences import Text

_LANES = 32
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


@inline
def _copy_line(data: Array, at: int, out: Array, end: int) -> tuple[int, int]:
    """Copy up to the end of the line, without blanks, to `out[end]`. Gives where both have got to."""
    while at < len(data) and data[at] != _NEWLINE:
        if data[at] <= _SPACE:
            at += 1
        elif at + _LANES > len(data):
            out[end], at, end = data[at], at + 1, end + 1
        else:
            some = simd.load(data, at, _LANES)
            simd.store(out, end, some)
            run = int(np.int64(simd.lowest_bit(simd.bits(some <= _SPACE) | np.uint64(1 << _LANES))))
            at, end = at + run, end + run
    return at, end


@jit
def _parse(data: Array, mark: int, letters: Array, names: Array, offsets: Array) -> tuple[int, int, int, int]:
    """Fill in the letters, the names (one to a line) and the offsets, for headers that begin with `mark`.

    Gives any fault, where it is, and how many records and bytes of names there are.
    """
    at = records = n_letters = n_names = int(np.int64(0))  # For a literal 0, the helper would be compiled again.
    in_sequence, owed = False, 0  # In FASTQ: whether the '+' line is to come, and how many qualities are.
    while at < len(data):
        first = data[at]
        if first <= _SPACE:
            at += 1
        elif owed:
            at, end = _copy_line(data, at, letters, n_letters)  # The next record overwrites the quality.
            owed -= end - n_letters
            if owed < 0:
                return _LONG_QUALITY, at, records, n_names
        elif first == mark and not in_sequence:
            at += 1
            while at < len(data) and data[at] <= _SPACE and data[at] != _NEWLINE:
                at += 1
            while at < len(data) and data[at] > _SPACE:
                names[n_names], n_names, at = data[at], n_names + 1, at + 1
            names[n_names], n_names = _NEWLINE, n_names + 1
            offsets[records], records, in_sequence = n_letters, records + 1, mark == _FASTQ
            at = _copy_line(data, at, letters, n_letters)[0]
        elif first == _COMMENT or (first == _QUALITY and in_sequence):
            if first == _QUALITY:
                in_sequence, owed = False, n_letters - offsets[records - 1]
            at = _copy_line(data, at, letters, n_letters)[0]
        elif mark == _FASTQ and (not in_sequence or first == _FASTQ):
            return _CUT_SHORT if in_sequence else _NO_HEADER, at, records, n_names
        elif mark == _NEWLINE and first == _FASTA:
            return _LATE_HEADER, at, records, n_names
        else:
            if mark == _NEWLINE:
                offsets[records], records = n_letters, records + 1
            at, n_letters = _copy_line(data, at, letters, n_letters)
    offsets[records] = n_letters
    return _CUT_SHORT if in_sequence or owed else _WHOLE, at, records, n_names
