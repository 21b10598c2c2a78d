"""Reading a file of sequences that may be larger than the memory, a batch at a time."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from gpukern.formats.genbank import GENBANK
from gpukern.formats.sequence_files import FIRST_LINE, parse_sequences, read_sequences
from gpukern.formats.text import FilePath, display_name, naming_errors, read_pieces
from gpukern.sequences import AlphabetLike, Sequences, as_alphabet, as_sequences

Piece = tuple[str, float | None]  # Some of a file's text, and the share of the file that ends with it.

# How a record begins. A line of FASTQ's qualities may begin with '@' too, so the next two lines must fit.
# The test for the start of a line comes second, because a search for a plain first character is ten times as quick.
_RECORD_STARTS = {">": re.compile(r">(?<![^\n]>)"), "@": re.compile(r"@(?<![^\n]@)(.*)\n[A-Za-z.]+\n\+\1?\n")}


class FileBatch(NamedTuple):
    """Some of a file's records."""

    sequences: Sequences
    first: int  # The number of records before it.
    share: float | None  # Of the file, that has been read. It is 1 for the last batch, and else None for a pipe.
    text: str = ""  # What it was read from, if that is FASTA.

    def descriptions(self, records: Iterable[int]) -> list[str]:
        """What follows the name in the FASTA headers of these records."""
        headers = re.findall(">(.*)", self.text)
        if len(headers) > len(self.sequences):
            headers = re.findall(">(.*)", re.sub(r"(?m)^\s*;.*", "", self.text))
        return ["".join(headers[record].split(maxsplit=1)[1:]).rstrip() if headers else "" for record in records]


def whole_records(pieces: Iterable[Piece], start: re.Pattern[str] | None, size: int) -> Iterator[Piece]:
    """Pieces of about `size` characters, cut anew so that each begins at a `start`. Without that, they are joined."""
    held, share = list[str](), None
    for text, next_share in pieces:
        if start and held and len(text) >= size and (found := start.search(text)):
            yield "".join([*held, text[: found.start()]]), share
            held, text = [], text[found.start() :]
        held.append(text)
        share = next_share and min(next_share, 0.999)  # A decompressor reads ahead.
    text = "".join(held)
    held.clear()
    yield text, 1.0


def read_batches(path: FilePath, alphabet: AlphabetLike, size: int = 1 << 22, **reading: Any) -> Iterator[FileBatch]:
    """What `read_sequences` gives, as whole records from about `size` characters at a time.

    Only FASTA and FASTQ are cut, and only if none of the other keywords of `read_sequences` is given.
    """
    if any(choice is not None for choice in reading.values()):
        yield FileBatch(read_sequences(path, alphabet, **reading), 0, 1.0)
        return
    alphabet, pieces, first = as_alphabet(alphabet), read_pieces(path, size, takes=[GENBANK]), 0
    head = next(pieces, ("", None))
    mark = found[1][0] if (found := FIRST_LINE.search(head[0])) else ""
    for text, share in whole_records(itertools.chain([head], pieces), _RECORD_STARTS.get(mark), size):
        origin = display_name(path) + f", counting from record {first + 1:,}" * (first > 0)
        with naming_errors(origin):
            sequences = as_sequences(replace(parse_sequences(text, None, alphabet), origin=f"{origin}: "), alphabet)
        yield FileBatch(sequences, first, share, text if mark == ">" else "")
        first += len(sequences)
