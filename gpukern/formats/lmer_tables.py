"""deltaSVM's table: an l-mer and its weight on each line, perhaps with the reverse complement between them."""

import io
import re

import numpy as np

from gpukern.errors import InputError
from gpukern.sequences import DNA, Sequences, guess_alphabet

_NUMBER = rb'"?[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"?'
_ROW = rb'(?P<lmer>[A-Za-z]+)"?(?P<separator>[ \t,;])[ \t]*(?P<reverse>"?[A-Za-z]+"?[ \t,;]+)?' + _NUMBER
# Before the first row there may be comments, the bias and one line of titles.
_COMMENTS = rb"(?:[ \t]*(?:(?:#|bias\b)[^\r\n]*)?[\r\n])*+"
_FIRST_ROW = re.compile(rb'%b(?:[^\r\n\d>]+[\r\n]%b)?(?P<row>[ \t]*"?%b)[ \t]*[\r\n]' % (_COMMENTS, _COMMENTS, _ROW))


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


def parse_lmer_table(content: bytes) -> tuple[Sequences, np.ndarray]:
    """The l-mers, of DNA or protein, and their weights."""
    if (first := _FIRST_ROW.match(content)) is None:
        raise InputError("this is not a table of l-mers and their weights")
    length, separator = len(first["lmer"]), first["separator"].decode().strip() or None
    # A field has room for one letter more, which shows an l-mer that is too long.
    fields = [("lmer", f"S{length + 1}"), *[("reverse", "S1")] * bool(first["reverse"]), ("weight", "f8")]
    lines = io.TextIOWrapper(io.BytesIO(content[first.start("row") :].replace(b"bias", b"#")), "latin-1")
    try:
        rows = np.loadtxt(lines, fields, delimiter=separator, quotechar='"', ndmin=1)
    except ValueError:
        raise _odd_row(content, first) from None
    letters = rows.view(np.uint8).reshape(len(rows), -1)
    text = letters[:, :length].tobytes()
    alphabet = guess_alphabet([text]) or DNA
    codes, weights = alphabet.encode(text), rows["weight"].copy()
    if codes.max() >= alphabet.size or letters[:, length].any() or not np.isfinite(weights).all():
        odd = (codes.reshape(-1, length) >= alphabet.size).any(1) | (letters[:, length] > 0) | ~np.isfinite(weights)
        lmer, weight = rows["lmer"][odd][0].decode("latin-1"), weights[odd][0]
        raise InputError(f"the row {lmer} {weight} is not {length} known letters of {alphabet} and a finite weight")
    return Sequences(codes, np.arange(len(rows) + 1) * length, alphabet), weights
