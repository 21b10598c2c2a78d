"""Semi-Markov models straight from their definition, for the fast code to be checked against."""

import itertools

import numpy as np
from scipy.special import logsumexp

from gpukern.hmm.semi import Geometric, LengthTable, SemiHMM


def random_model(rng, states=3, symbols=3, order=0, width=3, zeros=0.0, sharpness=1.0):
    def rows(*shape, forbidden=False):
        values = rng.random(shape) ** sharpness + 1e-12
        values[(rng.random(shape) < zeros) | forbidden] = 0
        values += (values.sum(axis=-1, keepdims=True) == 0) & ~np.asarray(forbidden)
        return values / values.sum(axis=-1, keepdims=True)

    def duration(kind):
        table = rows(width + 1)
        with_tail = LengthTable(table[:-1], table[-1], 1 + 3 * rng.random())
        return [with_tail, LengthTable(table), Geometric(1 + 4 * rng.random())][kind % 3]

    emissions = rows(states, symbols**order, symbols) if order else rows(states, symbols)
    transitions = rows(states, states, forbidden=np.eye(states, dtype=bool))
    return SemiHMM(rows(states), transitions, emissions, map(duration, range(states)), symbols, order)


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(values)


def emission_logs(model, codes):
    """[t, s], with the mean row where the context is incomplete."""
    rows = []
    for t, code in enumerate(codes):
        if model.order and t >= model.order:
            context = np.ravel_multi_index(codes[t - model.order : t], (model.alphabet.size,) * model.order)
            rows.append(model.emissions[:, context, code])
        else:
            rows.append((model.emissions.mean(axis=1) if model.order else model.emissions)[:, code])
    return log(np.array(rows))


def runs(path):
    return [(state, len(list(run))) for state, run in itertools.groupby(path)]


def path_score(model, logs, path):
    *ended, (last, cut) = segments = runs(path)
    score = log(model.start[path[0]]) + logs[np.arange(len(path)), list(path)].sum()
    score += sum(log(model.transitions[a, b]) for (a, _), (b, _) in itertools.pairwise(segments))
    score += sum(model.durations[state].log_probability(length) for state, length in ended)
    return score + model.durations[last].log_survival(cut)


def all_paths(model, codes):
    """Every segmentation as a path, and its log probability with the sequence."""
    paths = np.array(list(itertools.product(range(len(model.states)), repeat=len(codes))))
    logs = emission_logs(model, codes)
    return paths, np.array([path_score(model, logs, path) for path in paths])


def quadratic(model, codes, combine=logsumexp):
    """The likelihood, or with `np.max` the best score, by trying every begin for every end."""
    logs, n = emission_logs(model, codes), len(codes)
    tables = np.array([d.log_probability(np.arange(n + 1)) for d in model.durations]).T
    entering = np.zeros((0, len(model.states)))
    arriving = log(model.start)
    for t in range(n):
        entering = np.vstack([entering, arriving]) + logs[t]
        leaving = combine(entering + tables[t + 1 : 0 : -1], axis=0)
        arriving = combine(leaving[:, None] + log(model.transitions), axis=0)
    return combine(entering + np.array([d.log_survival(np.arange(n, 0, -1)) for d in model.durations]).T)
