"""Reading FASTA, FASTQ and files of one sequence per line.

The parser is compiled, because any that makes a Python object for each line takes longer than most jobs do.
"""

import re

import numpy as np

from gpukern.devices import Array, inline, jit, simd
from gpukern.errors import InputError
from gpukern.files import FilePath, display_name, read_text
from gpukern.sequences.alphabet import AlphabetLike
from gpukern.sequences.batch import Sequences
from gpukern.sequences.encoding import Text, as_batches

_LANES = 32
_NEWLINE, _SPACE, _FASTA, _FASTQ, _QUALITY, _COMMENT = b"\n >@+;"
_WHOLE, _LATE_HEADER, _NO_HEADER, _CUT_SHORT, _LONG_QUALITY = range(5)
_FASTQ_FAULTS = {
    _NO_HEADER: "does not begin with '@'",
    _CUT_SHORT: "is cut short",
    _LONG_QUALITY: "is cut short or damaged: its quality and its sequence differ in length",
}


def read_sequences(path: FilePath, alphabet: AlphabetLike | None = None, column: str | int | None = None) -> Sequences:
    """Read FASTA, FASTQ or one sequence per line; plain or compressed; "-" is standard input."""
    return read_together(path, alphabet=alphabet, column=column)[0]


def read_together(
    *paths: FilePath, alphabet: AlphabetLike | None = None, column: str | int | None = None
) -> list[Sequences]:
    """Read several files over one alphabet, which is chosen from all of them if not given."""
    if paths.count("-") > 1:
        raise InputError("standard input can stand for only one file")
    return as_batches(*(parse_sequences(read_text(p), display_name(p)) for p in paths), alphabet=alphabet)


def parse_sequences(text: str, file_name: str) -> Text:
    """The records in a file's text."""
    origin = f"{file_name}: "
    first = re.search(r"(?m)^[\0-\t\v- ]*([^\0- ;].{0,40})", text)
    if first is None:
        raise InputError(f"{origin}there are no sequences: the file is empty")
    mark = first[1][0] if first[1][0] in ">@" else "\n"
    data, start = np.frombuffer(text.encode(), np.uint8), 0
    if re.fullmatch("[Ss]eq(uences?)?", first[1].strip()):  # A column's title, which would pass as protein.
        start = len(text[: first.end()].encode())
    letters, names = bytearray(len(data)), np.empty(len(data) + 1, np.uint8)
    offsets = np.empty(len(data) // 2 + 2, np.int64)
    outputs = np.frombuffer(letters, np.uint8), names, offsets
    fault, at, records, n_names = _parse(data, start, ord(mark), *outputs)
    line = 1 + np.count_nonzero(data[:at] == _NEWLINE) if fault else 0
    if fault == _LATE_HEADER:
        raise InputError(f"{origin}there is text before the first '>' header, on line {line}: {first[1]!r}")
    if fault:
        raise InputError(
            f"{origin}FASTQ record {records + (fault == _NO_HEADER)} {_FASTQ_FAULTS[fault]}, at line {line}"
        )
    if not records:
        raise InputError(f"{origin}there are no sequences, only a title")
    found = None if mark == "\n" else names[: n_names - 1].tobytes().decode().split("\n")
    return Text(letters[: offsets[records]], offsets[: records + 1].copy(), found, origin)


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
def _parse(data: Array, at: int, mark: int, letters: Array, names: Array, offsets: Array) -> tuple[int, int, int, int]:
    """Fill in the letters, the names (one to a line) and the offsets, for headers that begin with `mark`.

    Gives any fault, where it is, and how many records and bytes of names there are.
    """
    records = n_letters = n_names = 0
    in_sequence, owed = False, 0  # In FASTQ: whether the '+' line is still to come, and how much quality is.
    while at < len(data):
        first = data[at]
        if first <= _SPACE:
            at += 1
        elif owed:
            at, end = _copy_line(data, at, letters, n_letters)  # Room that is not yet used serves for discarding.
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
