"""Codons as numbers, and the genetic codes of bacteria and archaea.

A codon's number has two bits a letter, first letter highest. A *word* is a codon with the five letters before it.
"""

from typing import Any

import numpy as np

from gpukern.devices import inline
from gpukern.errors import InputError

UNKNOWN = 64  # A codon with an unknown letter. The bit survives when codons are or-ed together.
WORDS = 4**8

_STANDARD = "KNKNTTTTRSRSIIMIQHQHPPPPRRRRLLLLEDEDAAAAGGGGVVVV*Y*YSSSS*CWCLFLF"
_REASSIGNED = {11: {}, 4: {"TGA": "W"}, 15: {"TAG": "Q"}, 25: {"TGA": "G"}}  # By NCBI's numbers.


def codon_number(letters: str) -> int:
    return int(letters.translate(str.maketrans("ACGT", "0123")), 4)


def codon_letters(number: int) -> str:
    return "".join("ACGT"[number >> shift & 3] for shift in (4, 2, 0))


def amino_acids(table: int) -> np.ndarray:
    """The ASCII letter of each codon in a genetic code: * for a stop, and X for UNKNOWN."""
    if not isinstance(table, int | np.integer) or table not in _REASSIGNED:
        raise InputError(f"the genetic code must be one of {', '.join(map(str, _REASSIGNED))}, not {table!r}")
    letters = np.array(bytearray(f"{_STANDARD}X".encode()))
    for codon, acid in _REASSIGNED[int(table)].items():
        letters[codon_number(codon)] = ord(acid)
    return letters


def stop_codons(table: int) -> np.ndarray:
    """Whether each of the 64 codons is a stop."""
    return amino_acids(table)[:UNKNOWN] == ord("*")


@inline
def word_at(codons: Any, place: int) -> Any:
    """The word of the codon that begins at `place`, or WORDS if a letter is unknown."""
    a, b, c = codons[np.uint64(place - 6)], codons[np.uint64(place - 3)], codons[np.uint64(place)]
    return WORDS if (a | b | c) & UNKNOWN else np.int64((a & 15) << 12 | b << 6 | c)
