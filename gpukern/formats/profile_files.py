"""Reading HMMER's profiles by pyhmmer, and building them from alignments as hmmbuild does."""

import functools
import io
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from pyhmmer import plan7
from pyhmmer.easel import Alphabet, TextMSA, TextSequence
from pyhmmer.errors import AlphabetMismatch, EaselError, UnexpectedError
from pyhmmer.plan7 import HMM, Builder, HMMFile

from gpukern.errors import InputError
from gpukern.formats.alignments import ALIGNMENTS, parse_alignment
from gpukern.formats.profile_parser import parse_usual
from gpukern.formats.sequence_batches import whole_records
from gpukern.formats.suffixes import split_suffix
from gpukern.formats.text import FilePath, display_name, format_of, naming_errors, read_bytes, read_pieces
from gpukern.process import Background
from gpukern.report import progress
from gpukern.sequences import DNA, slices

_PROFILES = "a HMMER profile (.hmm)"  # As `format_of` names it.
_PROFILE_START = re.compile(r"HMMER(?<![^\n]HMMER)[23]")
_WITHOUT_ALPHABET = re.compile(_PROFILE_START.pattern.encode() + rb"(?!.*\n(?:(?!\s*HMM).*\n)*?\s*ALPH\s)")
_STOCKHOLM_START = re.compile(r"(?m)^(?=[ \t]*# STOCKHOLM)")
_CHARACTERS_AT_ONCE = 1 << 20  # For one thread.
_FEW_BYTES = 1 << 18  # pyhmmer reads these in less time than the compiled parser takes to load.
_NOT_PROTEIN = "and only protein is searched; for DNA, use nhmmer or `gpukern hmm profile`"
_CUTOFFS = {"GA": "gathering", "TC": "trusted", "NC": "noise"}


def read_profiles(path: FilePath, threads: int = 1) -> list[HMM]:
    """The protein profiles in a HMMER file, or one for each alignment in a file."""
    profiles, waiting = list[HMM](), deque[Background[list[HMM]]]()
    with naming_errors(path), progress(None, "reading", " profiles") as bar:
        for task in _tasks(path):
            if len(waiting) == threads:
                profiles += waiting.popleft().result()
                bar.update(len(profiles) - bar.n)
            waiting.append(Background(task))
        return profiles + [profile for task in waiting for profile in task.result()]


def _tasks(path: FilePath) -> Iterator[Callable[[], list[HMM]]]:
    if (suffix := split_suffix(path)[0]) in (".h3f", ".h3i", ".h3p"):
        raise InputError("this file of hmmpress's holds no whole profiles; give the .hmm or .h3m file")
    if suffix == ".h3m":  # The binary form, from hmmpress.
        yield functools.partial(_parsed, read_bytes(path))
        return
    pieces = read_pieces(path, _CHARACTERS_AT_ONCE, takes=(_PROFILES, *ALIGNMENTS))
    head = next(pieces, ("", None))
    pieces = itertools.chain([head], pieces)
    if format_of(head[0]) == _PROFILES:
        for text, _ in whole_records(pieces, _PROFILE_START, _CHARACTERS_AT_ONCE):
            if text[text.rfind("//") :].rstrip() != "//":
                raise InputError("a profile does not end with '//', so the file seems to be cut off")
            yield functools.partial(_parsed_text, text.encode())
        return
    texts = [text for text in _STOCKHOLM_START.split("".join(text for text, _ in pieces)) if text.strip()]
    if not texts:
        raise InputError("there are no profiles: the file is empty")
    for number, text in enumerate(texts, 1):
        yield functools.partial(_built, text, display_name(path), f"-{number}" * (len(texts) > 1))


def _parsed_text(content: bytes) -> list[HMM]:
    try:
        return parse_usual(content, _parsed) if len(content) > _FEW_BYTES else _parsed(content)
    except ValueError:
        return _parsed(content)


def _parsed(content: bytes) -> list[HMM]:
    if _WITHOUT_ALPHABET.search(content):  # pyhmmer would crash.
        raise InputError("a profile is damaged (it has no ALPH line)")
    profiles = list[HMM]()
    try:
        with HMMFile(io.BytesIO(content), alphabet=Alphabet.amino()) as file:
            profiles.extend(file)
    except (AlphabetMismatch, ValueError, EOFError, EaselError, UnexpectedError) as error:
        names = re.findall(r"(?m)^NAME +(\S+)", content.decode(errors="replace"))[len(profiles) :]
        which = f"the profile {names[0]}" if names else "a profile"
        cause = "is of DNA or RNA, " + _NOT_PROTEIN if isinstance(error, AlphabetMismatch) else f"is damaged ({error})"
        raise InputError(f"{which} {cause}") from None
    return profiles


def _built(text: str, file_name: str, number: str) -> list[HMM]:
    """Stockholm may give the name, accession, description and cut-offs. The name is otherwise the file's."""
    try:
        found = parse_alignment(text, file_name)
    except InputError as error:
        raise InputError(f"{error}. The profiles, a HMMER3 file or an alignment, come before the proteins") from None
    if found.alphabet == DNA:
        raise InputError(f"the alignment is of DNA or RNA, {_NOT_PROTEIN}")
    about = dict(re.findall(r"(?m)^[ \t]*#=GF[ \t]+(\w\w)[ \t]+(.*\S)", text))
    stem = Path(Path(file_name).stem if split_suffix(file_name)[1] else file_name).stem
    letters, rows = found.letters.decode(), slices(0, found.codes.size, found.codes.shape[1])
    alignment = TextMSA(
        name="_".join(about.get("ID", stem + number).split()),
        accession=about.get("AC"),
        description=about.get("DE"),
        sequences=[TextSequence(name=str(row.start), sequence=letters[row]) for row in rows],
    )
    amino, saved = Alphabet.amino(), io.BytesIO()
    try:
        profile = Builder(amino).build_msa(alignment.digitize(amino), plan7.Background(amino))[0]
    except (ValueError, EaselError, UnexpectedError) as error:
        raise InputError(f"no profile can be built from {alignment.name}: {error}") from None
    for tag, kind in _CUTOFFS.items():
        if cutoffs := re.match(r"(-?\d+\.?\d*)\s+(-?\d+\.?\d*)", about.get(tag, "")):
            setattr(profile.cutoffs, kind, tuple(map(float, cutoffs.groups())))
    profile.write(saved)  # hmmsearch would get the numbers as hmmbuild's file rounds them.
    return _parsed(saved.getvalue())
