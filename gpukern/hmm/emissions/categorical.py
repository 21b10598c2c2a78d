"""Categorical emissions: a state emits a symbol, perhaps given the symbols before.

`observations.py` numbers each symbol with its context, so the engines know nothing of alphabets or orders.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from gpukern.cached import cached_property
from gpukern.checks import whole_number
from gpukern.errors import LimitError
from gpukern.hmm.data import Data
from gpukern.hmm.emissions.emitted import Table
from gpukern.hmm.emissions.family import Family, Update
from gpukern.hmm.probabilities import distributions, estimate, free_in_rows, numbers_array, random_rows, weighted_logs
from gpukern.sequences import Alphabet, AlphabetLike, Batch, Ragged, Sequences, as_alphabet, as_sequences

MAX_EMISSIONS = 1 << 27  # states × contexts × symbols


class Categorical(Family):
    """Symbols. `probabilities` is states × symbols or, with an order r, states × symbols^r × symbols."""

    name = "categorical"
    parameter_names = ("probabilities",)
    alphabet: Alphabet

    def __init__(self, probabilities: Any, alphabet: AlphabetLike | None = None, order: int = 0) -> None:
        self.probabilities, self.order = numbers_array("emissions", probabilities), whole_number("order", order)
        if alphabet is None:
            symbols = np.atleast_1d(self.probabilities).shape[-1]
            alphabet = "dna" if symbols == 4 else "protein" if symbols == 20 else symbols
        self.alphabet = as_alphabet(alphabet)
        self.__setstate__({})

    @staticmethod
    def shape(states: int, alphabet: Alphabet, order: int) -> tuple[int, ...]:
        if order > 32 or states * alphabet.size ** (order + 1) > MAX_EMISSIONS:
            raise LimitError(
                f"{states} states of order {order} over {alphabet.size} symbols pass the limit of "
                f"{MAX_EMISSIONS:,} emission probabilities"
            )
        return (states, alphabet.size**order, alphabet.size) if order else (states, alphabet.size)

    @staticmethod
    def keys(alphabet: Alphabet, order: int) -> list[dict[str, int]]:
        """A model file's names for the entries along each axis of a state's emissions: any contexts, then symbols."""
        return [{word: i for i, word in enumerate(_words(alphabet, n))} for n in ([order, 1] if order else [1])]

    def replace(self, **changes: Any) -> Self:
        return type(self)(**({"alphabet": self.alphabet, "order": self.order} | self.parameters | changes))  # type: ignore[arg-type]

    def checked(self, names: Sequence[str], silent: Sequence[int]) -> Self:
        axes = "states × contexts × symbols" if self.order else "states × symbols"
        rows = numbers_array("emissions", self.probabilities, self.shape(len(names), self.alphabet, self.order), axes)

        def describe(state: int, context: int = 0) -> str:
            after = f" after {_words(self.alphabet, self.order)[context]}" if self.order else ""
            return f"the emissions of state {names[state]!r}{after}"

        rows[list(silent)] = 1 / self.alphabet.size  # Whatever was given for them passes the check.
        distributions(rows, describe)
        rows[list(silent)] = 0
        return self.replace(probabilities=rows)

    def summary(self) -> str:
        return f"alphabet {self.alphabet}"

    def batch_of(self, records: Any) -> Sequences:
        return as_sequences(records, self.alphabet)

    @cached_property
    def table(self) -> np.ndarray:
        """The probability of each observation in each state, as observations × states."""
        rows = self.probabilities
        without_context = [rows.mean(axis=1)] if self.order else []
        return np.column_stack([rows.reshape(len(rows), -1), *without_context, np.ones(len(rows))]).T.copy()

    def emitted(self, data: Data, states: np.ndarray) -> Table:
        return Table(data, states, self.table.take(states, axis=1), are_logs=False)

    def counts(self, data: Data, sums: np.ndarray, labelled: bool = False) -> np.ndarray:
        """In the shape of the probabilities, after any leading axes.

        The mean row is a mixture of all contexts' rows. Each takes its expected part of the counts that had no
        context, so that EM never lowers the likelihood. Counts along labels leave those out.
        """
        rows, by_state = self.probabilities, np.swapaxes(sums, -1, -2)
        known = by_state[..., : rows[0].size].reshape(*sums.shape[:-2], *rows.shape)
        if not self.order or labelled:
            return known
        totals = rows.sum(axis=1, keepdims=True)
        return known + by_state[..., None, rows[0].size : -1] * (rows / np.where(totals > 0, totals, 1))

    def forbidden(self, counts: np.ndarray) -> Iterable[tuple[int, str]]:
        for index in np.argwhere((counts > 0) & (self.probabilities == 0)):
            yield index[0], self.alphabet.decode(index[-1:])

    def fitted(self, counts: np.ndarray, update: Update) -> Self:
        pooled = counts.astype(np.float64)
        for group in map(list, update.tied):
            pooled[group] = pooled[group].sum(axis=0)
        return self.replace(probabilities=estimate(self.probabilities, pooled, _pseudocounts(update)))

    def log_prior(self, update: Update, states: np.ndarray) -> float:
        pseudocounts = np.broadcast_to(_pseudocounts(update), self.probabilities.shape)
        return weighted_logs(self.probabilities[states], pseudocounts[states])

    def n_parameters(self, states: np.ndarray) -> int:
        return free_in_rows(self.probabilities[states])

    def randomised(self, rng: np.random.Generator, batch: Batch | None) -> Self:
        return self.replace(probabilities=random_rows(self.probabilities, rng))

    def cumulative_rows(self) -> np.ndarray:
        """For sampling: states × (the contexts, then the mean row) × symbols."""
        rows = self.probabilities.reshape(len(self.probabilities), -1, self.alphabet.size)
        return np.concatenate([rows, rows.mean(axis=1, keepdims=True)], axis=1).cumsum(axis=2)

    def drawn(self, rng: np.random.Generator, paths: Ragged, codes: np.ndarray) -> Sequences:
        return Sequences(codes, paths.offsets, self.alphabet)


def _pseudocounts(update: Update) -> Any:
    return update.prior.probabilities if update.pseudocount is None else update.pseudocount


def _words(alphabet: Alphabet, length: int) -> list[str]:
    """The letters of each context of this length, or of each symbol."""
    symbols, between = (alphabet.letters, "") if alphabet.letters else (map(str, range(alphabet.size)), " ")
    return list(map(between.join, itertools.product(symbols, repeat=length)))
