"""Turning what a user gives into profiles, and into batches of proteins in HMMER's letters."""

import os
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np
from pyhmmer.plan7 import HMM

from gpukern.errors import InputError, LimitError
from gpukern.formats import FileBatch, FilePath, display_name, read_batches, read_profiles
from gpukern.homology.columns import LETTERS
from gpukern.sequences import DNA, PROTEIN, Alphabet, Sequences, SequencesLike, as_sequences, grouped, guess_alphabet

ProfilesLike: TypeAlias = FilePath | HMM | Iterable[FilePath | HMM]

BATCH_LETTERS = 1 << 22
MOST_LETTERS = 100_000  # Of a protein. This is HMMER's limit.
_ALPHABET = Alphabet(len(LETTERS), LETTERS)
_JUDGED_LETTERS, _SURELY_DNA = 10_000, 20


def as_profiles(given: ProfilesLike, threads: int) -> list[HMM]:
    profiles = []
    for item in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        if not isinstance(item, str | os.PathLike | HMM):
            kind = f"{type(item).__module__}.{type(item).__name__}".removeprefix("builtins.")
            raise InputError(f"a profile must be pyhmmer's HMM, or the path of profiles or an alignment, not {kind}")
        profiles += [item] if isinstance(item, HMM) else read_profiles(item, threads)
    if not profiles:
        raise InputError("there are no profiles")
    for profile in profiles:
        if not profile.alphabet.is_amino():
            raise InputError(f"the profile {profile.name} is of DNA or RNA, and only protein is searched")
        if profile.evalue_parameters.f_lambda is None:
            raise InputError(f"the profile {profile.name} lacks the STATS lines that E-values need; use hmmbuild")
        if profile.consensus is None:
            raise InputError(f"the profile {profile.name} lacks the consensus (CONS) that HMMER needs; use hmmbuild")
    return profiles


def protein_batches(given: FilePath | SequencesLike, column: str | int | None) -> Iterator[FileBatch]:
    if isinstance(given, str) and given.isalpha() and given.isupper() and not os.path.exists(given):
        raise InputError(f"there is no file {given[:60]!r}; in Python, put a single sequence in a list")
    if isinstance(given, str | os.PathLike):
        origin, batches = f"{display_name(given)}: ", read_batches(given, PROTEIN, BATCH_LETTERS, column=column)
    elif column is not None:
        raise InputError("column is for the path of a table; of a data frame, give the column itself")
    else:
        origin, batches = "", _cut(as_sequences(given, PROTEIN))
    is_settled = isinstance(given, Sequences) and given.alphabet == PROTEIN
    for batch in batches:
        proteins = batch.sequences
        if not batch.first and not is_settled and _is_dna(proteins):
            raise InputError(f"{origin}these are DNA or RNA, not proteins; `gpukern genes --proteins` translates genes")
        if proteins.lengths.max(initial=0) > MOST_LETTERS:
            record = int(proteins.lengths.argmax())
            raise LimitError(
                f"{origin}record {batch.first + record + 1} ({proteins.names[record][:60]}) has "
                f"{proteins.lengths[record]:,} letters, and HMMER takes proteins of up to {MOST_LETTERS:,}"
            )
        yield batch


def _cut(proteins: Sequences) -> Iterator[FileBatch]:
    if not len(proteins):
        raise InputError("there are no sequences")
    for run in grouped(proteins.offsets, BATCH_LETTERS):
        yield FileBatch(proteins[run], run.start, run.stop / len(proteins))


def _is_dna(proteins: Sequences) -> bool:
    """All of DNA's letters are amino acids too. So a short peptide, or a run of few letters, is let through."""
    start = (proteins.text or PROTEIN.decode(proteins.codes[:_JUDGED_LETTERS]).encode())[:_JUDGED_LETTERS].upper()
    return len(start) >= _SURELY_DNA and all(base in start for base in b"ACG") and guess_alphabet([start]) == DNA


def hmmer_codes(proteins: Sequences) -> np.ndarray:
    """Each letter's place in LETTERS. A batch's own codes are the same, but have X for B, Z, * and the like too."""
    codes, unknown = proteins.codes.copy(), np.flatnonzero(proteins.codes == PROTEIN.size)
    if proteins.text:
        codes[unknown] = _ALPHABET.encode(np.frombuffer(proteins.text, np.uint8)[unknown].tobytes())
    return codes
