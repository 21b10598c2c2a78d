"""The built-in models, and `load_model`, which takes the name of one or a file."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from gpukern.errors import InputError
from gpukern.formats import FilePath, naming_errors, parse_chromhmm_model, parse_json, read_text
from gpukern.hmm import plain, semi, storage
from gpukern.hmm.base import Model
from gpukern.hmm.emissions import Bernoulli
from gpukern.sequences import DNA, PROTEIN, Alphabet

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


def casino() -> Model:
    """The occasionally dishonest casino."""
    emissions = [[1 / 6] * 6, [0.1] * 5 + [0.5]]
    return plain.HMM([0.5, 0.5], [[0.95, 0.05], [0.10, 0.90]], emissions, "123456", ["fair", "loaded"])


def cpg() -> Model:
    """A state for each base inside an island (+) and outside (-). A base follows its own side's chain."""
    chains = np.array([ISLAND_CHAIN, BACKGROUND_CHAIN])
    chains /= chains.sum(axis=2, keepdims=True)
    sides = np.array([[1 - LEAVE_ISLAND, LEAVE_ISLAND], [ENTER_ISLAND, 1 - ENTER_ISLAND]])
    transitions = np.einsum("st,tab->satb", sides, chains).reshape(8, 8)
    start = np.repeat([ENTER_ISLAND, LEAVE_ISLAND], 4) / (4 * (ENTER_ISLAND + LEAVE_ISLAND))
    return plain.HMM(
        start, transitions, np.tile(np.eye(4), (2, 1)), DNA, [base + side for side in "+-" for base in "ACGT"]
    )


def semi_casino() -> Model:
    """The dishonest casino, with its geometric durations spelled out."""
    model = casino()
    durations = [semi.Geometric(1 / leave) for leave in (model.transitions[0, 1], model.transitions[1, 0])]
    return semi.SemiHMM(model.start, [[0, 1], [1, 0]], model.emissions, durations, model.alphabet, states=model.states)


def semi_cpg() -> Model:
    """Human background and CpG islands, as `gpukern cpg --annotation` counts them."""
    return load_model(Path(__file__).parent / "semi" / "cpg.json")


def background(alphabet: Alphabet) -> Model:
    """The null model of a profile."""
    return plain.HMM([1], [[1]], [plain.background(alphabet)], alphabet, ["background"])


BUILT_IN: dict[str, Callable[[], Model]] = {
    "casino": casino,
    "cpg": cpg,
    "semi-casino": semi_casino,
    "semi-cpg": semi_cpg,
    "dna-background": partial(background, DNA),
    "protein-background": partial(background, PROTEIN),
}
# The class of each kind of model file. They are functions so that only the engine in use is imported.
KINDS: dict[str, Callable[[], type[Model]]] = {"hmm": lambda: plain.HMM, "semi-markov": lambda: semi.SemiHMM}


def load_model(source: FilePath) -> Model:
    """The model in a JSON file or one of ChromHMM's, or the built-in model of that name."""
    if isinstance(source, str) and source in BUILT_IN and not os.path.isfile(source):
        return BUILT_IN[source]()
    if source != "-" and not os.path.exists(source):
        raise InputError(f"{source}: no such file, and the built-in models are {', '.join(BUILT_IN)}")
    with naming_errors(source):
        if found := parse_chromhmm_model(text := read_text(source)):
            return plain.HMM(
                found.start, found.transitions, Bernoulli(found.presence, found.marks), states=found.states
            )
        return parse_json(text, lambda document: storage.from_document(document, KINDS))
