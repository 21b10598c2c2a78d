"""Alphabets: which letters there are, and the code of each."""

import string
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from gpukern.cached import cached_property
from gpukern.checks import whole_number
from gpukern.errors import InputError

INVALID = 255
GAPS = b"-.~"  # In aligned DNA or protein.
MAX_SYMBOLS = 254  # A code is one byte, and two values are taken: unknown and invalid.


@dataclass(frozen=True)
class Alphabet:
    """Symbols coded 0 to size − 1. The code `size` stands for an unknown letter, such as N in DNA."""

    size: int
    letters: str = ""  # Empty when the symbols are plain numbers.
    name: str = ""
    unknown_letters: str = ""

    def __str__(self) -> str:
        return self.name or self.letters or f"{self.size} symbols"

    def __repr__(self) -> str:
        return f"Alphabet({self.spec!r})"

    @property
    def spec(self) -> str | int:
        """The name, letters or number from which `as_alphabet` gives this alphabet back."""
        return self.name or self.letters or self.size

    @cached_property
    def _code_of_byte(self) -> bytes:
        codes = dict.fromkeys(self.unknown_letters, self.size) | {c: i for i, c in enumerate(self.letters)}
        if self.name == "dna":
            codes["U"] = codes["T"]
        table = bytearray([INVALID] * 256)
        for letter, code in codes.items():
            table[ord(letter.upper())] = table[ord(letter.lower())] = code
        return bytes(table)

    def encode(self, text: bytes | bytearray) -> np.ndarray:
        """The code of each byte, or INVALID."""
        return np.require(np.frombuffer(text.translate(self._code_of_byte), np.uint8), requirements="W")

    def decode(self, codes: np.ndarray) -> str:
        """The letters of `codes`; the numbers with spaces between them if the alphabet has no letters."""
        if not self.letters:
            return " ".join(map(str, codes.tolist()))
        table = (self.letters + self.unknown_letters[:1]).encode().ljust(256, b"?")
        return np.asarray(codes, np.uint8).tobytes().translate(table).decode()


DNA = Alphabet(4, "ACGT", "dna", "NRYSWKMBDHVX*")
PROTEIN = Alphabet(20, "ACDEFGHIKLMNPQRSTVWY", "protein", "XBJOUZ*")

AlphabetLike: TypeAlias = Alphabet | str | int


def as_alphabet(spec: AlphabetLike) -> Alphabet:
    """The alphabet for "dna", "protein", the letters themselves or a number of symbols."""
    if isinstance(spec, Alphabet):
        return spec
    if not isinstance(spec, str):
        return Alphabet(whole_number("an alphabet's number of symbols", spec, 1, MAX_SYMBOLS))
    if spec.upper() in ("DNA", "RNA", DNA.letters):
        return DNA
    if spec.upper() in ("PROTEIN", PROTEIN.letters):
        return PROTEIN
    if not spec or not all("!" <= letter <= "~" for letter in spec) or len(set(spec.upper())) < len(spec):
        raise InputError(f"the alphabet must be dna, protein or distinct ASCII letters (case is ignored), not {spec!r}")
    return Alphabet(len(spec), spec)


def guess_alphabet(texts: Iterable[bytes | bytearray]) -> Alphabet | None:
    """DNA or protein; None if the text is mostly not letters.

    It is DNA if 90% of the letters other than X are ACGTUN, or if half are, the others are IUPAC codes, and all four
    bases occur.
    """
    texts = list(texts)
    rests = [text.translate(None, b"ACGTUNacgtun") for text in texts]
    marks = b"".join(rest.translate(None, string.ascii_letters.encode()) for rest in rests)
    masked = sum(np.count_nonzero(np.frombuffer(rest, np.uint8) == x) for rest in rests for x in b"Xx" if x in rest)
    others = sum(map(len, rests)) - len(marks) - masked  # Letters that are not bases. No count includes X or gaps.
    letters = sum(map(len, texts)) - len(marks) - masked
    total = letters + len(marks.translate(None, b"*" + GAPS))
    if 2 * letters < total:
        return None
    if 10 * others <= letters:
        return DNA
    if 2 * others > letters or _any_of(b"EFILPQJOZ", rests):
        return PROTEIN
    return DNA if all(_any_of(base, texts) for base in (b"A", b"C", b"G", b"TU")) else PROTEIN


def _any_of(letters: bytes, texts: Iterable[bytes | bytearray]) -> bool:
    return any(letter in text for text in texts for letter in letters + letters.lower())
