"""The class behind which a model sees its emissions."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gpukern.errors import InputError
from gpukern.hmm.data import Data
from gpukern.hmm.emissions.emitted import Emitted
from gpukern.hmm.states import Tied, first_tied
from gpukern.sequences import Alphabet, Batch, Ragged


class Update(NamedTuple):
    """What the M step needs besides the counts."""

    prior: Any  # The family that training started from.
    pseudocount: float | None  # As `fit` takes it.
    tied: Tied
    frozen: Collection[str]  # The names of the parameters that stay as they are.


class Family(ABC):
    """What each state emits. Its parameters are read-only arrays, with the states as their first axis."""

    name: ClassVar[str]
    parameter_names: ClassVar[tuple[str, ...]]
    alphabet: Alphabet | None = None  # Only symbols have one, and an order.
    order = 0
    titles: tuple[str, ...] | None = None  # Only tracks have them.

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Make the parameters read-only, which unpickled ones are not."""
        vars(self).update(state)
        for values in self.parameters.values():
            values.flags.writeable = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise AttributeError(f"emissions never change; use emissions.replace({name}=...)")
        super().__setattr__(name, value)

    def __getitem__(self, states: Any) -> Self:
        """The emissions of some states, by their indices."""
        return self.replace(**{name: values[states] for name, values in self.parameters.items()})

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in self.parameter_names}

    @abstractmethod
    def replace(self, **changes: Any) -> Self:
        """Emissions like these, with some arguments of the constructor changed."""

    def tied_as(self, names: Sequence[str], silent: Sequence[int], tied: Tied) -> Self:
        """The emissions with those of tied states exactly equal. They must be so already, but for rounding."""
        for first, *others in tied:
            for state in (first, *others):
                if state in silent:
                    raise InputError(f"state {names[state]!r} is silent, so it has no emissions to tie")
                if not all(np.allclose(rows[state], rows[first], 1e-9, 0) for rows in self.parameters.values()):
                    raise InputError(f"states {names[first]!r} and {names[state]!r} are tied, but emit differently")
        return self[first_tied(tied, len(names))] if tied else self

    @abstractmethod
    def checked(self, names: Sequence[str], silent: Sequence[int]) -> Self:
        """The emissions of a model with these states. Whatever was given for the silent ones is dropped."""

    @abstractmethod
    def summary(self) -> str:
        """What is emitted. Models that agree in this can score the same records."""

    @abstractmethod
    def batch_of(self, records: Any) -> Batch:
        """The user's records as a batch that this family can score."""

    @abstractmethod
    def emitted(self, data: Data, states: np.ndarray) -> Emitted:
        """The emissions of these states at each position of a batch."""

    @abstractmethod
    def counts(self, data: Data, sums: np.ndarray, labelled: bool = False) -> Any:
        """The sufficient statistics, from an engine's sums for `emitted`, whose last axis is all the states."""

    def forbidden(self, counts: Any) -> Iterable[tuple[int, str]]:
        """Each state that was counted emitting something impossible, and what that is."""
        return ()

    @abstractmethod
    def fitted(self, counts: Any, update: Update) -> Self:
        """The M step. It may change frozen parameters too, but must make the others suit their old values."""

    @abstractmethod
    def log_prior(self, update: Update, states: np.ndarray) -> float:
        """The log density at these states of the prior that the pseudocounts stand for, up to a constant."""

    @abstractmethod
    def n_parameters(self, states: np.ndarray) -> int:
        """How many numbers training may choose freely for these states."""

    @abstractmethod
    def randomised(self, rng: np.random.Generator, batch: Batch | None) -> Self:
        """A random start for training on the batch."""

    @abstractmethod
    def drawn(self, rng: np.random.Generator, paths: Ragged, codes: np.ndarray) -> Batch:
        """Random records along the paths. Symbols have been drawn with them, and are the `codes`."""
