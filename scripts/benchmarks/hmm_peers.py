"""The HMM peers, each used as well as it can be.

A peer takes a model without silent states or an end, and records. It gives a function from an operation's name to
the work to time, which is already compiled and has its input in place, or to None if it lacks that operation.
The work gives what can be checked: log-likelihoods, paths, posteriors or expected transitions, for each group of
records in turn.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

import gpukern as gk
from gpukern.hmm.probabilities import log
from gpukern.process.resources import usable_cores

Work = Callable[[], list]
Peer = Callable[[str], Work | None]


def hmmlearn(model: gk.HMM, records: list[np.ndarray]) -> Peer:
    """With scaling, and a share of the records for each thread."""
    from hmmlearn.hmm import CategoricalHMM

    peer = CategoricalHMM(len(model.states), n_features=model.alphabet.size, implementation="scaling")
    peer.startprob_, peer.transmat_, peer.emissionprob_ = model.start, model.transitions, model.emissions
    ends = np.cumsum([len(record) for record in records])
    bounds = np.unique([0, *np.searchsorted(ends, np.linspace(0, ends[-1], usable_cores() + 1)[1:]) + 1])
    shares = [records[first:last] for first, last in pairwise(bounds)]
    inputs = [(np.concatenate(share)[:, None].astype(int), list(map(len, share))) for share in shares]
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


def _under_jax(model: gk.HMM, records: list[np.ndarray], platform: str, functions: dict[str, Callable]) -> Peer:
    """`functions` take the start, the transitions and one record's log emissions."""
    import jax

    jax.config.update("jax_enable_x64", True)
    symbols, place = model.alphabet.size, jax.devices(platform)[0]
    table = np.vstack([log(model.emissions.T), np.zeros(len(model.states))])
    values = jax.device_put((model.start, np.array(model.transitions), table), place)
    groups = jax.device_put(_padded_groups(records, symbols), place)

    def prepare(operation: str) -> Work | None:
        if len(groups) > 1 and operation in ("Viterbi", "EM step"):
            return None  # Padding would change the answer.

        def run(start, transitions, table, x):
            found = jax.vmap(lambda record: functions[operation](start, transitions, table[record]))(x)
            if operation != "EM step":
                return (found,)
            gamma, xi = found
            emitted = jax.numpy.einsum("nts,ntx->sx", gamma, jax.nn.one_hot(x, symbols, dtype=gamma.dtype))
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
