"""The genes that were found, and writing them as GFF3 and as proteins."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.formats import FilePath, gff_names, write_cds, write_fasta, writing
from gpukern.genomics.features import Features
from gpukern.genomics.genes.codons import UNKNOWN, amino_acids
from gpukern.genomics.genes.model import GeneModel
from gpukern.report import counted
from gpukern.sequences import Sequences, offsets_of, spread

_PARTIAL = ((";partial=start,stop", ";partial=start"), (";partial=stop", ""))  # By has_start, then has_stop.


class Gene(NamedTuple):
    record: int
    start: int  # Zero-based and half-open on the forward strand, with the stop codon.
    end: int
    strand: str
    score: float  # Natural log odds against intergenic sequence.
    has_start: bool
    has_stop: bool


@dataclass(frozen=True, eq=False, repr=False)
class Genes(Features[Gene]):
    """A sequence of `Gene`, in the input's order. Each field is an array too."""

    records: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    strands: np.ndarray
    scores: np.ndarray
    has_start: np.ndarray
    has_stop: np.ndarray
    sequences: Sequences
    model: GeneModel
    device: str  # Where they were found.

    row = Gene

    def summary(self) -> str:
        partial = int(np.count_nonzero(~(self.has_start & self.has_stop)))
        return f"{counted(len(self), 'gene')} ({partial:,} partial), genetic code {self.model.table}"

    @cached_property
    def _record_ids(self) -> Sequence[str]:
        return gff_names(self.sequences.names)

    @cached_property
    def ids(self) -> list[str]:
        """The name of each gene in the files: its record's, and its number there."""
        numbers = np.arange(len(self)) - np.searchsorted(self.records, self.records) + 1
        return [f"{self._record_ids[r]}_{n}" for r, n in zip(self.records.tolist(), numbers.tolist(), strict=True)]

    def proteins(self) -> list[str]:
        """Each gene's translation, without its stop. Every start codon reads as M."""
        sizes, reverse = (self.ends - self.starts) // 3 - self.has_stop, self.strands == "-"
        firsts = self.sequences.offsets[self.records] + np.where(reverse, self.ends - 3, self.starts)
        genes, ranks = spread(sizes)
        backwards = reverse[genes]
        places = firsts[genes] + np.where(backwards, -3 * ranks, 3 * ranks)
        a, b, c = (self.sequences.codes[shift:][places] for shift in range(3))
        codons = np.where(backwards, 63 - (c << 4 | b << 2 | a), a << 4 | b << 2 | c)
        codons[(a | b | c) > 3] = UNKNOWN
        letters, offsets = amino_acids(self.model.table)[codons], offsets_of(sizes)
        letters[offsets[:-1][self.has_start]] = ord("M")
        text, bounds = letters.tobytes().decode(), offsets.tolist()
        return [text[low:high] for low, high in pairwise(bounds)]

    def write_gff(self, path: FilePath | None = None) -> None:
        """GFF3 with a CDS row for each gene, to a file or standard output."""
        rows = (
            (*gene[:5], f"ID={name};transl_table={self.model.table}{_PARTIAL[gene.has_start][gene.has_stop]}")
            for name, gene in zip(self.ids, self._rows, strict=True)
        )
        with writing(path, ".gff") as stream:
            write_cds(stream, self._record_ids, self.sequences.lengths, rows)

    def write_proteins(self, path: FilePath | None = None) -> None:
        """Protein FASTA, under the GFF3's IDs."""
        headers = [f"{name} {g.start + 1}..{g.end} {g.strand}" for name, g in zip(self.ids, self._rows, strict=True)]
        with writing(path, ".fa") as stream:
            write_fasta(stream, headers, self.proteins())
