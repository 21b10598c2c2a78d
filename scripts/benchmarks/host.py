"""The host's share of string-kernel jobs on an H100, which needs no GPU: the CUDA path runs with its launches skipped.

The result is int32 and stays on the device. One thread does all the work. What `CpuDevice.split` and `each` would
share out is "parallel", and is also given as divided among 16 threads. Time is "not overlapped" before the first
launch and after a wait for the last one.

python -m scripts.benchmarks.host [--only TEXT] [--sizes 10000,100000]
"""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import click
import numpy as np

import gpukern as gk
from gpukern.devices import CpuDevice, CudaDevice
from scripts.benchmarks import hollow
from scripts.benchmarks.harness import proteins, random_sequences
from scripts.benchmarks.hollow import Ledger, ledger

THREADS, REPEATS = 16, 3
DNA_KERNELS = {
    "spectrum 6": gk.Spectrum(6),
    "spectrum 12": gk.Spectrum(12),
    "(8,1)": gk.Mismatch(8, 1),
    "(10,2)": gk.Mismatch(10, 2),
    "gapped (10,6)": gk.Gapped(10, 6),
}
HEADER = """\
| Job | Serial, ms | Parallel, ms | on 16 threads | Not overlapped, ms | Serial or not overlapped, ms \
| Uploaded, MB | a letter, bytes | Waits | Launches |
|---|--:|--:|--:|--:|--:|--:|--:|--:|---|"""


def _split(host: CpuDevice, loop: Callable[..., Any], items: int, *arguments: Any) -> None:
    if items:
        with ledger.shared_by(min(host.workers, int(items))):
            loop(0, int(items), *arguments)


def _each(host: CpuDevice, work: Callable[[Any], object], tasks: Iterable[Any]) -> None:
    tasks = list(tasks)
    with ledger.shared_by(max(1, min(host.workers, len(tasks)))):
        for task in tasks:
            work(task)


def measure(job: Callable[[CudaDevice], object]) -> Ledger:
    """The ledger of the quickest run. The first may compile."""
    gpu, runs = CudaDevice(hollow, 0, CpuDevice(THREADS)), []
    no_threads = mock.patch("gpukern.process.threads._free_thread", lambda: None)
    with no_threads, mock.patch.multiple(CpuDevice, split=_split, each=_each):
        for _ in range(REPEATS):
            ledger.reset()
            job(gpu)
            ledger.tick()
            runs.append(copy.copy(ledger))
    return min(runs, key=lambda run: run.serial + run.shared_out)


def matrix_row(title: str, x: gk.Sequences, kernel: Any) -> str:
    out = hollow.empty((len(x), len(x)), np.int32)
    fresh = [x[:] for _ in range(REPEATS)]  # A slice is a new batch, with nothing cached on it.
    run = measure(lambda gpu: gk.kernel_matrix(fresh.pop(), kernel=kernel, out=out, device=gpu, threads=THREADS))
    alone = run.serial_alone + run.parallel_alone
    times = run.serial, run.parallel, run.shared_out, alone, run.serial + run.parallel_alone
    cells = title, *(f"{1e3 * seconds:,.1f}" for seconds in times), f"{run.uploaded / 1e6:,.1f}"
    launches = ", ".join(f"{name} {n:,}" for name, n in run.launches.most_common())
    return f"| {' | '.join(cells)} | {run.uploaded / len(x.codes):.1f} | {run.waits} | {launches} |"


def rows(only: str, sizes: list[int]) -> Iterator[str]:
    if only in (title := "20,000 proteins, (5,1)"):
        yield matrix_row(title, proteins(), gk.Mismatch(5, 1))
    for n in sizes:
        for name, kernel in DNA_KERNELS.items():
            if only in (title := f"{n:,} × 200 bp, {name}"):
                yield matrix_row(title, random_sequences(n, 200), kernel)


@click.command(help=__doc__)
@click.option("--only", default="", help="Run just the rows that hold this text.")
@click.option("--sizes", default="10000,100000", help="The numbers of DNA records.")
def main(only: str, sizes: str) -> None:
    warnings.simplefilter("ignore", gk.GpukernWarning)
    print(HEADER)
    for row in rows(only, list(map(int, sizes.split(",")))):
        print(row, flush=True)


if __name__ == "__main__":
    main()
