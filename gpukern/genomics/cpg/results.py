"""The islands that were found, and writing them as BED or as a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukern.formats import (
    TABLES,
    Decimals,
    FilePath,
    Texts,
    bed_names,
    name_cells,
    separator_of,
    split_suffix,
    write_header,
    write_rows,
    writing,
)
from gpukern.genomics.features import Features
from gpukern.hmm import Model
from gpukern.report import counted


class Island(NamedTuple):
    record: int
    start: int  # Zero-based and half-open.
    end: int
    cpg_count: int
    gc_content: float
    observed_expected: float
    posterior: float  # The probability of the island state, averaged over the island.


@dataclass(frozen=True, eq=False, repr=False)
class Islands(Features[Island]):
    """A sequence of `Island`, in the input's order. Each field is an array too."""

    records: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    cpg_counts: np.ndarray
    gc_content: np.ndarray
    observed_expected: np.ndarray
    posteriors: np.ndarray
    names: Sequence[str]  # Of the records.
    skipped: int  # Letters that were masked or unknown.
    model: Model
    device: str  # Where they were found.

    row = Island

    def summary(self) -> str:
        return f"{counted(len(self), 'island')} of {counted(int((self.ends - self.starts).sum()), 'letter')}"

    def write(self, path: FilePath | None = None) -> None:
        """A table if the name ends in .tsv or .csv, and otherwise BED."""
        (self.write_table if split_suffix(path)[0] in TABLES else self.write_bed)(path)

    def write_bed(self, path: FilePath | None = None) -> None:
        """BED6, named by the number of CpGs and scored by 1,000 × the posterior."""
        counts, count_index = np.unique(self.cpg_counts, return_inverse=True)
        names = Texts([f"CpG:{n}" for n in counts], count_index)
        with writing(path, ".bed") as stream:
            spans = Texts(bed_names(self.names), self.records), self.starts, self.ends
            write_rows(stream, *spans, names, Decimals(1000 * self.posteriors, 0), ".")

    def write_table(self, path: FilePath | None = None) -> None:
        """TSV or CSV, with a titled column for each field of `Island`."""
        separator, shares = separator_of(path), [self.gc_content, self.observed_expected, self.posteriors]
        spans = Texts(name_cells(self.names, separator), self.records), self.starts, self.ends
        with writing(path, *TABLES) as stream:
            write_header(stream, *Island._fields, separator=separator)
            write_rows(stream, *spans, self.cpg_counts, Decimals(np.column_stack(shares), 3), separator=separator)
