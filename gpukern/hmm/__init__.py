"""Hidden Markov models, batched on the device."""

from gpukern.hmm.base import Model
from gpukern.hmm.decoding import Decoding
from gpukern.hmm.gaps import Gaps
from gpukern.hmm.label_files import read_labels
from gpukern.hmm.model import HMM
from gpukern.hmm.results import Counts, Segments
from gpukern.hmm.semi import Geometric, LengthTable, NegativeBinomial, SemiHMM, Smoothed
from gpukern.hmm.storage import load_model
from gpukern.sequences import Ragged

__all__ = [
    "HMM",
    "Counts",
    "Decoding",
    "Gaps",
    "Geometric",
    "LengthTable",
    "Model",
    "NegativeBinomial",
    "Ragged",
    "Segments",
    "SemiHMM",
    "Smoothed",
    "load_model",
    "read_labels",
]
