"""Genome annotation: CpG islands, and the genes of bacteria and archaea."""

from gpukern.genomics.cpg import Island, Islands, find_cpg_islands
from gpukern.genomics.genes import Gene, GeneModel, Genes, find_genes

__all__ = ["Gene", "GeneModel", "Genes", "Island", "Islands", "find_cpg_islands", "find_genes"]
