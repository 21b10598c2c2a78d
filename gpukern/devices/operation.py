"""What an operation is: one job, with a CUDA kernel and a Numba loop."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

_Integers = TypeVar("_Integers", int, np.ndarray)


def ceil_div(a: _Integers, b: int) -> _Integers:
    return -(-a // b)


class Launch(NamedTuple):
    """The shape of a CUDA launch."""

    blocks: int | tuple[int, ...]
    threads: int
    shared_bytes: int = 0


@dataclass(frozen=True, eq=False)
class Operation:
    """A CUDA kernel and a Numba loop that do one job on a number of independent items.

    The CUDA kernel is `name(i64 items, ...)` in `kernels_cuda/<name>.cu`. The loop is
    `loop(first, last, ...)`, does the items from `first` up to `last`, and has the same further parameters.

    An argument is a scalar, an array, None for an absent array, or a NamedTuple of these. In CUDA a NamedTuple is a
    struct with the same fields, and an absent array tests false.

    Keywords of `Device.run` choose a variant when compiling: `states=8` reaches CUDA as `STATES`. A loop that needs
    them too is given as a cached function from the keywords to the compiled loop. A capitalised element type in
    CUDA, as in `Array<Value, 2>`, is taken from the argument.
    """

    name: str
    loop: Callable[..., Any]
    launch: Callable[[Any], Launch]  # Gets a namespace of the arguments by name, the keywords, `items` and `gpu`.
    # Every set of keywords and types that may run, so that CI compiles each. Other keywords are for the loop alone.
    variants: Sequence[Mapping[str, Any]] = ({},)
    constants: Mapping[str, Any] = field(default_factory=dict)  # Numbers that CUDA gets as constexpr, by these names.


def every(**choices: Iterable[Any]) -> list[dict[str, Any]]:
    """All combinations of the choices, as an operation's variants."""
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
