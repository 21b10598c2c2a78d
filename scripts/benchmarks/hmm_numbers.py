"""HMMs of numbers: Gaussian and Poisson emissions beside hmmlearn and dynamax, and chromatin marks beside ChromHMM.

python -m scripts.benchmarks.hmm_numbers [PATTERN]     the rows whose names match the regular expression
"""

import itertools
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import gpukern as gk
from gpukern.devices import Device, choose_device
from gpukern.hmm.emissions import Bernoulli, Gaussian, Poisson
from gpukern.sequences import Tracks, as_tracks
from scripts.benchmarks import hmm_peers
from scripts.benchmarks.harness import ONE_STEP, Row, data_folder, print_table, rows_may_fail, timed
from scripts.benchmarks.hmm import OPERATIONS, gpu_peers, installed, ours

# Records, their length, states and tracks.
SHAPES = (2000, 500, 2, 1), (2000, 500, 8, 4), (1, 1_000_000, 2, 1), (1, 1_000_000, 8, 4), (200, 500, 32, 8)
CHROMATIN_STATES, CHROMATIN_STEPS = 10, 6


def numeric_model(family: str, states: int, tracks: int) -> gk.HMM:
    """Neighbouring states overlap, so the path is in doubt."""
    rng, shape = np.random.default_rng(states), (states, tracks)
    gaussian, poisson = (
        Gaussian(rng.normal(0, 1, shape), rng.uniform(0.5, 2, shape)),
        Poisson(rng.uniform(1, 20, shape)),
    )
    return gk.HMM.random(states, 2, seed=states).replace(emissions=gaussian if family == "Gaussian" else poisson)


def check(operation: str, found: list, model: gk.HMM, batch: Tracks) -> None:
    """A peer's result must be gpukern's."""
    if operation == "likelihood":
        np.testing.assert_allclose(sum(np.sum(part) for part in found), model.log_likelihood(batch).sum(), 1e-10)
    elif operation == "EM step":  # dynamax raises tiny probabilities to 1e-15, which shows in the least counts.
        np.testing.assert_allclose(sum(found), model.expected_counts(batch).transitions, 1e-6, 1e-8)
    elif operation == "posterior":
        gamma = np.concatenate([part.reshape(-1, len(model.states)) for part in found])
        np.testing.assert_allclose(gamma, model.posterior(batch).values, 0, 1e-7)
    else:  # With counts, best paths may tie.
        paths, follows = np.concatenate([part.ravel() for part in found]), np.ones(len(batch.values), bool)
        follows[batch.offsets[:-1]] = False
        steps = np.log(np.where(follows, model.transitions[np.roll(paths, 1), paths], model.start[paths]))
        emitted = model.log_emissions(batch).values[np.arange(len(paths)), paths]
        np.testing.assert_allclose((steps + emitted).sum(), model.viterbi(batch).log_probs.sum(), 1e-11)


def peer_rows(pattern: str, device: Device, peers: dict[str, Callable], scale: float = 1.0) -> Iterator[Row]:
    for family, (n, length, states, tracks) in itertools.product(("Gaussian", "Poisson"), SHAPES):
        n = max(1, int(n * scale))
        title = f"{family}, {n:,} × {length:,} × {tracks}, {states} states"
        if not (wanted := [operation for operation in OPERATIONS if re.search(pattern, f"{title}: {operation}")]):
            continue
        model = numeric_model(family, states, tracks)
        batch, _ = model.sample(n, length)
        prepared = {name: peer(model, list(batch)) for name, peer in peers.items()}
        for operation in wanted:
            work = ours(operation, model, batch.values.reshape(n, length, tracks), device)  # It checks them each time.
            work()
            seconds = timed(work, repeats=10, budget=0.2)[0]
            runs = {name: timed(prepare(operation), budget=0.2) for name, prepare in prepared.items()}
            for _, found in runs.values():
                check(operation, found, model, batch)
            fastest, note = (
                min(runs, key=lambda name: runs[name][0], default=""),
                f"{seconds / n / length * 1e9:.3g} ns",
            )
            yield Row(
                f"{title}: {operation}", seconds, fastest, runs[fastest][0] if runs else None, f"{note} a position"
            )


def gpu_rows(device: Device, scale: float = 1.0) -> Iterator[Row]:
    """Batches only, since a peer launches CUDA kernels for each position of a record."""
    peers = {name: peer for name, peer in gpu_peers(device).items() if name != "pomegranate"}
    yield from rows_may_fail("HMMs of numbers", device, peer_rows, "× 500 ×", device, peers, 10 * scale)


def read_marks(path: Path) -> Tracks:
    """One of ChromHMM's files of binary marks."""
    return as_tracks(np.loadtxt(path, np.uint8, skiprows=2))


def chromhmm_step(folder: Path, threads: int) -> float:
    """The mean time of its iterations by its own log, but for the first few, in which Java is still compiling."""
    with tempfile.TemporaryDirectory() as out:
        options = "-p", threads, "-r", 2 * CHROMATIN_STEPS, "-d", -1, "-nobed", "-nobrowser", "-noenrich", "-noimage"
        command = [
            shutil.which("ChromHMM"),
            "LearnModel",
            *options,
            "-noautoopen",
            folder,
            out,
            CHROMATIN_STATES,
            "hg18",
        ]
        log = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout
    elapsed = [float(line.split()[-1]) for line in log.splitlines() if re.match(r"\s*\d+\s+-\d", line)]
    return np.diff(elapsed)[-CHROMATIN_STEPS:].mean()


def chromatin_rows(pattern: str, device: Device) -> Iterator[Row]:
    title, folder = f"chromatin, two cell types, {CHROMATIN_STATES} states: EM step", data_folder()
    if folder is None or not re.search(pattern, title):
        return
    records = [read_marks(path).values for path in sorted((folder / "chromatin").glob("*_binary.txt.gz"))]
    model = gk.HMM.from_data(records, CHROMATIN_STATES, Bernoulli).fit(records, max_iter=5, tol=-np.inf)
    steps = ONE_STEP | {"max_iter": CHROMATIN_STEPS}
    seconds = timed(lambda: model.fit(records, device=device, **steps))[0] / CHROMATIN_STEPS
    peer = chromhmm_step(folder / "chromatin", device.workers) if shutil.which("ChromHMM") else None
    yield Row(title, seconds, "ChromHMM" * bool(peer), peer, f"the mean of {CHROMATIN_STEPS} steps")


def main(pattern: str = "") -> None:
    cpu = choose_device("cpu")
    peers = {name: getattr(hmm_peers, name) for name in ("hmmlearn", "dynamax") if installed(name)}
    rows = print_table(itertools.chain(peer_rows(pattern, cpu, peers), chromatin_rows(pattern, cpu)))
    if ratios := [row.ratio for row in rows if row.ratio and row.peer != "ChromHMM"]:
        print(f"\nLeast ratio {min(ratios):.1f}×, geometric mean {np.exp(np.log(ratios).mean()):.1f}×")


if __name__ == "__main__":
    main(*sys.argv[1:])
