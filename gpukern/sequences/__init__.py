"""Alphabets, the packed batch of sequences, and reading sequence files."""

from gpukern.sequences.alphabet import DNA, PROTEIN, Alphabet, AlphabetLike, as_alphabet
from gpukern.sequences.batch import Sequences, offsets_of
from gpukern.sequences.encoding import SequencesLike, as_batches, as_sequences
from gpukern.sequences.labels import read_labels
from gpukern.sequences.objects import in_record_order
from gpukern.sequences.ragged import Ragged
from gpukern.sequences.reading import read_sequences, read_together

__all__ = [
    "DNA",
    "PROTEIN",
    "Alphabet",
    "AlphabetLike",
    "Ragged",
    "Sequences",
    "SequencesLike",
    "as_alphabet",
    "as_batches",
    "as_sequences",
    "in_record_order",
    "offsets_of",
    "read_labels",
    "read_sequences",
    "read_together",
]
