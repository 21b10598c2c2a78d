"""Large jobs: writing to disk, resuming, Dask, text and nearest neighbours.

    python -m scripts.benchmarks.jobs [disk] [zarr] [resume] [dask] [text] [neighbors] [--folder FOLDER]

The disk rows need 16 GB free in the folder, which is the system's temporary one unless it is given.
"""

import argparse
import io
import multiprocessing
import os
import resource
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import gpukern as gk
from gpukern.devices import CpuDevice, Device
from gpukern.jobs import Sink, Tile, Worker
from gpukern.strings import Problem, normalized
from gpukern.strings.tiled import KernelMatrix
from scripts.benchmarks.harness import Row, data_folder, print_table, random_sequences, rows_may_fail, timed

KERNEL = gk.Mismatch(8, 1)
N_POOLED = 44_328


def pooled(n: int = N_POOLED) -> gk.Sequences:
    data = data_folder()
    return gk.read_sequences(data / "dna/pooled200bp.fasta.gz")[:n] if data else random_sequences(n, 200)


def once(work: Callable[[], Any]) -> float:
    return timed(work, repeats=1)[0]


class Discard(Sink):
    lower = True

    def add(self, worker: Worker, tile: Tile) -> None:
        worker.maker.sums(*tile, self.lower)


def compute_only(x: gk.Sequences, kernel: Any, device: Device, normalize: bool = False) -> None:
    """One triangle's sums, which are stored nowhere."""
    problem = Problem.of(kernel, x, None, device.host)
    matrix = KernelMatrix(normalized(problem, device) if normalize else problem, np.dtype(np.int64))
    Worker(matrix, device).scan(matrix.whole, Discard())
    device.synchronize()


def plain_write(path: Path, n_bytes: int) -> float:
    block = np.random.default_rng(0).integers(0, 1000, 1 << 22).view(np.uint8)
    start = time.perf_counter()
    with open(path, "wb") as file:
        for first in range(0, n_bytes, len(block)):
            file.write(block[: n_bytes - first])
        file.flush()
        os.fsync(file.fileno())
    seconds = time.perf_counter() - start
    path.unlink()
    return seconds


def check_and_remove(result: Any, x: gk.Sequences, path: Path, kernel: Any = KERNEL) -> None:
    rows = [0, len(x) // 2, len(x) - 1]
    assert np.array_equal([result[row] for row in rows], gk.kernel_matrix(x[rows], x, kernel, device="cpu"))
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def to_disk(path: Path, n: int = N_POOLED, device: Any = "cpu") -> tuple[float, float, float]:
    """The time, this process's peak memory and the size on disk, both in GB."""
    x = pooled(n)
    gk.kernel_matrix(x[:1000], kernel=KERNEL, out=path, device=device)
    seconds, result = timed(lambda: gk.kernel_matrix(x, kernel=KERNEL, out=path, device=device), repeats=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    size = sum(file.stat().st_size for file in (path, *path.rglob("*"))) / 1e9
    check_and_remove(result, x, path)
    return seconds, peak, size


def to_disk_in_new_process(path: Path) -> tuple[float, float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(to_disk, path).result()


def disk_row(n: int, device: Device, folder: Path, seconds: float, note: str) -> Row:
    x = pooled(n)
    computing, writing = (once(lambda: compute_only(x, KERNEL, device)), plain_write(folder / "plain", 8 * n * n))
    ratio = seconds / max(computing, writing)
    note = f"{ratio:.2f}× the larger of computing ({computing:.3g} s) and plain writing ({writing:.3g} s){note}"
    return Row(f"{n:,} × 200 bp, (8,1), to .npy", seconds, note=note + "; target 1.3×")


def disk_rows(folder: Path) -> Iterator[Row]:
    seconds, peak, size = to_disk_in_new_process(folder / "K.npy")
    yield disk_row(N_POOLED, CpuDevice(), folder, seconds, f"; {size:.1f} GB, in {peak:.2f} GB of memory")


def zarr_rows(folder: Path) -> Iterator[Row]:
    seconds, peak, size = to_disk_in_new_process(folder / "K.zarr")
    yield Row(f"{N_POOLED:,} × 200 bp, (8,1), to .zarr", seconds, note=f"{size:.1f} GB, in {peak:.2f} GB of memory")


def resume_rows(folder: Path) -> Iterator[Row]:
    x, path, kernel = pooled(24_000), folder / "K.npy", KERNEL

    def job() -> Any:
        return gk.kernel_matrix(x, kernel=kernel, out=path, device="cpu")

    gk.kernel_matrix(x[:500], kernel=kernel, out=path, device="cpu")
    whole = once(job)
    path.unlink()
    child = multiprocessing.get_context("fork").Process(target=job)
    child.start()
    child.join(0.6 * whole)
    child.kill()
    child.join()
    rest, result = timed(job, repeats=1)
    check_and_remove(result, x, path, kernel)
    note = f"{rest - 0.4 * whole:.1f} s done twice, of a job of {whole:.1f} s; target: a few seconds"
    yield Row("24,000 × 200 bp, (8,1), resumed after SIGKILL at 60%", rest, note=note)


def keep_to_core(core: int) -> None:
    """Or one worker's threads for writing would use a second core."""
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {core})


def dask_rows(folder: Path) -> Iterator[Row]:
    import distributed

    x, path, times = pooled(20_000), folder / "K.zarr", []
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50, "threads_per_worker": 1}
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, scheduler_kwargs=http, **local) as cluster:
        client = cluster.get_client()
        for n_workers in 1, 2:
            cluster.scale(n_workers)
            client.wait_for_workers(n_workers)
            for address, core in zip(client.nthreads(), sorted(os.sched_getaffinity(0)), strict=False):
                client.run(keep_to_core, core, workers=[address])
            gk.kernel_matrix(x[:2000], kernel=KERNEL, out=path, client=client, device="cpu")
            seconds, result = timed(
                lambda: gk.kernel_matrix(x, kernel=KERNEL, out=path, client=client, device="cpu"), repeats=2, budget=20
            )
            times.append(seconds)
            check_and_remove(result, x, path)
        client.close()
    yield Row("20,000 × 200 bp, (8,1), two one-core Dask workers", times[1], "one worker", times[0], "target 1.6×")


def text_rows(folder: Path) -> Iterator[Row]:
    x, path, kernel, few = pooled(8000), folder / "K.txt", gk.Mismatch(5, 1), 100
    for normalize, form, kind in (False, "%d", "integers"), (True, "%.17g", "floats"):
        gk.kernel_matrix(x[:500], kernel=kernel, normalize=normalize, out=path, device="cpu")
        seconds = once(lambda n=normalize: gk.kernel_matrix(x, kernel=kernel, normalize=n, out=path, device="cpu"))
        top, size = gk.kernel_matrix(x[:few], x, kernel, normalize=normalize), path.stat().st_size / 1e9
        assert np.array_equal(np.loadtxt(path, top.dtype, max_rows=few), top)
        path.unlink()
        peer = once(lambda top=top, form=form: np.savetxt(io.StringIO(), top, form)) * len(x) / few
        note = f"{size:.2f} GB; the peer only formats, and is scaled up from {few} rows"
        yield Row(f"8,000 × 200 bp, (5,1), as text: {kind}", seconds, "numpy.savetxt", peer, note)


def neighbor_row(name: str, x: gk.Sequences, kernel: Any, device: Device) -> Row:
    gk.nearest_neighbors(x[:1000], kernel=kernel, device=device)
    computing, _ = timed(lambda: compute_only(x, kernel, device, normalize=True), budget=2)
    seconds, (index, value) = timed(lambda: gk.nearest_neighbors(x, kernel=kernel, device=device), budget=2)
    last = gk.kernel_matrix(x[-1:], x, kernel, normalize=True, device="cpu")[0, :-1]
    assert np.array_equal(index[-1], np.argsort(-last, kind="stable")[:10]) and value[-1, 0] == last.max()
    note = f"{seconds / computing:.2f}× computing one triangle and storing nothing ({computing:.3g} s); target 1.2×"
    return Row(f"10 neighbours, {len(x):,} {name}", seconds, note=note)


def neighbor_rows(folder: Path) -> Iterator[Row]:
    yield neighbor_row("× 200 bp, (8,1)", pooled(), KERNEL, CpuDevice())
    yield neighbor_row("× 200 bp, (5,1)", pooled(), gk.Mismatch(5, 1), CpuDevice())
    if data := data_folder():
        proteins = gk.read_sequences(data / "protein/uniprot20k.fasta.gz")
        yield neighbor_row("proteins, spectrum 4", proteins, gk.Spectrum(4), CpuDevice())


def gpu_disk_rows(n: int, device: Device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        if shutil.disk_usage(folder).free < 9 * n * n:
            print(f"SKIPPED the row that writes to disk: {folder} lacks the room")
            return
        yield disk_row(n, device, Path(folder), to_disk(Path(folder) / "K.npy", n, device)[0], "")


def gpu_rows(device: Device, scale: float = 1.0) -> Iterator[Row]:
    n = max(12, int(N_POOLED * scale))
    yield from rows_may_fail("neighbours", device, neighbor_row, "× 200 bp, (8,1)", pooled(n), KERNEL, device)
    yield from rows_may_fail("to .npy", device, gpu_disk_rows, n, device)


PARTS = {
    "disk": disk_rows,
    "zarr": zarr_rows,
    "resume": resume_rows,
    "dask": dask_rows,
    "text": text_rows,
    "neighbors": neighbor_rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--folder")
    options = parser.parse_args()
    warnings.simplefilter("ignore", gk.GpukernWarning)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        print_table(row for part in options.parts or PARTS for row in PARTS[part](Path(folder)))


if __name__ == "__main__":
    main()
