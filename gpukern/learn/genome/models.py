"""What scans and variants need of a trained model."""

from typing import Protocol

import numpy as np

from gpukern.checks import whole_number
from gpukern.devices import Array, Device, DeviceLike
from gpukern.learn.lmers import LmerWeights
from gpukern.sequences import DNA, Alphabet, Sequences
from gpukern.strings import Kernel, Problem

LONGEST_WINDOW = 1 << 24
_SMALL_TABLE, _LARGEST_TABLE = 1 << 22, 1 << 26  # Entries.


class Model(Protocol):
    """A `StringModel`, whose file imports this package."""

    @property
    def kernel(self) -> Kernel: ...
    @property
    def alphabet(self) -> Alphabet: ...
    @property
    def normalize(self) -> bool: ...
    @property
    def gamma(self) -> float | None: ...
    @property
    def intercepts(self) -> np.ndarray: ...
    def scores(self, sequences: Sequences, *, device: DeviceLike) -> np.ndarray: ...
    def lmer_weights(self, *, device: DeviceLike) -> LmerWeights: ...
    def lmer_scores(self, *, device: DeviceLike) -> LmerWeights: ...


def checked_window(model: Model, window: int) -> int:
    return whole_number("the window", window, model.kernel.window, LONGEST_WINDOW)


def is_plain_sum(model: Model) -> bool:
    """Whether an l-mer adds the same wherever it is. With centre weights or an RBF it does not."""
    return model.gamma is None and model.kernel.center_weights is None


def table_pays(model: Model, n_lmers: float) -> bool:
    """Whether a table of all l-mers of DNA fits, and is quicker than scoring so many of them."""
    entries = 4**model.kernel.window
    is_cheap = entries <= _SMALL_TABLE and model.gamma is None  # Scoring anything makes such a table.
    fits = model.alphabet == DNA and entries * len(model.intercepts) <= _LARGEST_TABLE
    return fits and (is_cheap or n_lmers > entries)


def uploaded(table: LmerWeights, device: Device) -> list[Array]:
    """For each output, the l-mers' weights, and then a 0 for l-mers with an unknown letter."""
    with device.active():
        return [device.upload(np.append(column, 0)) for column in table.weights.reshape(len(table.weights), -1).T]


def row_scores(model: Model, rows: np.ndarray, device: Device) -> np.ndarray:
    """Rows × outputs, for codes of rows × letters. A row without a known l-mer has NaN."""

    def as_batch(codes: np.ndarray) -> Sequences:
        return Sequences(codes.ravel(), np.arange(len(codes) + 1) * codes.shape[1], model.alphabet)

    scores = np.full((len(rows), len(model.intercepts)), np.nan)
    known: slice | np.ndarray = slice(None)
    if rows.max(initial=0) == model.alphabet.size:
        known = np.flatnonzero(Problem.of(model.kernel, as_batch(rows), None, device.host).x.totals)
    if len(batch := as_batch(rows[known])):
        scores[known] = model.scores(batch, device=device).reshape(len(batch), -1)
    return scores
