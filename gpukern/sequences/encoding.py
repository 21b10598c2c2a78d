"""How users' strings, integer arrays and batches become batches over one alphabet."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gpukern.errors import InputError
from gpukern.report import log
from gpukern.sequences.alphabet import DNA, INVALID, Alphabet, AlphabetLike, as_alphabet, guess_alphabet
from gpukern.sequences.batch import Sequences, offsets_of, record_label

_ASK_FOR_ALPHABET = "give the alphabet (--alphabet, or alphabet= in Python)"

SequencesLike: TypeAlias = Sequences | Iterable[str] | Iterable[Sequence[int] | np.ndarray] | np.ndarray


@dataclass(frozen=True)
class Text:
    """Records whose letters have not been given codes yet."""

    letters: bytes | bytearray
    offsets: np.ndarray
    names: Sequence[str] | None = None
    origin: str = ""  # What an error starts with, such as "peaks.fa: ".

    def encode(self, alphabet: Alphabet, guessed: bool) -> Sequences:
        codes = alphabet.encode(self.letters)
        if codes.max(initial=0) == INVALID:
            raise self._invalid(int(codes.argmax()), alphabet, guessed)
        return Sequences(codes, self.offsets, alphabet, self.names, self.letters, guessed)

    def _invalid(self, place: int, alphabet: Alphabet, guessed: bool) -> InputError:
        record = int(np.searchsorted(self.offsets, place, side="right")) - 1
        letter = self.letters[place : place + 4].decode(errors="replace")[0]
        cause = f"{letter!r} is not in the alphabet ({alphabet})"
        if not alphabet.letters:
            cause = f"an alphabet of {alphabet} takes integers, not text"
        elif self.letters.find(b">", place, self.offsets[record + 1]) >= 0 and not letter.isalnum():
            cause += "; a header seems to be glued to the sequence before it"
        elif alphabet == DNA and letter.isalpha():
            cause += f"; if this is protein, {_ASK_FOR_ALPHABET}" if guessed else "; is this protein?"
        position = place - self.offsets[record] + 1
        return InputError(f"{self.origin}{record_label(self.names, record)}, position {position}: {cause}")


def _gather(sequences: SequencesLike | Text) -> Sequences | Text | tuple[np.ndarray, np.ndarray]:
    """One input laid end to end: as it is, as text, or as integers with their offsets."""
    if isinstance(sequences, Sequences | Text):
        return sequences
    if isinstance(sequences, str | bytes) or not isinstance(sequences, Iterable):
        raise InputError(
            f"expected a list of sequences, not {repr(sequences)[:60]}; "
            "put a single sequence in a list, and open a file with read_sequences"
        )
    if isinstance(sequences, np.ndarray) and sequences.ndim == 2 and sequences.dtype.kind in "iub":
        return sequences.ravel(), np.arange(len(sequences) + 1) * sequences.shape[1]
    records: list[Any] = list(sequences)
    try:
        letters = "".join(records).encode(errors="backslashreplace")
    except TypeError:
        return _gather_integers(records)
    return Text(letters, offsets_of(map(len, records)))


def _gather_integers(records: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    arrays = [np.asarray(record) for record in records]
    wrong = [i for i, a in enumerate(arrays) if a.ndim != 1 or (a.size and a.dtype.kind not in "iub")]
    if wrong:
        record = next((i for i in wrong if not isinstance(records[i], str)), wrong[0])
        raise InputError(
            f"{record_label(None, record)} is {repr(records[record])[:60]}; "
            "records must all be strings, or all be one-dimensional arrays of integers"
        )
    filled = [array for array in arrays if array.size] or [np.zeros(0, np.uint8)]
    return np.concatenate(filled), offsets_of(map(len, arrays))


def _from_integers(values: np.ndarray, offsets: np.ndarray, alphabet: Alphabet) -> Sequences:
    if values.size and not 0 <= values.min() <= values.max() < alphabet.size:
        place = int(np.argmax((values < 0) | (values >= alphabet.size)))
        record = int(np.searchsorted(offsets, place, side="right")) - 1
        raise InputError(
            f"{record_label(None, record)}, position {place - offsets[record] + 1}: "
            f"{values[place]} is not a symbol from 0 to {alphabet.size - 1}"
        )
    return Sequences(values.astype(np.uint8), offsets, alphabet)


def _in_alphabet(batch: Sequences, alphabet: Alphabet) -> Sequences:
    if batch.alphabet == alphabet:
        return batch
    if batch.alphabet.size == alphabet.size and not (batch.alphabet.letters and alphabet.letters):
        return Sequences(batch.codes, batch.offsets, alphabet, batch.given_names)
    if not batch.alphabet.letters or not alphabet.letters:
        raise InputError(f"the sequences' alphabet is {batch.alphabet}, but {alphabet} is needed")
    letters = batch.alphabet.decode(batch.codes).encode() if batch.text is None else batch.text
    return Text(letters, batch.offsets, batch.given_names).encode(alphabet, guessed=False)


def _choose_alphabet(inputs: list[Any]) -> tuple[Alphabet, bool]:
    """The alphabet of inputs that came with none named, and whether it is a guess."""
    batches = [item for item in inputs if isinstance(item, Sequences)]
    settled = {batch.alphabet for batch in batches if not batch.guessed}
    if len(settled) > 1:
        names = " and ".join(sorted(map(str, settled)))
        raise InputError(f"the inputs have different alphabets, {names}; {_ASK_FOR_ALPHABET}")
    if settled:
        return settled.pop(), False
    if len(batches) == len(inputs) and len({batch.alphabet for batch in batches}) == 1:
        return batches[0].alphabet, True
    if any(isinstance(item, tuple) for item in inputs):
        raise InputError('sequences of integers need alphabet=: the number of symbols, "dna" or "protein"')
    alphabet = guess_alphabet(item.letters if isinstance(item, Text) else item.text for item in inputs)
    if alphabet is None:
        origin = getattr(inputs[0], "origin", "")
        raise InputError(f"{origin}the sequences are neither DNA nor protein; {_ASK_FOR_ALPHABET}")
    log.debug("alphabet chosen from the letters: %s", alphabet)
    return alphabet, True


def as_batches(*inputs: SequencesLike | Text, alphabet: AlphabetLike | None = None) -> list[Sequences]:
    """The inputs as batches over one alphabet, which is chosen from all of them if not given."""
    gathered = [_gather(item) for item in inputs]
    chosen, guessed = _choose_alphabet(gathered) if alphabet is None else (as_alphabet(alphabet), False)
    batches = []
    for item in gathered:
        if isinstance(item, Sequences):
            batches.append(_in_alphabet(item, chosen))
        elif isinstance(item, Text):
            batches.append(item.encode(chosen, guessed))
        else:
            batches.append(_from_integers(*item, chosen))
    return batches


def as_sequences(sequences: SequencesLike, alphabet: AlphabetLike | None = None) -> Sequences:
    """Strings, integer arrays or a batch, as a batch over `alphabet`."""
    return as_batches(sequences, alphabet=alphabet)[0]
