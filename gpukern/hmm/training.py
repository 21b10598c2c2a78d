"""Fitting any kind of model: by counting along known paths, by Baum-Welch, or by Viterbi training."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from gpukern.checks import listed, real_number, whole_number
from gpukern.devices import DeviceLike
from gpukern.errors import InputError, warn
from gpukern.hmm.data import Data, impossible_records
from gpukern.hmm.emissions import Numeric
from gpukern.hmm.engine import Engine
from gpukern.hmm.gaps import without_last_gaps
from gpukern.hmm.labels import Labels, along_copies, as_labels
from gpukern.hmm.parameters import Prior
from gpukern.hmm.results import Counts
from gpukern.report import counted, logger, progress
from gpukern.sequences import Batch, Ragged, Tracks, on_host

AnyModel = TypeVar("AnyModel", bound=Engine)

_METHODS = ("baum-welch", "viterbi")
# To choose a device: an iteration costs about so many forward passes, and a run is taken to need so many iterations.
_PASSES, _ITERATIONS = 4, 20


@dataclass(frozen=True)
class Options:
    method: str
    max_iter: int
    tol: float
    restarts: int
    seed: int

    def __post_init__(self) -> None:
        if self.method not in _METHODS:
            raise InputError(f"the method must be {' or '.join(_METHODS)}, not {self.method!r}")
        for name, least in ("max_iter", 1), ("restarts", 0), ("seed", 0):
            whole_number(name, getattr(self, name), least)
        if self.tol != -np.inf:
            real_number("tol", self.tol)


def checked_prior(model: Engine, pseudocount: Any, frozen: Any) -> Prior:
    names = tuple(frozen) if isinstance(frozen, Iterable) and not isinstance(frozen, str) else (frozen,)
    for name in names:
        if name not in model._freezable():
            raise InputError(f"frozen: this model has no {name!r}; it has {listed(model._freezable())}")
    return Prior(model, None if pseudocount is None else real_number("the pseudocount", pseudocount), names)


def fit(prior: Prior, batch: Batch, labels: Any, options: Options, device: DeviceLike, threads: int | None) -> Any:
    """The prior's model, fitted."""
    model = prior.model
    if isinstance(model.family, Numeric) and isinstance(batch, Tracks) and batch.titles:
        model = model.replace(emissions=model.family.titled_as(batch))
    if labels is not None:
        labels = as_labels(labels, batch, model.states, model.silent)
    elif model.end is None:  # A gap at a record's end then says nothing, and only slows convergence.
        batch = without_last_gaps(batch)
    counting = isinstance(labels, Ragged)
    passes = 0 if counting else _PASSES * min(options.max_iter, _ITERATIONS) * (1 + options.restarts)
    with model._data(batch, device, threads, passes) as data:
        if not data.positions_outside_gaps:
            raise InputError("there are no symbols to train on")
        if isinstance(labels, Labels):
            data = replace(data, weights=labels.weights(data.gaps, model._originals))
        fitted = from_labels(model, data, labels, prior) if counting else _best_run(model, data, options, prior)
    fitted.device = repr(data.device)
    return fitted


def from_labels(model: AnyModel, data: Data, paths: Ragged, prior: Prior) -> AnyModel:
    followed = along_copies(data.gaps.blanked(paths), model._originals, model.transitions)
    counts = model._path_counts(data, followed, labelled=True)
    for forbidden in _forbidden_steps(model, counts):  # Training would keep its probability at zero.
        raise InputError(f"the labels {forbidden}, which the model forbids")
    fitted = model.replace(**model._estimates(counts, prior))
    fitted.history, fitted.converged, fitted.stop_reason = [], True, "counted from labels"
    return fitted


def _forbidden_steps(model: Engine, counts: Counts) -> Iterable[str]:
    """What was counted although its probability is zero."""
    names = model.states
    for state in np.flatnonzero((counts.start > 0) & (model.start == 0)):
        yield f"start in state {names[state]!r}"
    for source, target in np.argwhere((counts.transitions > 0) & (model.transitions == 0)):
        yield f"go from {names[source]!r} to {names[target]!r}"
    for state in np.flatnonzero((counts.end > 0) & (model.end == 0)):
        yield f"end in state {names[state]!r}"
    for emitter, value in model.family.forbidden(counts.emissions):
        yield f"have state {names[emitter]!r} emit {value}"


def _best_run(model: AnyModel, data: Data, options: Options, prior: Prior) -> AnyModel:
    """The best of the run from `model` and the runs from random starts."""
    rng = np.random.default_rng(options.seed)
    best = _run(model, data, options, prior, options.method)
    for restart in range(1, options.restarts + 1):
        start = model.replace(**model._random_values(rng, data.batch, prior))
        fitted = _run(start, data, options, prior, f"restart {restart} of {options.restarts}")
        best = max(best, fitted, key=lambda run: run.history[-1])
    if not best.converged and options.tol > -np.inf:
        warn(f"training has {best.stop_reason}. Raise max_iter (--max-iter), or fit the result again")
    return best


def _run(model: AnyModel, data: Data, options: Options, prior: Prior, title: str) -> AnyModel:
    """Expectation-maximisation, until the objective gains too little or the iterations run out."""
    history: list[float] = []
    gain = np.inf
    with progress(options.max_iter, title, "iteration") as bar:
        while len(history) < options.max_iter and gain >= options.tol:
            counts, log_probability = _expectation(model, data, options.method)
            history.append(log_probability + (model._log_prior(prior) if prior.pseudocount != 0 else 0.0))
            model = model.replace(**model._estimates(counts, prior))
            if len(history) > 1:
                gain = (history[-1] - history[-2]) / data.positions_outside_gaps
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
    """The E step: the counts over all paths or along the best ones, and the log probability of those paths."""
    found: Counts | np.ndarray
    if method == "viterbi":
        found, log_probs = model._viterbi(data, fills_gaps=False)
    else:
        found, log_probs = model._counts(data, per_record=False)
    if named := impossible_records(data.batch, log_probs):
        raise InputError(f"cannot train: the model cannot emit {named}{' with its labels' * bool(data.weights)}")
    if not isinstance(found, Counts):
        paths = data.gaps.blanked(Ragged(on_host(found), data.batch.offsets))
        found = model._path_counts(data, paths.values, labelled=False)
    return found, float(log_probs.sum())
