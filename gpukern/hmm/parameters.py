"""A model's numbers: checking them, and estimating new ones from counts."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gpukern.cached import cached_property
from gpukern.checks import listed
from gpukern.errors import InputError
from gpukern.hmm.emissions import Categorical, Family, Update
from gpukern.hmm.probabilities import distributions, estimate, free_in_rows, numbers_array, random_rows, weighted_logs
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
from gpukern.sequences import AlphabetLike, Batch, as_alphabet


class Prior(NamedTuple):
    """What training keeps of the model that it starts from."""

    model: Any
    pseudocount: float | None = None  # None is one count for each row, shared out as in the model.
    frozen: Collection[str] = ()  # The names of the parameters that stay as they are.

    def pseudocounts(self, name: str) -> Any:
        """Those of one of the model's attributes."""
        return getattr(self.model, name) if self.pseudocount is None else self.pseudocount

    @property
    def update(self) -> Update:
        return Update(self.model.family, self.pseudocount, self.model.tied, self.frozen)


class Parameters:
    """States that start, follow one another and emit. A kind with more numbers extends the `_` methods."""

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
        self.silent = state_indices("silent", silent, names)
        self.tied = tied_groups(tied, names)
        self.start = distributions(start, lambda: "the start probabilities")
        moves = numbers_array("transitions", transitions, (count, count), "states × states")
        if end is not None:
            moves = np.column_stack([moves, numbers_array("end", end, (count,), "states")])
        what = "the transitions" if end is None else "the transitions and end"
        # A state's moves are one distribution: its transitions, and then its end if the model has one.
        self._moves = distributions(moves, lambda state: f"{what} of state {names[state]!r}")
        family = _as_family(emissions, alphabet, order).checked(names, self.silent)
        self.family = family.tied_as(names, self.silent, self.tied)
        self.alphabet: Any = family.alphabet  # None if the model emits numbers.
        self.order = family.order
        self._silent_order = silent_order(self.transitions, self.silent, names)
        self.__setstate__({})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Make the arrays read-only, which unpickled ones are not."""
        vars(self).update(state)
        for array in self.start, self._moves:
            array.flags.writeable = False

    def __setattr__(self, name: str, value: Any) -> None:
        # The engine's cached form would go stale.
        if name == "emissions" or (name in vars(self) and name in {"family", *self._arguments()}):
            raise AttributeError(f"a model never changes; use model.replace({name}=...)")
        super().__setattr__(name, value)

    @property
    def emissions(self) -> Any:
        """The probabilities of symbols, as an array; or the family of any other emissions."""
        return self.family.probabilities if isinstance(self.family, Categorical) else self.family

    @property
    def transitions(self) -> np.ndarray:
        return self._moves[:, : len(self.states)]

    @property
    def end(self) -> np.ndarray | None:
        return self._moves[:, -1] if self._moves.shape[1] > len(self.states) else None

    @property
    def n_parameters(self) -> int:
        """How many numbers training may choose freely. Zeros stay zero, each row sums to 1, and tied states share."""
        return free_in_rows(self.start) + free_in_rows(self._moves) + self.family.n_parameters(self._own_emitters)

    def __repr__(self) -> str:
        parts = [
            f"{counted(len(self.states), 'state')} ({listed(self.states)})",
            f"{len(self.silent)} silent" if self.silent else "",
            self.family.summary() if self.alphabet else f"{self.family.name}, {self.family.summary()}",
            f"order {self.order}" if self.order else "",
            self.stop_reason,
        ]
        return f"<{type(self).__name__}: {', '.join(filter(None, parts))}>"

    def replace(self, **changes: Any) -> Self:
        """A model like this one, with some arguments of the constructor changed."""
        arguments = self._arguments()
        if isinstance(changes.get("emissions"), Family):  # It brings its own alphabet and order.
            arguments |= {"alphabet": None, "order": 0}
        return type(self)(**(arguments | changes))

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

    @cached_property
    def _emitters(self) -> np.ndarray:
        """The states that are not silent."""
        return np.delete(np.arange(len(self.states)), self.silent)

    @cached_property
    def _own_emitters(self) -> np.ndarray:
        """The same, with only the first of each tied group."""
        return self._emitters[first_tied(self.tied, len(self.states))[self._emitters] == self._emitters]

    def _freezable(self) -> tuple[str, ...]:
        """The names that `fit` takes as `frozen`."""
        return "start", "transitions", *["end"] * (self.end is not None), "emissions", *self.family.parameter_names

    def _segment_lengths(self) -> list[tuple[np.ndarray, float]]:
        """For sampling: each state's probabilities of lasting 1, 2, ... n or more, and of one more symbol past n."""
        return [(np.ones(1), 0.0)] * len(self.states)

    def _estimates(self, counts: Counts, prior: Prior) -> dict[str, Any]:
        """The M step: the arguments of the constructor that the counts change."""
        moves = counts.transitions if self.end is None else np.column_stack([counts.transitions, counts.end])
        start = estimate(self.start, counts.start, prior.pseudocounts("start"))
        emissions = self.family.fitted(counts.emissions, prior.update)
        return self._unless_frozen(prior, start, moves + prior.pseudocounts("_moves"), emissions)

    def _log_prior(self, prior: Prior) -> float:
        """The log density of the prior that the pseudocounts stand for, up to a constant."""
        rows = sum(weighted_logs(getattr(self, name), prior.pseudocounts(name)) for name in ("start", "_moves"))
        return rows + self.family.log_prior(prior.update, self._own_emitters)

    def _random_values(self, rng: np.random.Generator, batch: Batch | None, prior: Prior) -> dict[str, Any]:
        """Arguments of the constructor for a random start with the same topology."""
        emissions = self.family.randomised(rng, batch)[first_tied(self.tied, len(self.states))]
        # Each state mostly follows itself. With even transitions, Baum-Welch would start on a plateau.
        weights = rng.standard_exponential(self._moves.shape) * (self._moves > 0)
        np.fill_diagonal(weights, weights.sum(axis=1) * rng.uniform(1, 20, len(weights)))
        return self._unless_frozen(prior, random_rows(self.start, rng), weights, emissions)

    def _unless_frozen(self, prior: Prior, start: np.ndarray, moves: np.ndarray, emissions: Family) -> dict[str, Any]:
        """These as arguments of the constructor, with the moves in proportion to the weights `moves`."""
        frozen = prior.frozen
        if kept := {name: values for name, values in self.family.parameters.items() if name in frozen}:
            emissions = emissions.replace(**kept)
        found = {"start": start, "emissions": emissions}
        if "transitions" not in frozen:  # A state's end is what its transitions leave, so it stays with them.
            if self.end is None:
                found["transitions"] = estimate(self._moves, moves)
            elif "end" in frozen:
                shares = estimate(estimate(self.transitions, self.transitions), moves[:, :-1])
                found["transitions"] = shares * (1 - self.end)[:, None]
            else:
                moves = estimate(self._moves, moves)
                found |= {"transitions": moves[:, :-1], "end": moves[:, -1]}
        return {name: values for name, values in found.items() if name not in frozen}


def _as_family(emissions: Any, alphabet: AlphabetLike | None, order: int) -> Family:
    """An array stands for categorical emissions."""
    if isinstance(emissions, type) and issubclass(emissions, Family):
        raise InputError(f"give the emissions their parameters, as {emissions.__name__}(...), or use from_data")
    if not isinstance(emissions, Family):
        return Categorical(emissions, alphabet, order)
    if (alphabet is not None and as_alphabet(alphabet) != emissions.alphabet) or order not in (0, emissions.order):
        raise InputError(f"these {emissions.name} emissions do not have that alphabet or order; leave both out")
    return emissions
