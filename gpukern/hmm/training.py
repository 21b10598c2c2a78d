"""Fitting any kind of model: from labels, by Baum-Welch or by Viterbi training."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpukern.checks import whole_number
from gpukern.errors import InputError, warn
from gpukern.hmm.data import Data, impossible_records
from gpukern.hmm.engine import Engine
from gpukern.hmm.parameters import Prior
from gpukern.hmm.paths import along_copies, as_paths
from gpukern.hmm.probabilities import non_negative
from gpukern.hmm.results import Counts
from gpukern.report import counted, logger, progress
from gpukern.sequences import Ragged

AnyModel = TypeVar("AnyModel", bound=Engine)

METHODS = ("baum-welch", "viterbi")


class Options(NamedTuple):
    method: str
    prior: Prior
    max_iter: int
    tol: float
    restarts: int
    seed: int

    @classmethod
    def checked(
        cls, model: Engine, method: Any, pseudocount: Any, max_iter: Any, tol: Any, restarts: Any, seed: Any
    ) -> "Options":
        if method not in METHODS:
            raise InputError(f"the method must be {' or '.join(METHODS)}, not {method!r}")
        return cls(
            method,
            model if pseudocount is None else non_negative("the pseudocount", pseudocount),
            whole_number("max_iter", max_iter, 1),
            tol if tol == -np.inf else non_negative("tol", tol),
            whole_number("restarts", restarts),
            whole_number("seed", seed),
        )


def symbols_outside_gaps(data: Data) -> int:
    return len(data.batch.codes) - int(data.gaps.lengths.sum())


def from_labels(model: AnyModel, data: Data, labels: Iterable[Any], prior: Prior) -> AnyModel:
    given = Ragged(as_paths(labels, data.batch, model.states, model.silent), data.batch.offsets)
    paths = along_copies(data.gaps.blanked(given), model._originals, model.transitions)
    counts = model._path_counts(data, paths, labelled=True)
    _check_allowed(model, counts)
    fitted = model.replace(**model._estimates(counts, prior))
    fitted.history, fitted.converged, fitted.stop_reason = [], True, "counted from labels"
    return fitted


def _check_allowed(model: Engine, counts: Counts) -> None:
    """Refuse labels that use a probability of zero, which training would keep at zero."""
    names = model.states
    for state in np.flatnonzero((counts.start > 0) & (model.start == 0)):
        raise InputError(f"the labels start in state {names[state]!r}, which the model forbids")
    for source, target in np.argwhere((counts.transitions > 0) & (model.transitions == 0)):
        raise InputError(f"the labels go from {names[source]!r} to {names[target]!r}, which the model forbids")
    for state in np.flatnonzero((counts.end > 0) & (model.end == 0)):
        raise InputError(f"the labels end in state {names[state]!r}, which the model forbids")
    for index in np.argwhere((counts.emissions > 0) & (model.emissions == 0)):
        symbol = model.alphabet.decode(index[-1:])
        raise InputError(f"the labels have state {names[index[0]]!r} emit {symbol}, which the model forbids")


def iterate(model: AnyModel, data: Data, options: Options) -> AnyModel:
    """The best of the run from `model` and the runs from random starts."""
    rng = np.random.default_rng(options.seed)
    best = _climb(model, data, options, options.method)
    for restart in range(1, options.restarts + 1):
        start = model.replace(**model._random_values(rng))
        fitted = _climb(start, data, options, f"restart {restart} of {options.restarts}")
        best = max(best, fitted, key=lambda run: run.history[-1])
    if not best.converged and options.tol > -np.inf:
        warn(f"training has {best.stop_reason}. Raise max_iter (--max-iter), or fit the result again")
    return best


def _climb(model: AnyModel, data: Data, options: Options, title: str) -> AnyModel:
    history: list[float] = []
    gain, symbols = np.inf, symbols_outside_gaps(data)
    with progress(options.max_iter, title, "iteration") as bar:
        while len(history) < options.max_iter and gain >= options.tol:
            counts, log_probability = _expectation(model, data, options.method)
            history.append(log_probability + (model._log_prior(options.prior) if options.prior else 0.0))
            model = model.replace(**model._estimates(counts, options.prior))
            if len(history) > 1:
                gain = (history[-1] - history[-2]) / symbols
                bar.set_postfix_str(f"gain {gain:.2g} a symbol", refresh=False)
            logger.debug("%s: iteration %d, objective %.6f", title, len(history), history[-1])
            bar.update()
    model.history, model.converged = history, bool(gain < options.tol)
    iterations = counted(len(history), "iteration")
    if model.converged:
        model.stop_reason = f"converged after {iterations}"
    else:
        still = f", still gaining {gain:.2g} a symbol" if len(history) > 1 else ""
        model.stop_reason = f"not converged: stopped at the limit of {iterations}{still}"
    logger.debug("%s: %s", title, model.stop_reason)
    return model


def _expectation(model: Engine, data: Data, method: str) -> tuple[Counts, float]:
    found, log_probs = model._viterbi(data) if method == "viterbi" else model._expected_counts(data)
    if named := impossible_records(data.batch, log_probs):
        raise InputError(f"cannot train: the model cannot emit {named}")
    if not isinstance(found, Counts):
        found = model._path_counts(data, data.gaps.blanked(Ragged(found, data.batch.offsets)).values, labelled=False)
    return found, float(log_probs.sum())
