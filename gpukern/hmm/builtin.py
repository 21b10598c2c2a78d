"""The built-in plain models. `storage.BUILT_IN` has their names."""

import numpy as np

from gpukern.hmm.plain import HMM, background
from gpukern.sequences import DNA, PROTEIN

# From Durbin, Eddy, Krogh and Mitchison: the next base (A, C, G, T) after each, inside islands and outside.
ISLAND_CHAIN = (
    (0.180, 0.274, 0.426, 0.120),
    (0.171, 0.368, 0.274, 0.188),
    (0.161, 0.339, 0.375, 0.125),
    (0.079, 0.355, 0.384, 0.182),
)
BACKGROUND_CHAIN = (
    (0.300, 0.205, 0.285, 0.210),
    (0.322, 0.298, 0.078, 0.302),
    (0.248, 0.246, 0.298, 0.208),
    (0.177, 0.239, 0.292, 0.292),
)
# UCSC's islands on hg19 average 760 bp, and there is about one in 100 kb.
LEAVE_ISLAND, ENTER_ISLAND = 1 / 760, 1 / 100_000


def casino() -> HMM:
    """The occasionally dishonest casino."""
    emissions = [[1 / 6] * 6, [0.1] * 5 + [0.5]]
    return HMM([0.5, 0.5], [[0.95, 0.05], [0.10, 0.90]], emissions, "123456", ["fair", "loaded"])


def cpg() -> HMM:
    """A state for each base inside an island (+) and outside (-). A base follows its own side's chain."""
    chains = np.array([ISLAND_CHAIN, BACKGROUND_CHAIN])
    chains /= chains.sum(axis=2, keepdims=True)
    sides = np.array([[1 - LEAVE_ISLAND, LEAVE_ISLAND], [ENTER_ISLAND, 1 - ENTER_ISLAND]])
    transitions = np.einsum("st,tab->satb", sides, chains).reshape(8, 8)
    start = np.repeat([ENTER_ISLAND, LEAVE_ISLAND], 4) / (4 * (ENTER_ISLAND + LEAVE_ISLAND))
    return HMM(start, transitions, np.tile(np.eye(4), (2, 1)), DNA, [base + side for side in "+-" for base in "ACGT"])


def dna_background() -> HMM:
    return HMM([1], [[1]], [background(DNA)], DNA, ["background"])


def protein_background() -> HMM:
    return HMM([1], [[1]], [background(PROTEIN)], PROTEIN, ["background"])
