"""Reading and writing the CDS rows of GFF3. GTF and GenBank are read too."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import BinaryIO
from urllib.parse import quote, unquote

import numpy as np

from gpukern.checks import listed
from gpukern.errors import InputError, warn
from gpukern.formats.bed import names_or_numbers
from gpukern.formats.genbank import GENBANK, CdsRow, genbank_cds
from gpukern.formats.text import FilePath, display_name, format_of, naming_errors, read_text
from gpukern.report import counted, logger
from gpukern.sequences import Sequences, records_by_name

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


def write_cds(
    stream: BinaryIO,
    regions: Iterable[tuple[str, int, bool, int]],
    rows: Iterable[tuple[int, int, float, str, str]],
    opens_file: bool,
) -> None:
    """GFF3, record by record. A region is (a name from `gff_names`, length, whether a circle, number of rows).

    A row is (start, end, score, strand, attributes), zero-based and half-open. On a circle it may end past the length.
    """
    lines, rows = ["##gff-version 3\n"] * opens_file, iter(rows)
    for name, length, circular, count in regions:
        if length:
            lines.append(f"##sequence-region {name} 1 {length}\n")
        if length and circular:
            lines.append(f"{name}\tgpukern\tregion\t1\t{length}\t.\t.\t.\tID={name}:1..{length};Is_circular=true\n")
        lines += [
            f"{name}\tgpukern\tCDS\t{start + 1}\t{end}\t{score:.1f}\t{strand}\t0\t{attributes}\n"
            for start, end, score, strand, attributes in islice(rows, count)
        ]
    stream.write("".join(lines).encode())
