"""The HMM peers, each used as well as it can be.

A peer takes a model without silent states or an end, and records. It gives a function from an operation's name to
the work to time, which is already compiled and has its input in place, or to None if it lacks that operation.
The work gives what can be checked: log-likelihoods, paths, posteriors or expected transitions, for each group of
records in turn.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import gammaln

import gpukern as gk
from gpukern.hmm.emissions import Gaussian
from gpukern.hmm.probabilities import log
from gpukern.process.resources import usable_cores

Work = Callable[[], list]
Peer = Callable[[str], Work | None]


def hmmlearn(model: gk.HMM, records: list[np.ndarray]) -> Peer:
    """With scaling, and a share of the records for each thread."""
    from hmmlearn.hmm import CategoricalHMM, GaussianHMM, PoissonHMM

    states, emissions = len(model.states), model.emissions
    if model.alphabet:
        peer = CategoricalHMM(states, n_features=model.alphabet.size, implementation="scaling")
        peer.emissionprob_, records = emissions, [record[:, None].astype(int) for record in records]
    elif isinstance(emissions, Gaussian):
        peer = GaussianHMM(states, "diag", implementation="scaling")
        peer.n_features, peer.means_, peer.covars_ = emissions.tracks, emissions.means, emissions.variances
    else:
        peer = PoissonHMM(states, implementation="scaling")
        peer.n_features, peer.lambdas_ = emissions.tracks, emissions.rates
    peer.startprob_, peer.transmat_ = model.start, model.transitions
    ends = np.cumsum([len(record) for record in records])
    bounds = np.unique([0, *np.searchsorted(ends, np.linspace(0, ends[-1], usable_cores() + 1)[1:]) + 1])
    shares = [records[first:last] for first, last in pairwise(bounds)]
    inputs = [(np.concatenate(share), list(map(len, share))) for share in shares]
    calls = {
        "likelihood": peer.score,
        "Viterbi": lambda x, lengths: peer.decode(x, lengths)[1],
        "posterior": peer.predict_proba,
        "EM step": lambda x, lengths: peer._do_estep(x, lengths)[0]["trans"],
    }

    def work(operation: str) -> list:
        with ThreadPoolExecutor(len(inputs)) as pool:
            return list(pool.map(lambda given: calls[operation](*given), inputs))

    return lambda operation: lambda: work(operation)


def _padded_groups(records: list[np.ndarray], missing: int) -> list[np.ndarray]:
    """The records, which are sorted by length, in up to eight rectangles."""
    groups = np.array_split(np.arange(len(records)), 1 if len(records[0]) == len(records[-1]) else 8)
    lengths = [max(len(records[i]) for i in group) for group in groups]
    return [
        np.array([np.pad(records[i], (0, length - len(records[i])), constant_values=missing) for i in group])
        for group, length in zip(groups, lengths, strict=True)
    ]


def _jax_family(model: gk.HMM) -> tuple[Any, Callable, Callable]:
    """The parameters; from them and a record, its log emissions; and from records, what gamma weighs for the M step."""
    import jax
    from jax import numpy as jnp

    def gaussian(parameters, x):
        means, factors, constants = parameters
        return constants + (factors * (x[:, None] - means) ** 2).sum(axis=2)

    def poisson(parameters, x):  # Looking the factorials up is much quicker than JAX's gammaln.
        rates, log_factorials = parameters
        return x @ jnp.log(rates).T - rates.sum(axis=1) - log_factorials[x].sum(axis=1, keepdims=True)

    emissions = model.emissions
    if model.alphabet:
        table = np.vstack([log(emissions.T), np.zeros(len(model.states))])
        return table, lambda table, x: table[x], lambda x: jax.nn.one_hot(x, model.alphabet.size, dtype=float)
    if isinstance(emissions, Gaussian):
        constants = -np.log(2 * np.pi * emissions.variances).sum(axis=1) / 2
        parameters = np.array(emissions.means), -0.5 / emissions.variances, constants
        return parameters, gaussian, lambda x: jnp.concatenate([x, x**2], axis=2)
    return (np.array(emissions.rates), gammaln(np.arange(1000) + 1)), poisson, lambda x: x.astype(float)


def _under_jax(model: gk.HMM, records: list[np.ndarray], platform: str, functions: dict[str, Callable]) -> Peer:
    """`functions` take the start, the transitions and one record's log emissions."""
    import jax

    jax.config.update("jax_enable_x64", True)
    place, (parameters, log_emissions, features) = jax.devices(platform)[0], _jax_family(model)
    values = jax.device_put((model.start, np.array(model.transitions), parameters), place)
    groups = jax.device_put(
        _padded_groups(records, model.alphabet.size) if model.alphabet else [np.array(records)], place
    )

    def prepare(operation: str) -> Work | None:
        if len(groups) > 1 and operation in ("Viterbi", "EM step"):
            return None  # Padding would change the answer.

        def run(start, transitions, parameters, x):
            found = jax.vmap(
                lambda record: functions[operation](start, transitions, log_emissions(parameters, record))
            )(x)
            if operation != "EM step":
                return (found,)
            gamma, xi = found
            emitted = jax.numpy.einsum("nts,ntx->sx", gamma, features(x))
            return xi.sum(axis=0), emitted, gamma[:, 0].sum(axis=0)

        compiled = [jax.jit(run).lower(*values, x).compile() for x in groups]
        return lambda: [np.asarray(jax.device_get(f(*values, x))[0]) for f, x in zip(compiled, groups, strict=True)]

    return prepare


def dynamax(model: gk.HMM, records: list[np.ndarray], platform: str = "cpu") -> Peer:
    """Its low-level functions under vmap and jit, in float64."""
    from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode, hmm_smoother

    def counts(*given):
        found = hmm_smoother(*given)
        return found.smoothed_probs, found.trans_probs

    functions = {
        "likelihood": lambda *given: hmm_filter(*given).marginal_loglik,
        "Viterbi": hmm_posterior_mode,
        "posterior": lambda *given: hmm_smoother(*given).smoothed_probs,
        "EM step": counts,
    }
    return _under_jax(model, records, platform, functions)


def plain_jax(model: gk.HMM, records: list[np.ndarray], platform: str = "cpu") -> Peer:
    """The scaled recurrences as scans, for a machine that has JAX and not dynamax."""
    from jax import lax
    from jax import numpy as jnp

    def recurrence(first, matrix, logs, reverse=False):
        def step(predicted, emitted):
            row = predicted * emitted
            return (row / row.sum()) @ matrix, (predicted, row.sum())

        return lax.scan(step, first, jnp.exp(logs), reverse=reverse)[1]

    def forward_backward(start, transitions, logs):
        alpha = recurrence(start, transitions, logs)[0] * jnp.exp(logs)
        beta = recurrence(jnp.ones_like(start), transitions.T, logs, reverse=True)[0]
        later = (beta * jnp.exp(logs))[1:]
        later /= ((alpha[:-1] @ transitions) * later).sum(axis=1, keepdims=True)
        return alpha * beta / (alpha * beta).sum(axis=1, keepdims=True), alpha[:-1].T @ later * transitions

    def viterbi(start, transitions, logs):
        def step(delta, emitted):
            ways = delta[:, None] + jnp.log(transitions)
            return ways.max(axis=0) + emitted, ways.argmax(axis=0)

        delta, backpointers = lax.scan(step, jnp.log(start) + logs[0], logs[1:])
        first, rest = lax.scan(lambda state, back: (back[state], state), delta.argmax(), backpointers, reverse=True)
        return jnp.append(first, rest)

    functions = {
        "likelihood": lambda *given: jnp.log(recurrence(*given)[1]).sum(),
        "Viterbi": viterbi,
        "posterior": lambda *given: forward_backward(*given)[0],
        "EM step": forward_backward,
    }
    return _under_jax(model, records, platform, functions)


def pomegranate(model: gk.HMM, records: list[np.ndarray], platform: str = "cpu") -> Peer:
    """DenseHMM in float64. It always has an end, so every state gets the same, which is taken off again."""
    import torch
    from pomegranate.distributions import Categorical
    from pomegranate.hmm import DenseHMM

    count, place = len(model.states), "cuda" if platform == "gpu" else "cpu"
    torch.set_default_dtype(torch.float64)
    emitters = [Categorical(torch.tensor(row[None])) for row in model.emissions]
    edges, starts, ends = map(torch.tensor, (model.transitions, model.start, np.full(count, 1 / count)))
    peer = DenseHMM(emitters, edges, starts, ends).to(place)
    if len(records[0]) != len(records[-1]):
        return lambda operation: None
    x = torch.tensor(np.array(records)[:, :, None].astype(int), device=place)
    batches = x.split(max(1, 2**28 // (x.shape[1] * count**2)))  # It keeps states² numbers for each symbol.
    calls = {
        "likelihood": lambda: peer.log_probability(x) + np.log(count),
        "Viterbi": lambda: peer.viterbi(x),
        "posterior": lambda: torch.cat([peer.predict_proba(some) for some in batches]),
        "EM step": lambda: sum(peer.forward_backward(some)[0].sum(dim=0) for some in batches),
    }
    peer.log_probability(x[:1, :2])
    return lambda operation: lambda: [calls[operation]().cpu().numpy()]
