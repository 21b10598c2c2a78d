"""LS-GKM's model file: lines of `key value`, the line SV, and then a coefficient and a sequence on each line."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gpukern.errors import InputError
from gpukern.sequences import DNA, Sequences, offsets_of


def _finite(word: str) -> float:
    if not math.isfinite(number := float(word)):
        raise ValueError
    return number


def _integers(text: str) -> list[int]:
    return list(map(int, text.split()))


# The header's keys, in the order in which they are written. probA and probB do not enter a score.
_KEYS: dict[str, Callable[[str], Any]] = {
    "svm_type": str, "kernel_type": str, "L": int, "k": int, "d": int, "norc": int, "gamma": _finite, "M": int,
    "H": _finite, "nr_class": int, "total_sv": int, "rho": _finite, "label": _integers, "probA": str, "probB": str,
    "nr_sv": _integers,
}  # fmt: skip
_CODES = bytes(  # Any letter but these four is an A.
    max(b"ACGT".find(byte.upper()), 0) if byte.isalpha() else DNA.size for byte in (bytes([i]) for i in range(256))
)
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n|\Z)")


class _Header(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise InputError(f"the model's header has no line for {key}")


class LsgkmModel(NamedTuple):
    header: dict[str, Any]
    coefficients: np.ndarray
    support: Sequences


def is_lsgkm(content: bytes) -> bool:
    return re.match(rb"(\s*#[^\r\n]*[\r\n])*\s*(svm_type|kernel_type)\s", content) is not None


def _lines(content: bytes, start: int) -> Iterator[re.Match[bytes]]:
    """Those from `start` on that are neither blank nor a comment."""
    return (line for line in _LINE.finditer(content, start) if line[1].lstrip()[:1] not in (b"", b"#"))


def _odd_line(line: re.Match[bytes], wanted: str) -> InputError:
    number = len(line.string[: line.start()].splitlines()) + 1
    return InputError(f"line {number} is not {wanted}: {line[1][:50].decode(errors='replace')!r}")


def _parse_header(content: bytes) -> tuple[_Header, int]:
    """With the place where it ends."""
    header = _Header()
    for line in _lines(content, 0):
        if line[1].strip() == b"SV":
            return header, line.end()
        try:
            key, value = line[1].decode().strip().split(None, 1)
            header[key] = _KEYS[key](value)
        except (ValueError, KeyError):
            raise _odd_line(line, "a header line of LS-GKM's") from None
    return header, len(content)


def _parse_rows(words: list[bytes]) -> tuple[np.ndarray, Sequences] | None:
    """None unless the words are a coefficient and a sequence in turn."""
    try:
        coefficients = np.fromiter(map(float, words[::2]), float)
    except ValueError:
        return None
    codes = np.frombuffer(bytearray().join(words[1::2]).translate(_CODES), np.uint8)
    is_plain = len(words) % 2 == 0 and np.isfinite(coefficients).all() and codes.max(initial=0) < DNA.size
    return (coefficients, Sequences(codes, offsets_of(map(len, words[1::2])), DNA)) if is_plain else None


def parse_lsgkm(content: bytes) -> LsgkmModel:
    header, start = _parse_header(content)
    has_comments = content.find(b"#", start) >= 0
    words = (b" ".join(line[1] for line in _lines(content, start)) if has_comments else content[start:]).split()
    if (rows := _parse_rows(words)) is None:
        odd = next(line for line in _lines(content, start) if _parse_rows(line[1].split()) is None)
        raise _odd_line(odd, "a coefficient and a sequence")
    coefficients, records = rows
    if not len(records) or len(records) != header["total_sv"]:
        raise InputError(
            f"the model has {len(records):,} support vectors, but its header says {header['total_sv']:,}; "
            "the file is cut off or damaged"
        )
    # Only its length shows that a last line without an end has lost letters.
    if not content[-1:].isspace() and len(records) > 1 and records.lengths[-1] < records.lengths[:-1].min():
        raise InputError("the file is cut off within its last support vector")
    return LsgkmModel(header, coefficients, records)


def write_lsgkm(stream: BinaryIO, model: LsgkmModel) -> None:
    """The lines that count the support vectors are added here. Those with positive coefficients come first."""
    positive = model.coefficients > 0
    header = model.header | {"nr_class": 2, "total_sv": len(positive)}
    if "label" in header:
        header["nr_sv"] = [positive.sum(), len(positive) - positive.sum()]
    lines = [f"{key} {' '.join(map(str, np.ravel(header[key]).tolist()))}\n" for key in _KEYS if key in header]
    stream.write("".join([*lines, "SV\n"]).encode())
    letters, offsets = DNA.decode(model.support.codes), model.support.offsets.tolist()
    for record in np.argsort(~positive, kind="stable").tolist():
        stream.write(f"{model.coefficients[record]} {letters[offsets[record] : offsets[record + 1]]}\n".encode())
