"""A model's numbers: checking them, and estimating new ones from counts."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from gpukern.cached import cached_property
from gpukern.checks import listed, whole_number
from gpukern.errors import InputError
from gpukern.hmm.emissions import checked_emissions, estimated_emissions, implied_alphabet
from gpukern.hmm.probabilities import distributions, estimate, numbers_array, random_rows, weighted_logs
from gpukern.hmm.results import Counts
from gpukern.hmm.states import (
    StateLike,
    first_tied,
    originals_of,
    silent_order,
    state_indices,
    state_names,
    tied_groups,
)
from gpukern.report import counted
from gpukern.sequences import AlphabetLike, as_alphabet

# One pseudocount for every probability, or a model whose probabilities are the pseudocounts.
Prior: TypeAlias = "float | Parameters"


class Parameters:
    """States that start, follow one another and emit symbols. A kind with more numbers extends the `_` methods."""

    kind: ClassVar[str]  # As the model file names it.
    # A kind's further fields of a state in the model file, each with its argument of the constructor.
    state_fields: ClassVar[dict[str, str]] = {}

    # `fit` sets these on the model that it returns.
    history: Sequence[float] = ()  # The objective at the start of each iteration.
    converged: bool | None = None
    stop_reason: str | None = None
    device: str | None = None

    def __init__(
        self,
        start: Any,
        transitions: Any,
        emissions: Any,
        alphabet: AlphabetLike | None = None,
        states: Iterable[str] | None = None,
        end: Any = None,
        silent: Iterable[StateLike] = (),
        tied: Iterable[Iterable[StateLike]] = (),
        order: int = 0,
    ) -> None:
        start = numbers_array("start", start)
        if start.ndim != 1 or not start.size:
            raise InputError(f"start must hold one probability for each state, not the shape {start.shape}")
        count = len(start)
        self.states = names = state_names(states, count)
        self.order = whole_number("order", order)
        self.silent = state_indices("silent", silent, names)
        self.tied = tied_groups(tied, names)
        self.alphabet = implied_alphabet(emissions) if alphabet is None else as_alphabet(alphabet)
        self.start = distributions(start, lambda: "the start probabilities")
        moves = numbers_array("transitions", transitions, (count, count), "states × states")
        if end is not None:
            moves = np.column_stack([moves, numbers_array("end", end, (count,), "states")])
        what = "the transitions" if end is None else "the transitions and end"
        # A state's moves are one distribution: its transitions, and then its end if the model has one.
        self._moves = distributions(moves, lambda state: f"{what} of state {names[state]!r}")
        self.emissions = checked_emissions(emissions, names, self.alphabet, self.order, self.silent, self.tied)
        self._silent_order = silent_order(self.transitions, self.silent, names)
        self.__setstate__({})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Make the arrays read-only, which unpickled ones are not."""
        vars(self).update(state)
        for array in self.start, self._moves, self.emissions:
            array.flags.writeable = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) and name in self._arguments():  # The engine's cached form would go stale.
            raise AttributeError(f"a model never changes; use model.replace({name}=...)")
        super().__setattr__(name, value)

    @property
    def transitions(self) -> np.ndarray:
        return self._moves[:, : len(self.states)]

    @property
    def end(self) -> np.ndarray | None:
        return self._moves[:, -1] if self._moves.shape[1] > len(self.states) else None

    def __repr__(self) -> str:
        parts = [
            f"{counted(len(self.states), 'state')} ({listed(self.states)})",
            f"{len(self.silent)} silent" if self.silent else "",
            f"alphabet {self.alphabet}",
            f"order {self.order}" if self.order else "",
            self.stop_reason,
        ]
        return f"<{type(self).__name__}: {', '.join(filter(None, parts))}>"

    def replace(self, **changes: Any) -> Self:
        """A model like this one, with some arguments of the constructor changed."""
        return type(self)(**(self._arguments() | changes))

    def _arguments(self) -> dict[str, Any]:
        """The constructor's arguments. Those that a model does without are left out."""
        optional = {"end": self.end, "silent": self.silent or None, "tied": self.tied or None}
        return {
            "start": self.start,
            "transitions": self.transitions,
            "emissions": self.emissions,
            "alphabet": self.alphabet,
            "states": self.states,
            "order": self.order,
        } | {name: value for name, value in optional.items() if value is not None}

    def _saved_fields(self, state: int) -> dict[str, Any]:
        """The values of `state_fields` for one state, as JSON holds them."""
        return {}

    @cached_property
    def _originals(self) -> np.ndarray:
        return originals_of(self.states, self.tied)

    def _segment_lengths(self) -> list[tuple[np.ndarray, float]]:
        """For sampling: each state's probabilities of lasting 1, 2, ... n or more, and of one more symbol past n."""
        return [(np.ones(1), 0.0)] * len(self.states)

    def _estimates(self, counts: Counts, prior: Prior) -> dict[str, Any]:
        """The M step: the arguments of the constructor that the counts change."""
        moves = counts.transitions if self.end is None else np.column_stack([counts.transitions, counts.end])
        start_prior, moves_prior, emissions_prior = _pseudocounts(prior)
        return self._split_moves(estimate(self._moves, moves, moves_prior)) | {
            "start": estimate(self.start, counts.start, start_prior),
            "emissions": estimated_emissions(self.emissions, counts.emissions, emissions_prior, self.tied),
        }

    def _log_prior(self, prior: Prior) -> float:
        """The log density of the Dirichlet prior that these pseudocounts stand for, up to a constant."""
        distinct = self.emissions.copy()
        distinct[[state for group in self.tied for state in group[1:]]] = 0
        return sum(map(weighted_logs, (self.start, self._moves, distinct), _pseudocounts(prior)))

    def _random_values(self, rng: np.random.Generator) -> dict[str, Any]:
        """Arguments of the constructor for a random start with the same topology."""
        emissions = random_rows(self.emissions, rng)[first_tied(self.tied, len(self.states))]
        # Each state mostly follows itself. With even transitions, Baum-Welch would start on a plateau.
        weights = rng.standard_exponential(self._moves.shape) * (self._moves > 0)
        np.fill_diagonal(weights, weights.sum(axis=1) * rng.uniform(1, 20, len(weights)))
        moves = self._split_moves(estimate(self._moves, weights))
        return moves | {"start": random_rows(self.start, rng), "emissions": emissions}

    def _split_moves(self, moves: np.ndarray) -> dict[str, Any]:
        return {"transitions": moves} if self.end is None else {"transitions": moves[:, :-1], "end": moves[:, -1]}


def _pseudocounts(prior: Prior) -> tuple[Any, ...]:
    """Those of the start, the moves and the emissions."""
    return (prior.start, prior._moves, prior.emissions) if isinstance(prior, Parameters) else (prior,) * 3
