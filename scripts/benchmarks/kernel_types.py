"""LS-GKM's kernel types with centre weights and the RBF beside gkmsvm-lite, and several values of C at once.

python -m scripts.benchmarks.kernel_types [--records N] [--threads N] [--only TEXT] [--no-peer]
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import click
import numba
import numpy as np

import gpukern as gk
from gpukern.devices import CpuDevice, Device
from gpukern.learn import Examples, Trainer
from gpukern.sequences import DNA, Sequences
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

WEIGHTED = replace(LSGKM_KERNEL, center_weights=(50, 50))
TYPES = {"RBF": (3, LSGKM_KERNEL, 2.0), "centre weights": (4, WEIGHTED, None), "weights and RBF": (5, WEIGHTED, 2.0)}
GRIDS = (0.01, 0.1, 1, 10, 100), (0.25, 0.5, 1, 2, 4)
_LENGTH, _MOTIF = 300, "CCACCAGGGGGCGC"


def labelled(n: int, seed: int) -> tuple[Sequences, np.ndarray]:
    """Pieces of human DNA. Every second one is a positive, and has a worn copy of a motif near its middle."""
    folder, rng = data_folder(), np.random.default_rng(seed)
    source = gk.read_sequences(folder / "human/hg19_chr20_53000001-63025520.fa.gz") if folder else None
    codes = (source or random_sequences(1, 10**7)).codes
    codes = codes[codes < DNA.size]
    pieces = rng.permutation(codes[: len(codes) // _LENGTH * _LENGTH].reshape(-1, _LENGTH))[:n]
    motif = np.array([DNA.letters.index(letter) for letter in _MOTIF])
    for piece in pieces[::2]:
        start, worn = _LENGTH // 2 + rng.integers(-40, 30), rng.random(len(motif)) < 0.15
        piece[start : start + len(motif)] = np.where(worn, rng.integers(0, DNA.size, len(motif)), motif)
    return Sequences(pieces.ravel(), np.arange(len(pieces) + 1) * _LENGTH, DNA), np.arange(len(pieces)) % 2 == 0


def peer_seconds(kind: int, x: Sequences, y: np.ndarray, new: Sequences, scores: np.ndarray) -> tuple[float, float]:
    """To train and to score. Its scores must be ours, as far as two solvers agree."""
    import gkmsvm

    def train(records: int) -> gkmsvm.GkmSVM:
        classes = (list(x[:records][y[:records] == label]) for label in (True, False))
        return gkmsvm.train_gkmsvm(*classes, kernel_type=kind, gamma=2.0, M=50, H=50, device="cpu")

    one_hot = np.eye(4, dtype=np.float32)[new.codes.reshape(len(new), -1)].transpose(0, 2, 1).copy()
    train(40)(one_hot[:40])  # Compiles.
    training, model = timed(partial(train, len(x)), 1)
    scoring, theirs = timed(partial(model, one_hot), 1)
    assert np.abs(np.ravel(theirs) - scores).max() < 0.02, "gkmsvm-lite differs"
    return training, scoring


def type_rows(title: str, n: int, device: Device, with_peer: bool) -> Iterator[Row]:
    (kind, kernel, gamma), (both, y) = TYPES[title], labelled(2 * n, 0)
    x, new, where = both[:n], both[n:], {"device": device, "threads": device.host.workers}
    training, model = timed(lambda: Trainer(Examples.of_classes(x, y[:n]), kernel, gamma=gamma, **where).fit(), 2)
    scoring, scores = timed(lambda: replace(model).scores(new, **where), 2)  # A copy has no tables yet.
    rows = Row(f"{title}: train on {n:,} × {_LENGTH} bp", training), Row(f"{title}: score {n:,}", scoring)
    with peer_may_fail("gkmsvm-lite", device):
        for row, seconds in zip(rows, peer_seconds(kind, x, y[:n], new, scores) if with_peer else (), strict=False):
            row.peer, row.peer_seconds, row.note = "gkmsvm-lite", seconds, "target 10×, or under 1 s"
    yield from rows


def gpu_rows(device: Device, scale: float = 1.0) -> Iterator[Row]:
    for title in TYPES:
        yield from rows_may_fail(title, device, type_rows, title, max(30, int(10_000 * scale)), device, False)


def cost_rows(n: int, host: CpuDevice) -> Iterator[Row]:
    """Three folds. The largest C is the slowest alone."""
    examples, folds = Examples.of_classes(*labelled(n, 1)), np.arange(n) % 3

    def validate(costs: tuple[float, ...]) -> None:
        Trainer(examples, LSGKM_KERNEL, fits=3 * len(costs), device=host, threads=host.workers).held_out(folds, costs)

    for costs in GRIDS:
        alone, together = (timed(partial(validate, each), 2)[0] for each in (costs[-1:], costs))
        note = f"{together / alone:.1f}× C = {costs[-1]} alone; target 2.5×"
        yield Row(f"five values of C, {costs[0]} to {costs[-1]}, on {n:,} × {_LENGTH} bp", together, note=note)


@click.command(help=__doc__)
@click.option("--records", default=2000)
@click.option("--threads", type=int)
@click.option("--only", default="", help="Run the jobs whose titles start with this.")
@click.option("--peer/--no-peer", default=True)
def main(records: int, threads: int | None, only: str, peer: bool) -> None:
    host = CpuDevice(threads)
    numba.set_num_threads(host.workers)
    jobs = {title: partial(type_rows, title, records, host, peer) for title in TYPES}
    jobs["five values of C"] = partial(cost_rows, records, host)
    print_table(row for title, rows in jobs.items() if title.startswith(only) for row in rows())


if __name__ == "__main__":
    main()
