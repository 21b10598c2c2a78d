"""HMM inference and training beside the fastest peers, and the memory of a chromosome.

python -m scripts.benchmarks.hmm [PATTERN]     the rows whose names match the regular expression
"""

import functools
import importlib.util
import itertools
import os
import re
import resource
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import gpukern as gk
from gpukern.devices import Device, choose_device
from gpukern.sequences import PROTEIN, Sequences, offsets_of
from scripts.benchmarks import hmm_peers
from scripts.benchmarks.harness import (
    ONE_STEP,
    Row,
    data_folder,
    peer_may_fail,
    print_table,
    random_sequences,
    rows_may_fail,
    timed,
)

OPERATIONS = ("likelihood", "Viterbi", "posterior", "EM step")
CHROMOSOME = 250_000_000
# On a GPU a peer launches kernels for each symbol, so a long record is timed by its beginning.
PEER_STEPS = 2_000


def dense_model(states: int) -> gk.HMM:
    return gk.HMM.random(states, "dna", seed=states)


def generated_profile(columns: int) -> gk.HMM:
    """Of 30 proteins that each keep half of an ancestor's residues."""
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((30, columns)) < 0.5, rng.integers(0, 20, columns), rng.integers(0, 21, (30, columns)))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "family.fa")
        path.write_text("".join(f">\n{PROTEIN.decode(row).replace('X', '-')}\n" for row in rows))
        return gk.HMM.from_alignment(path)


def without_silent_states(model: gk.HMM) -> gk.HMM:
    """What the peers can run: silent states summed out, and the end as a state that emits a symbol of its own."""
    silent = list(model.silent)
    moves = np.column_stack([np.vstack([model.transitions, model.start]), np.append(model.end, 0)])
    moves += moves[:, silent] @ np.linalg.solve(np.eye(len(silent)) - moves[silent][:, silent], moves[silent])
    moves = np.delete(np.delete(moves, silent, axis=0), silent, axis=1).clip(0)
    emissions = np.pad(np.delete(model.emissions, silent, axis=0), (0, 1))
    emissions[-1, -1] = 1
    return gk.HMM(moves[-1], np.vstack([moves[:-1], np.eye(len(moves))[-1]]), emissions, model.alphabet.size + 1)


def jobs(scale: float) -> Iterator[tuple[str, Callable[[], gk.HMM], Sequences]]:
    def scaled(n: int) -> int:
        return max(8, int(n * scale))

    for n, length in (scaled(2000), scaled(500)), (1, scaled(1_000_000)):
        for states in 2, 8, 64:
            yield (
                f"{n:,} × {length:,}, {states} states",
                functools.partial(dense_model, states),
                random_sequences(n, length),
            )
    lengths = np.geomspace(scaled(20), scaled(5000), scaled(1100)).astype(int)
    codes = random_sequences(1, lengths.sum()).codes
    title = f"{len(lengths):,} ragged, {lengths[0]} to {lengths[-1]:,}, 8 states"
    yield title, functools.partial(dense_model, 8), Sequences(codes, offsets_of(lengths), gk.sequences.DNA)
    proteins = random_sequences(scaled(32), scaled(300), "protein")
    title = f"{len(proteins)} × {proteins.lengths[0]}, profile of {scaled(250)} columns"
    yield title, functools.partial(generated_profile, scaled(250)), proteins


def ours(operation: str, model: gk.HMM, batch: Sequences, device: Device) -> Callable[[], object]:
    methods = model.log_likelihood, model.viterbi, model.posterior, functools.partial(model.fit, **ONE_STEP)
    return functools.partial(methods[OPERATIONS.index(operation)], batch, device=device)


def agrees(operation: str, found: list, model: gk.HMM, batch: Sequences, device: Device) -> bool:
    """Whether a peer's result is gpukern's for the same model and records."""
    if operation == "likelihood":
        return np.isclose(sum(np.sum(part) for part in found), model.log_likelihood(batch, device=device).sum(), 1e-10)
    if operation == "EM step":
        return np.allclose(sum(found), model.expected_counts(batch, device=device).transitions, 1e-6, 1e-6)
    if operation == "Viterbi":  # Best paths may tie, so their probabilities are compared.
        paths, follows = np.concatenate([part.ravel() for part in found]), np.ones(len(batch.codes), bool)
        follows[batch.offsets[:-1]] = False
        used = np.where(follows, model.transitions[np.roll(paths, 1), paths], model.start[paths])
        best = model.viterbi(batch, device=device).log_probs.sum()
        return np.isclose(hmm_peers.log(used * model.emissions[paths, batch.codes]).sum(), best, 1e-11)
    if found[0].ndim == 3:
        found = [
            table[:length] for table, length in zip((t for part in found for t in part), batch.lengths, strict=True)
        ]
    return np.abs(np.concatenate(found) - model.posterior(batch, device=device).values).max() < 1e-7


def job_rows(
    title: str, model: gk.HMM, batch: Sequences, wanted: list[str], device: Device, peers: dict, steps: float
) -> Iterator[Row]:
    """A peer gets at most `steps` symbols of a single record, and its time is scaled up."""
    plain, records = model, np.split(batch.codes, batch.offsets[1:-1])
    if len(batch) == 1:
        records = [batch.codes[: int(min(steps, len(batch.codes)))]]
    share = sum(map(len, records)) / len(batch.codes)
    if model.silent:
        plain, records = (without_silent_states(model), [np.append(r, model.alphabet.size) for r in records])
    given = gk.sequences.as_sequences(records, plain.alphabet)
    if model.silent:
        np.testing.assert_allclose(model.log_likelihood(batch, device=device), plain.log_likelihood(given), 1e-9)
    prepared = {}
    for name, peer in peers.items():
        with peer_may_fail(name, device):
            prepared[name] = peer(plain, records)
    for operation in wanted:
        work = ours(operation, model, batch, device)
        work()
        seconds, runs = timed(work, repeats=10, budget=0.3)[0], {}
        for name, prepare in prepared.items():
            with peer_may_fail(name, device):
                if peer_work := prepare(operation):
                    runs[name] = timed(peer_work, budget=0.5)
        inexact = [name for name, (_, found) in runs.items() if not agrees(operation, found, plain, given, device)]
        if runs and len(inexact) == len(runs) and not model.silent:
            raise AssertionError(f"{operation}: no peer agrees")
        notes = [f"{seconds / len(batch.codes) * 1e9:.3g} ns a symbol", *(f"{name} differs" for name in inexact)]
        notes += [f"peer scaled up from {share:.1%} of the record"] * (share < 1 and bool(runs))
        notes += ["no peer installed"] * (not peers)
        fastest = min(runs, key=lambda name: runs[name][0], default="")
        yield Row(
            f"{title}: {operation}", seconds, fastest, runs[fastest][0] / share if runs else None, "; ".join(notes)
        )


def beside_peers(device: Device, peers: dict[str, Callable], pattern: str, scale: float, steps: float) -> Iterator[Row]:
    for title, make_model, batch in jobs(scale):
        if wanted := [operation for operation in OPERATIONS if re.search(pattern, f"{title}: {operation}")]:
            yield from rows_may_fail(title, device, job_rows, title, make_model(), batch, wanted, device, peers, steps)


def installed(name: str) -> bool:
    if importlib.util.find_spec(name) is None:
        print(f"{name} is not installed, so it is skipped", file=sys.stderr)
        return False
    return True


def gpu_peers(device: Device) -> dict[str, Callable]:
    peers = {}
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Or JAX takes most of the GPU's memory.
    with peer_may_fail("JAX", device):
        importlib.import_module("jax").devices("gpu")
        peers = {"dynamax": hmm_peers.dynamax} if installed("dynamax") else {"plain JAX": hmm_peers.plain_jax}
    if installed("pomegranate"):
        peers["pomegranate"] = hmm_peers.pomegranate
    return {name: functools.partial(peer, platform="gpu") for name, peer in peers.items()}


def large_rows(device: Device, scale: float) -> Iterator[Row]:
    model = dense_model(8)
    for n, length in (max(1, int(1_000_000 * scale**2)), 1000), (1, max(100, int(CHROMOSOME * scale**2))):
        batch = random_sequences(n, length)
        for source, records in ("the device", batch.to(device)), ("the host", batch):
            model.log_likelihood(records, device=device)
            seconds, _ = timed(functools.partial(model.log_likelihood, records, device=device))
            rate = f"{n * length / seconds:.3g} symbols a second"
            yield Row(f"{n:,} × {length:,}, 8 states: likelihood from {source}", seconds, note=rate)
    seconds, _ = timed(functools.partial(model.viterbi, batch, device=device))
    yield Row(f"1 × {length:,}, 8 states: Viterbi", seconds)


def gpu_rows(device: Device, scale: float = 1.0) -> Iterator[Row]:
    yield from rows_may_fail("8 states", device, large_rows, device, scale)
    device.xp.get_default_memory_pool().free_all_blocks()  # For the peers.
    yield from beside_peers(device, gpu_peers(device), "", scale, PEER_STEPS)


def _on_a_chromosome(operation: str) -> tuple[float, int]:
    model, batch, cpu = gk.load_model("cpg"), random_sequences(1, CHROMOSOME), choose_device("cpu")
    ours(operation, model, random_sequences(1, 100_000), cpu)()
    seconds, _ = timed(ours(operation, model, batch, cpu), repeats=1)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def memory_rows(pattern: str) -> Iterator[Row]:
    for operation in "likelihood", "Viterbi", "EM step":
        if re.search(pattern, title := f"chromosome of {CHROMOSOME:,}, CpG model: {operation}"):
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                seconds, peak = fresh.submit(_on_a_chromosome, operation).result()
            yield Row(title, seconds, note=f"peak memory {peak / 1e9:.2f} GB")


def real_dna_rows(pattern: str) -> Iterator[Row]:
    """Islands and gaps make the CpG model forget slowly, which random letters do not show. A profile never forgets."""
    if not (folder := data_folder()):
        return
    cpg, profile = gk.load_model("cpg"), gk.HMM.from_alignment(folder / "families/MADE1.sto.gz")
    for name, model, file in (
        ("ENm001, CpG model", cpg, "human/hg16_ENm001"),
        ("10 Mb of chr20, CpG model", cpg, "human/hg19_chr20_53000001-63025520"),
        ("330 kb of chr1, MADE1's profile of 80 columns", profile, "families/dna_target"),
    ):
        for operation in OPERATIONS:
            if re.search(pattern, title := f"{name}: {operation}"):
                batch = gk.read_sequences(folder / f"{file}.fa.gz")
                work = ours(operation, model, batch, choose_device("cpu"))
                work()
                seconds, _ = timed(work, budget=0.5)
                yield Row(title, seconds, note=f"{seconds / len(batch.codes) * 1e9:.3g} ns a symbol")


def main(pattern: str = "") -> None:
    peers = {name: getattr(hmm_peers, name) for name in ("hmmlearn", "dynamax") if installed(name)}
    memory = list(memory_rows(pattern))  # First, because a child's peak memory starts from its parent's.
    compared = beside_peers(choose_device("cpu"), peers, pattern, 1.0, np.inf)
    rows = print_table(itertools.chain(compared, real_dna_rows(pattern), memory))
    if ratios := [row.ratio for row in rows if row.ratio]:
        print(f"\nLeast ratio {min(ratios):.1f}×, geometric mean {np.exp(np.log(ratios).mean()):.1f}×")


if __name__ == "__main__":
    main(*sys.argv[1:])
