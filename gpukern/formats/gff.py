"""Reading and writing the CDS rows of GFF3. GTF and GenBank are read too."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from gpukern.checks import listed
from gpukern.errors import InputError, warn
from gpukern.formats.bed import names_or_numbers
from gpukern.formats.columns import Column, Texts, encoded, write_rows
from gpukern.formats.genbank import GENBANK, CdsRow, genbank_cds
from gpukern.formats.text import FilePath, display_name, format_of, naming_errors, read_text
from gpukern.report import counted, logger
from gpukern.sequences import Ragged, Sequences, records_by_name

_COORDINATE = re.compile(r"[0-9]{1,15}")
_GENETIC_CODE = re.compile(r'\btransl_table[= ]"*([0-9]{1,9})')
_PLAIN_NAME = re.compile(r"\w[\w.:|-]*", re.ASCII)  # It needs no escaping.


def _cds_rows(text: str) -> Iterator[CdsRow]:
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.startswith(("##FASTA", ">")):
            break
        if line.startswith("#") or "CDS" not in line:
            continue
        fields = [field.strip(' "') for field in (line.split("\t") if line.count("\t") >= 6 else line.split())]
        if fields[2:3] != ["CDS"]:
            continue
        if len(fields) < 7 or not all(map(_COORDINATE.fullmatch, fields[3:5])) or fields[6] not in ("+", "-"):
            raise InputError(f"line {number}: a CDS row needs a start, an end and a strand, not {line[:80]!r}")
        yield CdsRow(number, fields[0], int(fields[3]), int(fields[4]), fields[6] == "-", line)


def read_cds(path: FilePath, batch: Sequences) -> tuple[np.ndarray, Counter[int]]:
    """The distinct CDS rows on the batch's records, and how many rows name each genetic code.

    A row is (start, end, whether on the reverse strand), zero-based and half-open in the batch's codes. That of
    a gene across a circle's origin ends past its record.
    """
    spans, codes, strangers, own = [], Counter[int](), [], names_or_numbers(batch.names)
    with naming_errors(path):
        text, known = read_text(path, takes=[GENBANK]), set(own)
        rows = list(genbank_cds(text) if format_of(text) == GENBANK else _cds_rows(text))
        names = [row.name if row.name in known else unquote(row.name) for row in rows]
        for row, name, record in zip(rows, names, records_by_name(own, names).tolist(), strict=True):
            if record < 0:
                strangers.append(name)
                continue
            first, length = batch.offsets[record], batch.lengths[record]
            if not 1 <= row.start <= min(row.end, length):
                where = f"{name}, of length {length:,}"
                raise InputError(f"line {row.line}: {row.start} to {row.end} is not within {where}")
            spans.append((first + row.start - 1, first + row.end, row.reverse))
            codes.update(map(int, _GENETIC_CODE.findall(row.attributes)))
        if not spans and strangers:
            raise InputError(f"its genes are on {strangers[0]!r}, but the records are {listed(batch.names)}")
        if not spans:
            raise InputError("there are no CDS rows; is this GFF3 or GenBank?")
    if strangers:
        count = counted(len(strangers), "CDS row")
        logger.info("%s: left out %s of other records, such as %r", display_name(path), count, strangers[0])
    return np.unique(np.array(spans, np.int64), axis=0), codes


def gff_names(names: Sequence[str], taken: set[str]) -> Sequence[str]:
    """The records' names as GFF3 allows them. A first character that could begin a formula is escaped too.

    `taken` has the names of the file's earlier records, and gets these as well.
    """
    if len(set(names)) == len(names) and taken.isdisjoint(names) and all(map(_PLAIN_NAME.fullmatch, names)):
        taken.update(names)
        return names
    ids, repeated = [], None
    for number, name in enumerate(names, len(taken) + 1):
        text = quote(name or str(number), safe=":^*$@!+?|").replace("~", "%7E")
        text = f"%{ord(text[0]):02X}{text[1:]}" if text[0] in "+-@" else text
        while text in taken:
            text += f"_{number}"
            repeated = name
        taken.add(text)
        ids.append(text)
    if repeated is not None:
        warn(f"GFF3 needs distinct names, so a repeated one, such as {repeated!r}, gets its record's number")
    return ids


class GffRegions(NamedTuple):
    """The records that rows lie on."""

    names: Sequence[str]  # From `gff_names`.
    lengths: np.ndarray
    circular: np.ndarray


class CdsColumns(NamedTuple):
    """Rows in their records' order, zero-based and half-open. On a circle, one may end past the length."""

    records: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    scores: np.ndarray  # Of 0 or more.
    reverse: np.ndarray
    attributes: Sequence[Column]  # These are written with nothing between them.


def write_cds(stream: BinaryIO, regions: GffRegions, rows: CdsColumns, opens_file: bool, threads: int | None) -> None:
    """GFF3, in which each record's rows follow the lines that describe it."""
    names, lengths = regions.names, regions.lengths.tolist()
    lines = [f"##sequence-region {name} 1 {n}\n" if n else "" for name, n in zip(names, lengths, strict=True)]
    for record in np.flatnonzero(regions.circular & (regions.lengths > 0)).tolist():
        name, n = names[record], lengths[record]
        lines[record] += f"{name}\tgpukern\tregion\t1\t{n}\t.\t.\t.\tID={name}:1..{n};Is_circular=true\n"
    described = encoded(lines)
    # Before each row come the lines of its record and of earlier ones, unless they have been written.
    above = Ragged(described.values, described.offsets[np.append(0, rows.records + 1)])
    tenths = np.rint(10 * rows.scores).astype(np.int64)
    place = Texts(names, rows.records), "\tgpukern\tCDS\t", rows.starts + 1, "\t", rows.ends, "\t"
    middle = tenths // 10, ".", tenths % 10, Texts(["\t+\t0\t", "\t-\t0\t"], rows.reverse)
    stream.write(b"##gff-version 3\n" * opens_file)
    columns = Texts(above, np.arange(len(above))), *place, *middle, *rows.attributes
    write_rows(stream, *columns, separator="", threads=threads)
    stream.write(described.values[above.offsets[-1] :].data)
