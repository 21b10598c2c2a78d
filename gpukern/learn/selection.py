"""Cross-validating values of C, and all that `gpukern train` does: that, and saving the best one's model."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from gpukern.checks import real_number
from gpukern.errors import InputError
from gpukern.formats import TABLES, FilePath, output_format, separator_of, writing
from gpukern.learn.examples import Examples
from gpukern.learn.lsgkm import lsgkm_header
from gpukern.learn.model import MODEL_FILES
from gpukern.learn.storage import StoredModel
from gpukern.learn.training import Trainer
from gpukern.learn.validation import HeldOut
from gpukern.report import logger
from gpukern.strings import Kernel, as_kernel


def _checked_costs(costs: Any) -> np.ndarray:
    listed = list(costs) if np.iterable(costs) and not isinstance(costs, str) else [np.asarray(costs).item()]
    if not listed:
        raise InputError("give at least one value of C")
    return np.unique([real_number("C", cost, above=True) for cost in listed])


def cross_validate(trainer: Trainer, folds: Any, costs: float | Sequence[float] = 1.0) -> HeldOut:
    """`folds` has a number or a name for each record, and `costs` are values of C: factors on the examples' own."""
    examples, values = trainer.examples, _checked_costs(costs)
    folds = examples.checked_folds(folds)
    scores = trainer.held_out(np.unique(folds, return_inverse=True)[1], values.tolist())
    if (classes := examples.classes) is None:
        return HeldOut(examples.batch.names, examples.values, folds, values, None, scores)
    return HeldOut(
        examples.batch.names, classes[examples.values], folds, values, classes[examples.scored_classes], scores
    )


def train_model(
    examples: Examples, kernel: Kernel, out: FilePath | None, *, costs: float | Sequence[float] = 1.0,
    folds: Any = None, held_out: FilePath | None = None, **options: Any,
) -> HeldOut | None:  # fmt: skip
    """Cross-validate if there are `folds`, and save the model of all the examples, for the best C, to `out`.

    `held_out` is a file for the held-out scores. `options` are a Trainer's. Mistakes show before the work starts.
    """
    values, suffix, found = _checked_costs(costs), output_format(out, *MODEL_FILES), None
    if folds is None and (len(values) > 1 or held_out is not None):
        raise InputError("held-out scores, and a choice among values of C, need folds (--folds)")
    if folds is None and out is None:
        raise InputError("there is nothing to do: give a file for the model, or folds")
    if suffix == ".txt":
        gamma, unfitted = options.get("gamma"), np.zeros(len(examples.scored_classes))
        normalize = options.get("normalize", True) or gamma is not None
        lsgkm_header(StoredModel(as_kernel(kernel), normalize, examples.batch, unfitted, unfitted, None, gamma))
    fits = (out is not None) + (0 if folds is None else len(np.unique(examples.checked_folds(folds))) * len(values))
    with nullcontext() if held_out is None else writing(held_out, *TABLES) as scores_file:
        with nullcontext() if out is None else writing(out, *MODEL_FILES) as model_file:
            trainer = Trainer(examples, kernel, fits=fits, **options)
            found = cross_validate(trainer, folds, values.tolist()) if len(values) > 1 else None
            cost = found.best_cost if found else values[0]
            if model_file is not None:
                trainer.fit(cost).write(model_file, suffix, threads=options.get("threads"))
        if folds is not None:  # With one C, the model is safe on the disk by now.
            found = found or cross_validate(trainer, folds, cost)
        if found and scores_file is not None:
            found.write(scores_file, separator_of(held_out))
    done = f"{examples.batch.summary()}, on {trainer.device!r}, in {trainer.iterations} iterations"
    logger.info("trained on %s%s: %s", done, f"; the best C is {cost:g}" * (len(values) > 1), examples)
    return found
