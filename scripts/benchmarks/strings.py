"""String-kernel matrices beside the fastest peer, on the same input and threads, with the results checked equal.

python -m scripts.benchmarks.strings [--sizes 2000,10000] [--threads N] [--only TEXT] [--peer-seconds S]
"""

import math
import time
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import click
import numba
import numpy as np
from threadpoolctl import threadpool_limits

import gpukern as gk
from gpukern.devices import CpuDevice, Device, choose_device
from gpukern.sequences import Sequences, as_sequences
from gpukern.strings.tiled import KernelMatrix
from scripts.benchmarks.harness import Row, data_folder, print_table, random_sequences, timed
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

# What an H100 can do: bytes a second of its memory, and 32-bit operations a second.
_H100_BANDWIDTH, _H100_OPERATIONS = 3.35e12, 132 * 64 * 1.755e9


@cache
def real_sequences(*patterns: str) -> Sequences:
    """The distinct records of these files without unknown letters, which the peers treat each in its own way."""
    folder = data_folder()
    paths = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    records = dict.fromkeys(record.upper() for path in paths for record in gk.read_sequences(path))
    batch = as_sequences(records)
    batch = batch[np.add.reduceat(batch.codes == batch.alphabet.size, batch.offsets[:-1]) == 0]
    return batch[np.random.default_rng(0).permutation(len(batch))]


def inputs(kind: str, n: int) -> tuple[Sequences, Sequences | None]:
    """100 bp of EP300 for up to 2,000 records and 200 bp beyond; SCOP domains, then UniProt proteins to fill up."""
    if kind == "rectangular":
        both = inputs("dna", 10_000)[0]
        return both[: n // 10], both[:n]
    if data_folder() is None:
        return random_sequences(n, 450 if kind == "ragged" else 200, "protein" if kind == "protein" else "dna"), None
    if kind == "dna":
        return real_sequences("dna/EP300.*" if n <= 2000 else "dna/pooled200bp.*")[:n], None
    if kind == "ragged":
        return real_sequences("dna/Pbde.*")[:n], None
    domains, proteins = real_sequences("protein/scop_*"), real_sequences("protein/uniprot*")
    return as_sequences([*domains, *proteins[(proteins.lengths >= 16) & (proteins.lengths <= 400)]][:n]), None


def shrunk(task: Task, n: int) -> Task:
    if task.y is None:
        return replace(task, x=task.x[:n])
    return replace(task, x=task.x[: max(1, len(task.x) * n // len(task.y))], y=task.y[:n])


def time_peer(name: str, task: Task, device: Device, repeats: int) -> tuple[float, Any]:
    """The seconds, and how to get the result. Infinite if the peer cannot do the job."""
    try:
        prepared = PEERS[name](task)
        if prepared is None:
            return math.inf, None
        seconds, result = timed(lambda: (prepared[0](), device.synchronize())[0], repeats, _BUDGET)
    except (ImportError, MemoryError) as error:
        warnings.warn(f"{name} is left out: {error}", stacklevel=1)
        return math.inf, None
    return seconds, partial(prepared[1], result)


def fastest_peer(task: Task, device: Device, allowed: float, peers: Iterable[str]) -> tuple[Task, str, float, Any]:
    """Races the peers on growing parts of the task, and stops growing before the best would pass `allowed` seconds."""
    size, n = len(task.sides[-1]), _PILOT
    racing = [name for name in peers if time_peer(name, shrunk(task, 20), device, 1)[0] < math.inf]
    while racing:
        part = shrunk(task, n)
        runs = {name: time_peer(name, part, device, 3) for name in racing}
        best = min(runs, key=lambda name: runs[name][0])
        seconds = runs[best][0]
        # The peers' own fixed costs weigh less at each step, so one that is not far behind stays in.
        racing = [name for name in racing if runs[name][0] < seconds * (4 if n == _PILOT else 2) + 0.05]
        following = min(size, 2000 if n < 2000 else int(n * math.sqrt(allowed / seconds)) // 1000 * 1000)
        if n >= size or (n >= 2000 and following < 1.3 * n and following < size):
            return part, best, seconds, runs[best][1]
        n = following
    return task, "", math.inf, None


def run_ours(task: Task, device: Device, out: Any = None) -> tuple[float, Any]:
    def work() -> Any:
        result = gk.kernel_matrix(task.x, task.y, task.kernel, device=device, out=out)
        device.synchronize()
        return result

    time.sleep(0.3)  # The threads of BLAS and OpenMP spin for a while after a peer's run.
    return timed(work, repeats=7, budget=_BUDGET)


def warm_up(task: Task, device: Device) -> str:
    """Compiles what the task needs by computing one tile of it, and names the method."""
    matrix = KernelMatrix(task.x, task.y, task.kernel, np.dtype(float), "auto", device.host)
    with device.active():
        maker = matrix.on(device)
        maker.sums(slice(0, 1), slice(0, 1), False)
    part = shrunk(task, 300)
    gk.kernel_matrix(part.x, part.y, task.kernel, device=device)
    return maker.terms[0][1].method.name


def compare(title: str, task: Task, device: Device, allowed: float, peers: Iterable[str] = PEERS) -> Iterator[Row]:
    """gpukern's result goes where the peers' does: gkmsvm-lite's to the host, and the others' to the device."""
    part, peer, peer_seconds, peer_result = fastest_peer(task, device, allowed, peers)
    on_device = task.xp is not np and "gkmsvm-lite" not in peers
    if not peer and not on_device:
        return
    for own in {len(t.sides[-1]): t for t in (part, task)}.values():
        method = warm_up(own, device)
        shape = len(own.x), len(own.sides[-1])
        dtype = float if isinstance(task.kernel, gk.EstimatedLmer) else np.int64
        seconds, result = run_ours(own, device, task.xp.empty(shape, dtype) if on_device else None)
        row = Row(f"{title}, {shape[0]:,} × {shape[1]:,}", seconds, note=method)
        if peer and len(own.x) == len(part.x):
            expected, found = peer_result(), task.to_host(result)
            assert np.allclose(found, expected, rtol=1e-9 if dtype is float else 0, atol=1e-6), f"{peer} differs"
            row.peer, row.peer_seconds = peer, peer_seconds
            del expected, found
        del result
        if task.xp is not np:
            row.note += f"; {limit_share(own, method, seconds, 8)}"
        elif isinstance(task.kernel, gk.Spectrum):
            row.note += f"; {seconds / timed(partial(np.ones, shape, dtype))[0]:.1f}× filling the output"
        yield row


def limit_share(task: Task, method: str, seconds: float, value_bytes: int) -> str:
    """How near an H100's tighter limit this is: its memory, or one operation for each unit of the method's work."""
    share = 0.5 if task.y is None else 1.0
    rows, columns = (len(side.codes) for side in (task.x, task.sides[-1]))
    output = len(task.x) * len(task.sides[-1]) * value_bytes / _H100_BANDWIDTH
    window, weights = task.kernel.window, task.kernel.distance_weights(task.x.alphabet)
    same = 1 / task.x.alphabet.size
    close = sum(math.comb(window, h) * (1 - same) ** h * same ** (window - h) for h in range(len(weights)))
    pairs = share * rows * columns * (1 + task.kernel.both_strands)
    work = {
        "table": share * rows * len(task.sides[-1]) / 2,  # Two 16-bit entries are added at once.
        "planes": pairs / 32 * (2 * window + 3 * len(weights)),
        "trie": pairs * close * 4,  # Load, compare, weigh and add.
    }[method] / _H100_OPERATIONS
    return f"{max(output, work) / seconds:.0%} of the {'memory' if output > work else 'arithmetic'} limit"


def gpu_rows(device: Device, scale: float = 1.0) -> Iterator[Row]:
    """Preparing on the host is included in every time."""
    xp, folder = device.xp, data_folder()
    proteins = (
        gk.read_sequences(folder / "protein/uniprot20k.fasta.gz")
        if folder
        else random_sequences(20_000, 450, "protein")
    )
    for title, x, kernel, target in [
        ("200 bp (10,2)", random_sequences(100_000, 200), gk.Mismatch(10, 2), 5),
        ("UniProt (5,1)", proteins, gk.Mismatch(5, 1), 1),
    ]:
        task = Task(x[: int(len(x) * scale)], None, kernel, device.host.workers, xp)
        method = warm_up(task, device)
        seconds = run_ours(task, device, xp.empty((len(task.x),) * 2, np.int32))[0]
        note = f"target {target} s; {method}; {limit_share(task, method, seconds, 4)}"
        yield Row(f"{title}, {len(task.x):,} records, int32", seconds, note=note)
    for title, (kind, kernel) in JOBS.items():
        xp.get_default_memory_pool().free_all_blocks()
        task = Task(*inputs(kind, int(10_000 * scale)), kernel, device.host.workers, xp)
        yield from compare(title, task, device, 2, ["dense features", "sparse features", "sum over masks"])
        yield from compare(f"{title}, to the host", task, device, 2, ["gkmsvm-lite"])


def thread_rows(only: str, n: int) -> Iterator[Row]:
    for title, (kind, kernel) in JOBS.items():
        if only in title:
            task = Task(*inputs(kind, n), kernel, 1)
            warm_up(task, CpuDevice(1))
            one, two = (run_ours(task, CpuDevice(threads))[0] for threads in (1, 2))
            yield Row(f"{title}, N = {n:,}, two threads", two, "one thread", one)


@click.command(help=__doc__)
@click.option("--sizes", default="2000,10000")
@click.option("--threads", type=int)
@click.option("--only", default="", help="Run the jobs whose title holds this text.")
@click.option("--peer-seconds", default=30.0, help="Shrink a job, for both sides, to keep its peer near this.")
@click.option("--scaling", is_flag=True, help="Compare two threads with one, not with the peers.")
def main(sizes: str, threads: int | None, only: str, peer_seconds: float, scaling: bool) -> None:
    warnings.simplefilter("ignore", gk.GpukernWarning)
    device = choose_device("cpu", threads)
    numba.set_num_threads(min(device.workers, numba.get_num_threads()))  # For gkmsvm-lite.
    for n in map(int, sizes.split(",")):
        if scaling:
            print_table(thread_rows(only, n))
            continue
        tasks = {
            title: Task(*inputs(kind, n), kernel, device.workers)
            for title, (kind, kernel) in JOBS.items()
            if only in title
        }
        with threadpool_limits(device.workers):
            rows = print_table(row for item in tasks.items() for row in compare(*item, device, peer_seconds))
        if ratios := [row.ratio for row in rows if row.ratio and "spectrum" not in row.job]:
            print(f"\nGeometric mean of the mismatch and gapped rows: {np.exp(np.mean(np.log(ratios))):.1f}×\n")


if __name__ == "__main__":
    main()
