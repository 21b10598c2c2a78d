"""Writing one number as text: an integer, a decimal, or a float in the fewest digits that read back exactly.

Digits are made eight at a time in one word. Floats follow Giulietti's Schubfach method.
"""

import functools
from typing import Any

import numpy as np

from gpukern.devices import inline, simd

U = np.uint64
MOST_CHARACTERS = 25  # Of one value and its separator.
SPILL = 32  # Stores are whole words, and may touch this many bytes past the text.
LEAST_POWER, _MOST_POWER = -292, 324  # The powers of ten that a float64 can need.
_ZEROS = U(0x3030303030303030)  # Eight times "0".
_MINUS, _PLUS, _POINT, _E, _ZERO = b"-+.e0"


@inline
def _put_word(text: np.ndarray, at: int, word: Any) -> None:
    simd.store(text, at, simd.reinterpret(simd.full(1, word, np.uint64), np.uint8))


@inline
def _eight_digits(number: Any) -> Any:
    """The eight digits of a number, one to a byte, with the first in the lowest.

    The word holds two groups of four digits, then four of two, then eight of one. A multiplication and a shift divide
    all its groups at once: 10486 / 2**20 is about 1 / 100, and 103 / 2**10 about 1 / 10.
    """
    high = number // U(10000)
    fours = high | (number - high * U(10000)) << U(32)
    high = fours * U(10486) >> U(20) & U(0x7F0000007F)
    twos = high | (fours - high * U(100)) << U(16)
    high = twos * U(103) >> U(10) & U(0x000F000F000F000F)
    return high | (twos - high * U(10)) << U(8)


@inline
def _put_short(text: np.ndarray, at: int, number: Any) -> Any:
    """A number below 10**8. Like the other writers, it returns where the text ends."""
    digits = _eight_digits(number)
    leading = U(simd.lowest_bit(digits | U(1) << U(56))) >> U(3)
    _put_word(text, at, (digits | _ZEROS) >> leading * U(8))
    return at + 8 - np.int64(leading)


@inline
def put_number(text: np.ndarray, at: int, number: Any) -> int:
    if number < U(10**8):
        return _put_short(text, at, number)
    upper = number // U(10**8)
    if upper < U(10**8):
        at = _put_short(text, at, upper)
    else:
        at = _put_short(text, at, upper // U(10**8)) + 8
        _put_word(text, at - 8, _eight_digits(upper % U(10**8)) | _ZEROS)
    _put_word(text, at, _eight_digits(number % U(10**8)) | _ZEROS)
    return at + 8


@inline
def put_decimal(text: np.ndarray, at: int, number: Any, unit: Any) -> int:
    """`number / unit`, for a power of ten, without trailing zeros."""
    at, rest = put_number(text, at, number // unit), number % unit
    if rest == 0:
        return at
    end = put_number(text, at, unit + rest)  # The leading 1 keeps the zeros, and the point takes its place.
    text[U(at)] = _POINT
    while text[U(end - 1)] == _ZERO:
        end -= 1
    return end


@functools.cache
def powers_of_ten() -> np.ndarray:
    """The leading 128 bits of each power of ten, rounded up, as a high and a low word."""
    words = []
    for exponent in range(LEAST_POWER, _MOST_POWER + 1):
        top, bottom = (10**exponent, 1) if exponent >= 0 else (1, 10**-exponent)
        shift = 127 - (exponent * 1741647 >> 19)  # 1741647 / 2**19 is log2(10).
        words.append(divmod(-(-(top << max(shift, 0)) // (bottom << max(-shift, 0))), 2**64))
    return np.array(words, np.uint64)


@inline
def _scaled(high: Any, low: Any, number: Any) -> Any:
    """The top word of a power of ten times `number`, made odd if that drops a remainder."""
    carried = simd.high_word(low, number)
    middle = high * number + carried
    return (simd.high_word(high, number) + U(middle < carried)) | U(middle > U(1))


@inline
def _shortest(whole: Any, twos: int, narrow_below: bool, powers: np.ndarray) -> tuple[Any, int]:
    """Digits and a power of ten for `whole × 2**twos`. Below a power of two, floats lie twice as close."""
    tens = (twos * 1262611 - 524031 * narrow_below) >> 22  # log10 of the floats' spacing.
    shift, odd = U(twos + (-tens * 1741647 >> 19) + 1), whole & U(1)
    high, low = powers[U(-tens - LEAST_POWER), 0], powers[U(-tens - LEAST_POWER), 1]
    # In quarters of the last digit: the value, and the ends of the range that reads back as it.
    value = _scaled(high, low, whole * U(4) << shift)
    least = _scaled(high, low, whole * U(4) - U(2) + U(narrow_below) << shift) + odd
    most = _scaled(high, low, whole * U(4) + U(2) << shift) - odd
    digits = value >> U(2)
    fewer = digits // U(10)
    down, up = least <= fewer * U(40), fewer * U(40) + U(40) <= most
    shorter = (digits >= U(10)) & (down != up)
    down_fits, up_fits = least <= digits * U(4), digits * U(4) + U(4) <= most
    nearer_up = (value & U(3)) + (digits & U(1)) > U(2)
    digits += U(up_fits if down_fits != up_fits else nearer_up)
    return (fewer + U(up) if shorter else digits), tens + shorter


@inline
def put_float(text: np.ndarray, at: int, bits: Any, n_fraction: int, bias: int, powers: np.ndarray) -> int:
    """A finite float without its sign, laid out as Python's repr does."""
    exponent, fraction = np.int64(bits >> U(n_fraction)), bits & (U(1) << U(n_fraction)) - U(1)
    digits, tens = U(0), 0
    if bits:
        whole = fraction | U(exponent > 0) << U(n_fraction)
        narrow_below = (fraction == 0) & (exponent > 1)
        digits, tens = _shortest(whole, exponent + (exponent == 0) - bias - n_fraction, narrow_below, powers)
        while digits % U(10) == 0:
            digits, tens = digits // U(10), tens + 1
    end = put_number(text, at, digits)
    point = end - at + tens
    if point <= -4 or point > 16:
        if end - at > 1:
            simd.store(text, at + 2, simd.load(text, at + 1, 16))
            text[at + 1], end = _POINT, end + 1
        text[end], text[end + 1], text[end + 2] = _E, _PLUS if point > 0 else _MINUS, _ZERO
        return _put_short(text, end + 2 + (abs(point - 1) < 10), U(abs(point - 1)))
    if point <= 0:
        _put_word(text, at, _ZEROS)
        text[at + 1] = _POINT
        return put_number(text, at + 2 - point, digits)
    if tens < 0:
        simd.store(text, at + point + 1, simd.load(text, at + point, 16))
        text[at + point] = _POINT
        return end + 1
    _put_word(text, end, _ZEROS)
    _put_word(text, end + 8, _ZEROS)
    text[at + point], text[at + point + 1] = _POINT, _ZERO
    return at + point + 2
