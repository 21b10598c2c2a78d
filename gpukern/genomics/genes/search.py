"""One batch's candidate genes, kept on the device while one model after another scores and parses them."""

import numpy as np

from gpukern.devices import Device
from gpukern.genomics.genes.arrangement import Arrangement
from gpukern.genomics.genes.candidates import find_candidates
from gpukern.genomics.genes.model import DESIGNS, GeneModel
from gpukern.genomics.genes.parsing import best_genes
from gpukern.genomics.genes.scoring import LogOdds, Orfs, gene_scores
from gpukern.sequences import Sequences


class Search:
    def __init__(self, device: Device, batch: Sequences, design: str, genetic_code: int) -> None:
        self.device, self.design_name, self.design, self.genetic_code = device, design, DESIGNS[design], genetic_code
        self.candidates = find_candidates(
            batch, genetic_code, self.design.START_CODONS, self.design.PARTIAL, device.host
        )
        self.orfs = Orfs._make(device.upload(getattr(self.candidates, name)) for name in Orfs._fields)

    def parse(self, log_odds: LogOdds, arrangement: Arrangement) -> tuple[np.ndarray, np.ndarray]:
        """The genes of the best parse, and their scores."""
        scores = gene_scores(self.device, self.orfs, log_odds)
        genes = best_genes(self.device, arrangement, self.candidates, scores)
        return genes, scores[genes]

    def run(self, model: GeneModel) -> tuple[np.ndarray, np.ndarray]:
        return self.parse(self.design.log_odds(model.parameters, model.table), model.arrangement)
