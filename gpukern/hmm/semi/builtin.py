"""The semi-Markov models that `load_model` knows by name."""

from pathlib import Path

from gpukern.hmm import builtin
from gpukern.hmm.base import Model
from gpukern.hmm.semi.durations import Geometric
from gpukern.hmm.semi.model import SemiHMM
from gpukern.hmm.storage import load_model


def casino() -> SemiHMM:
    """The dishonest casino, with its geometric lengths spelled out."""
    plain = builtin.casino()
    durations = [Geometric(1 / leave) for leave in (plain.transitions[0, 1], plain.transitions[1, 0])]
    return SemiHMM(plain.start, [[0, 1], [1, 0]], plain.emissions, durations, plain.alphabet, states=plain.states)


def cpg() -> Model:
    """Human background and CpG islands, as scripts/train_cpg.py wrote them."""
    return load_model(Path(__file__).with_name("cpg.json"))
