"""How much slower the planner's choice is than the best method, on random shapes of real sequence.

Each time is followed by its estimate, which covers the summing alone.

python -m scripts.benchmarks.planner [--seed S] [--jobs N] [--device D]
"""

import contextlib
import warnings
from functools import partial

import click
import numpy as np

import gpukern as gk
from gpukern.devices import Device, choose_device
from gpukern.sequences import Sequences, offsets_of
from gpukern.strings.methods import METHODS
from gpukern.strings.planner import plan
from gpukern.strings.problem import Problem
from scripts.benchmarks.harness import data_folder, random_sequences, timed

_HOPELESS = 8  # A method estimated at this many times the best is not run.


def cut_records(source: Sequences, n: int, length: int, rng: np.random.Generator) -> Sequences:
    lengths = rng.integers(length // 2, length * 3 // 2, n) if rng.random() < 0.5 else np.full(n, length)
    starts = rng.integers(0, len(source.codes) - lengths)
    codes = np.concatenate([source.codes[at : at + size] for at, size in zip(starts, lengths, strict=True)])
    return Sequences(codes, offsets_of(lengths), source.alphabet)


def random_problem(sources: list[Sequences], rng: np.random.Generator, device: Device) -> Problem:
    protein = rng.random() < 0.35
    k = int(rng.integers(2, 10) if protein else rng.integers(3, 17))
    options = {"both_strands": bool(not protein and rng.random() < 0.3)}
    kernel = [
        gk.Spectrum(k, **options),
        gk.Mismatch(k, 1, **options),
        gk.Mismatch(k, 2, **options),
        gk.Gapped(k, int(rng.integers(k // 2, k)), **options),
    ][rng.integers(4)]
    n, m, length = (int(np.exp(rng.uniform(np.log(a), np.log(b)))) for a, b in [(30, 6000), (1, 6000), (40, 4000)])
    x = cut_records(sources[protein], n, length, rng)
    y = cut_records(sources[protein], m, length, rng) if rng.random() < 0.35 else None
    return Problem.of(kernel, x, y, device.host).integer_parts()[0][1]


@click.command(help=__doc__)
@click.option("--seed", default=2027)
@click.option("--jobs", default=40)
@click.option("--device", "name", default="cpu")
@click.option("--longest", default=0.3, help="Skip shapes that are estimated to take more seconds than this.")
def main(seed: int, jobs: int, name: str, longest: float) -> None:
    warnings.simplefilter("ignore", gk.GpukernWarning)
    device, rng, folder, ratios = choose_device(name), np.random.default_rng(seed), data_folder(), []
    paths = "human/hg19_chr20_53000001-63025520.fa.gz", "protein/uniprot20k.fasta.gz"
    sources = (
        [gk.read_sequences(folder / p) for p in paths]
        if folder
        else [random_sequences(1, 10**7, a) for a in ("dna", "protein")]
    )
    while len(ratios) < jobs:
        problem, plans = random_problem(sources, rng, device), {}
        for method in METHODS:
            with contextlib.suppress(gk.LimitError):
                plans[method] = plan(problem, device, method)
        chosen = min(plans, key=lambda method: plans[method].seconds)
        if not longest / 100 < plans[chosen].seconds < longest:
            continue
        seconds, x = {}, problem.x.batch
        for method, planned in plans.items():
            if planned.seconds < _HOPELESS * plans[chosen].seconds:
                work = partial(
                    gk.kernel_matrix,
                    x,
                    None if problem.symmetric else problem.y.batch,
                    problem.kernel,
                    device=device,
                    method=method,
                )
                seconds[method] = min(timed(work, 1)[0], timed(work, 2, 0.1)[0])  # The first run may compile.
        ratios.append(seconds[chosen] / min(seconds.values()))
        times = ", ".join(
            f"{plans[m].method} {s * 1e3:.0f} ms ({plans[m].seconds * 1e3:.0f})" for m, s in seconds.items()
        )
        columns = "itself" if problem.symmetric else problem.shape[1]
        shape = f"{problem.shape[0]} × {columns} × {x.lengths.mean():.0f}"
        print(f"{ratios[-1]:.2f} {x.alphabet} {problem.kernel}, {shape}: {times}", flush=True)
    print(f"Chosen over best, {jobs} shapes: worst {max(ratios):.2f}×, mean {np.mean(ratios):.2f}×")


if __name__ == "__main__":
    main()
