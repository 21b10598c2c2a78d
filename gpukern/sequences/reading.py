"""Reading FASTA, FASTQ and files of one sequence per line."""

import io
import re

from gpukern.errors import InputError
from gpukern.files import FilePath, display_name, read_text
from gpukern.sequences.alphabet import AlphabetLike
from gpukern.sequences.batch import Sequences, offsets_of
from gpukern.sequences.encoding import Text, as_batches

_BLANKS = b" \t\n\v\f"


def read_sequences(path: FilePath, alphabet: AlphabetLike | None = None) -> Sequences:
    """Read FASTA, FASTQ or one sequence per line; plain or compressed; "-" is standard input."""
    return read_together(path, alphabet=alphabet)[0]


def read_together(*paths: FilePath, alphabet: AlphabetLike | None = None) -> list[Sequences]:
    """Read several files over one alphabet, which is chosen from all of them if not given."""
    if paths.count("-") > 1:
        raise InputError("standard input can stand for only one file")
    return as_batches(*(parse_sequences(read_text(p), display_name(p)) for p in paths), alphabet=alphabet)


def parse_sequences(text: str, file_name: str) -> Text:
    """The records in a file's text."""
    origin = f"{file_name}: "
    first = re.search(r"^[ \t]*([^\s;])", text, re.MULTILINE)
    if first is None:
        raise InputError(f"{origin}there are no sequences: the file is empty")
    headers: list[str] | None
    if first[1] == "@":
        headers, bodies = _split_fastq(text[first.start(1) :], origin)
    else:
        if ";" in text:
            text = re.sub(r"(?m)^[ \t]*;.*", "", text)
        if first[1] == ">":
            headers, bodies = _split_fasta(text)
        elif header := re.search(r"(?m)^[ \t]*>", text):
            line = text.count("\n", 0, header.start()) + 1
            stray = text.lstrip().partition("\n")[0][:40]
            raise InputError(f"{origin}there is text before the first '>' header, on line {line}: {stray!r}")
        else:
            headers, bodies = None, [line for line in text.split("\n") if line.strip()]
    records = [body.encode().translate(None, _BLANKS) for body in bodies]
    names = None if headers is None else [(header.split(None, 1) or [""])[0] for header in headers]
    return Text(b"".join(records), offsets_of(map(len, records)), names, origin)


def _split_fasta(text: str) -> tuple[list[str], list[str]]:
    records = re.split(r"\n[ \t]*>", text.lstrip()[1:])
    return [r.partition("\n")[0] for r in records], [r.partition("\n")[2] for r in records]


def _split_fastq(text: str, origin: str) -> tuple[list[str], list[str]]:
    from Bio.SeqIO.QualityIO import FastqGeneralIterator  # Slow to import, and seldom needed.

    headers: list[str] = []
    bodies: list[str] = []
    try:
        for header, body, _ in FastqGeneralIterator(io.StringIO(text)):
            headers.append(header)
            bodies.append(body)
    except ValueError as error:
        raise InputError(
            f"{origin}FASTQ record {len(headers) + 1} is cut short or damaged: {error}"
        ) from None
    return headers, bodies
