"""deltaSVM's table: an l-mer and its weight on each line, perhaps with the reverse complement between them."""

import io
import re
from itertools import pairwise
from typing import Any

import numpy as np

from gpukern.devices import CpuDevice
from gpukern.errors import InputError
from gpukern.formats.digits import powers_of_ten
from gpukern.formats.number_parser import NAME, NEW_NAME, UNUSED, VALUE, Dialect, Lines, parse_lines
from gpukern.sequences import DNA, Sequences, guess_alphabet

_NUMBER = rb'"?[-+]?(?:\d++\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"?'
_ROW = rb'(?P<lmer>[A-Za-z]+)"?(?P<separator>[ \t,;])[ \t]*(?P<reverse>"?[A-Za-z]+"?[ \t,;]+)?' + _NUMBER
# Before the first row there may be comments, the bias and one line of titles.
_COMMENTS = rb"(?:[ \t]*(?:(?:#|bias\b)[^\r\n]*)?[\r\n])*+"
_FIRST_ROW = re.compile(rb'%b(?:[^\r\n\d>]+[\r\n]%b)?(?P<row>[ \t]*"?%b)[ \t]*[\r\n]' % (_COMMENTS, _COMMENTS, _ROW))
_LARGE = 1 << 22  # Bytes. A smaller table is not worth compiling a parser for.
_PIECE = 1 << 20  # The bytes that a thread parses at once.


def is_lmer_table(content: bytes) -> bool:
    return _FIRST_ROW.match(content) is not None


def _odd_row(content: bytes, first: re.Match[bytes]) -> InputError:
    """Names the first line that does not have the first row's form."""
    before = len(content[: first.start("row")].splitlines())
    for number, line in enumerate(content.splitlines()[before:], before + 1):
        row = re.fullmatch(_ROW, line.strip().removeprefix(b'"'))
        fits = (
            row
            and bool(row["reverse"]) == bool(first["reverse"])
            and row["separator"].strip() == first["separator"].strip()
        )
        if not fits and not re.fullmatch(_COMMENTS, line + b"\n"):
            return InputError(f"line {number} is not an l-mer and its weight: {line[:50].decode(errors='replace')!r}")
    return InputError("the rows are not all an l-mer and its weight")


def _plain_piece(data: np.ndarray, length: int, dialect: Dialect) -> tuple[np.ndarray, np.ndarray] | None:
    n, columns = np.count_nonzero(data == ord("\n")), len(dialect.columns)
    kinds, cells, spans = lines = Lines(np.empty(n, np.uint8), np.empty((n, columns)), np.empty((n, 2), np.int64))
    parse_lines(data, dialect, lines)
    if (kinds != NEW_NAME).any() or (spans[:, 1] - spans[:, 0] != length).any() or np.isnan(cells[:, -1]).any():
        return None
    at_each_byte = np.ndarray(len(data) - length + 1, f"S{length}", data, strides=(1,))
    return at_each_byte[spans[:, 0]], cells[:, -1].copy()


def _plain_rows(content: bytes, first: re.Match[bytes], host: CpuDevice) -> tuple[np.ndarray, ...] | None:
    """Each row's l-mer, as one string, and its weight; or None unless every line from the first row on is plain."""
    start, length = first.start("row"), len(first["lmer"])
    if not content.endswith(b"\n") or (length == len("bias") and b"bias" in content):
        return None
    roles = np.array([NAME, *[UNUSED] * bool(first["reverse"]), VALUE], np.uint8)
    dialect = Dialect(roles, ord(first["separator"].strip() or " "), ord("."), powers_of_ten())
    ends = {content.index(b"\n", at) + 1 for at in range(start, len(content), _PIECE)}
    pieces: dict[tuple[int, int], Any] = dict.fromkeys(pairwise(sorted({start, *ends, len(content)})))

    def parse(bounds: tuple[int, int]) -> None:
        pieces[bounds] = _plain_piece(np.frombuffer(content, np.uint8)[slice(*bounds)], length, dialect)

    host.each(parse, list(pieces))
    return tuple(map(np.concatenate, zip(*pieces.values(), strict=True))) if all(pieces.values()) else None


def _any_rows(content: bytes, first: re.Match[bytes]) -> tuple[np.ndarray, np.ndarray]:
    length, separator = len(first["lmer"]), first["separator"].decode().strip() or None
    # A field has room for one letter more, which shows an l-mer that is too long.
    fields = [("lmer", f"S{length + 1}"), *[("reverse", "S1")] * bool(first["reverse"]), ("weight", "f8")]
    lines = io.TextIOWrapper(io.BytesIO(content[first.start("row") :].replace(b"bias", b"#")), "latin-1")
    try:
        rows = np.loadtxt(lines, fields, delimiter=separator, quotechar='"', ndmin=1)
    except ValueError:
        raise _odd_row(content, first) from None
    return rows["lmer"], rows["weight"].copy()


def parse_lmer_table(content: bytes, host: CpuDevice) -> tuple[Sequences, np.ndarray]:
    """The l-mers, of DNA or protein, and their weights."""
    if (first := _FIRST_ROW.match(content)) is None:
        raise InputError("this is not a table of l-mers and their weights")
    lmers, weights = (len(content) > _LARGE and _plain_rows(content, first, host)) or _any_rows(content, first)
    length, letters = len(first["lmer"]), lmers[:, None].view(np.uint8)
    text, is_long = letters[:, :length].tobytes(), letters[:, length:].any(axis=1)
    alphabet, codes = DNA, DNA.encode(text)
    if codes.max() >= DNA.size:
        alphabet = guess_alphabet([text]) or DNA
        codes = alphabet.encode(text)
    if codes.max() >= alphabet.size or is_long.any() or not np.isfinite(weights).all():
        odd = (codes.reshape(-1, length) >= alphabet.size).any(1) | is_long | ~np.isfinite(weights)
        lmer, weight = lmers[odd][0].decode("latin-1"), weights[odd][0]
        raise InputError(f"the row {lmer} {weight} is not {length} known letters of {alphabet} and a finite weight")
    return Sequences(codes, np.arange(len(lmers) + 1) * length, alphabet), weights
