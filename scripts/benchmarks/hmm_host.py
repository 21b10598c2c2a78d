"""The host's share of HMM jobs on an H100, and their launches on real DNA. Neither needs a GPU.

The first table skips the launches, as `host.py` does. The second runs them in the tests' emulator, since which chunks
are run again depends on the letters. It needs GPUKERN_DATA and g++.

python -m scripts.benchmarks.hmm_host [PATTERN]     the rows whose names match the regular expression
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

import gpukern as gk
from gpukern.devices import CudaDevice, Operation
from gpukern.hmm.plain.arguments import LENGTH
from gpukern.sequences import Sequences, offsets_of
from scripts.benchmarks.harness import data_folder, random_sequences
from scripts.benchmarks.host import THREADS, measure
from tests.emulator import emulated_gpu
from tests.emulator.storage import memory

SYMBOLS = 100_000_000
METHODS = {"likelihood": "log_likelihood", "Viterbi": "viterbi", "expected counts": "expected_counts"}


def shapes() -> Iterator[tuple[str, np.ndarray]]:
    for length in SYMBOLS, 1000, 200:
        yield f"{SYMBOLS // length:,} × {length:,}", np.full(SYMBOLS // length, length)
    yield (
        "100,000 ragged",
        np.random.default_rng(0).multinomial(SYMBOLS, np.random.default_rng(1).dirichlet([2] * 10**5)),
    )


def host_row(title: str, batch: Sequences, method: str) -> str:
    model = gk.load_model("cpg")
    run = measure(lambda gpu: getattr(model, method)(batch, device=gpu, threads=THREADS))
    cells = (f"{1e3 * seconds:,.1f}" for seconds in (run.serial, run.parallel, run.shared_out))
    return f"| {title} | {' | '.join(cells)} | {run.uploaded / 1e6:,.0f} | {run.waits} | {run.launches.total()} |"


def launches_row(title: str, batch: Sequences, method: str) -> str:
    gpu, counts = emulated_gpu(), Counter[str]()

    def run(operation: Operation, items: int, *arguments: Any, **keywords: int) -> None:
        work = next(argument for argument in arguments if hasattr(argument, "first_turn"))
        lengths = gpu.download(work.chunks)[LENGTH, gpu.download(work.schedule)[work.first_turn : work.last_turn]]
        counts.update(launches=1, symbols=int(lengths.sum()), in_turn=int(lengths.max()))
        CudaDevice.run(gpu, operation, items, *arguments, **keywords)

    # The emulator's usual memory would make the chunks shorter than they are on an H100.
    with mock.patch.object(gpu, "run", run), mock.patch.object(memory, "capacity", 78 << 30):
        getattr(gk.load_model("cpg"), method)(batch, device=gpu)
    return f"| {title} | {counts['launches']} | {counts['symbols'] / len(batch.codes):.2f} | {counts['in_turn']:,} |"


def main(pattern: str = "") -> None:
    print(
        "| CpG model | Serial, ms | Parallel, ms | on 16 threads | Uploaded, MB | Waits | Launches, CuPy's included |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    codes = random_sequences(1, SYMBOLS).codes
    for shape, lengths in shapes():
        for name, method in METHODS.items():
            if re.search(pattern, title := f"{shape}: {name}"):
                print(host_row(title, Sequences(codes, offsets_of(lengths), gk.sequences.DNA), method), flush=True)
    print("\n| CpG model | Launches | Runs of each symbol | Steps one after another |\n|---|--:|--:|--:|")
    folder = data_folder()
    for path in sorted(folder.glob("human/*.fa.gz")) if folder else ():
        for name, method in METHODS.items():
            if re.search(pattern, title := f"{path.name.removesuffix('.fa.gz')}: {name}"):
                print(launches_row(title, gk.read_sequences(path), method), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
