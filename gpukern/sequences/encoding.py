"""The one way in: whatever holds users' sequences becomes batches over one alphabet here."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from gpukern.errors import InputError
from gpukern.report import logger
from gpukern.sequences.alphabet import DNA, PROTEIN, Alphabet, AlphabetLike, as_alphabet, guess_alphabet
from gpukern.sequences.batch import Sequences
from gpukern.sequences.objects import as_records
from gpukern.sequences.records import ASK_FOR_ALPHABET, Integers, Text
from gpukern.sequences.residence import on_host

_JUDGED_RECORDS, _JUDGED_LETTERS = 100, 1000
_SURELY_DNA = 10  # So many bases in a row are hardly a peptide.

SequencesLike: TypeAlias = Sequences | Iterable[Any] | Mapping[Any, Any] | np.ndarray


def as_batches(*inputs: SequencesLike | Text, alphabet: AlphabetLike | None = None) -> list[Sequences]:
    """The inputs as batches over one alphabet, which is chosen from all of them if not given."""
    given = None if alphabet is None else as_alphabet(alphabet)
    items = [item if isinstance(item, Sequences | Text) else as_records(on_host(item), given) for item in inputs]
    chosen, guessed = (given, False) if given else _choose_alphabet(items)
    return [
        _in_alphabet(item, chosen) if isinstance(item, Sequences) else item.encode(chosen, guessed) for item in items
    ]


def as_sequences(sequences: SequencesLike | Text, alphabet: AlphabetLike | None = None) -> Sequences:
    """Strings, arrays, a column, a dict, Biopython's records or a batch, as a batch over `alphabet`."""
    return as_batches(sequences, alphabet=alphabet)[0]


def _in_alphabet(batch: Sequences, alphabet: Alphabet) -> Sequences:
    if batch.alphabet == alphabet:
        return batch
    if batch.alphabet.size == alphabet.size and not (batch.alphabet.letters and alphabet.letters):
        return Sequences(batch.codes, batch.offsets, alphabet, batch.given_names)
    if not batch.alphabet.letters or not alphabet.letters:
        raise InputError(f"the sequences' alphabet is {batch.alphabet}, but {alphabet} is needed")
    letters = batch.alphabet.decode(batch.codes).encode() if batch.text is None else batch.text
    return Text(letters, batch.offsets, batch.given_names, circular=batch.circular).encode(alphabet, guessed=False)


def _choose_alphabet(inputs: list[Any]) -> tuple[Alphabet, bool]:
    """The alphabet of inputs that came with none named, and whether it is a guess."""
    settled = {item.alphabet for item in inputs if isinstance(item, Sequences) and not item.guessed}
    settled = settled or {item.implied for item in inputs if isinstance(item, Integers) and item.implied}
    if len(settled) > 1:
        names = " and ".join(sorted(map(str, settled)))
        raise InputError(f"the inputs have different alphabets, {names}; {ASK_FOR_ALPHABET}")
    if settled:
        return settled.pop(), False
    if all(isinstance(item, Sequences) for item in inputs) and len({batch.alphabet for batch in inputs}) == 1:
        return inputs[0].alphabet, True
    if any(isinstance(item, Integers) for item in inputs):
        raise InputError('sequences of integers need alphabet=: the number of symbols, "dna" or "protein"')
    texts = [item if isinstance(item, Text) else Text(item.text, item.offsets) for item in inputs]
    alphabet = guess_alphabet(text.letters for text in texts)
    if alphabet is None:
        raise InputError(f"{texts[0].origin}the sequences are neither DNA nor protein; {ASK_FOR_ALPHABET}")
    if alphabet == PROTEIN and _mostly_dna(texts):
        alphabet = DNA  # So the few other records are refused, and do not turn the DNA into protein.
    logger.debug("alphabet chosen from the letters: %s", alphabet)
    return alphabet, True


def _mostly_dna(texts: list[Text]) -> bool:
    """Whether at least half of the records, judged by an even sample, are nothing but bases."""
    starts = [
        bytes(memoryview(text.letters)[text.offsets[record] : text.offsets[record + 1]][:_JUDGED_LETTERS]).upper()
        for text in texts
        for record in range(0, len(text.offsets) - 1, 1 + len(text.offsets) // _JUDGED_RECORDS)
    ]
    dna = [s for s in starts if len(s) >= _SURELY_DNA and not s.strip(b"ACGTUN") and len(set(s)) > 2]
    return 2 * len(dna) >= len(starts)
