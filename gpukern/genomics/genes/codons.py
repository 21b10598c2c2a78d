"""Codons as numbers, and the genetic codes of bacteria and archaea.

A codon, hexamer or octamer is numbered with two bits a letter, first letter highest. The octamer of a codon is the
five letters before it and the codon itself: all that a fifth-order Markov chain needs to score the codon.
"""

from typing import Any

import numpy as np

from gpukern.devices import inline
from gpukern.errors import InputError

CODONS, HEXAMERS, OCTAMERS = 4**3, 4**6, 4**8
UNKNOWN = CODONS  # A codon with an unknown letter. No other has this bit, so one test covers codons or-ed together.

_STANDARD_CODE = "KNKNTTTTRSRSIIMIQHQHPPPPRRRRLLLLEDEDAAAAGGGGVVVV*Y*YSSSS*CWCLFLF"  # AAA, AAC, ..., TTT
REASSIGNED = {11: {}, 4: {"TGA": "W"}, 15: {"TAG": "Q"}, 25: {"TGA": "G"}}  # By NCBI's numbers.


def codon_number(letters: str) -> int:
    return int(letters.translate(str.maketrans("ACGT", "0123")), 4)


def codon_letters(number: int) -> str:
    return "".join("ACGT"[number >> shift & 3] for shift in (4, 2, 0))


def amino_acids(genetic_code: int, subject: str = "the genetic code") -> np.ndarray:
    """The ASCII letter of each codon: * for a stop, and X for UNKNOWN."""
    if not isinstance(genetic_code, int | np.integer) or genetic_code not in REASSIGNED:
        raise InputError(f"{subject} must be one of {', '.join(map(str, REASSIGNED))}, not {genetic_code!r}")
    letters = np.array(bytearray(f"{_STANDARD_CODE}X".encode()))
    for codon, acid in REASSIGNED[int(genetic_code)].items():
        letters[codon_number(codon)] = ord(acid)
    return letters


def stop_codons(genetic_code: int) -> np.ndarray:
    """Whether each codon is a stop."""
    return amino_acids(genetic_code)[:CODONS] == ord("*")


@inline
def hexamer_at(codons: Any, place: int) -> int:
    """The hexamer that begins at `place`, or HEXAMERS if a letter is unknown."""
    a, b = codons[np.uint64(place)], codons[np.uint64(place + 3)]
    return HEXAMERS if (a | b) & UNKNOWN else a * CODONS + b


@inline
def octamer_at(codons: Any, place: int) -> Any:
    """The octamer of the codon that begins at `place`, or OCTAMERS if a letter is unknown."""
    a, b, c = codons[np.uint64(place - 6)], codons[np.uint64(place - 3)], codons[np.uint64(place)]
    return OCTAMERS if (a | b | c) & UNKNOWN else np.int64((a & 15) << 12 | b << 6 | c)
