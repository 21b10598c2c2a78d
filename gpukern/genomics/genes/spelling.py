"""The letters of genes on their own strands, and the amino acids that those spell."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import jit
from gpukern.genomics.genes.codons import CODONS, UNKNOWN, amino_acids
from gpukern.sequences import DNA, Ragged, Sequences, offsets_of

# What a byte of the text, or a code where there is no text, reads as on each strand. RNA reads as DNA.
_FORWARD = (b"ACGTN" + bytes(range(5, 256))).upper().replace(b"U", b"T")
_REVERSE = _FORWARD.translate(bytes.maketrans(b"ACGTMKRYBVDH", b"TGCAKMYRVBHD"))
_READINGS = np.array([bytearray(_FORWARD), bytearray(_REVERSE)])
_CODES = DNA.encode(bytes(range(256)))


class Places(NamedTuple):
    """Where genes lie. One across a circle's origin ends past its record."""

    records: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    reverse: np.ndarray


@jit
def _spell(letters: Any, record_offsets: Any, genes: Any, offsets: Any, out: Any) -> None:
    for gene in range(len(genes.records)):
        record, reverse = genes.records[gene], genes.reverse[gene]
        own = letters[record_offsets[record] : record_offsets[record + 1]]
        target, reading = out[offsets[gene] : offsets[gene + 1]], _READINGS[1 if reverse else 0]
        first, step = ((genes.ends[gene] - 1) % len(own), -1) if reverse else (genes.starts[gene], 1)
        before_origin = min(first + 1 if reverse else len(own) - first, len(target))
        for i in range(before_origin):
            target[i] = reading[own[np.uint64(first + step * i)]]
        for i in range(before_origin, len(target)):
            target[i] = reading[own[(first + step * i) % len(own)]]


def spelled(batch: Sequences, genes: Places, lengths: np.ndarray) -> Ragged:
    """So many of each gene's first letters, as upper-case ASCII."""
    letters, offsets = batch.codes if batch.text is None else np.frombuffer(batch.text, np.uint8), offsets_of(lengths)
    out = np.empty(offsets[-1], np.uint8)
    _spell(np.broadcast_to(letters, letters.shape), batch.offsets, genes, offsets, out)
    return Ragged(out, offsets)


@jit
def _look_up(letters: Any, offsets: Any, tables: Any, table_of: Any, out: Any) -> None:
    """Write each codon's entry in its gene's table."""
    for gene in range(len(table_of)):
        table = tables[table_of[gene]]
        for place in range(offsets[gene], offsets[gene + 1], 3):
            a, b = _CODES[letters[np.uint64(place)]], _CODES[letters[np.uint64(place + 1)]]
            c = _CODES[letters[np.uint64(place + 2)]]
            codon = np.uint64(UNKNOWN if (a | b | c) > 3 else a << 4 | b << 2 | c)
            out[np.uint64(place) // np.uint64(3)] = table[codon]


def translated(letters: Ragged, genetic_codes: np.ndarray) -> Ragged:
    """Amino acids as ASCII, under each gene's own genetic code."""
    codes, code_of = np.unique(genetic_codes, return_inverse=True)
    tables = np.array(list(map(amino_acids, codes)), np.uint8).reshape(-1, CODONS + 1)
    out = np.empty(len(letters.values) // 3, np.uint8)
    _look_up(letters.values, letters.offsets, tables, code_of, out)
    return Ragged(out, letters.offsets // 3)
