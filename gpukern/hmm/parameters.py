"""Checking a model's states and probabilities, and estimating probabilities from counts."""

import math
import numbers
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpukern.errors import InputError, LimitError

MAX_STATES = 10_000  # The transition matrix is dense: 800 MB at this size.
ROUNDING = 0.01  # A row that misses 1 by no more than this was rounded by whoever wrote it.

StateLike = int | str


def state_names(states: Iterable[str] | None, count: int) -> tuple[str, ...]:
    """Distinct names for `count` states; their numbers if none are given."""
    if count > MAX_STATES:
        raise LimitError(f"a model may have up to {MAX_STATES:,} states, not {count:,}")
    if states is None:
        return tuple(map(str, range(count)))
    names = tuple(states) if isinstance(states, Iterable) else ()
    if len(names) != count:
        raise InputError(f"states must give {count} names, one for each state, not {repr(states)[:60]}")
    for name in names:
        if not isinstance(name, str) or not name or not name.isprintable() or name != name.strip():
            raise InputError(f"a state's name must be printable text without outer spaces, not {name!r}")
    if len(set(names)) < count:
        raise InputError(f"two states are named {Counter(names).most_common(1)[0][0]!r}")
    return tuple(map(str, names))


def state_indices(role: str, chosen: Iterable[StateLike] | StateLike, names: Sequence[str]) -> tuple[int, ...]:
    """The sorted indices of states that were given by index or by name."""
    index = {name: i for i, name in enumerate(names)} | {i: i for i in range(len(names))}
    found = set()
    for state in chosen if isinstance(chosen, Iterable) and not isinstance(chosen, str) else [chosen]:
        if isinstance(state, bool) or not isinstance(state, str | numbers.Integral) or state not in index:
            raise InputError(f"{role}: there is no state {state!r}; the states are {listed(names)}")
        found.add(index[state])
    return tuple(sorted(found))


def tied_groups(tied: Iterable[Iterable[StateLike]], names: Sequence[str]) -> tuple[tuple[int, ...], ...]:
    groups = list(tied) if isinstance(tied, Iterable) else [tied]
    if not all(isinstance(group, Iterable) and not isinstance(group, str) for group in groups):
        raise InputError(f"tied must be a list of groups of states, such as [[0, 1]], not {repr(tied)[:60]}")
    indices = [state_indices("tied", group, names) for group in groups]
    for state, times in Counter(state for group in indices for state in group).most_common(1):
        if times > 1:
            raise InputError(f"state {names[state]!r} is in more than one tied group")
    return tuple(sorted(group for group in indices if len(group) > 1))


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")


def numbers_array(name: str, values: Any, shape: tuple[int, ...] | None = None, meaning: str = "") -> np.ndarray:
    """A float64 copy of `values`. `meaning` says what the axes of `shape` are."""
    try:
        array = np.array(values, np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be an array of numbers, with rows of equal length") from None
    if shape is not None and array.shape != shape:
        raise InputError(f"{name} must have the shape {shape} ({meaning}), not {array.shape}")
    return array


def distributions(rows: np.ndarray, describe: Callable[..., str]) -> np.ndarray:
    """Check that the last axis holds probabilities, and undo their rounding, in place.

    `describe(*index)` names a row, as in "the transitions of state 'fair'".
    """
    invalid = ~((rows >= 0) & (rows <= 1 + ROUNDING))
    if invalid.any():
        index = tuple(np.argwhere(invalid)[0])
        raise InputError(f"{describe(*index[:-1])} hold {rows[index]:g}, which is not a probability")
    sums = rows.sum(axis=-1, keepdims=True)
    wrong = np.abs(sums - 1) > ROUNDING + 1e-9
    if wrong.any():
        index = tuple(np.argwhere(wrong)[0])
        raise InputError(f"{describe(*index[:-1])} sum to {sums[index]:.6g}, not 1")
    # Rows that are right already keep their bits, so that saving and loading changes nothing.
    return np.divide(rows, sums, out=rows, where=np.abs(sums - 1) > 1e-13)


def non_negative(name: str, value: object) -> float:
    if isinstance(value, numbers.Real) and 0 <= float(value) < math.inf:
        return float(value)
    raise InputError(f"{name} must be a number of at least 0, not {value!r}")


def weighted_logs(probabilities: np.ndarray, weights: np.ndarray | float) -> float:
    """The sum of weight × log p, over the probabilities that are not zero."""
    possible = probabilities > 0
    return float((np.log(probabilities[possible]) * np.broadcast_to(weights, possible.shape)[possible]).sum())


def estimate(old: np.ndarray, counts: np.ndarray, pseudocount: np.ndarray | float) -> np.ndarray:
    """Rows in proportion to the counts. Zeros stay zero, and a row without counts stays as it was."""
    counts = np.where(old > 0, counts + pseudocount, 0.0)
    sums = counts.sum(axis=-1, keepdims=True)
    return np.divide(counts, sums, out=old.copy(), where=sums > 0)


def random_rows(old: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random distributions that are zero where `old` is."""
    return estimate(old, rng.standard_exponential(old.shape), 0.0)


def log(probabilities: Any) -> np.ndarray:
    """The natural logarithm, with −inf for zero and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)
