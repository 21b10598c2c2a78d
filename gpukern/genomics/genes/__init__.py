"""A gene finder for bacteria and archaea, on the semi-Markov engine."""

from gpukern.genomics.genes.finder import find_genes
from gpukern.genomics.genes.model import GeneModel
from gpukern.genomics.genes.results import Gene, Genes

__all__ = ["Gene", "GeneModel", "Genes", "find_genes"]
