"""Records laid end to end, as letters or as integers, before they have an alphabet."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpukern.errors import InputError
from gpukern.report import counted, logger
from gpukern.sequences.alphabet import DNA, GAPS, INVALID, Alphabet
from gpukern.sequences.batch import Sequences, record_label
from gpukern.sequences.ragged import offsets_of, record_at

ASK_FOR_ALPHABET = "give the alphabet (--alphabet, or alphabet= in Python)"

# What databases and scripts write for a sequence that they lack. Each would pass as protein.
_PLACEHOLDERS = (
    "Sequence unavailable",
    "Sequence not available",
    "No UTR is annotated for this transcript",
    "No sequence",
    "Not available",
    "Not found",
    "Unavailable",
    "Unknown",
    "None",
    "Null",
)
_LOWER_CASE_BIT = 32


def _position(offsets: np.ndarray, names: Sequence[str] | None, place: int) -> tuple[int, str]:
    """The record that holds a place in the batch, and how a message names the place."""
    record = record_at(offsets, place)
    return record, f"{record_label(names, record)}, position {place - offsets[record] + 1}"


@dataclass(frozen=True)
class Text:
    """Records whose letters have not been given codes yet."""

    letters: bytes | bytearray
    offsets: np.ndarray
    names: Sequence[str] | None = None
    origin: str = ""  # What an error starts with, such as "peaks.fa: ".
    is_column: bool = False  # Whether they are the column of a table.
    circular: np.ndarray | None = None

    @classmethod
    def of(cls, records: Sequence[str], names: Sequence[str] | None = None) -> "Text":
        return cls("".join(records).encode(errors="backslashreplace"), offsets_of(map(len, records)), names)

    def encode(self, alphabet: Alphabet, guessed: bool) -> Sequences:
        """The batch. DNA and protein lose their alignment gaps."""
        if alphabet.name:
            self._refuse_placeholders()
        codes = alphabet.encode(self.letters)
        if codes.max(initial=0) == INVALID:
            places = np.flatnonzero(codes == INVALID)
            are_gaps = np.isin(np.frombuffer(self.letters, np.uint8)[places], list(GAPS) if alphabet.name else [])
            if not are_gaps.all():
                raise self._invalid(int(places[are_gaps.argmin()]), alphabet, guessed)
            logger.info("%sleft out %s", self.origin, counted(len(places), "alignment gap"))
            offsets = self.offsets - np.searchsorted(places, self.offsets)
            letters = self.letters.translate(None, GAPS)
            return Sequences(alphabet.encode(letters), offsets, alphabet, self.names, letters, guessed, self.circular)
        return Sequences(codes, self.offsets, alphabet, self.names, self.letters, guessed, self.circular)

    def _refuse_placeholders(self) -> None:
        letters, lengths = np.frombuffer(self.letters, np.uint8), np.diff(self.offsets)
        shortest, longest, found = lengths.min(initial=len(letters)), lengths.max(initial=0), dict[int, str]()
        for words in _PLACEHOLDERS:
            if shortest <= len(wanted := words.replace(" ", "").lower().encode()) <= longest:
                records = np.flatnonzero(lengths == len(wanted))
                for place, letter in enumerate(wanted):
                    if len(records):
                        records = records[letters[self.offsets[records] + place] | _LOWER_CASE_BIT == letter]
                found |= dict.fromkeys(records.tolist(), words)
        if found:
            more = f", and {len(found) - 1:,} more are like it" if len(found) > 1 else ""
            raise InputError(
                f"{self.origin}{record_label(self.names, min(found))} reads {found[min(found)]!r} in place of a "
                f"sequence{more}; remove such records"
            )

    def _invalid(self, place: int, alphabet: Alphabet, guessed: bool) -> InputError:
        record, where = _position(self.offsets, self.names, place)
        letter = self.letters[place : place + 4].decode(errors="replace")[0]
        cause = f"{letter!r} is not in the alphabet ({alphabet})"
        if not alphabet.letters:
            cause = f"an alphabet of {alphabet} takes integers, not text"
        elif self.letters.find(b">", place, self.offsets[record + 1]) >= 0 and not letter.isalnum():
            cause += "; a header seems to be glued to the sequence before it"
        elif alphabet == DNA and letter.isalpha():
            cause += f"; if this is protein, {ASK_FOR_ALPHABET}" if guessed else "; is this protein?"
        return InputError(f"{self.origin}{where}: {cause}")


@dataclass(frozen=True)
class Integers:
    """Records of symbols that have not been checked against an alphabet yet."""

    values: np.ndarray
    offsets: np.ndarray
    names: Sequence[str] | None = None
    missing: np.ndarray | None = None  # Where there is no observation, whatever the value.
    implied: Alphabet | None = None  # One-hot arrays show their alphabet by their width.

    def encode(self, alphabet: Alphabet, guessed: bool) -> Sequences:
        values = self.values if self.missing is None else np.where(self.missing, 0, self.values)
        if values.size and not 0 <= values.min() <= values.max() < alphabet.size:
            place = int(np.argmax((values < 0) | (values >= alphabet.size)))
            where = _position(self.offsets, self.names, place)[1]
            raise InputError(f"{where}: {values[place]} is not a symbol from 0 to {alphabet.size - 1}")
        if self.implied and self.implied.size != alphabet.size:
            raise InputError(f"the one-hot arrays have {self.implied.size} letters, but the alphabet is {alphabet}")
        codes = values.astype(np.uint8)
        if self.missing is not None:
            codes[self.missing] = alphabet.size
        return Sequences(codes, self.offsets, alphabet, self.names, guessed=guessed)
