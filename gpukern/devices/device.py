"""What a device offers, and what an operation is."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

if TYPE_CHECKING:
    from gpukern.devices.cpu import CpuDevice

Array: TypeAlias = Any  # An array of a device's own module: NumPy's or CuPy's.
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


class Device(ABC):
    """Somewhere to keep arrays and run operations. Use its arrays inside `with device.active():`."""

    kind: Literal["cpu", "cuda"]  # The key of tuning tables, which stand beside their operations.
    name: str  # As users write it: "cpu", "cuda:0".
    description: str
    xp: Any  # The array module.
    workers: int  # Threads, or multiprocessors.
    shared_bytes: float = math.inf  # The most shared memory that one CUDA block can have.
    host: "CpuDevice"  # The CPU, for the work around the operations.

    def __repr__(self) -> str:
        return f"{self.name} ({self.description})"

    @abstractmethod
    def active(self) -> AbstractContextManager[Any]:
        """Make this the device on which the calling thread's arrays are made."""

    def aligned_empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """An uninitialised array that starts on a cache line, as CuPy's always do."""
        return self.xp.empty(shape, dtype)

    @abstractmethod
    def upload(self, array: Array) -> Array:
        """`array` on this device and contiguous. It may be `array` itself, so do not write to it."""

    @abstractmethod
    def download(self, array: Array) -> np.ndarray:
        """`array` on the host. It may be `array` itself."""

    @abstractmethod
    def start_download(self, array: Array) -> Callable[[], np.ndarray]:
        """Copy `array` to the host while later operations run. The returned function waits for the copy."""

    @abstractmethod
    def owns(self, array: object) -> bool:
        """Whether operations can write straight into `array`."""

    @abstractmethod
    def free_memory(self) -> int:
        """How many bytes can still be allocated."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the operations that have been started."""

    @abstractmethod
    def run(self, operation: Operation, items: int, *arguments: Any, **keywords: int) -> None:
        """Run `operation` on `items` items."""
