"""LS-GKM's model file: lines of `key value`, the line SV, and then a coefficient and a sequence on each line."""

import math
import re
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gpukern.errors import InputError
from gpukern.sequences import DNA, Sequences, offsets_of


def _finite(word: str | bytes) -> float:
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
_CODES = bytes(max(b"ACGT".find(bytes([letter]).upper()), 0) for letter in range(256))  # Any other letter is an A.


class _Header(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise InputError(f"the model's header has no line for {key}")


class LsgkmModel(NamedTuple):
    header: dict[str, Any]
    coefficients: np.ndarray
    support: Sequences


def is_lsgkm(content: bytes) -> bool:
    return re.match(rb"(\s*#[^\r\n]*[\r\n])*\s*(svm_type|kernel_type)\s", content) is not None


def parse_lsgkm(content: bytes) -> LsgkmModel:
    header, coefficients, records, in_header = _Header(), [], [], True
    for number, line in enumerate(content.splitlines(), 1):
        if not (words := line.split()) or words[0].startswith(b"#"):
            continue
        try:
            if not in_header:
                coefficient, record = words
                if not record.isalpha():
                    raise ValueError
                coefficients.append(_finite(coefficient))
                records.append(record)
            elif in_header := words != [b"SV"]:
                key, value = line.decode().strip().split(None, 1)
                header[key] = _KEYS[key](value)
        except (ValueError, KeyError):
            wanted = "a header line of LS-GKM's" if in_header else "a coefficient and a sequence"
            raise InputError(f"line {number} is not {wanted}: {line[:50].decode(errors='replace')!r}") from None
    if not records or len(records) != header["total_sv"]:
        raise InputError(
            f"the model has {len(records):,} support vectors, but its header says {header['total_sv']:,}; "
            "the file is cut off or damaged"
        )
    # Only its length shows that a last line without an end has lost letters.
    if not content[-1:].isspace() and len(records[-1]) < min(map(len, records[:-1]), default=0):
        raise InputError("the file is cut off within its last support vector")
    codes = np.frombuffer(bytearray().join(records).translate(_CODES), np.uint8)
    return LsgkmModel(header, np.array(coefficients), Sequences(codes, offsets_of(map(len, records)), DNA))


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
