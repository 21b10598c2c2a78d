"""Reading a multiple alignment: Stockholm, Clustal, PHYLIP, A2M and A3M by pyhmmer, and aligned FASTA."""

import io
import re
import string
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpukern.errors import InputError
from gpukern.formats.sequence_files import parse_sequences
from gpukern.formats.text import FilePath, display_name, format_of, naming_errors, read_text, refuse_format
from gpukern.sequences import GAPS, Alphabet, AlphabetLike, Text, as_sequences, offsets_of, record_label

ALIGNMENTS = _STOCKHOLM, _CLUSTAL, _PHYLIP = [f"a {name} alignment" for name in ("Stockholm", "Clustal", "PHYLIP")]
_GAPS = GAPS + b"_"
_INSERTED = string.ascii_lowercase.encode() + b"."  # In A2M and A3M, all else is in a match column.
_ANNOTATION_RECORD = re.compile(r"(?m)^>(ss_(pred|conf|dssp)|sa_dssp)\b.*\n[^>]*")  # HH-suite adds these to A3M.


class Alignment(NamedTuple):
    codes: np.ndarray  # sequences × columns; a gap has the code of an unknown letter
    filled: np.ndarray  # Where there is no gap.
    alphabet: Alphabet
    marked: np.ndarray | None  # The match columns, if the file marks them: by "#=GC RF", or by case in A2M and A3M.
    letters: bytes | bytearray  # The rows as they were written, end to end.


def read_alignment(path: FilePath, alphabet: AlphabetLike | None = None) -> Alignment:
    with naming_errors(path):
        return parse_alignment(read_text(path, takes=ALIGNMENTS), display_name(path), alphabet)


def parse_alignment(text: str, file_name: str, alphabet: AlphabetLike | None = None) -> Alignment:
    rows, reference = _rows(text, file_name)
    filled = _not_gaps(rows.letters)
    if not filled.any():
        raise InputError("the alignment has no residues")
    residues = Text(rows.letters.translate(None, _GAPS), offsets_of(filled)[rows.offsets], rows.names)
    batch, widths = as_sequences(residues, alphabet), np.diff(rows.offsets)
    _check_widths(widths, rows, "columns")
    if reference and len(reference) != widths[0]:
        raise InputError(f"the #=GC RF line has {len(reference)} columns, not {widths[0]}")
    codes = np.full(len(filled), batch.alphabet.size, np.uint8)
    codes[filled] = batch.codes
    shape, marked = (len(widths), widths[0]), _not_gaps(reference.encode()) if reference else None
    return Alignment(codes.reshape(shape), filled.reshape(shape), batch.alphabet, marked, rows.letters)


def _not_gaps(letters: bytes | bytearray) -> np.ndarray:
    return ~np.isin(np.frombuffer(letters, np.uint8), list(_GAPS))


def _check_widths(widths: np.ndarray, rows: Text, unit: str) -> None:
    for record in np.flatnonzero(widths != widths[0]).tolist():
        raise InputError(
            f"the sequences are not aligned: {record_label(rows.names, 0)} has {widths[0]} {unit}, "
            f"but {record_label(rows.names, record)} has {widths[record]}"
        )


def _rows(text: str, name: str) -> tuple[Text, str]:
    """The rows with their gaps; and, if the file marks the match columns, a row with gaps in all the others."""
    found = format_of(text)
    if found == _STOCKHOLM:
        body, *after = re.split(r"(?m)^[ \t]*//.*", text, maxsplit=1)
        if not after:
            raise InputError("the alignment does not end with '//', so the file seems to be cut off")
        if re.search(r"(?m)^[ \t]*[^#\s]", after[0]):
            raise InputError("there is more after the first alignment's '//'; give one alignment")
        reference = "".join("".join(re.findall(r"(?m)^[ \t]*#=GC\s+RF[ \t](.*)", body)).split())
        return _parse_blocks(re.sub(r"(?m)^[ \t]*#.*\n", "", body)), reference
    if found == _CLUSTAL:
        body = text.lstrip().partition("\n")[2]
        return _parse_blocks(re.sub(r"(?m)^[ \t*:.]+$|[ \t]\d+[ \t]*$", "", body)), ""
    if found == _PHYLIP:
        return _parse_phylip(text.lstrip()), ""
    if not text.strip():
        raise InputError("there is no alignment: the file is empty")
    if not (comments := re.match(r"(\s*[#;].*\n)*\s*(?=>)", text)):
        refuse_format(text, "an alignment")
        raise InputError("this is none of Stockholm, Clustal, PHYLIP, A2M, A3M and aligned FASTA")
    body = text[comments.end() :]
    rows = parse_sequences(_ANNOTATION_RECORD.sub("", body) if "_" in body else body)
    return _with_insertions_aligned(rows) if _is_a2m(rows, name) else (rows, "")


def _is_a2m(rows: Text, name: str) -> bool:
    """Whether lower case marks insertions, as in A2M and A3M. In aligned FASTA, case means nothing."""
    letters, widths = np.frombuffer(rows.letters, np.uint8), np.diff(rows.offsets)
    matches = np.diff(offsets_of(~np.isin(letters, list(_INSERTED)))[rows.offsets])
    if re.search(r"(?i)\.a[23]m(\.\w+)?$", name) and rows.letters.upper() != rows.letters and matches.any():
        _check_widths(matches, rows, "match columns")
        return True
    if not matches[0] or (matches != matches[0]).any() or not re.search(b"[A-Z]", rows.letters):
        return False
    return bool((widths != widths[0]).any() or (b"." in rows.letters and rows.letters.upper() != rows.letters))


def _with_insertions_aligned(rows: Text) -> tuple[Text, str]:
    # pyhmmer refuses or drops these rare letters in A2M, and has no use for the names.
    letters = rows.letters.translate(bytes.maketrans(b"Oo*~_", b"XxX--")).decode()
    if not letters.isascii():
        return rows, ""  # Encoding it will name the letter.
    text = "".join(f">{row}\n{letters[start:end]}\n" for row, (start, end) in enumerate(pairwise(rows.offsets)))
    aligned, reference = _parse(text, "a2m")
    return replace(aligned, names=rows.names), reference


def _parse_blocks(rows: str) -> Text:
    """Blocks of names and letters, which is Stockholm or Clustal without annotation.

    pyhmmer would refuse a whole file for annotation that is out of place, or for Clustal without its line of stars.
    """
    if not rows.strip():
        raise InputError("the alignment has no sequences")
    return _parse(f"# STOCKHOLM 1.0\n{rows}\n//\n", "stockholm")[0]


def _parse_phylip(text: str) -> Text:
    """The header's counts show whether it is interleaved or sequential, and whether names are ten letters wide.

    Left to find that out itself, pyhmmer crashes on a damaged file.
    """
    header, _, body = text.partition("\n")
    count, width = (int(digits[:18]) for digits in re.findall(r"\d+", header))
    if not 0 < count * width <= len(body):
        raise InputError(f"the file does not hold the {count:,} sequences of {width:,} that its header counts")
    padded = re.sub(r"(?m)^ *(\S+)[ \t]+(?=\S)", lambda start: f"{start[1][:9]:10}", body, count=count)
    for rows, form in (body, "phylip"), (body, "phylips"):
        with suppress(InputError):
            return _parse(f"{count} {width}\n{rows}", form)[0]
    return _parse(f"{count} {width}\n{padded}", "phylip")[0]


def _parse(text: str, form: Any) -> tuple[Text, str]:
    from pyhmmer.easel import MSAFile

    try:
        with MSAFile(io.BytesIO(text.encode()), form) as file:
            found: Any = file.read()
            if found is None or file.read() is not None:
                raise ValueError("the file must hold one alignment")
    except (ValueError, EOFError, RuntimeError) as error:
        cause = str(error).removeprefix("Could not parse file: ")
        raise InputError(f"the alignment cannot be read: {cause}") from None
    return Text.of(list(found.alignment), list(found.names)), found.reference or ""
