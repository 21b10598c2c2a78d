"""Paths drawn from the posterior, by walking forward along the backward values.

With begins[t, s] = P(the symbols from t on | a segment of s begins at t), the walk takes two kinds of step:

    P(s follows r at t) = a(r, s) begins[t, s] / follows[t, r]       follows[t, r] = Σ over s of a(r, s) begins[t, s]
    P(that segment lasts d) = P(s lasts d) e(s, x[t]) ... e(s, x[t + d − 1]) follows[t + d, s] / begins[t, s]

Each step takes the choices' probabilities from a uniform number until that is used up. If rounding leaves some over,
the likeliest choice is taken. The numbers come from SplitMix64, so that a seed gives the same paths on every device.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Launch, Operation, ceil_div, every, inline, jit
from gpukern.hmm.data import Data, warn_of_impossible
from gpukern.hmm.engine import Engine
from gpukern.hmm.results import path_dtype
from gpukern.hmm.textbook.segments import Durations, Edges, durations_of, edges_of, parts_with_tables

_THREADS = 64
_U = np.uint64
_SPLITMIX = {"INCREMENT": 0x9E3779B97F4A7C15, "FIRST_MIX": 0xBF58476D1CE4E5B9, "SECOND_MIX": 0x94D049BB133111EB}
_INCREMENT, _FIRST_MIX, _SECOND_MIX = map(_U, _SPLITMIX.values())


class Evidence(NamedTuple):
    """Logarithms, as positions × states."""

    emissions: Array
    begins: Array
    offsets: Array  # Of the records.


@inline
def _uniform(seed: Any, draw: int) -> float:
    z = seed + _U(draw) * _INCREMENT
    z = (z ^ (z >> _U(30))) * _FIRST_MIX
    z = (z ^ (z >> _U(27))) * _SECOND_MIX
    return ((z ^ (z >> _U(31))) >> _U(11)) * 2.0**-53


@jit
def _follows(edges: Edges, begins: Any, t: int, node: int) -> float:
    top, total = -np.inf, 0.0
    for edge in range(edges.offsets[node], edges.offsets[node + 1]):
        top = max(top, edges.weights[edge] + begins[t, edges.others[edge]])
    for edge in range(edges.offsets[node], edges.offsets[node + 1]):
        total += math.exp(edges.weights[edge] + begins[t, edges.others[edge]] - top)
    return top + math.log(total) if top > -np.inf else top


@inline
def _next_node(edges: Edges, begins: Any, t: int, node: int, left: float) -> int:
    """The node that the uniform number `left` picks to follow, or −1 if none can."""
    follows, likeliest, most = _follows(edges, begins, t, node), -1, 0.0
    for edge in range(edges.offsets[node], edges.offsets[node + 1]):
        probability = math.exp(edges.weights[edge] + begins[t, edges.others[edge]] - follows)
        left -= probability
        if left < 0:
            return edges.others[edge]
        if probability > most:
            likeliest, most = edges.others[edge], probability
    return likeliest


@inline
def _segment_end(
    edges: Edges, durations: Durations, evidence: Evidence, t: int, end: int, state: int, left: float
) -> int:
    """Where the uniform number `left` ends a segment that begins at `t`, in a record that stops at `end`."""
    entry, tail = durations.offsets[state], durations.offsets[state + 1] - 1
    if entry == tail and durations.stay[state] == -np.inf:
        return t + 1
    score, likeliest, most = -evidence.begins[t, state], t + 1, 0.0
    for after in range(t + 1, end + 1):
        score += evidence.emissions[after - 1, state]
        if after == end:
            onward = durations.survival[entry]
        else:
            onward = durations.probability[entry] + _follows(edges, evidence.begins, after, state)
        probability = math.exp(score + onward)
        left -= probability
        if left < 0:
            return after
        if probability > most:
            likeliest, most = after, probability
        score, entry = score + (durations.stay[state] if entry == tail else 0.0), min(entry + 1, tail)
    return likeliest


@jit
def _walk(
    first: int, last: int, edges: Edges, durations: Durations, evidence: Evidence, seeds: Any, paths: Any
) -> None:
    """An item is one path of one record."""
    for item in range(first, last):
        record, sample = divmod(item, len(paths))
        t, end, node, draw = evidence.offsets[record], evidence.offsets[record + 1], len(durations.stay), 0
        while t < end:
            node, draw = _next_node(edges, evidence.begins, t, node, _uniform(seeds[item], draw)), draw + 2
            if node < 0:
                break
            if durations.offsets[node] < durations.offsets[node + 1]:
                after = _segment_end(edges, durations, evidence, t, end, node, _uniform(seeds[item], draw - 1))
                while t < after:
                    paths[sample, t], t = node, t + 1


SAMPLE_PATHS = Operation(
    "hmm_sample_paths",
    _walk,
    launch=lambda call: Launch(blocks=ceil_div(call.items, _THREADS), threads=_THREADS),
    variants=every(State=[np.int8, np.int16]),
    constants={"THREADS": _THREADS} | {name: _U(value) for name, value in _SPLITMIX.items()},
)


def sample_paths(model: Engine, data: Data, n: int, seed: int) -> list[Array]:
    """Paths × length for each record."""
    device, rng, log_likelihoods = data.device, np.random.default_rng(seed), np.zeros(len(data.batch))
    data.check_room(n * (2 * data.positions + 8 * len(data.batch)), "the paths", "ask for fewer")
    chain = edges_of(model, device, inward=False), durations_of(model, device)
    result = data.new_result(n, dtype=path_dtype(len(model.states))).reshape(n, data.positions)
    for records, places, part in parts_with_tables(data, 2 * len(model.states) + ceil_div(n, 4)):
        evidence, log_likelihoods[records] = _evidence(model, part)
        seeds = device.upload(rng.integers(2**64, size=n * len(part.batch), dtype=np.uint64))
        paths = device.xp.zeros((n, part.positions), result.dtype)
        device.run(SAMPLE_PATHS, len(seeds), *chain, evidence, seeds, paths)
        result[:, places] = data.result(paths)
    lengths = data.batch.lengths * (warn_of_impossible(data.batch, log_likelihoods) > -np.inf)
    return [result[:, first : first + length] for first, length in zip(data.batch.offsets, lengths, strict=False)]


def _evidence(model: Engine, data: Data) -> tuple[Evidence, np.ndarray]:
    """What the walk needs to know of the records, and their log-likelihoods."""
    xp, emissions = data.device.xp, model._log_emissions(data)
    betas, log_likelihoods = model._trellis(data, "backward", None)
    begins = model._unshifted(data, data.device.upload(betas), "backward")
    begins += emissions
    for state in reversed(model._silent_order):  # A silent state's segment is empty, and then the next one begins.
        for target in np.flatnonzero(model.transitions[state]).tolist():
            onward = begins[:, target] + math.log(model.transitions[state, target])
            begins[:, state] = xp.logaddexp(begins[:, state], onward)
    return Evidence(emissions, begins, data.device.upload(data.batch.offsets)), log_likelihoods
