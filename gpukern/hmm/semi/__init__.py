"""Semi-Markov models, and the engine that they share with the gene finder."""

from gpukern.hmm.semi.durations import Geometric, LengthTable, NegativeBinomial, Smoothed
from gpukern.hmm.semi.model import SemiHMM

__all__ = ["Geometric", "LengthTable", "NegativeBinomial", "SemiHMM", "Smoothed"]
