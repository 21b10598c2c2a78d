"""String-kernel matrices beside the fastest peer, on the same input and threads, with the results checked equal.

python -m scripts.benchmarks.strings [--sizes 2000,10000] [--threads N] [--only TEXT] [--scaling | --beside FOLDER]
"""

import logging
import math
import pickle
import subprocess
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from logging.handlers import BufferingHandler
from typing import Any

import click
import numba
import numpy as np
from threadpoolctl import threadpool_limits

import gpukern as gk
from gpukern.devices import Array, CpuDevice, Device, choose_device
from gpukern.sequences import Sequences, as_sequences
from scripts.benchmarks.harness import (
    Row,
    data_folder,
    peer_may_fail,
    print_table,
    proteins,
    random_sequences,
    rows_may_fail,
    timed,
)
from scripts.benchmarks.int8_peer import MOST_FEATURES, n_features
from scripts.benchmarks.string_peers import PEERS, Task

LS_GKM = gk.EstimatedLmer(11, 7, max_mismatches=3, both_strands=True)
JOBS = {
    "DNA spectrum 6": ("dna", gk.Spectrum(6)),
    "DNA spectrum 12": ("dna", gk.Spectrum(12)),
    "DNA (5,1)": ("dna", gk.Mismatch(5, 1)),
    "DNA (8,1)": ("dna", gk.Mismatch(8, 1)),
    "DNA (10,2)": ("dna", gk.Mismatch(10, 2)),
    "DNA gapped (10,6)": ("dna", gk.Gapped(10, 6)),
    "DNA estimated (11,7)": ("dna", LS_GKM),
    "ragged DNA (6,1)": ("ragged", gk.Mismatch(6, 1)),
    "protein spectrum 3": ("protein", gk.Spectrum(3)),
    "protein spectrum 5": ("protein", gk.Spectrum(5)),
    "protein (5,1)": ("protein", gk.Mismatch(5, 1)),
    "protein (5,2)": ("protein", gk.Mismatch(5, 2)),
    "protein gapped (8,4)": ("protein", gk.Gapped(8, 4)),
    "rectangular DNA gapped (10,6)": ("rectangular", gk.Gapped(10, 6)),
}
_PILOT = 600
_BUDGET = 5.0  # Seconds of repeats. A first run can lose seconds to a virtual machine finding fresh memory.
_H100_BANDWIDTH = 3.35e12  # Bytes a second.
_MANY_FEATURES = 100_000  # Above this, the target beside cuBLAS and cuSPARSE is 2×.
_COMPARED_ROWS = 1000  # At once.

# Run in another checkout, whose gpukern it imports.
_TIME_IT = """
import pickle, sys, timeit, gpukern as gk
from gpukern.sequences import as_sequences
*sides, alphabet, kernel, threads = pickle.load(sys.stdin.buffer)
sides, kernel = [as_sequences(side, alphabet) for side in sides], eval(f"gk.{kernel}")
work = lambda: gk.kernel_matrix(*sides, kernel=kernel, device="cpu", threads=threads)
first = timeit.timeit(work, number=1)
print(min(timeit.repeat(work, number=1, repeat=7 if first < 5 else 1)))
"""


@cache
def real_sequences(*patterns: str) -> Sequences:
    """The distinct records of these files without unknown letters, which the peers treat each in its own way."""
    folder = data_folder()
    paths = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    records = dict.fromkeys(record.upper() for path in paths for record in gk.read_sequences(path))
    batch = as_sequences(list(records))
    batch = batch[np.add.reduceat(batch.codes == batch.alphabet.size, batch.offsets[:-1]) == 0]
    return batch[np.random.default_rng(0).permutation(len(batch))]


def inputs(kind: str, n: int) -> tuple[Sequences, Sequences | None]:
    """100 bp of EP300 for up to 2,000 records and 200 bp beyond; SCOP domains, then UniProt proteins to fill up."""
    if kind == "rectangular":
        both = inputs("dna", 10_000)[0]
        return both[: max(1, n // 10)], both[:n]
    if data_folder() is None:
        return random_sequences(n, 450 if kind == "ragged" else 200, "protein" if kind == "protein" else "dna"), None
    if kind == "dna":
        return real_sequences("dna/EP300.*" if n <= 2000 else "dna/pooled200bp.*")[:n], None
    if kind == "ragged":
        return real_sequences("dna/Pbde.*")[:n], None
    domains, whole = real_sequences("protein/scop_*"), real_sequences("protein/uniprot*")
    return as_sequences([*domains, *whole[(whole.lengths >= 16) & (whole.lengths <= 400)]][:n]), None


def shrunk(task: Task, n: int) -> Task:
    if task.y is None:
        return replace(task, x=task.x[:n])
    return replace(task, x=task.x[: max(1, len(task.x) * n // len(task.y))], y=task.y[:n])


def time_peer(name: str, task: Task, repeats: int) -> tuple[float, Any]:
    """The seconds, and how to get the result. Infinite if the peer cannot do the job."""
    with peer_may_fail(name, task.device):
        if prepared := PEERS[name](task):
            seconds, result = timed(lambda: (prepared[0](), task.device.synchronize())[0], repeats, _BUDGET)
            return seconds, partial(prepared[1], result)
    return math.inf, None


def fastest_peer(task: Task, allowed: float, peers: Iterable[str]) -> tuple[Task, str, float, Any]:
    """Races the peers on growing parts of the task, and stops growing before the best would pass `allowed` seconds."""
    size, n, found = len(task.sides[-1]), _PILOT, (task, "", math.inf, None)
    racing = [name for name in peers if time_peer(name, shrunk(task, 20), 1)[0] < math.inf]
    while racing:
        part = shrunk(task, min(n, size))
        runs = {name: time_peer(name, part, 3) for name in racing}
        best = min(runs, key=lambda name: runs[name][0])
        if (seconds := runs[best][0]) == math.inf:
            break
        found = part, best, *runs[best]
        # The peers' own fixed costs weigh less at each step, so one that is not far behind stays in.
        racing = [name for name in racing if runs[name][0] < seconds * (4 if n == _PILOT else 2) + 0.05]
        following = min(size, 2000 if n < 2000 else int(n * math.sqrt(allowed / seconds)) // 1000 * 1000)
        if n >= size or (n >= 2000 and following < 1.3 * n and following < size):
            break
        n = following
    return found


def run_ours(task: Task, out: Any = None) -> tuple[float, Array, str]:
    """The seconds, the matrix and the method. The first run may compile, so there is always a second."""

    def work() -> Array:
        result = gk.kernel_matrix(task.x, task.y, task.kernel, out=out, device=task.device, threads=host.workers)
        task.device.synchronize()
        return result

    host, log, records = task.device.host, logging.getLogger("gpukern"), BufferingHandler(math.inf)
    level = log.level
    log.addHandler(records)
    log.setLevel(logging.DEBUG)
    try:
        work()
    finally:
        log.setLevel(level)
        log.removeHandler(records)
    told = [message for record in records.buffer if (message := record.getMessage()).startswith("method on ")]
    time.sleep(0.3 * (task.xp is np))  # The threads of BLAS and OpenMP spin for a while after a peer's run.
    return *timed(work, repeats=7, budget=_BUDGET), told[-1].split(": ", 1)[1].split(", about")[0]


def same(found: Array, expected: Array, device: Device) -> bool:
    """Whether two matrices are equal, or nearly so if ours is not whole. They are compared on the device."""
    for top in range(0, len(found), _COMPARED_ROWS):
        ours, theirs = (device.upload(matrix[top : top + _COMPARED_ROWS]) for matrix in (found, expected))
        if not device.xp.allclose(ours, theirs, rtol=1e-9 * (found.dtype.kind == "f"), atol=1e-6):
            return False
    return found.shape == expected.shape


def limit_share(result: Array, seconds: float) -> str:
    """How near this is to the time in which an H100 can write the result, which no method can beat."""
    return f"{result.nbytes / _H100_BANDWIDTH / seconds:.1%} of the memory limit"


def compare(title: str, task: Task, allowed: float, peers: Iterable[str] = PEERS, target: str = "") -> Iterator[Row]:
    """gpukern's result goes where the peers' does: gkmsvm-lite's to the host, and the others' to the device."""
    part, peer, peer_seconds, peer_result = fastest_peer(task, allowed, peers)
    on_device = task.xp is not np and "gkmsvm-lite" not in peers
    if not peer and not on_device:
        return
    for own in {len(t.sides[-1]): t for t in (part, task)}.values():
        shape = len(own.x), len(own.sides[-1])
        dtype = float if isinstance(task.kernel, gk.EstimatedLmer) else np.int32
        seconds, result, method = run_ours(own, task.xp.empty(shape, dtype) if on_device else None)
        row = Row(f"{title}, {shape[0]:,} × {shape[1]:,}", seconds, note=method)
        if peer and len(own.x) == len(part.x):
            assert same(result, peer_result(), task.device), f"{peer} differs"
            row.peer, row.peer_seconds, peer_result = peer, peer_seconds, None
            row.note += f"; target {target}" * bool(target)
        dtype = result.dtype
        row.note += f"; {limit_share(result, seconds)}" * on_device
        del result
        if task.xp is np and isinstance(task.kernel, gk.Spectrum):
            row.note += f"; {seconds / timed(partial(np.ones, shape, dtype))[0]:.1f}× filling the output"
        yield row


def target_row(title: str, task: Task, target: float) -> Row:
    """No peer can do these jobs as they stand, so some rows are checked against the CPU's."""
    n = len(task.x)
    seconds, result, method = run_ours(task, task.xp.empty((n, n), np.int32))
    rows = np.linspace(0, n - 1, 8).astype(int)
    expected = gk.kernel_matrix(task.x[rows], task.x, task.kernel, device=task.device.host)
    assert same(result[task.device.upload(rows)], expected, task.device), "the CPU differs"
    note = f"{method}; target {target} s; {limit_share(result, seconds)}"
    return Row(f"{title}, {n:,} records, int32", seconds, note=note)


def gpu_rows(device: Device, scale: float = 1.0) -> Iterator[Row]:
    """Preparing on the host is included in every time."""

    def scaled(n: int) -> int:
        return max(8, int(n * scale))

    def rows(title: str, make: Any, task: Task, *arguments: Any) -> Iterator[Row]:
        device.xp.get_default_memory_pool().free_all_blocks()
        return rows_may_fail(title, device, make, title, task, *arguments)

    for title, x, kernel, target in [
        ("200 bp (10,2)", random_sequences(scaled(100_000), 200), gk.Mismatch(10, 2), 1),
        ("proteins (5,1)", proteins()[: scaled(20_000)], gk.Mismatch(5, 1), 0.15),
    ]:
        yield from rows(title, target_row, Task(x, None, kernel, device), target)
    tasks = {title: Task(*inputs(kind, scaled(10_000)), kernel, device) for title, (kind, kernel) in JOBS.items()}
    features = {title: n_features(task.kernel, task.x.alphabet.size) for title, task in tasks.items()}
    targets = {title: "2×" if n > _MANY_FEATURES else "1×" for title, n in features.items()}
    for title in (title for title, n in features.items() if n <= MOST_FEATURES):
        yield from rows(title, compare, tasks[title], 2, ["int8 cuBLAS"], targets[title])
    for title in "DNA spectrum 6", "DNA (8,1)":
        task = replace(tasks[title], x=random_sequences(scaled(50_000), 200))
        yield from rows(title, compare, task, 2, ["int8 cuBLAS"], targets[title])
    for title in "DNA gapped (10,6)", "DNA estimated (11,7)", "DNA spectrum 6":
        yield from rows(f"{title}, to the host", compare, tasks[title], 2, ["gkmsvm-lite"], "10×")
    # By cuSPARSE, first where int8 could not go. With few features it has no chance.
    for title in sorted((t for t, n in features.items() if n > 4096), key=lambda t: features[t] <= MOST_FEATURES):
        yield from rows(title, compare, tasks[title], 2, ["sparse features", "sum over masks"], targets[title])


def thread_row(title: str, task: Task) -> Row:
    one, two = (run_ours(replace(task, device=CpuDevice(threads)))[0] for threads in (1, 2))
    return Row(f"{title}, N = {len(task.sides[-1]):,}, two threads", two, "one thread", one)


def checkout_row(title: str, task: Task, folder: str) -> Row:
    given = *map(list, task.sides), task.x.alphabet.spec, repr(task.kernel), task.device.workers
    theirs = float(subprocess.check_output([sys.executable, "-c", _TIME_IT], input=pickle.dumps(given), cwd=folder))
    seconds, _, method = run_ours(task)
    return Row(f"{title}, N = {len(task.sides[-1]):,}", seconds, folder, theirs, method)


@click.command(help=__doc__)
@click.option("--sizes", default="2000,10000")
@click.option("--threads", type=int)
@click.option("--only", default="", help="Run the jobs whose title holds this text.")
@click.option("--peer-seconds", default=30.0, help="Shrink a job, for both sides, to keep its peer near this.")
@click.option("--scaling", is_flag=True, help="Compare two threads with one, not with the peers.")
@click.option("--beside", type=click.Path(exists=True), help="Compare with another checkout, not with the peers.")
def main(sizes: str, threads: int | None, only: str, peer_seconds: float, scaling: bool, beside: str | None) -> None:
    warnings.simplefilter("ignore", gk.GpukernWarning)
    device = choose_device("cpu", threads)
    numba.set_num_threads(min(device.workers, numba.get_num_threads()))  # For gkmsvm-lite.
    for n in map(int, sizes.split(",")):
        tasks = {
            title: Task(*inputs(kind, n), kernel, device) for title, (kind, kernel) in JOBS.items() if only in title
        }
        if scaling or beside:
            print_table(thread_row(*item) if scaling else checkout_row(*item, beside) for item in tasks.items())
            continue
        with threadpool_limits(device.workers):
            rows = print_table(row for item in tasks.items() for row in compare(*item, peer_seconds))
        if ratios := [row.ratio for row in rows if row.ratio and "spectrum" not in row.job]:
            print(f"\nGeometric mean of the mismatch and gapped rows: {np.exp(np.mean(np.log(ratios))):.1f}×\n")


if __name__ == "__main__":
    main()
