"""The definitions: every path of a small model, and the textbook recurrences for long records."""

from types import SimpleNamespace

import numpy as np
from scipy.special import logsumexp

import gpukern as gk
from gpukern.sequences import Sequences, offsets_of


def random_model(seed, states, symbols=3, silent=0, end=False, order=0, density=1.0, tied=False):
    rng = np.random.default_rng(seed)
    quiet = rng.permutation(states)[:silent]
    moves = rng.random((states, states + end)) * (rng.random((states, states + end)) < density)
    for rank, state in enumerate(quiet):
        moves[state, quiet[: rank + 1]] = 0
    loud = np.setdiff1d(np.arange(states), quiet)
    moves[np.arange(states), rng.choice(loud, states)] += 0.1
    moves /= moves.sum(axis=1, keepdims=True)
    emissions = rng.dirichlet(np.ones(symbols), (states, symbols**order) if order else states)
    groups = [loud[:2].tolist()] if tied else []
    for first, second in groups:
        emissions[second] = emissions[first]
    start, ending = rng.dirichlet(np.ones(states)), moves[:, -1] if end else None
    return gk.HMM(start, moves[:, :states], emissions, symbols, None, ending, quiet.tolist(), groups, order)


def random_batch(seed, model, lengths, missing=0.1):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, model.alphabet.size, sum(lengths), np.uint8)
    codes[rng.random(len(codes)) < missing] = model.alphabet.size
    return Sequences(codes, offsets_of(lengths), model.alphabet)


def records(batch):
    return np.split(batch.codes.astype(int), batch.offsets[1:-1])


def context_at(model, codes, t):
    """The row of emissions at position t, or None if that is the mean row."""
    before = codes[max(0, t - model.order) : t]
    if len(before) < model.order or model.alphabet.size in before:
        return None
    return sum(int(code) * model.alphabet.size**i for i, code in enumerate(before[::-1]))


def emission_probabilities(model, codes):
    rows = model.emissions.reshape(len(model.states), -1, model.alphabet.size)
    result = np.ones((len(codes), len(model.states)))
    for t, code in enumerate(codes):
        if code < model.alphabet.size:
            context = context_at(model, codes, t)
            result[t] = rows[:, :, code].mean(axis=1) if context is None else rows[:, context, code]
    return result


def all_paths(model, codes):
    """Each path with its silent states, and the probability of the record along it."""
    emitted = emission_probabilities(model, codes)

    def extend(path, probability, t):
        if t == len(codes) and model.end is None:
            yield path, probability
            return
        if t == len(codes) and path:
            yield path, probability * model.end[path[-1]]
        row = model.transitions[path[-1]] if path else model.start
        for state in np.flatnonzero(row).tolist():
            if state in model.silent:
                yield from extend([*path, state], probability * row[state], t)
            elif t < len(codes):
                yield from extend([*path, state], probability * row[state] * emitted[t, state], t + 1)

    return [(path, probability) for path, probability in extend([], 1.0, 0) if probability > 0]


def emitting_part(model, path):
    return [state for state in path if state not in model.silent]


def count_paths(model, codes, paths, share_unknown=True):
    """The counts over paths in proportion to their probabilities, and each position's share of each state."""
    count, total = len(model.states), sum(probability for _, probability in paths)
    rows = model.emissions.reshape(count, -1, model.alphabet.size)
    start, transitions, end = np.zeros(count), np.zeros((count, count)), np.zeros(count)
    emissions, shares = np.zeros(rows.shape), np.zeros((len(codes), count))
    for path, probability in paths:
        start[path[:1]] += probability / total
        end[path[-1:]] += probability / total
        np.add.at(transitions, (path[:-1], path[1:]), probability / total) if len(path) > 1 else None
        shares[np.arange(len(codes)), emitting_part(model, path)] += probability / total
    for t, state in np.argwhere(shares * (codes < model.alphabet.size)[:, None]):
        context, code = context_at(model, codes, t), codes[t]
        if context is not None:
            emissions[state, context, code] += shares[t, state]
        elif share_unknown:
            emissions[state, :, code] += shares[t, state] * rows[state, :, code] / rows[state, :, code].sum()
    emissions = emissions.reshape(model.emissions.shape)
    return SimpleNamespace(start=start, transitions=transitions, emissions=emissions, end=end, shares=shares)


def textbook(model, codes):
    """The recurrences in log space, for a model without silent states and a record that is not empty."""
    with np.errstate(divide="ignore"):
        start, moves, emitted = map(np.log, (model.start, model.transitions, emission_probabilities(model, codes)))
        end = np.zeros(len(start)) if model.end is None else np.log(model.end)
    forward, backward, best = [start + emitted[0]], [end], start + emitted[0]
    for t in range(1, len(codes)):
        forward.append(np.logaddexp.reduce(forward[-1][:, None] + moves) + emitted[t])
        backward.append(np.logaddexp.reduce(moves + backward[-1] + emitted[-t], axis=1))
        best = (best[:, None] + moves).max(axis=0) + emitted[t]
    forward, backward = np.array(forward), np.array(backward[::-1])
    total = logsumexp(forward[-1] + end)
    divisor = total if total > -np.inf else 0
    return SimpleNamespace(
        forward=forward,
        backward=backward,
        log_likelihood=total,
        best=(best + end).max(),
        posterior=np.exp(forward + backward - divisor),
        transitions=np.exp(forward[:-1, :, None] + moves + (backward + emitted)[1:, None] - divisor).sum(axis=0),
    )
