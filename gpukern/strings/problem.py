"""The one object that carries a string kernel and its sequences through matrices, operators and learning."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import CpuDevice
from gpukern.errors import InputError, warn
from gpukern.report import counted
from gpukern.sequences import Alphabet, AlphabetLike, Sequences, SequencesLike, as_batches, offsets_of
from gpukern.strings.bounds import fixed_point, value_bound
from gpukern.strings.kernels import Kernel, as_kernel, mask_weights
from gpukern.strings.side import Side

SUM_TYPES = (np.dtype(np.int32), np.dtype(np.int64))
_SAMPLED_WINDOWS = 2048


@dataclass(frozen=True, eq=False)
class Problem:
    """K(a, b) = Σ weights[h] over the pairs of windows of a row a and a column b, where h is their distance.

    If the sides have weights, a pair counts as often as the product of its windows' weights. If y is x itself, the
    matrix is symmetric. With `norms`, K(a, b) is divided by sqrt(norm(a) × norm(b)). With `gamma` too, that quotient q
    becomes the radial basis function (RBF) exp(gamma × (q − 1)).
    """

    kernel: Kernel
    x: Side
    y: Side
    weights: tuple[Any, ...]  # Fractions or integers: the kernel's, unless they have been replaced.
    norms: tuple[np.ndarray, np.ndarray] | None = None  # Of x and of y; infinite for a record without windows.
    gamma: float | None = None
    only_diagonal: bool = False

    @classmethod
    def of(cls, kernel: Kernel, x: Sequences, y: Sequences | None, host: CpuDevice) -> Self:
        weights = tuple(kernel.distance_weights(x.alphabet))
        sides = [
            Side(each, kernel.window, host, 1, kernel.position_weights(each)) for each in (x, y) if each is not None
        ]
        return cls(kernel, sides[0], sides[-1], weights)

    @classmethod
    def from_user(
        cls, kernel: Kernel, x: SequencesLike, y: SequencesLike | None, alphabet: AlphabetLike | None, host: CpuDevice
    ) -> Self:
        """As `of`, from arguments that have not been checked."""
        kernel = as_kernel(kernel)
        rows, *others = as_batches(*([x] if y is None or y is x else [x, y]), alphabet=alphabet)
        problem = cls.of(kernel, rows, others[0] if others else None, host)
        if 0 in problem.shape:
            raise InputError("there are no sequences")
        problem.check_windows()
        return problem

    def __str__(self) -> str:
        return repr(self.kernel) if self.gamma is None else f"the RBF of {self.kernel!r} with gamma={self.gamma:g}"

    def check_windows(self) -> None:
        """Refuse if every record is shorter than the window, and name those that have no window to count."""
        window, longest = self.window, max(side.batch.lengths.max() for side in self.sides)
        if longest < window:
            raise InputError(f"every record is shorter than the window of {window} letters; the longest has {longest}")
        empty = [(side.batch, np.flatnonzero(side.totals == 0)) for side in self.sides]
        if total := sum(len(records) for _, records in empty):
            names = [batch.label(record) for batch, records in empty for record in records[:3].tolist()][:3]
            warn(
                f"{counted(total, 'record')} without {window} known letters in a row will score 0 against "
                f"everything: {', '.join(names)}{', ...' * (total > 3)}"
            )

    # Problems made from this one. They share its sides, and so the windows that have been found.

    def between(self, x: Side, y: Side) -> Self:
        """The same weights between other sides, without norms."""
        return replace(self, x=x, y=y, norms=None, gamma=None)

    def with_rows(self, batch: Sequences, position_weights: np.ndarray | None = None) -> Self:
        """Other rows, whose windows have the kernel's centre weights unless others are given (see Side)."""
        weights = self.kernel.position_weights(batch) if position_weights is None else position_weights
        return self.between(Side(batch, self.window, self.host, 1, weights), self.y)

    def with_weights(self, weights: Sequence[Any]) -> Self:
        last = max((distance for distance, weight in enumerate(weights) if weight), default=0)
        return replace(self, weights=tuple(weights[: last + 1]), norms=None, gamma=None)

    def transposed(self) -> Self:
        return replace(self, x=self.y, y=self.x, norms=self.norms and (self.norms[1], self.norms[0]))

    def integer_parts(self) -> list[tuple[float, Self]]:
        """This problem as a sum of (unit × a problem with integer weights), which the methods can sum exactly."""
        parts = fixed_point(self.x, self.y, self.weights, self.strands)
        return [(unit, self.with_weights(weights)) for unit, weights in parts]

    # Its shape.

    @property
    def host(self) -> CpuDevice:
        return self.x.host

    @property
    def alphabet(self) -> Alphabet:
        return self.x.batch.alphabet

    @property
    def window(self) -> int:
        return self.x.window

    @property
    def strands(self) -> int:
        return 1 + self.kernel.both_strands

    @property
    def radius(self) -> int:
        """The largest distance that has a weight."""
        return len(self.weights) - 1

    @property
    def symmetric(self) -> bool:
        return self.x is self.y

    @property
    def is_weighted(self) -> bool:
        return self.x.is_weighted or self.y.is_weighted

    @property
    def is_whole(self) -> bool:
        """Whether every value is a whole number."""
        return self.norms is None and all(weight.denominator == 1 for weight in self.weights)

    @property
    def sides(self) -> list[Side]:
        """The distinct ones."""
        return [self.x] if self.symmetric else [self.x, self.y]

    @property
    def columns(self) -> Side:
        """The windows that a row's are compared with: those of y, on each strand that the kernel takes."""
        return self.y.with_reverse if self.kernel.both_strands else self.y

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.x), len(self.y)

    @property
    def size(self) -> int:
        return len(self.x) * len(self.y)

    @property
    def share(self) -> float:
        """The part of the matrix that has to be computed."""
        if self.only_diagonal:
            return 1 / len(self.x)
        return 0.5 + 0.5 / len(self.x) if self.symmetric else 1.0

    @property
    def scales(self) -> tuple[np.ndarray, np.ndarray]:
        """What the values of each row and of each column are multiplied by."""
        rows, columns = self.norms or map(np.ones, self.shape)
        return rows**-0.5, columns**-0.5

    @cached_property
    def terms(self) -> dict[int, Any]:
        """The weight of each number of ignored positions that has one (see masks.py)."""
        return {ignored: weight for ignored, weight in enumerate(mask_weights(self.window, self.weights)) if weight}

    @cached_property
    def sum_type(self) -> np.dtype:
        """The narrowest that holds every sum, if the weights are integers."""
        bound = value_bound(self.x, self.y, self.weights, self.strands, enough=2**31 - 1)
        return SUM_TYPES[int(max(bound, *map(abs, self.weights)) >= 2**31)]

    def wrapped(self, value: int) -> Any:
        """An integer in the type of the sums. Terms may wrap around on the way, since only their total has to fit."""
        return np.uint64(value % 2**64).astype(self.sum_type)

    # What the planners need to know of the sequences.

    def chance_within(self, radius: int) -> float:
        """The chance that a row's window and a column's differ in at most `radius` letters."""
        window, same = self.window, self.agreement[1]
        unrelated = sum(math.comb(window, h) * (1 - same) ** h * same ** (window - h) for h in range(radius + 1))
        return unrelated + self.agreement[window]

    @cached_property
    def agreement(self) -> list[float]:
        """For each n, the chance that a row's window and a column's agree in n given letters, from a sample."""
        rng = np.random.default_rng(0)
        samples = []
        # The rows give even windows and the columns odd ones, so that no window meets itself.
        for parity, side in enumerate((self.x.sample, self.y.sample)):
            ends = np.cumsum(side.distinct.sizes)
            if ends[-1] == 0:
                return [0.0] * (self.window + 1)
            picks = np.sort(rng.integers(0, ends[-1], _SAMPLED_WINDOWS) & ~1 | parity).clip(max=ends[-1] - 1)
            records = np.searchsorted(ends, picks, side="right")
            samples.append(side.distinct.keys[side.distinct.ends[records] - (ends[records] - picks)])
        # Once sorted, the keys that share their first n letters are one run.
        ranking = np.argsort(np.concatenate(samples))
        keys, rows_before = np.concatenate(samples)[ranking], offsets_of(ranking < _SAMPLED_WINDOWS)
        differences = keys[1:] ^ keys[:-1]
        chances = [1.0]
        for n in range(1, self.window + 1):
            breaks = np.flatnonzero(differences >> self.x.bits * (self.window - n)) + 1
            edges = np.concatenate(([0], breaks, [len(keys)]))
            rows = np.diff(rows_before[edges])
            pairs = int(rows @ (np.diff(edges) - rows))
            # Too few pairs say little, and then each further letter is taken to be independent.
            chances.append(pairs / _SAMPLED_WINDOWS**2 if pairs >= 8 or n == 1 else chances[-1] * chances[1])
        return chances
