"""One batch's candidate genes, kept on the device while one model after another scores and parses them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Device
from gpukern.genomics.contigs import contigs_of
from gpukern.genomics.genes.arrangement import Arrangement
from gpukern.genomics.genes.candidates import SHORTEST_PARTIAL, Candidates, find_candidates
from gpukern.genomics.genes.circles import Unrolled
from gpukern.genomics.genes.codons import UNKNOWN
from gpukern.genomics.genes.model import DESIGNS, GeneModel
from gpukern.genomics.genes.parsing import best_genes
from gpukern.genomics.genes.scoring import LogOdds, gene_scores

_LEAST_GAP = 3  # So many unknown letters in a row end a contig. Fewer are read through.


class Calls(NamedTuple):
    """Genes in their records' own coordinates, on the host. One across a circle's origin ends past its record."""

    records: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    reverse: np.ndarray
    scores: np.ndarray
    has_start: np.ndarray
    has_stop: np.ndarray
    start_codons: np.ndarray  # UNKNOWN for a gene without a start.
    genetic_codes: np.ndarray

    def where(self, chosen: np.ndarray) -> "Calls":
        return Calls._make(column[chosen] for column in self)

    @staticmethod
    def joined(parts: Iterable["Calls"]) -> "Calls":
        return Calls._make(map(np.concatenate, zip(*parts, strict=True)))


class Parse(NamedTuple):
    genes: np.ndarray  # The chosen candidates, in the order of their contigs.
    calls: Calls  # The same genes.
    totals: np.ndarray  # The score of each record's parse.


class Search:
    def __init__(self, device: Device, records: Unrolled, design: str, genetic_code: int) -> None:
        self.device, self.records, self.genetic_code = device, records, genetic_code
        self.design_name, self.design = design, DESIGNS[design]
        batch = records.batch
        self.contigs = contigs = contigs_of(batch, _LEAST_GAP, SHORTEST_PARTIAL)
        self.on_device, gc_counts = find_candidates(
            device, batch.codes, contigs, genetic_code, self.design.START_CODONS, self.design.PARTIAL
        )
        self._shifts = contigs.starts - batch.offsets[contigs.records]  # Where each contig begins in its record.
        # For each record: the letters that genes could cover, and its GC content.
        self.letters = self._sums(records.own_letters(contigs.records, self._shifts, self._shifts + contigs.lengths))
        self.gc = self._sums(gc_counts) / self._sums(contigs.lengths - 2).clip(1)

    @cached_property
    def candidates(self) -> Candidates:
        """On the host, for training."""
        return Candidates._make(map(self.device.download, self.on_device))

    def parse(self, log_odds: LogOdds, arrangement: Arrangement, sets: np.ndarray | None = None) -> Parse:
        """The best parse. `sets` says which set of the log odds each record takes, if there are several."""
        device, found = self.device, self.on_device
        sets = np.zeros(len(self.records.lengths), np.int32) if sets is None else sets
        scores = gene_scores(device, found, log_odds, device.upload(sets[self.contigs.records]))
        genes, totals = best_genes(device, arrangement, found, scores)
        has_start, has_stop = found.has_start[genes], found.has_stop[found.orfs[genes]]
        start_codons = device.xp.where(has_start, found.codons[found.starts[genes]], UNKNOWN)
        columns = genes, *found.spans(genes), scores[genes], has_start, has_stop, start_codons
        genes, contigs, reverse, left, right, *others = map(device.download, columns)
        records, shifts = self.contigs.records[contigs], self._shifts[contigs]
        left, right = left + shifts, right + shifts
        own, starts = self.records.is_own(records, left, right), self.records.in_circle(records, left)
        codes = np.full(len(genes), self.genetic_code)
        calls = Calls._make([records, starts, starts + right - left, reverse, *others, codes])
        share_of_circle = self.records.lengths / self.records.batch.lengths.clip(1)
        return Parse(genes[own], calls.where(own), self._sums(totals) * share_of_circle)

    def run(self, model: GeneModel) -> Parse:
        return self.parse(model.log_odds, model.arrangement)

    def _sums(self, by_contig: np.ndarray) -> np.ndarray:
        return np.bincount(self.contigs.records, by_contig, len(self.records.lengths))
