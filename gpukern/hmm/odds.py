"""The null model's side of a log-odds score.

A model with an end gives P(length) × P(letters | length), and one without gives only the second factor. Set against
each other as they are, the first would lose for the length alone: 100 nats for a profile in 40,000 letters.
"""

from typing import TYPE_CHECKING

import numpy as np

from gpukern.devices import DeviceLike
from gpukern.errors import InputError
from gpukern.sequences import Sequences, offsets_of

if TYPE_CHECKING:
    from gpukern.hmm.base import Model


def compared(
    model: "Model", null: "Model", batch: Sequences, device: DeviceLike = "auto", threads: int | None = None
) -> dict[str, np.ndarray]:
    """Each record's `log_likelihood` under the model, that under the null (`against`), and their `log_odds`.

    If only one of the two has an end, the null pays for a record's length just what the model does.
    """
    if null.alphabet != model.alphabet:
        raise InputError(f"the two models have different alphabets, {model.alphabet} and {null.alphabet}")
    scores, against = (each.log_likelihood(batch, device=device, threads=threads) for each in (model, null))
    if (model.end is None) != (null.end is None):
        ending, sign = (model, 1) if null.end is None else (null, -1)
        possible = np.isfinite(scores) & np.isfinite(against)
        against[possible] += sign * _log_length_probabilities(ending, batch.lengths[possible], device, threads)
    with np.errstate(invalid="ignore"):  # The odds of a record that neither model can emit are NaN.
        return {"log_likelihood": scores, "against": against, "log_odds": scores - against}


def _log_length_probabilities(
    model: "Model", lengths: np.ndarray, device: DeviceLike, threads: int | None
) -> np.ndarray:
    """The probability of a length is that of a record of so many unknown letters."""
    distinct, places = np.unique(lengths, return_inverse=True)
    unknown = Sequences(np.full(distinct.sum(), model.alphabet.size, np.uint8), offsets_of(distinct), model.alphabet)
    return model.log_likelihood(unknown, device=device, threads=threads)[places]
