"""The families by SciPy's densities, and models and records to try them on."""

from types import SimpleNamespace

import numpy as np
from scipy import stats
from scipy.special import logsumexp

import gpukern as gk
from gpukern.hmm.emissions import Bernoulli, GammaPoisson, Gaussian, Poisson, Precomputed
from tests.hmm.semi import reference as semi

FAMILIES = "gaussian", "poisson", "gamma-poisson", "bernoulli", "precomputed"


def random_family(name, rng, states, tracks):
    shape = states, tracks
    return {
        "gaussian": Gaussian(rng.normal(0, 0.2, shape), rng.uniform(0.002, 0.1, shape)),  # Densities pass 1.
        "poisson": Poisson(rng.uniform(0.5, 12, shape)),
        "gamma-poisson": GammaPoisson(rng.uniform(0.5, 12, shape), rng.uniform(0.05, 1, shape)),
        "bernoulli": Bernoulli(rng.uniform(0.05, 0.95, shape)),
        "precomputed": Precomputed(),
    }[name]


def random_model(name, states=3, tracks=2, seed=0, kind=gk.HMM):
    rng = np.random.default_rng(seed)
    emissions = random_family(name, rng, states, tracks)
    if kind is gk.SemiHMM:
        return semi.random_model(rng, states).replace(emissions=emissions)
    transitions = 0.6 * np.eye(states) + 0.4 * rng.dirichlet(np.ones(states), states)
    return gk.HMM(rng.dirichlet(np.ones(states)), transitions, emissions)


def random_records(model, lengths, missing=0.1, seed=0):
    rng, records = np.random.default_rng(seed), []
    for i, length in enumerate(lengths):
        record = model.sample(1, length, seed + i)[0][0].astype(float)
        if model.family.name == "precomputed":
            record = rng.normal(0, 2, record.shape) + 2 * (record == 0)
        records.append(np.where(rng.random(record.shape) < missing, np.nan, record))
    return records


def log_densities(family, record):
    """Length × states."""
    record = np.asarray(record, float).reshape(len(record), family.tracks)
    if family.name == "precomputed":
        return np.where(np.isnan(record).any(axis=1, keepdims=True), 0, record[:, family.columns])
    x = record[:, None]
    if family.name == "gaussian":
        logs = stats.norm.logpdf(x, family.means, np.sqrt(family.variances))
    elif family.name == "poisson":
        logs = stats.poisson.logpmf(x, family.rates)
    elif family.name == "gamma-poisson":
        logs = stats.nbinom.logpmf(x, 1 / family.dispersions, 1 / (1 + family.dispersions * family.means))
    else:
        logs = stats.bernoulli.logpmf(x, family.probabilities)
    return np.where(np.isnan(x), 0, logs).sum(axis=2)


def path_scores(model, logs, paths):
    """The log probability of each path with the record."""
    if isinstance(model, gk.SemiHMM):
        return np.array([semi.path_score(model, logs, path) for path in paths])
    steps = semi.log(model.transitions[paths[:, :-1], paths[:, 1:]]).sum(axis=1)
    return semi.log(model.start[paths[:, 0]]) + steps + logs[np.arange(len(logs)), paths].sum(axis=1)


def by_enumeration(model, logs):
    """From every path of a short record that is not empty."""
    count = len(model.states)
    paths = np.indices((count,) * len(logs)).reshape(len(logs), -1).T
    tops = logs.max(axis=1, keepdims=True)  # An outlier's would drown the other positions.
    scores = path_scores(model, logs - tops, paths)
    shares, states = np.exp(scores - logsumexp(scores)), np.eye(count)[paths]
    return SimpleNamespace(
        log_likelihood=logsumexp(scores) + tops.sum(),
        best=scores.max() + tops.sum(),
        path=paths[scores.argmax()],
        posterior=np.einsum("p,pts->ts", shares, states),
        transitions=np.einsum("p,ptr,pts->rs", shares, states[:, :-1], states[:, 1:]),
    )
