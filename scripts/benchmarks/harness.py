"""Timing, real data and result tables for the benchmarks."""

import contextlib
import math
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpukern.devices import Device
from gpukern.formats import read_sequences
from gpukern.sequences import AlphabetLike, Sequences, as_alphabet

ONE_STEP = {"max_iter": 1, "pseudocount": 0, "tol": -math.inf}  # Makes `fit` the peers' plain EM step.
repeating = True  # A rehearsal turns it off.


def data_folder() -> Path | None:
    """The folder of real sequences, if GPUKERN_DATA names one."""
    return Path(os.environ["GPUKERN_DATA"]) if os.environ.get("GPUKERN_DATA") else None


def random_sequences(n: int, length: int, alphabet: AlphabetLike = "dna", seed: int = 0) -> Sequences:
    chosen = as_alphabet(alphabet)
    codes = np.random.default_rng(seed).integers(0, chosen.size, n * length, np.uint8)
    return Sequences(codes, np.arange(n + 1) * length, chosen)


def proteins() -> Sequences:
    """20,000 from UniProt, or random ones of their mean length."""
    folder = data_folder()
    return (
        read_sequences(folder / "protein/uniprot20k.fasta.gz") if folder else random_sequences(20_000, 450, "protein")
    )


def timed(work: Callable[[], Any], repeats: int = 3, budget: float = 3.0) -> tuple[float, Any]:
    """The least time of up to `repeats` runs, stopping after `budget` seconds, and the last result.

    Warm `work` up on a small input first, and have it wait for its GPU.
    """
    times: list[float] = []
    while len(times) < (repeats if repeating else 1) and sum(times) < budget:
        result = None  # Frees the last one before the clock starts.
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


@dataclass
class Row:
    job: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    note: str = ""  # A target, or the share of a hardware limit.
    failed: bool = False

    @property
    def ratio(self) -> float | None:
        return None if self.peer_seconds is None else self.peer_seconds / self.seconds


def _carry_on(error: Exception, device: Device) -> str:
    """Log the error and name it. If it has broken the device, on which nothing more can run, that is raised."""
    if not isinstance(error, ModuleNotFoundError):
        traceback.print_exception(error)
    device.synchronize()
    return f"{type(error).__name__}: {' '.join(str(error).split())[:150]}"


@contextlib.contextmanager
def peer_may_fail(name: str, device: Device) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        print(f"SKIPPED {name}: {_carry_on(error, device)}", file=sys.stderr)


def rows_may_fail(job: str, device: Device, rows: Callable[..., Iterable[Row] | Row], *arguments: Any) -> Iterator[Row]:
    """What `rows(*arguments)` gives. An error becomes a failed row, so that the next job still runs."""
    try:
        found = rows(*arguments)
        yield from [found] if isinstance(found, Row) else found
    except Exception as error:
        failed = not isinstance(error, ModuleNotFoundError)
        yield Row(job, math.nan, note=f"{'FAILED' if failed else 'skipped'}: {_carry_on(error, device)}", failed=failed)


def print_table(rows: Iterable[Row]) -> list[Row]:
    """Print a Markdown table, each row as soon as it is measured."""
    print("| Job | gpukern, s | Fastest peer | Peer, s | Ratio | Note |\n|---|--:|---|--:|--:|---|")
    printed = []
    for row in rows:
        peer = ("", "") if row.ratio is None else (f"{row.peer_seconds:.3g}", f"{row.ratio:.1f}×")
        print(f"| {row.job} | {row.seconds:.3g} | {row.peer} | {peer[0]} | {peer[1]} | {row.note} |", flush=True)
        printed.append(row)
    return printed
