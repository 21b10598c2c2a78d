"""The genes that were found, and their letters, proteins and files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import BinaryIO, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.formats import CdsColumns, Column, FilePath, GffRegions, Texts, gff_names, write_cds, write_rows, writing
from gpukern.genomics.features import Features
from gpukern.genomics.genes.codons import CODONS, REASSIGNED, codon_letters
from gpukern.genomics.genes.model import GeneModel
from gpukern.genomics.genes.search import Calls
from gpukern.genomics.genes.spelling import Places, spelled, translated
from gpukern.report import counted
from gpukern.sequences import Ragged, Sequences, spread

_START_CODONS = np.array([*map(codon_letters, range(CODONS)), ""])
# The attributes that describe a gene's ends, by its start codon and then by whether it has a stop.
_ENDS = [f";start_codon={codon}{stop}" for codon in _START_CODONS[:-1] for stop in (";partial=stop", "")]
_ENDS += ";partial=start,stop", ";partial=start"


class Gene(NamedTuple):
    record: int
    start: int  # Zero-based and half-open on the forward strand, with the stop codon.
    end: int  # Past the record's length, if the gene crosses a circle's origin.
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
    _start_numbers: np.ndarray  # Indices of _START_CODONS.
    tables: np.ndarray  # Each gene's genetic code.
    sequences: Sequences
    circular: np.ndarray  # For each record.
    model: GeneModel | None  # None for the built-in parameters.
    device: str  # Where they were found.
    earlier_names: set[str] = field(default_factory=set)  # In the files that these genes are added to.

    row = Gene

    @staticmethod
    def of(calls: Calls, batch: Sequences, circular: np.ndarray, model: GeneModel | None, device: str) -> "Genes":
        calls = calls.where(np.argsort(batch.offsets[calls.records] + calls.starts, kind="stable"))
        return Genes(*calls._replace(reverse=np.where(calls.reverse, "-", "+")), batch, circular, model, device)

    def counts(self) -> Counter[int | str]:
        """How many genes have each genetic code, and how many are "partial"."""
        counts = Counter[int | str]({code: int(np.count_nonzero(self.tables == code)) for code in REASSIGNED})
        return counts + Counter(partial=int(np.count_nonzero(~(self.has_start & self.has_stop))))

    def summary(self) -> str:
        return summary_of(self.counts())

    @cached_property
    def _record_ids(self) -> Sequence[str]:
        return gff_names(self.sequences.names, self.earlier_names)

    @cached_property
    def _numbers(self) -> np.ndarray:
        """Each gene's in its record, from 1."""
        return spread(np.bincount(self.records))[1] + 1

    @cached_property
    def ids(self) -> list[str]:
        """The name of each gene in the files: its record's, and its number there."""
        names = self._record_ids
        return [f"{names[r]}_{n}" for r, n in zip(self.records.tolist(), self._numbers.tolist(), strict=True)]

    @cached_property
    def start_codons(self) -> np.ndarray:
        """Such as "ATG"; empty for a gene without a start."""
        return _START_CODONS[self._start_numbers]

    def nucleotides(self) -> list[str]:
        """Each gene's letters in upper case, on its own strand and with its stop codon."""
        return _texts(self._letters(proteins=False))

    def proteins(self) -> list[str]:
        """Each gene's translation, without its stop. Every start codon reads as M."""
        return _texts(self._letters(proteins=True))

    def _letters(self, proteins: bool) -> Ragged:
        places = Places(self.records, self.starts, self.ends, self.strands == "-")
        letters = spelled(self.sequences, places, self.ends - self.starts - 3 * proteins * self.has_stop)
        if proteins:
            letters = translated(letters, self.tables)
            letters.values[letters.offsets[:-1][self.has_start]] = ord("M")
        return letters

    def write_gff(self, path: FilePath | None = None) -> None:
        """GFF3 with a CDS row for each gene, to a file or standard output."""
        with writing(path, ".gff") as stream:
            self.add_gff(stream, opens_file=True)

    def write_proteins(self, path: FilePath | None = None) -> None:
        """Protein FASTA, under the GFF3's IDs."""
        with writing(path, ".fa") as stream:
            self.add_fasta(stream, proteins=True)

    def write_nucleotides(self, path: FilePath | None = None) -> None:
        """DNA FASTA, under the GFF3's IDs."""
        with writing(path, ".fa") as stream:
            self.add_fasta(stream, proteins=False)

    def _id_columns(self) -> tuple[Column, ...]:
        return Texts(self._record_ids, self.records), "_", self._numbers

    def add_fasta(self, stream: BinaryIO, proteins: bool, threads: int | None = None) -> None:
        """A header has the gene's ID, and its span and strand as in the GFF3."""
        place = " ", self.starts + 1, "..", self.ends, Texts([" +\n", " -\n"], self.strands == "-")
        letters = Texts(self._letters(proteins), np.arange(len(self)))
        write_rows(stream, ">", *self._id_columns(), *place, letters, separator="", threads=threads)

    def add_gff(self, stream: BinaryIO, opens_file: bool, threads: int | None = None) -> None:
        """Write the rows, to a file that may hold those of earlier batches."""
        ends = Texts(_ENDS, 2 * self._start_numbers + self.has_stop)
        attributes = "ID=", *self._id_columns(), ";transl_table=", self.tables, ends
        rows = CdsColumns(self.records, self.starts, self.ends, self.scores, self.strands == "-", attributes)
        regions = GffRegions(self._record_ids, self.sequences.lengths, self.circular)
        write_cds(stream, regions, rows, opens_file, threads)


def summary_of(counts: Counter[int | str]) -> str:
    """Of `Genes.counts`."""
    by_code = [(code, count) for code, count in counts.most_common() if code != "partial"]
    text = f"{counted(counts.total() - counts['partial'], 'gene')} ({counts['partial']:,} partial)"
    if len(by_code) > 1:
        return f"{text}, " + " and ".join(f"{count:,} with genetic code {code}" for code, count in by_code)
    return text + "".join(f", genetic code {code}" for code, _ in by_code)


def _texts(letters: Ragged) -> list[str]:
    text = str(letters.values.data, "ascii")
    return [text[low:high] for low, high in pairwise(letters.offsets.tolist())]
