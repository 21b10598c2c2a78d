"""Training, accuracy and prediction. Give words to run only the groups whose names hold one of them.

The groups are auc, peer10, peer11, large, encode, predict, explain and product. --wait lets gkmsvm-lite finish.
"""

import importlib.util
import math
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import gpukern as gk
from gpukern.devices import CpuDevice, Device
from gpukern.learn import KernelClassifier, StringKernel
from gpukern.strings import LSGKM_KERNEL
from scripts.benchmarks.harness import (
    Row,
    data_folder,
    peer_may_fail,
    print_table,
    random_sequences,
    rows_may_fail,
    timed,
)

GAPPED, BOTH = gk.Gapped(10, 6), gk.Gapped(10, 6, both_strands=True)
PATIENCE = 25
SAMPLE = 200  # Records on which gkmsvm-lite's model is compared.
# FastSK's published test AUC. Its classifier is a linear model on the kernel's rows, not a kernel SVM.
PUBLISHED = {"EP300": (10, 0.991), "CTCF": (13, 0.970), "ZZZ3": (10, 0.963), "KAT2B": (13, 0.922)}


def planted(n: int, seed: int = 0) -> tuple[gk.Sequences, np.ndarray]:
    """Random DNA of 200 bp. Every second record holds a 10-letter motif, a tenth of whose letters are redrawn."""
    batch, rng = random_sequences(n, 200, seed=seed), np.random.default_rng([seed, 1])
    positives = np.arange(1, n, 2)[:, None]
    shape, motif = (len(positives), 10), np.array([3, 2, 0, 1, 3, 1, 0, 2, 1, 0])
    copies = np.where(rng.random(shape) < 0.1, rng.integers(0, 4, shape), motif)
    batch.codes.reshape(n, 200)[positives, rng.integers(0, 191, positives.shape) + np.arange(10)] = copies
    return batch, np.arange(n) % 2


def real(name: str, part: str) -> tuple[gk.Sequences, np.ndarray]:
    batch = gk.read_sequences(data_folder() / f"dna/{name}.{part}.fasta.gz")
    return batch, (np.array(batch.names) == "1").astype(int)


def warmed(kernel: gk.Gapped, device: Device, normalize: bool = True) -> KernelClassifier:
    """A classifier that has been fitted once, with the loops of small and of large jobs compiled."""
    x, y = planted(600)
    for method in "table", "cover":
        gk.kernel_operator(x, kernel=replace(kernel, length=6, k=4), device=device, method=method).matvec(y)
    classifier = KernelClassifier(kernel, normalize=normalize, device=device, tol=0.5).fit(x, y)
    classifier.decision_function(planted(10)[0])
    return classifier.set_params(tol=KernelClassifier().tol)


def auc_rows(device: Device) -> Iterator[Row]:
    for name, (length, published) in PUBLISHED.items():
        (x, y), (test, truth), kernel = real(name, "train"), real(name, "test"), gk.Gapped(length, 6)
        exact = make_pipeline(StringKernel(kernel, device=device), SVC(kernel="precomputed"))
        exact.fit(*planted(50))
        runs = [timed(partial(machine.fit, x, y), 1) for machine in (warmed(kernel, device), exact)]
        ours, theirs = (roc_auc_score(truth, machine.decision_function(test)) for _, machine in runs)
        note = f"test AUC {ours:.4f}; SVC {theirs:.4f}; published {published:.3f}; target: within 0.005 of SVC"
        yield Row(f"train {name}, gapped ({length},6)", runs[0][0], "SVC on gpukern's matrix", runs[1][0], note)


def _train_peer(x: gk.Sequences, y: np.ndarray, length: int, kind: str) -> Any:
    import gkmsvm

    classes = [[record.upper() for record in x[y == label]] for label in (1, 0)]
    return gkmsvm.train_gkmsvm(*classes, kernel_type="direct", l=length, k=length - 4, d=4, device=kind)


def _time_peer(pipe: Any, x: gk.Sequences, y: np.ndarray, length: int, kind: str) -> None:
    """Send its scores after training on a sample, which also warms it up, and then the time for all."""
    sample = slice(0, len(x), -(-len(x) // SAMPLE))
    pipe.send(np.ravel(_train_peer(x[sample], y[sample], length, kind)([record.upper() for record in x[1:30]])))
    pipe.send(timed(partial(_train_peer, x, y, length, kind), 1)[0])


def peer_rows(device: Device, length: int, job: str, x: gk.Sequences, y: np.ndarray, patience: float) -> Iterator[Row]:
    """gkmsvm-lite can take a quarter of an hour, so it is stopped after `patience` times gpukern's time."""
    classifier = warmed(gk.Gapped(length, length - 4, both_strands=True), device)
    seconds, _ = timed(partial(classifier.fit, x, y))
    job = f"train {job}, gapped ({length},{length - 4}), both strands"
    if importlib.util.find_spec("gkmsvm") is None:
        yield Row(job, seconds, note="gkmsvm-lite is not installed")
        return
    sample = slice(0, len(x), -(-len(x) // SAMPLE))
    scores = classifier.fit(x[sample], y[sample]).decision_function(x[1:30])
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    peer = context.Process(target=_time_peer, args=(theirs, x, y, length, device.kind))
    peer.start()
    theirs.close()
    peer_seconds = None
    with peer_may_fail("gkmsvm-lite", device):
        difference = np.abs(ours.recv() - scores).max()
        finished = ours.poll(min(patience * seconds, 86_400))
        peer_seconds = ours.recv() if finished else patience * seconds
    peer.kill()
    if peer_seconds is None:
        yield Row(job, seconds, note="gkmsvm-lite failed")
        return
    assert difference < 0.02, f"the scores differ from gkmsvm-lite's by {difference}"
    stopped = "" if finished else "at least: the peer was stopped unfinished; "
    note = f"{stopped}target 20×; on a sample, the scores agree to {difference:.1g}"
    yield Row(job, seconds, "gkmsvm-lite", peer_seconds, note)


def encode_rows(device: Device, n: int = 120_000) -> Iterator[Row]:
    """As many letters as ENCODE's 80,000 records of 300 bp."""
    for kernel in LSGKM_KERNEL, replace(LSGKM_KERNEL, center_weights=(50, 50)):
        KernelClassifier(kernel, device=device, tol=0.9).fit(*planted(max(30, n // 10)))  # Compiles.
        seconds, classifier = timed(partial(KernelClassifier(kernel, device=device).fit, *planted(n)), 1)
        job = f"train {n:,} × 200 bp, LS-GKM's default{', centre weights' * bool(kernel.center_weights)}"
        yield Row(job, seconds, note=f"{classifier.n_iter_} iterations")


def large_row(device: Device, kernel: gk.Gapped, n: int, target: str) -> Row:
    classifier, (test, truth) = warmed(kernel, device), planted(min(n, 2000), seed=1)
    seconds, _ = timed(partial(classifier.fit, *planted(n)), 1)
    note = f"{classifier.n_iter_} iterations; test AUC {roc_auc_score(truth, classifier.decision_function(test)):.3f}"
    job = f"train {n:,} × 200 bp, gapped ({kernel.length},{kernel.k}){', both strands' * kernel.both_strands}"
    return Row(job, seconds, note=f"{note}; target {target}")


def _large_with_memory(kernel: gk.Gapped) -> Row:
    row = large_row(CpuDevice(), kernel, 500_000, "300 s and 4 GB")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    row.note += f"; peak {peak / 1e9:.2f} GB"
    return row


def large_rows(device: Device) -> Iterator[Row]:
    for kernel in GAPPED, BOTH:  # A process each, so that the peak of memory is this job's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            yield pool.submit(_large_with_memory, kernel).result()


def predict_rows(
    device: Device, n: int = 500_000, kernels: tuple = (BOTH, gk.Gapped(11, 7, both_strands=True))
) -> Iterator[Row]:
    for kernel in kernels:
        for normalize, target in (False, 1_000_000), (True, 100_000):
            classifier, batch = (warmed(kernel, device, normalize), random_sequences(n // (1 + 4 * normalize), 200))
            seconds, _ = timed(partial(classifier.decision_function, batch), budget=1)
            job = f"predict {len(batch):,} × 200 bp, gapped ({kernel.length},{kernel.k}), both strands"
            note = f"{len(batch) / seconds:,.0f} a second; target {target:,} on the CPU"
            yield Row(job + ", normalised" * normalize, seconds, note=note)


def explain_rows(device: Device) -> Iterator[Row]:
    classifier, batch = warmed(BOTH, device), random_sequences(2000, 200)
    for name in "contributions", "letter_effects":
        (method := getattr(classifier, name))(batch[:2])
        yield Row(f"{name} of 2,000 × 200 bp, gapped (10,6), both strands", timed(partial(method, batch), budget=1)[0])


def product_rows(device: Device) -> Iterator[Row]:
    jobs = [
        ("dna", GAPPED, "table"),
        ("dna", gk.Gapped(13, 6), "cover"),
        ("dna", gk.Gapped(16, 8, both_strands=True), "cover"),
        ("dna", gk.Spectrum(16), "masks"),
        ("protein", gk.Mismatch(5, 1), "table"),
        ("protein", gk.Mismatch(7, 1), "masks"),
    ]
    for alphabet, kernel, method in jobs:
        batch, vector = random_sequences(20_000, 200, alphabet), np.random.default_rng(0).normal(size=20_000)
        for n in 200, len(batch):  # The first compiles.
            start = time.perf_counter()
            operator = gk.kernel_operator(batch[:n], kernel=kernel, device=device, method=method)
            note = f"by {method}, after {time.perf_counter() - start:.2g} s of preparing"
        yield Row(
            f"K·v, 20,000 × 200, {alphabet}, {kernel!r}", timed(partial(operator.matvec, vector), 2)[0], note=note
        )


def gpu_rows(device: Device, scale: float = 1.0) -> Iterator[Row]:
    many, some = (max(30, int(n * scale)) for n in (500_000, 10_000))
    yield from rows_may_fail("train", device, large_row, device, GAPPED, many, "10 s on an H100")
    yield from rows_may_fail("predict", device, predict_rows, device, many, (BOTH,))
    yield from rows_may_fail("train", device, peer_rows, device, 10, f"{some:,} × 200 bp", *planted(some), PATIENCE)


def _zzz3_rows(length: int, patience: float, device: Device) -> Iterator[Row]:
    return peer_rows(device, length, "ZZZ3", *real("ZZZ3", "train"), patience)


def cpu_rows(words: list[str], patience: float) -> Iterator[Row]:
    on_real_data = {"auc": auc_rows} | {f"peer{length}": partial(_zzz3_rows, length, patience) for length in (10, 11)}
    groups: dict[str, Callable[[Device], Iterator[Row]]] = on_real_data | {
        "large": large_rows,
        "encode": encode_rows,
        "predict": predict_rows,
        "explain": explain_rows,
        "product": product_rows,
    }
    for name, rows in groups.items():
        if words and not any(word in name for word in words):
            continue
        if name in on_real_data and data_folder() is None:
            print(f"{name}: skipped, as GPUKERN_DATA is not set", file=sys.stderr)
        else:
            yield from rows(CpuDevice())


if __name__ == "__main__":
    names = [word for word in sys.argv[1:] if word != "--wait"]
    print_table(cpu_rows(names, math.inf if "--wait" in sys.argv else PATIENCE))
