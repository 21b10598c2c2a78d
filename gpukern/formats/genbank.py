"""Reading GenBank flat files: each record's name, letters and topology, and its CDS features."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpukern.errors import InputError
from gpukern.sequences import Text, offsets_of

GENBANK = "a GenBank file"  # As `format_of` names it.

# Some annotation tools let a long name run into the length, so the two are told apart later.
_LOCUS = re.compile(r"LOCUS\s+(?P<name_and_length>.*?\d)\s+(?:bp|aa)\b(?P<rest>.*)")
_VERSION = re.compile(r"\nVERSION[ \t]+(\w\S*)")
_ORIGIN = re.compile(r"\nORIGIN\b.*")
_NOT_LETTERS = b"0123456789 \t\n"
# A feature's key is indented less than its further lines, which hold the rest of its location and its qualifiers.
_CDS = re.compile(r"\n {1,10}CDS +(?P<location>.*(?:\s*\n {11,}[^/\s].*)*)(?P<qualifiers>(?:\s*\n {11,}\S.*)*)")
_PLAIN_LOCATION = re.compile(r"(complement\()?(?:join\()?(\d{1,15})\.\.(\d{1,15})(?:,1\.\.(\d{1,15}))?\)*")


class CdsRow(NamedTuple):
    """As GFF3 has it: from 1, with both ends included. A gene across a circle's origin ends past the record."""

    line: int
    name: str  # The record's.
    start: int
    end: int
    reverse: bool
    attributes: str


class _Record(NamedTuple):
    line: int
    name: str
    letters: bytes
    circular: bool
    head: str  # All that comes before the letters.


def _records(text: str) -> Iterator[_Record]:
    begins = [found.start() for found in re.finditer(r"LOCUS\s", text) if text[found.start() - 1] == "\n"]
    first = text.index("LOCUS")
    line = 1 + text.count("\n", 0, first)
    for begin, end in pairwise(sorted({first, *begins, len(text)})):
        locus, origin = _LOCUS.match(text, begin), _ORIGIN.search(text, begin, end)
        if locus is None:
            raise InputError(f"line {line}: a LOCUS line needs a name and a length in bp or aa")
        if origin is None:
            raise InputError(f"line {line}: this GenBank record has no ORIGIN; save it with its sequence")
        head, (rows, _, rest) = text[begin : origin.start()], text[origin.end() : end].partition("//")
        letters = rows.encode(errors="backslashreplace").translate(None, _NOT_LETTERS)
        name, length = locus["name_and_length"], str(len(letters))
        if not name.endswith(length) or name.split()[1:][-1:] not in ([], [length]):
            stated = name.split()[-1]
            raise InputError(f"line {line}: LOCUS says {stated}, but {length} letters follow; is the file cut short?")
        if rest.strip():
            raise InputError(f"line {line}: this GenBank record is followed by other text: {rest.strip()[:40]!r}")
        version = _VERSION.search(head)
        name = version[1] if version else "_".join(name.removesuffix(length).split())
        yield _Record(line, name, letters.upper(), "circular" in locus["rest"].lower(), head)
        line += text.count("\n", begin, end)


def parse_genbank(text: str) -> Text:
    """The records, in upper case, since GenBank's lower case marks no repeats. Each goes by its VERSION or LOCUS."""
    _, names, letters, circular, _ = zip(*_records(text), strict=True)
    return Text(b"".join(letters), offsets_of(map(len, letters)), list(names), circular=np.array(circular))


def genbank_cds(text: str) -> Iterator[CdsRow]:
    """The CDS features that are one whole span, which may cross the origin. Pseudogenes are left out."""
    for record in _records(text):
        line, counted_to = record.line, 0
        for feature in _CDS.finditer(record.head):
            line += record.head.count("\n", counted_to, counted_to := feature.start() + 1)
            location = _PLAIN_LOCATION.fullmatch("".join(feature["location"].split()))
            if location is None or re.search(r"\n +/pseudo", feature["qualifiers"]):
                continue
            start, end, past_origin = (int(number or 0) for number in location.groups()[1:])
            if not past_origin or end == len(record.letters):
                yield CdsRow(line, record.name, start, end + past_origin, bool(location[1]), feature["qualifiers"])
