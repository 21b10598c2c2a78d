"""Reading FASTA, FASTQ, tables, regions of a genome and files of one sequence per line, and writing FASTA."""

import re
from dataclasses import replace
from itertools import islice
from typing import BinaryIO

from gpukern.checks import whole_number
from gpukern.errors import InputError
from gpukern.formats.fasta import parse_records
from gpukern.formats.genbank import GENBANK, parse_genbank
from gpukern.formats.genome import GenomeLike, as_genome
from gpukern.formats.path_files import write_paths
from gpukern.formats.peaks import holds_regions, parse_peaks, within_genome
from gpukern.formats.tables import SAMPLE, ColumnChoice, doubtful_title, sequence_column
from gpukern.formats.text import FilePath, display_name, format_of, naming_errors, read_text, refuse_format
from gpukern.sequences import (
    Alphabet,
    AlphabetLike,
    Ragged,
    Sequences,
    Text,
    as_alphabet,
    as_batches,
    is_title,
    offsets_of,
)

_RECORDS_AT_ONCE = 128  # In one write.
# The start of the first line that is neither blank nor a ';' comment.
FIRST_LINE = re.compile(r"(?m)^[\0-\t\v- ]*([^\0- ;].{0,200})")


def read_sequences(
    path: FilePath, alphabet: AlphabetLike | None = None, column: ColumnChoice = None, *,
    genome: GenomeLike | None = None, width: int | None = None,
) -> Sequences:  # fmt: skip
    """Read FASTA, FASTQ, GenBank, a table or one sequence per line; plain or compressed; "-" is standard input.

    `column` is the title of a table's sequences, or their column's number from 1. The title "sequence" needs none.
    With a `genome`, read the regions of BED or narrowPeak: as they are, or `width` letters around each summit.
    """
    return read_together(path, alphabet=alphabet, column=column, genome=genome, width=width)[0]


def read_together(
    *paths: FilePath, alphabet: AlphabetLike | None = None, column: ColumnChoice = None,
    genome: GenomeLike | None = None, width: int | None = None,
) -> list[Sequences]:  # fmt: skip
    """Read several files over one alphabet, which is chosen from all of them if not given."""
    if width is not None and genome is None:
        raise InputError("a width is for regions, and needs --genome (genome= in Python)")
    if paths.count("-") > 1:
        raise InputError("standard input can stand for only one file")
    if column is not None and (not isinstance(column, str) or column.isdecimal()):
        column = whole_number("a column's number", int(column) if isinstance(column, str) else column, 1)
    given = None if alphabet is None else as_alphabet(alphabet)
    texts, has_regions = [], False
    for path in paths:
        origin, text = display_name(path), read_text(path, [GENBANK])
        if genome is not None and holds_regions(text):
            with naming_errors(path):
                peaks = parse_peaks(text, origin)
            genome, has_regions = as_genome(genome), True
            regions = within_genome(peaks, genome, width)
            found = Text(genome.gather(regions), offsets_of(regions.lengths), regions.names)
        else:
            with naming_errors(path):
                found = parse_sequences(text, column, given)
        texts.append(replace(found, origin=f"{origin}: "))
        del text  # It may be a whole genome.
    if genome is not None and not has_regions:
        raise InputError(f"{texts[0].origin}this holds sequences; a genome is for regions, in BED or narrowPeak")
    if column is not None and not any(text.is_column for text in texts):
        raise InputError(f"{texts[0].origin}there is no column {column!r}: this is not a table with such a column")
    return as_batches(*texts, alphabet=given)


def parse_sequences(text: str, column: ColumnChoice = None, alphabet: Alphabet | None = None) -> Text:
    """The records in a file's text."""
    if format_of(text) == GENBANK:
        return parse_genbank(text)
    first = FIRST_LINE.search(text)
    if first is None:
        raise InputError("there are no sequences: the file is empty")
    if first[1][0] in ">@":
        found = parse_records(text, first[1][0])
        if not found.letters and re.search(r"[\t,;][A-Za-z]{4}", first[1]):
            raise InputError("every record is empty; a sequence belongs on the line below its header")
        is_fastq = first[1][0] == "@" and (alphabet is None or alphabet.name)  # In FASTQ a dot is an uncalled base.
        return replace(found, letters=found.letters.replace(b".", b"N")) if is_fastq else found
    if column is None:
        refuse_format(text, "a file of sequences", "a BED file")  # Any table may look like BED.
    if ">" in text and "\n>" in text and not re.search(r"[\t,;]", first[1]):
        return parse_records(text, "\n")  # This fails, and names the line of the first header.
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
    return replace(parse_records(rest if has_title else text, "\n"), is_column=is_asked or column == 1)


def write_sequences(stream: BinaryIO, batch: Sequences) -> None:
    """A batch as FASTA, with each record on one line. An alphabet without letters gives numbers, with spaces."""
    if not batch.alphabet.letters:
        write_paths(stream, batch.names, Ragged(batch.codes, batch.offsets), list(map(str, range(batch.alphabet.size))))
        return
    records = zip(batch.names, batch, strict=True)
    while some := [f">{name}\n{text}\n" for name, text in islice(records, _RECORDS_AT_ONCE)]:
        stream.write("".join(some).encode())
