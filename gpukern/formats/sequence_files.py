"""Reading FASTA, FASTQ, tables and files of one sequence per line, and writing FASTA.

The parser is compiled, because any that makes a Python object for each line takes longer than most jobs do.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import BinaryIO

import numpy as np

from gpukern.checks import whole_number
from gpukern.devices import Array, inline, jit, simd
from gpukern.errors import InputError
from gpukern.formats.genbank import GENBANK, parse_genbank
from gpukern.formats.path_files import write_paths
from gpukern.formats.tables import SAMPLE, ColumnChoice, doubtful_title, sequence_column
from gpukern.formats.text import FilePath, display_name, format_of, naming_errors, read_text, refuse_format
from gpukern.sequences import Alphabet, AlphabetLike, Ragged, Sequences, Text, as_alphabet, as_batches, is_title

# The start of the first line that is neither blank nor a ';' comment.
_FIRST_LINE = re.compile(r"(?m)^[\0-\t\v- ]*([^\0- ;].{0,200})")
_LANES = 32
_NEWLINE, _SPACE, _FASTA, _FASTQ, _QUALITY, _COMMENT = b"\n >@+;"
# What the parser can find: no fault, or one of four.
_WHOLE, _LATE_HEADER, _NO_HEADER, _CUT_SHORT, _LONG_QUALITY = range(5)
_FASTQ_FAULTS = {
    _NO_HEADER: "does not begin with '@'",
    _CUT_SHORT: "is cut short",
    _LONG_QUALITY: "is cut short or damaged: its quality and its sequence differ in length",
}


def read_sequences(path: FilePath, alphabet: AlphabetLike | None = None, column: str | int | None = None) -> Sequences:
    """Read FASTA, FASTQ, GenBank, a table or one sequence per line; plain or compressed; "-" is standard input.

    `column` is the title of a table's sequences, or their column's number from 1. The title "sequence" needs none.
    """
    return read_together(path, alphabet=alphabet, column=column)[0]


def read_together(
    *paths: FilePath, alphabet: AlphabetLike | None = None, column: str | int | None = None
) -> list[Sequences]:
    """Read several files over one alphabet, which is chosen from all of them if not given."""
    if paths.count("-") > 1:
        raise InputError("standard input can stand for only one file")
    if column is not None and (not isinstance(column, str) or column.isdecimal()):
        column = whole_number("a column's number", int(column) if isinstance(column, str) else column, 1)
    given = None if alphabet is None else as_alphabet(alphabet)
    texts = []
    for path in paths:
        with naming_errors(path):
            found = parse_sequences(read_text(path, [GENBANK]), column, given)
        texts.append(replace(found, origin=f"{display_name(path)}: "))
    if column is not None and not any(text.is_column for text in texts):
        raise InputError(f"{texts[0].origin}there is no column {column!r}: this is not a table with such a column")
    return as_batches(*texts, alphabet=given)


def parse_sequences(text: str, column: ColumnChoice = None, alphabet: Alphabet | None = None) -> Text:
    """The records in a file's text."""
    if format_of(text) == GENBANK:
        return parse_genbank(text)
    first = _FIRST_LINE.search(text)
    if first is None:
        raise InputError("there are no sequences: the file is empty")
    if first[1][0] in ">@":
        found = _parse_text(text, first[1][0])
        if not found.letters and re.search(r"[\t,;][A-Za-z]{4}", first[1]):
            raise InputError("every record is empty; a sequence belongs on the line below its header")
        is_fastq = first[1][0] == "@" and (alphabet is None or alphabet.name)  # In FASTQ a dot is an uncalled base.
        return replace(found, letters=found.letters.replace(b".", b"N")) if is_fastq else found
    if column is None:
        refuse_format(text, "a file of sequences", "a BED file")  # Any table may look like BED.
    if ">" in text and "\n>" in text and not re.search(r"[\t,;]", first[1]):
        return _parse_text(text, "\n")  # This fails, and names the line of the first header.
    return _without_headers(text, column, alphabet)


def _without_headers(text: str, column: ColumnChoice, alphabet: Alphabet | None) -> Text:
    """The records of a table, or of a sequence on each line with perhaps a title above them."""
    own_letters = alphabet.letters if alphabet and not alphabet.name else ""
    if any(mark in text and mark not in own_letters for mark in '\t,;"# '):
        found = sequence_column(text, column) if set(own_letters).isdisjoint(',;"#') else [text]
        if isinstance(found, Text):
            return found
        text = "\n".join(found)
    first, _, rest = text.lstrip().partition("\n")
    first, others = first.strip(), rest[: 50 * SAMPLE].strip()
    is_asked = isinstance(column, str) and first.casefold() == column.strip().casefold()
    is_own = own_letters and set(first.upper()) <= set(own_letters.upper() + " ") and first.lower() != "sequence"
    has_title = is_asked or (not is_own and is_title(first, others))
    if has_title is None:
        raise doubtful_title(first)
    return replace(_parse_text(rest if has_title else text, "\n"), is_column=is_asked or column == 1)


def _parse_text(text: str, mark: str) -> Text:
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
    at = records = n_letters = n_names = 0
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


def write_fasta(stream: BinaryIO, headers: Iterable[str], texts: Iterable[str]) -> None:
    """Each text on one line, under its header."""
    stream.writelines(f">{header}\n{text}\n".encode() for header, text in zip(headers, texts, strict=True))


def write_sequences(stream: BinaryIO, batch: Sequences) -> None:
    """A batch as FASTA. An alphabet without letters gives numbers, with spaces between them."""
    if batch.alphabet.letters:
        text = batch.alphabet.decode(batch.codes)
        write_fasta(stream, batch.names, (text[start:end] for start, end in pairwise(batch.offsets.tolist())))
    else:
        write_paths(stream, batch.names, Ragged(batch.codes, batch.offsets), list(map(str, range(batch.alphabet.size))))
