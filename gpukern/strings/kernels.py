"""The string kernels.

Each is K(x, y) = Σ w[h(a, b)] over the windows a of x and b of y, where h is the Hamming distance. So a string
kernel is a window length and a list of weights, and the methods know nothing else about it. With centre weights,
each pair also counts as often as the product of its windows' weights.
"""

import copy
import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from fractions import Fraction
from typing import Any, Self

import numpy as np

from gpukern.checks import real_numbers, whole_number
from gpukern.errors import InputError, LimitError
from gpukern.sequences import DNA, Alphabet, Sequences
from gpukern.strings.centering import centered_weights, checked_center_weights
from gpukern.strings.windows import KeyFormat

MAX_WINDOW = 32
KEY_BITS = 64


@functools.cache
def krawtchouk(length: int, size: int, degree: int, distance: int) -> int:
    return sum(
        (-1) ** i * (size - 1) ** (degree - i) * math.comb(distance, i) * math.comb(length - distance, degree - i)
        for i in range(degree + 1)
    )


def _convolved_with_itself(values: Sequence[Fraction | int], length: int, size: int) -> list[Fraction]:
    """For windows a and b at each distance, Σ values[h(a, u)] × values[h(u, b)] over all words u."""
    span = range(length + 1)
    spectrum = [sum(v * krawtchouk(length, size, h, j) for h, v in enumerate(values)) for j in span]
    return [
        Fraction(sum(s * s * krawtchouk(length, size, j, h) for j, s in enumerate(spectrum)), size**length)
        for h in span
    ]


def mask_weights(window: int, weights: Sequence[Any]) -> list[Any]:
    """A string kernel as a sum of spectra that each ignore a set of positions: the weight v[j] of a set of j.

    A pair at distance h scores w[h] = Σ v[j] C(window − h, j − h), which is solved from the top down.
    """
    solved = list(weights)
    for h in reversed(range(len(weights))):
        solved[h] -= sum(solved[j] * math.comb(window - h, j - h) for j in range(h + 1, len(weights)))
    return solved


@dataclass(frozen=True)
class Kernel(ABC):
    """With `both_strands`, which is for DNA, the value is K(x, y) + K(x, reverse complement of y).

    With `center_weights=(M, H)`, a record's middle window counts M times, and the count halves every H letters from
    there, down to 1. A window keeps its weight on the other strand.
    """

    _: KW_ONLY
    both_strands: bool = False
    center_weights: tuple[int, float] | None = None

    def __post_init__(self) -> None:
        """Check the fields."""
        self._check_flag("both_strands")
        if self.center_weights is not None:
            object.__setattr__(self, "center_weights", checked_center_weights(self.center_weights))

    @property
    @abstractmethod
    def window(self) -> int:
        """The length of the windows that are compared."""

    @abstractmethod
    def _weights(self, size: int) -> Sequence[Fraction | int]: ...

    def distance_weights(self, alphabet: Alphabet) -> list[Fraction]:
        """The weight of a pair of windows at each Hamming distance, up to the last that is not zero."""
        longest = min(MAX_WINDOW, KEY_BITS // KeyFormat.of(1, alphabet.size).bits)
        if self.window > longest:
            raise LimitError(f"the window is {self.window} letters; the limit for {alphabet} is {longest}")
        if self.both_strands and alphabet != DNA:
            raise InputError(f"both strands is for DNA, but the alphabet is {alphabet}")
        weights = list(map(Fraction, self._weights(alphabet.size)))
        while len(weights) > 1 and weights[-1] == 0:
            weights.pop()
        return weights

    def position_weights(self, batch: Sequences) -> np.ndarray | None:
        """With centre weights: for each letter of the batch, the weight of the window that starts there, or 0."""
        if self.center_weights is None:
            return None
        return centered_weights(batch, self.window, *checked_center_weights(self.center_weights))

    def with_unchecked(self, **changes: Any) -> Self:
        """A copy with other fields, which need not fit together until `as_kernel` is given it."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def _check(self, name: str, least: int, most: int | None = None) -> None:
        object.__setattr__(self, name, whole_number(name, getattr(self, name), least, most))

    def _check_flag(self, name: str) -> None:
        if not np.isscalar(value := getattr(self, name)) or value not in (False, True):
            raise InputError(f"{name} must be True or False, not {value!r}")
        object.__setattr__(self, name, bool(value))

    def _arguments(self) -> dict[str, Any]:
        """Those that make this string kernel again, without the keywords that are at their defaults."""
        ordered = sorted(fields(self), key=lambda each: bool(each.kw_only))
        values = [(each, getattr(self, each.name)) for each in ordered]
        return {each.name: value for each, value in values if not each.kw_only or value is not each.default}

    def __repr__(self) -> str:
        shown = [f"{name}={value!r}" for name, value in self._arguments().items() if value is not None]
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, repr=False)
class Spectrum(Kernel):
    """The dot product of k-mer counts."""

    k: int = 6

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("k", 1)

    @property
    def window(self) -> int:
        return self.k

    def _weights(self, size: int) -> list[int]:
        return [1]


@dataclass(frozen=True, repr=False)
class Mismatch(Kernel):
    """The dot product of k-mer counts, where a window counts for every k-mer within m mismatches of it."""

    k: int = 5
    m: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("k", 1)
        self._check("m", 0, self.k)

    @property
    def window(self) -> int:
        return self.k

    def _weights(self, size: int) -> list[Fraction]:
        return _convolved_with_itself([1] * (self.m + 1), self.k, size)


@dataclass(frozen=True, repr=False)
class _GappedWords(Kernel):
    length: int
    k: int
    max_mismatches: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("length", 1)
        self._check("k", 1, self.length)
        if self.max_mismatches is not None:
            self._check("max_mismatches", 0, self.length)

    @property
    def window(self) -> int:
        return self.length

    def _cut(self, weights: list[Any]) -> list[Any]:
        return weights if self.max_mismatches is None else weights[: self.max_mismatches + 1]


@dataclass(frozen=True, repr=False)
class Gapped(_GappedWords):
    """The dot product of the counts of words of `length` letters of which k are read: gkm-SVM's kernel.

    `max_mismatches` leaves out pairs of windows that differ in more letters. It can make a matrix indefinite.
    """

    length: int = 10
    k: int = 6

    def _weights(self, size: int) -> list[int]:
        return self._cut([math.comb(self.length - h, self.k) for h in range(self.length + 1)])


@dataclass(frozen=True, repr=False)
class EstimatedLmer(_GappedWords):
    """The dot product of l-mer counts as estimated from gapped k-mers.

    The estimator's filter is cut off where it turns negative, unless `truncated` is False. LS-GKM's default is
    `EstimatedLmer(11, 7, max_mismatches=3, both_strands=True)`, normalised.
    """

    length: int = 11
    k: int = 7
    truncated: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_flag("truncated")

    def _weights(self, size: int) -> list[Fraction]:
        estimator = [
            sum(krawtchouk(self.length, size, j, h) for j in range(self.k + 1)) for h in range(self.length + 1)
        ]
        if self.truncated:
            estimator = list(itertools.takewhile(lambda value: value > 0, estimator))
        weights = _convolved_with_itself(estimator, self.length, size)
        return self._cut([weight / size ** (2 * self.length) for weight in weights])


@dataclass(frozen=True, repr=False)
class DistanceKernel(Kernel):
    """Your own weight for a pair of k-letter windows at each Hamming distance, from 0 on."""

    k: int
    weights: Sequence[float]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("k", 1)
        weights: Any = list(self.weights) if isinstance(self.weights, Iterator) else self.weights
        if not any(real_numbers("weights", weights)):  # They are kept as given, since a large integer is exact.
            raise InputError(f"weights must be a list of finite numbers, not all zero, not {weights!r}")
        if len(weights) > self.k + 1:
            raise InputError(f"there are {len(weights)} weights, but distances go only from 0 to k = {self.k}")
        object.__setattr__(self, "weights", tuple(int(w) if w == int(w) else float(w) for w in weights))

    @property
    def window(self) -> int:
        return self.k

    def _weights(self, size: int) -> list[Fraction]:
        return list(map(Fraction, self.weights))


DEFAULT_KERNEL = Mismatch(5, 1)
LSGKM_KERNEL = EstimatedLmer(11, 7, max_mismatches=3, both_strands=True)


def as_kernel(kernel: object) -> Kernel:
    if not isinstance(kernel, Kernel):
        raise InputError(f"kernel must be a string kernel such as Mismatch(5, 1), not {kernel!r}")
    kernel.__post_init__()
    return kernel


# Files hold these names, so they stay as they are if a class is renamed.
STORED_NAMES: dict[type[Kernel], str] = {
    Spectrum: "Spectrum",
    Mismatch: "Mismatch",
    Gapped: "Gapped",
    EstimatedLmer: "EstimatedLmer",
    DistanceKernel: "DistanceKernel",
}


def kernel_document(kernel: Kernel, alphabet: Alphabet) -> dict[str, Any]:
    """The kernel as files hold it. One of your own class, whose weights may be any, is stored by its weights."""
    if type(kernel) not in STORED_NAMES:
        weights = [int(w) if w.denominator == 1 else float(w) for w in kernel.distance_weights(alphabet)]
        keywords: Any = {each.name: getattr(kernel, each.name) for each in fields(Kernel)}
        kernel = DistanceKernel(kernel.window, weights, **keywords)
    return {"name": STORED_NAMES[type(kernel)], "both_strands": kernel.both_strands, **kernel._arguments()}


def kernel_from_document(document: dict[str, Any]) -> Kernel:
    arguments, classes = dict(document), {name: kind for kind, name in STORED_NAMES.items()}
    return classes[arguments.pop("name")](**arguments)
