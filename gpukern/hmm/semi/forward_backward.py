"""Forward and forward-backward: the likelihood, the trellises, the posteriors and the expected counts.

With P a duration's probability, and E[t, s] the product of state s's emissions before symbol t:

    alpha*[t, s] = Σ_r alpha[t − 1, r] transitions[r, s]                          a segment of s begins with symbol t
    alpha[t, s] = Σ_(u ≤ t) alpha*[u, s] P(s, t − u + 1) E[t + 1, s] / E[u, s]    one ends with symbol t

alpha*[0] is `start`. With a duration's survival for P, the second line gives the forward trellis, whose last row sums
to the likelihood L. Backward is the same recurrence, run from the other end with the transitions transposed. Its
second line gives beta[t, s] = P(the symbols from t on | a segment of s begins with t). It starts from ones for every
u past the end, since the last segment may end anywhere there. The posteriors then follow from the last symbol back:

    xi[t, r, s] = alpha[t − 1, r] transitions[r, s] beta[t, s] / L                s follows r at symbol t
    gamma[t − 1, s] = gamma[t, s] + Σ_r xi[t, s, r] − Σ_r xi[t, r, s]             s emits symbol t − 1

Each state keeps a queue of alpha*[u, s] / E[u, s] for its recent u, and one sum for its geometric tail. All these are
wide numbers (wide.py), so nothing underflows and no row is scaled. gamma is a running difference, so its error is
absolute: about 1e-12. Trellises and likelihoods are returned as natural logarithms.
"""

import math

import numpy as np

from gpukern.checks import check_room
from gpukern.devices import Array, Device
from gpukern.hmm.semi import wide
from gpukern.hmm.semi.boundaries import Algorithm, Outcome, run_in_chunks
from gpukern.hmm.semi.chunks import BACKWARD, FORWARD, Chunk, Schedule, Window, new_result
from gpukern.hmm.semi.forward_backward_loop import FORWARD_BACKWARD, ExpectedCounts, Outputs, WideGrammar
from gpukern.hmm.semi.lattice import SURVIVAL, Grammar, Sites, padded, upload_aligned
from gpukern.sequences import on_host

_TOLERANCE = 1e-11  # Between the copies of a boundary.
_LEAST_GAMMA = 1e-10  # A smaller one may be only rounding, which an outlier would magnify in a variance.


def log_likelihood(device: Device, grammar: Grammar, sites: Sites) -> np.ndarray:
    return _run(device, grammar, sites, "likelihood")[0].log_probs


def trellis(
    device: Device, grammar: Grammar, sites: Sites, name: str, chosen: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Sites × states, or one column for the `chosen` states' posterior; and the log-likelihoods."""
    values = new_result(device, sites, grammar.states if chosen is None else 1)
    outcome, _ = _run(device, grammar, sites, name, values, None if chosen is None else device.upload(chosen))
    values = values if sites.keeps_results else on_host(values)
    if name == "posterior":
        for record in np.flatnonzero(outcome.log_probs == -np.inf):
            values[sites.offsets[record] : sites.offsets[record + 1]] = 0
    elif outcome.shifts.any():
        shifts = np.repeat(outcome.shifts[FORWARD if name == "forward" else BACKWARD], outcome.kept)[:, None]
        values += device.upload(shifts) if sites.keeps_results else shifts
    return values, outcome.log_probs


def expected_counts(
    device: Device, grammar: Grammar, sites: Sites, per_record: bool
) -> tuple[ExpectedCounts, np.ndarray | None, np.ndarray]:
    """On the host: the counts, in all or along a first axis; the summed statistics of any rows; the log-likelihoods."""
    outcome, (durations, *others) = _run(device, grammar, sites, "counts of each" if per_record else "counts")
    by_state = [device.download(counts)[..., : grammar.states] for counts in others]
    counts = ExpectedCounts(device.download(durations), *(counts.clip(0) for counts in by_state[:3]))
    return counts, next(iter(by_state[3:]), None), outcome.log_probs


def _run(
    device: Device, grammar: Grammar, sites: Sites, job: str, trellis: Array = None, chosen: Array = None
) -> tuple[Outcome, list[Array]]:
    """The outcome and, if the job is to count, the expected counts and then the statistics of any rows."""
    xp, widened, states, columns = device.xp, _widened(device, grammar), grammar.states, len(padded(grammar.start))
    counting, each = job.startswith("counts"), job == "counts of each"
    last_pass, needs_xi = FORWARD if job in ("likelihood", "forward") else BACKWARD, counting or job == "posterior"
    shapes = [grammar.log_durations.shape[1:], (states + 1, columns), (len(grammar.emissions), columns), (2, columns)]
    shapes, queues = shapes if counting else [], (states, 3, grammar.queue_size)
    counted_rows, records = sites.rows if job == "counts" else None, (len(sites.offsets) - 1,) * each
    check_room(device, 8 * math.prod(records) * sum(map(math.prod, shapes)), "the counts", "give fewer records")
    sums = [xp.zeros((*records, *shape)) for shape in shapes]
    sums += [xp.zeros(counted_rows.statistics_shape)] if counted_rows else []

    def launch(schedule: Schedule, window: Window) -> None:
        counts = [device.aligned_empty((schedule.slots, *shape), np.float64) for shape in shapes]
        for array in counts:
            array.fill(0)
        alphas = xp.empty((schedule.scratch_sites, 2, states)) if needs_xi else None
        written = xp.zeros_like(window.rows) if counted_rows else window.result
        out, scratch = Outputs(last_pass, written, chosen, alphas, ExpectedCounts(*counts)), (schedule.slots, *queues)
        inputs = window.observations, window.rows, widened
        device.run(FORWARD_BACKWARD, schedule.slots, schedule, *inputs, xp.empty(scratch), out)
        for total, by_slot in zip(sums, counts, strict=False):
            if each:
                xp.add.at(total, schedule.chunks[:, Chunk._fields.index("record")], by_slot)
            else:
                total += by_slot.sum(axis=0)
        if counted_rows:
            sums[-1] += counted_rows.statistics(window.places, written, _LEAST_GAMMA)

    slot_bytes = 8 * sum(map(math.prod, [queues, *shapes]))
    algorithm = Algorithm(launch, 16 * states * needs_xi, slot_bytes, _TOLERANCE, sums, trellis, apart=each)
    return run_in_chunks(device, grammar, sites, algorithm), sums


def _widened(device: Device, grammar: Grammar) -> WideGrammar:
    tail_means = np.array([duration.tail_mean if duration.tail else 1.0 for duration in grammar.durations])
    survival = grammar.log_durations[SURVIVAL]
    # The overhang of a duration is the sum of the survival of all longer ones.
    longer = np.column_stack([survival[:, 1:], survival[:, -1] + grammar.log_stay + np.log(tail_means)])
    durations = np.stack([*grammar.log_durations, np.logaddexp.accumulate(longer[:, ::-1], axis=1)[:, ::-1]])
    first_in_tail = durations[:, np.arange(grammar.states), grammar.widths]
    transitions = np.stack([grammar.transitions, grammar.transitions.T])
    logs = transitions, grammar.start[None], grammar.emissions, first_in_tail, grammar.log_stay
    durations = np.exp(durations)
    durations[durations <= 1e-300] = 0  # Subnormal floats are slow.
    arrays = *(wide.from_logs(padded(array)) for array in logs), tail_means, durations, grammar.widths
    return WideGrammar._make(upload_aligned(device, array) for array in arrays)
