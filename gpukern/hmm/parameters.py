"""A model's probabilities."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from gpukern.cached import cached_property
from gpukern.checks import whole_number
from gpukern.errors import InputError
from gpukern.hmm.emissions import checked_emissions
from gpukern.hmm.probabilities import distributions, estimate, numbers_array, random_rows, weighted_logs
from gpukern.hmm.results import Counts
from gpukern.hmm.states import StateLike, listed, originals_of, state_indices, state_names, tied_groups
from gpukern.hmm.topology import silent_order
from gpukern.report import counted
from gpukern.sequences import AlphabetLike, as_alphabet

# A pseudocount for every probability, or a model whose rows are the pseudocounts: one count in all for each row.
Prior: TypeAlias = "float | Parameters"


class Parameters:
    """States that start, follow one another and emit symbols."""

    kind: ClassVar[str]  # As the model file names it.
    state_fields: ClassVar[dict[str, str]] = {}  # Further fields of a state in the file, and their arguments.

    history: Sequence[float] = ()  # After `fit`: the objective at the start of each iteration.
    converged: bool | None = None
    stop_reason: str | None = None
    device: str | None = None  # Where it was fitted.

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
        self.alphabet = as_alphabet(_implied_alphabet(emissions) if alphabet is None else alphabet)
        self.start = distributions(start, lambda: "the start probabilities")
        moves = numbers_array("transitions", transitions, (count, count), "states × states")
        if end is not None:
            moves = np.column_stack([moves, numbers_array("end", end, (count,), "states")])
        what = "the transitions" if end is None else "the transitions and end"
        self._moves = distributions(moves, lambda state: f"{what} of state {names[state]!r}")
        self.emissions = checked_emissions(emissions, names, self.alphabet, self.order, self.silent, self.tied)
        self._silent_order = silent_order(self.transitions, self.silent, names)
        self._freeze()

    def _freeze(self) -> None:
        for array in self.start, self._moves, self.emissions:
            array.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._freeze()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) and name in self._arguments():  # What was derived from it would not follow.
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

    @cached_property
    def _originals(self) -> np.ndarray:
        return originals_of(self.states, self.tied)

    def _segment_lengths(self) -> list[tuple[np.ndarray, float]]:
        """For each state, the probabilities of the lengths 1, 2, ..., and that of the last one growing by 1."""
        return [(np.ones(1), 0.0)] * len(self.states)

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

    def _estimates(self, counts: Counts, prior: Prior) -> dict[str, Any]:
        """The arguments of the constructor that the counts change."""
        emitted = counts.emissions.astype(np.float64)
        for group in map(list, self.tied):
            emitted[group] = emitted[group].sum(axis=0)
        moved = counts.transitions if self.end is None else np.column_stack([counts.transitions, counts.end])
        to_start, to_moves, to_emissions = _pseudocounts(prior)
        return self._split_moves(estimate(self._moves, moved, to_moves)) | {
            "start": estimate(self.start, counts.start, to_start),
            "emissions": estimate(self.emissions, emitted, to_emissions),
        }

    def _random_values(self, rng: np.random.Generator) -> dict[str, Any]:
        """Arguments of the constructor for a random start with the same topology."""
        emissions = random_rows(self.emissions, rng)
        for first, *others in self.tied:
            emissions[others] = emissions[first]
        # States that persist can tell stretches apart at once. With even transitions, EM starts on a plateau.
        weights = rng.standard_exponential(self._moves.shape) * (self._moves > 0)
        np.fill_diagonal(weights, weights.sum(axis=1) * rng.uniform(1, 20, len(weights)))
        moves = self._split_moves(estimate(self._moves, weights, 0.0))
        return moves | {"start": random_rows(self.start, rng), "emissions": emissions}

    def _split_moves(self, moves: np.ndarray) -> dict[str, Any]:
        return {"transitions": moves} if self.end is None else {"transitions": moves[:, :-1], "end": moves[:, -1]}

    def _log_prior(self, prior: Prior) -> float:
        """The log of the prior that these pseudocounts stand for, up to a constant."""
        distinct = self.emissions.copy()
        distinct[[state for group in self.tied for state in group[1:]]] = 0
        return sum(map(weighted_logs, (self.start, self._moves, distinct), _pseudocounts(prior)))

    def _saved_fields(self, state: int) -> dict[str, Any]:
        """The values of `state_fields` for one state, as JSON holds them."""
        return {}


def _pseudocounts(prior: Prior) -> tuple[Any, ...]:
    """Those of the start, the moves and the emissions."""
    return (prior.start, prior._moves, prior.emissions) if isinstance(prior, Parameters) else (prior,) * 3


def _implied_alphabet(emissions: Any) -> str | int:
    symbols = np.atleast_1d(numbers_array("emissions", emissions)).shape[-1]
    return "dna" if symbols == 4 else "protein" if symbols == 20 else symbols
