"""ChromHMM's model file. Its states are numbered from 1, and its marks from 0."""

import re
from typing import NamedTuple

import numpy as np

from gpukern.errors import InputError

# The numbers of states and marks, and the letter that ChromHMM puts before a state's number.
_HEADING = re.compile(r"\s*(\d{1,4})\t(\d{1,4})\t([A-Z])\b[^\n]*\n\s*probinit\t")


class ChromhmmModel(NamedTuple):
    states: list[str]
    marks: list[str]
    start: np.ndarray
    transitions: np.ndarray
    presence: np.ndarray  # States × marks.


def parse_chromhmm_model(text: str) -> ChromhmmModel | None:
    """None if the text is something else."""
    if not (heading := _HEADING.match(text)):
        return None
    states, marks = int(heading[1]), [""] * int(heading[2])
    start, transitions, presence = (np.full((states, *more), np.nan) for more in ([], [states], [len(marks)]))
    for number, line in enumerate(text.strip().split("\n")[1:], 2):
        try:
            match line.strip().split("\t"):
                case "probinit", state, value:
                    start[int(state) - 1] = float(value)
                case "transitionprobs", state, target, value:
                    transitions[int(state) - 1, int(target) - 1] = float(value)
                case "emissionprobs", state, mark, name, "1", value:
                    presence[int(state) - 1, int(mark)], marks[int(mark)] = float(value), name
                case ["emissionprobs", _, _, _, "0", _] | [""]:
                    pass
                case _:
                    raise ValueError
        except (ValueError, IndexError, OverflowError):
            raise InputError(f"line {number} is no line of a ChromHMM model with binary marks: {line[:60]!r}") from None
    if any(np.isnan(array).any() for array in (start, transitions, presence)):
        raise InputError("this ChromHMM model lacks some of its probabilities; it may be cut off")
    return ChromhmmModel([f"{heading[3]}{state + 1}" for state in range(states)], marks, start, transitions, presence)
