"""Semi-Markov Viterbi and one EM step, beside R's mhsmm.

python -m scripts.benchmarks.semi [--only TEXT]
"""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

from gpukern.devices import CpuDevice, Device
from gpukern.hmm import SemiHMM
from gpukern.sequences import Sequences
from scripts.benchmarks.harness import ONE_STEP, Row, print_table, rows_may_fail, timed

MODELS = ((2, 50), (2, 500), (8, 50))  # States, and the longest length.
SHAPES = ((2000, 500), (1, 1_000_000))

# Times each job twice, keeps the better, and writes the seconds and the results for comparison.
MHSMM = """
suppressMessages(library(mhsmm))
take <- function(name) readBin(name, "double", file.size(name) / 8)
start <- take("start"); rows <- function(name) matrix(take(name), length(start), byrow = TRUE)
spec <- hsmmspec(start, rows("transitions"), list(p = rows("emissions")),
                 list(d = t(rows("durations")), type = "nonparametric"),
                 function(x, j, model) model$parms.emission$p[j, x])
data <- structure(list(x = as.integer(take("codes")) + 1L, N = as.integer(take("lengths"))), class = "hsmm.data")
mstep <- function(x, weights) list(p = prop.table(t(rowsum(weights, x)), 1))
M <- ncol(rows("durations"))
best_of_two <- function(job) min(replicate(2, system.time(result <<- job())[["elapsed"]]))
viterbi <- best_of_two(function() predict(spec, data, M = M)); score <- result$loglik
em <- best_of_two(function() suppressWarnings(hsmmfit(data, spec, mstep, M, maxit = 1)))
writeBin(c(viterbi, em, score, result$loglik, t(result$model$parms.emission$p)), "results")
"""


def random_model(states: int, longest: int) -> SemiHMM:
    rng = np.random.default_rng(states + longest)
    transitions = rng.random((states, states)) * ~np.eye(states, dtype=bool)
    transitions /= transitions.sum(axis=1, keepdims=True)
    emissions, durations = (rng.dirichlet(np.full(4, 3.0), states), rng.dirichlet(np.full(longest, 3.0), states))
    return SemiHMM(np.full(states, 1 / states), transitions, emissions, durations, "dna")


def mhsmm(model: SemiHMM, batch: Sequences) -> np.ndarray | None:
    """Seconds for Viterbi and for EM; then the Viterbi score, the likelihood and the new emissions."""
    if not shutil.which("Rscript"):
        return None
    inputs = {name: getattr(model, name) for name in ("start", "transitions", "emissions")}
    inputs |= {"durations": [d.probabilities for d in model.durations], "codes": batch.codes, "lengths": batch.lengths}
    with tempfile.TemporaryDirectory() as folder:
        for name, values in inputs.items():
            np.asarray(values, np.float64).tofile(Path(folder, name))
        ran = subprocess.run(["Rscript", "-"], input=MHSMM, text=True, cwd=folder, capture_output=True)
        if "no package called" in ran.stderr:
            return None
        assert ran.returncode == 0, ran.stderr
        return np.fromfile(Path(folder, "results"))


def measure(model: SemiHMM, batch: Sequences, device: Device) -> tuple[list[float], np.ndarray]:
    """As `mhsmm` gives them."""
    model.fit(["ACGT"], **ONE_STEP, device=device).viterbi(["ACGT"], device=device)
    viterbi, best = timed(lambda: model.viterbi(batch, device=device))
    em, fitted = timed(lambda: model.fit(batch, **ONE_STEP, device=device))
    return [viterbi, em], np.concatenate([[best.log_probs.sum()], fitted.history, fitted.emissions.ravel()])


def cells(shapes: tuple[tuple[int, int], ...], only: str = "") -> Iterator[tuple[str, SemiHMM, Sequences]]:
    for states, longest in MODELS:
        for n, length in shapes:
            title = f"{states} states, lengths to {longest}, {n:,} × {length:,}"
            if only in title:
                model = random_model(states, longest)
                yield title, model, model.sample(n, length)[0]


def cpu_rows(only: str) -> Iterator[Row]:
    for title, model, batch in cells(SHAPES, only):
        seconds, results = measure(model, batch, CpuDevice())
        alone, _ = measure(model, batch, CpuDevice(1))
        peer = mhsmm(model, batch)
        if peer is not None:
            np.testing.assert_allclose(results, peer[2:], rtol=1e-6)
        for i, job in enumerate(("Viterbi", "EM step")):
            if peer is None:
                yield Row(f"{job}, {title}", seconds[i], note="Rscript with mhsmm is not installed")
            else:
                yield Row(f"{job}, {title}", seconds[i], "mhsmm", peer[i], f"{peer[i] / alone[i]:.1f}× on one thread")


def beside_the_cpu(title: str, model: SemiHMM, batch: Sequences, device: Device) -> Iterator[Row]:
    seconds, results = measure(model, batch, device)
    on_cpu, expected = measure(model, batch, device.host)
    np.testing.assert_allclose(results, expected, rtol=1e-9)
    for i, job in enumerate(("Viterbi", "EM step")):
        yield Row(f"semi-Markov {job}, {title}", seconds[i], f"gpukern, {device.host!r}", on_cpu[i])


def gpu_rows(device: Device, scale: float = 1.0) -> Iterator[Row]:
    """Beside this library on the CPU, since no GPU peer is known."""
    shapes = (max(int(40_000 * scale**2), 1), 500), (1, max(int(20_000_000 * scale**2), 500))
    for cell in cells(shapes):
        yield from rows_may_fail(cell[0], device, beside_the_cpu, *cell, device)


@click.command(help=__doc__)
@click.option("--only", default="", help="Run just the rows that hold this text.")
def main(only: str) -> None:
    print_table(cpu_rows(only))


if __name__ == "__main__":
    main()
