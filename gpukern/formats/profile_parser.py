"""The parser of protein profiles that are laid out exactly as HMMER 3.1 and later write them.

It is compiled, because pyhmmer's takes longer over a library than a search of a thousand proteins does. Only the
numbers are parsed here. pyhmmer still reads each header, from a copy of the profile that is cut to its last column.
"""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pyhmmer.plan7 import HMM

from gpukern.devices import Array, inline, jit

_NEWLINE, _SPACE, _POINT, _NEVER, _ABSENT, _ZERO = b"\n .*-0"
_ACIDS, _TRANSITIONS = 20, 7
# A column has three lines, of matches, inserts and transitions. Each is a margin and then cells such as "  2.68618".
# The first has the column's number in its margin, and ends in its place in the alignment and four marks.
_MARGIN, _CELL, _PLACE, _MARKS = 8, 9, 7, ("consensus", "reference", "model_mask", "consensus_structure")
_PLACE_AT = _MARGIN + _ACIDS * _CELL
_MARKS_AT = _PLACE_AT + _PLACE
_INSERTS_AT = _MARKS_AT + 2 * len(_MARKS) + 1
_TRANSITIONS_AT = _INSERTS_AT + _MARGIN + _ACIDS * _CELL + 1
_COLUMN_BYTES = _TRANSITIONS_AT + _MARGIN + _TRANSITIONS * _CELL + 1
# All that comes before column 1: the header, two lines of titles, any composition, and column 0.
_HEAD = re.compile(rb"\s*(HMMER3/f.*\n(?:\w.*\n)*?LENG +)(\d{1,6})(\n(?:\w.*\n)*HMM .*\n.*\n(?:  COMPO .*\n)?.*\n.*\n)")
_END = b"//\n"


class _Columns(NamedTuple):
    """Of one profile, from column 0. The names are those of pyhmmer's pickled state."""

    mat: np.ndarray
    ins: np.ndarray
    t: np.ndarray
    map: np.ndarray


def parse_usual(content: bytes, read: Callable[[bytes], list[HMM]]) -> list[HMM]:
    """The same as `read(content)`, which is pyhmmer's reader. A ValueError means that only that one can read it."""
    stubs, bodies, at = list[bytes](), [], 0
    while head := _HEAD.match(content, at):
        end = head.end() + int(head[2]) * _COLUMN_BYTES
        if not int(head[2]) or not content.startswith(_END, end):
            raise ValueError
        stubs += head[1], b"1", head[3], b"1 ".rjust(_MARGIN), content[end - _COLUMN_BYTES + _MARGIN : end], _END
        bodies.append(content[head.end() : end])
        at = end + len(_END)
    if content[at:].strip():
        raise ValueError
    return [_with_columns(stub, body) for stub, body in zip(read(b"".join(stubs)), bodies, strict=True)]


def _with_columns(stub: HMM, body: bytes) -> HMM:
    state: Any = stub.__getstate__()
    length = len(body) // _COLUMN_BYTES
    rows = (np.empty((length + 1, width), np.float32) for width in (_ACIDS, _ACIDS, _TRANSITIONS))
    columns = _Columns._make([*rows, np.zeros(length + 1, np.int32)])
    if not _parse(np.frombuffer(body, np.uint8).reshape(length, -1), columns):
        raise ValueError
    for name in "mat", "ins", "t":
        getattr(columns, name)[0] = np.asarray(state[name])[0]
    for number, name in enumerate(_MARKS):
        state[name] = state[name] and body[_MARKS_AT + 2 * number + 1 :: _COLUMN_BYTES].decode("ascii")
    profile = HMM(stub.alphabet, length, stub.name)
    profile.__setstate__(state | columns._asdict() | {"M": length})
    return profile


@inline
def _past_blanks(text: Array, at: int) -> int:
    while text[np.uint64(at)] == _SPACE:
        at += 1
    return at


@inline
def _whole_number(text: Array, first: int, last: int) -> int:
    """Or −1, if there is anything but digits."""
    number = 0
    for at in range(first, last):
        digit = text[np.uint64(at)] - _ZERO
        if np.uint64(digit) > 9:
            return -1
        number = 10 * number + digit
    return number


@inline
def _probabilities(text: Array, at: int, out: Array) -> bool:
    """Fill `out` from the cells that begin `at`, with HMMER's arithmetic. Gives whether they are all as usual."""
    for i in range(len(out)):
        cell = at + i * _CELL
        first, point, last = _past_blanks(text, cell), cell + 3, cell + _CELL
        if first == last - 1 and text[np.uint64(first)] == _NEVER:
            out[i] = 0
            continue
        units, decimals = _whole_number(text, first, point), _whole_number(text, point + 1, last)
        if first == cell or text[np.uint64(point)] != _POINT or (units | decimals) < 0:
            return False
        out[i] = math.exp(np.float32(-(units * 100_000 + decimals) / 100_000))
    return True


@jit
def _parse(body: Array, columns: _Columns) -> bool:
    """Fill in the columns from 1 on, each from a row of `body`. Gives whether they are all as usual."""
    for k in range(1, len(body) + 1):
        text = body[k - 1]
        for line, out in (0, columns.mat[k]), (_INSERTS_AT, columns.ins[k]), (_TRANSITIONS_AT, columns.t[k]):
            if text[line - 1] != _NEWLINE:  # For the first line this is the row's end, which then bounds all else.
                return False
            first, cells = _past_blanks(text, line), line + _MARGIN
            is_margin = first >= cells if line else _whole_number(text, first, cells - 1) == k
            if not is_margin or text[cells - 1] != _SPACE or not _probabilities(text, cells, out):
                return False
        first = _past_blanks(text, np.int64(_PLACE_AT))
        is_absent = first == _MARKS_AT - 1 and text[first] == _ABSENT
        columns.map[k] = 0 if is_absent else _whole_number(text, first, np.int64(_MARKS_AT))
        if not _PLACE_AT < first < _MARKS_AT or columns.map[k] < 0:
            return False
        for at in range(_MARKS_AT, _INSERTS_AT - 1, 2):
            if text[at] != _SPACE or text[at + 1] <= _SPACE:
                return False
    return True
