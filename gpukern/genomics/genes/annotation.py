"""Reading known genes from GFF3, to train on."""

import re
from collections import Counter
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from gpukern.errors import InputError, warn
from gpukern.formats import FilePath, display_name, read_text
from gpukern.genomics.genes.candidates import Candidates
from gpukern.genomics.genes.codons import amino_acids
from gpukern.hmm import listed
from gpukern.report import counted, logger
from gpukern.sequences import Sequences

_COORDINATE = re.compile(r"[0-9]{1,15}")
_CODE = re.compile(r'\btransl_table[= ]"*([0-9]{1,9})')


class Annotation(NamedTuple):
    origin: str  # The file's name.
    rows: np.ndarray  # (start, end, whether on the reverse strand), half-open in the batch's codes.
    table: int | None  # The genetic code, if it is known.


def read_annotation(path: FilePath, batch: Sequences, table: int | None = None) -> Annotation:
    """The CDS rows of the batch's records. The code is `table`, or else the one that most of those rows name."""
    codes = Counter[int]()
    origin, records, rows, strangers = display_name(path), _records_by_name(batch), [], []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        line = line.strip()
        if line.startswith(("##FASTA", ">")):
            break
        if line.startswith("#") or "CDS" not in line:
            continue
        fields = [field.strip(' "') for field in (line.split("\t") if line.count("\t") >= 6 else line.split())]
        if fields[2:3] != ["CDS"]:
            continue
        where = f"{origin}, line {number}"
        if len(fields) < 7 or not all(map(_COORDINATE.fullmatch, fields[3:5])) or fields[6] not in ("+", "-"):
            raise InputError(f"{where}: a CDS row needs a start, an end and a strand, not {line[:80]!r}")
        name, start, end = unquote(fields[0]), int(fields[3]), int(fields[4])
        record = records.get(name, records.get(fields[0], records.get(_unversioned(name))))
        if record is None:
            strangers.append(name)
        elif record < 0:
            raise InputError(f"{where}: more than one record is named {name!r}")
        elif not 1 <= start <= min(end, batch.lengths[record]):
            raise InputError(f"{where}: {start} to {end} is not within {name}, of length {batch.lengths[record]:,}")
        elif end <= batch.lengths[record]:  # A gene across a circle's origin ends past the record.
            rows.append((batch.offsets[record] + start - 1, batch.offsets[record] + end, fields[6] == "-"))
            codes.update(map(int, _CODE.findall(line)))
    if not rows and strangers:
        raise InputError(f"{origin}: its genes are on {strangers[0]!r}, but the records are {listed(batch.names)}")
    if not rows:
        raise InputError(f"{origin}: there are no CDS rows; is this GFF3?")
    if strangers:
        logger.info(
            "%s: left out %s of other records, such as %r", origin, counted(len(strangers), "CDS row"), strangers[0]
        )
    return Annotation(origin, np.unique(np.array(rows, np.int64), axis=0), _genetic_code(origin, codes, table))


def _genetic_code(origin: str, named: Counter[int], asked: int | None) -> int | None:
    if not named:
        return asked
    ((code, _),) = named.most_common(1)
    code = 11 if code == 1 else code  # The standard code differs only in its start codons.
    if asked is not None:
        if asked != code:
            warn(f"{origin} has transl_table={code}, but genetic code {asked} was asked for, and is used")
        return asked
    try:
        amino_acids(code)
    except InputError as error:
        raise InputError(f"{origin} has transl_table={code}, but {error}") from None
    return code


def _unversioned(name: str) -> str:
    return re.sub(r"\.\d+$", "", name)


def _records_by_name(batch: Sequences) -> dict[str, int]:
    """By name, or else by name without a version. −1 where several records answer to one."""
    records: dict[str, int] = {}
    for names in list(map(_unversioned, batch.names)), batch.names:
        times = Counter(names)
        records |= {name: record if times[name] == 1 else -1 for record, name in enumerate(names)}
    return records


def matching_starts(candidates: Candidates, rows: np.ndarray) -> np.ndarray:
    """The candidates that the rows describe, in the input's order. A row may leave its stop codon out."""
    strands, left, right = candidates.forward_spans(np.arange(len(candidates.starts)))
    shift, reverse = candidates.stretches.starts[strands >> 1], strands & 1
    keys = 2 * (np.where(reverse, right, left) + shift) + reverse
    order = np.argsort(keys)
    wanted = 2 * np.where(rows[:, 2], rows[:, 1], rows[:, 0]) + rows[:, 2]
    found = order[np.searchsorted(keys[order], wanted).clip(max=len(order) - 1)]
    missing = (right - left)[found] - (rows[:, 1] - rows[:, 0])
    return found[(keys[found] == wanted) & ((missing == 0) | (missing == 3))]
