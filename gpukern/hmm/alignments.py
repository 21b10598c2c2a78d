"""Reading a multiple alignment from Stockholm or aligned FASTA."""

import re
from typing import NamedTuple

import numpy as np

from gpukern.errors import InputError
from gpukern.files import FilePath, display_name, read_text
from gpukern.sequences import Alphabet, AlphabetLike, as_batches, offsets_of
from gpukern.sequences.reading import parse_sequences
from gpukern.sequences.records import Text

_GAPS = b"-._~"


class Alignment(NamedTuple):
    codes: np.ndarray  # sequences × columns; a gap has the code of an unknown letter
    filled: np.ndarray  # Where there is no gap.
    alphabet: Alphabet
    marked: np.ndarray | None  # The match columns, if the file has a "#=GC RF" line.


def read_alignment(path: FilePath, alphabet: AlphabetLike | None = None) -> Alignment:
    origin, text = display_name(path), read_text(path, ["a Stockholm alignment"])
    if re.match(r"\s*#\s*STOCKHOLM", text, re.IGNORECASE):
        rows, reference = _parse_stockholm(text, origin)
    elif re.match(r"\s*[>;]", text):
        rows, reference = parse_sequences(text, origin), b""
    elif not text.strip():
        raise InputError(f"{origin}: there is no alignment: the file is empty")
    else:
        raise InputError(f"{origin}: an alignment starts with '# STOCKHOLM 1.0', or with a FASTA header")
    filled = _not_gaps(rows.letters)
    if not filled.any():
        raise InputError(f"{origin}: the alignment has no residues")
    residues = Text(rows.letters.translate(None, _GAPS), offsets_of(filled)[rows.offsets], rows.names, rows.origin)
    (batch,) = as_batches(residues, alphabet=alphabet)
    widths = np.diff(rows.offsets)
    for record in np.flatnonzero(widths != widths[0]).tolist():
        raise InputError(
            f"{origin}: the sequences are not aligned: {batch.label(0)} has {widths[0]} columns, "
            f"but {batch.label(record)} has {widths[record]}"
        )
    if reference and len(reference) != widths[0]:
        raise InputError(f"{origin}: the #=GC RF line has {len(reference)} columns, not {widths[0]}")
    codes = np.full(len(filled), batch.alphabet.size, np.uint8)
    codes[filled] = batch.codes
    shape = len(widths), widths[0]
    return Alignment(
        codes.reshape(shape), filled.reshape(shape), batch.alphabet, _not_gaps(reference) if reference else None
    )


def _not_gaps(letters: bytes | bytearray) -> np.ndarray:
    return ~np.isin(np.frombuffer(letters, np.uint8), list(_GAPS))


def _parse_stockholm(text: str, origin: str) -> tuple[Text, bytes]:
    body, *after = re.split(r"(?m)^[ \t]*//.*", text, maxsplit=1)
    if not after:
        raise InputError(f"{origin}: the alignment does not end with '//', so the file seems to be cut off")
    if re.search(r"(?m)^[ \t]*[^#\s]", after[0]):
        raise InputError(f"{origin}: there is more after the first alignment's '//'; give one alignment")
    blocks: dict[str, list[str]] = {}
    reference = ""
    for number, words in enumerate(map(str.split, body.split("\n")), 1):
        if words[:2] == ["#=GC", "RF"]:
            reference += "".join(words[2:])
        elif words and not words[0].startswith("#"):
            if len(words) == 1:
                raise InputError(f"{origin}: line {number}: expected a name and a sequence, not {words[0][:40]!r}")
            blocks.setdefault(words[0], []).extend(words[1:])
    rows = ["".join(parts).encode() for parts in blocks.values()]
    return Text(b"".join(rows), offsets_of(map(len, rows)), list(blocks), f"{origin}: "), reference.encode()
