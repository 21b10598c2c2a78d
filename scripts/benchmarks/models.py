"""Whole commands on LS-GKM's models, beside gkmsvm-lite's, with their results checked equal.

python -m scripts.benchmarks.models [--folder FOLDER] [--once] [--no-peer] [STEP ...]

Models and records are random DNA of 300 bp, under LS-GKM's default kernel. The linear models have ENCODE's 70,000
support vectors, and the RBF has 10,000. Each step runs twice, the first time to compile. A folder keeps the inputs.
"""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np

import gpukern as gk
from gpukern.devices import Device
from gpukern.formats import write_sequences
from gpukern.learn import Curve, StringModel
from gpukern.strings import LSGKM_KERNEL
from scripts.benchmarks.harness import Row, print_table, random_sequences, rows_may_fail, timed
from scripts.benchmarks.kernel_types import labelled
from scripts.benchmarks.regions import SUPPORT, WIDTH, command_row

RBF_SUPPORT = 10_000
TITLES = {"linear": "", "weighted": ", centre weights", "rbf": ", RBF"}


def random_model(kind: str, scale: float = 1.0) -> StringModel:
    kernel, gamma = replace(LSGKM_KERNEL, center_weights=(50, 50) if kind == "weighted" else None), None
    support = random_sequences(max(2, int(scale * (RBF_SUPPORT if kind == "rbf" else SUPPORT))), WIDTH)
    coefficients = np.random.default_rng(1).uniform(-1, 1, (len(support), 1))
    if kind == "rbf":
        gamma = 2.0
    else:
        coefficients /= np.sqrt(gk.kernel_diagonal(support, kernel=kernel))[:, None]
    return StringModel(kernel, True, support, coefficients, np.array([-0.2]), np.array([0, 1]), gamma)


def model_file(kind: str) -> str:
    if not os.path.exists(path := f"{kind}.model.txt.gz"):
        random_model(kind).save(path)
    return path


def _save(path: str, batch: gk.Sequences) -> None:
    with open(path, "wb") as file:
        write_sequences(file, batch)


def records_file(n: int) -> str:
    if not os.path.exists(path := f"{n}.fa"):
        _save(path, random_sequences(n, WIDTH, seed=2))
    return path


def _agree(ours: Callable[[], np.ndarray], theirs: Callable[[], np.ndarray], row: Row, share: float = 1e-4) -> Row:
    if row.peer:
        expected = theirs()
        np.testing.assert_allclose(ours(), expected, rtol=0, atol=share * np.abs(expected).max())
    return row


def _column(path: str, columns: object = 1) -> Callable[[], np.ndarray]:
    return lambda: np.loadtxt(path, skiprows=1, usecols=columns)


def predict_row(peer: bool) -> Row:
    model, x = model_file("linear"), records_file(100_000)
    commands = f"predict {model} {x} -o ours.tsv", f"predict -m {model} -i {x} -o theirs.tsv" * peer
    return _agree(_column("ours.tsv"), _column("theirs.tsv"), command_row("score 100,000", *commands, ", target 5 s"))


def modisco_row(kind: str, n: int, peer: bool) -> Row:
    model, x = model_file(kind), records_file(n)
    commands = f"explain {model} {x} --modisco ours", f"explain -m {model} -i {x} -o theirs.npz -s hot.npz" * peer
    row = command_row(f"TF-MoDISco's files for {n:,}{TITLES[kind]}", *commands)
    return _agree(lambda: np.load("ours.hypothetical.npz")["arr_0"], lambda: np.load("theirs.npz")["arr_0"], row)


def effects_row(kind: str, n: int, peer: bool) -> Row:
    model, x = model_file(kind), records_file(n)
    commands = f"explain {model} {x} --effects -o ours.tsv", f"ism -m {model} -i {x} -o theirs.npz" * peer
    row = command_row(f"all substitutions in {n:,}{TITLES[kind]}", *commands)
    return _agree(_column("ours.tsv", (3, 4, 5, 6)), lambda: np.load("theirs.npz")["scores"].mT.reshape(-1, 4), row)


def weights_row(peer: bool) -> Row:
    model = model_file("linear")
    commands = f"explain {model} --weights -o weights.tsv", f"to-deltasvm -m {model} --query-norm -o theirs.txt" * peer
    row = command_row("write deltaSVM's table", *commands)
    return _agree(partial(_centred_table, "weights.tsv"), partial(_centred_table, "theirs.txt"), row)


def _centred_table(path: str) -> np.ndarray:
    """gkmsvm-lite leaves the intercept out, so tables are compared about their means."""
    weights = StringModel.load(path).lmer_scores().weights
    return weights - weights.mean()


def table_row(peer: bool) -> Row:
    if not os.path.exists("weights.tsv"):
        weights_row(peer=False)
    x = records_file(100_000)
    commands = f"predict weights.tsv {x} -o ours.tsv", f"deltasvm -w weights.tsv -l 11 -i {x} -o theirs.tsv" * peer
    return _agree(_column("ours.tsv"), _column("theirs.tsv"), command_row("score 100,000 by that table", *commands))


def validation_row(peer: bool) -> Row:
    x, y = labelled(4000, seed=0)
    _save("pos.fa", x[y]), _save("neg.fa", x[~y])
    theirs = "train -p pos.fa -n neg.fa -x 5 -o theirs.cv" * peer
    row = command_row("5 folds of 4,000", "train pos.fa neg.fa --preset lsgkm --folds 5 --held-out ours.tsv", theirs)
    # The folds differ, so only the AUC can agree.
    return _agree(partial(_auc, "ours.tsv"), partial(_auc, "theirs.cv"), row, 0.02)


def _auc(path: str) -> np.ndarray:
    scores, labels = np.loadtxt(path, skiprows=1, usecols=(-1, 1)).T
    return np.array(Curve.of(scores, labels == 1).auc)


STEPS: dict[str, Callable[[bool], Row]] = {
    "predict": predict_row,
    "modisco": partial(modisco_row, "linear", 10_000),
    "modisco-weighted": partial(modisco_row, "weighted", 1000),
    "modisco-rbf": partial(modisco_row, "rbf", 300),
    "effects": partial(effects_row, "linear", 3000),
    "effects-rbf": partial(effects_row, "rbf", 10),
    "weights": weights_row,
    "table": table_row,
    "folds": validation_row,
}


def gpu_rows(device: Device, scale: float = 1.0) -> Iterator[Row]:
    def row(kind: str, method: str, n: int) -> Row:
        explain, batch = (
            getattr(random_model(kind, scale), method),
            random_sequences(max(2, int(n * scale)), WIDTH, seed=2),
        )
        return Row(
            f"{method} of {len(batch):,} × 300 bp{TITLES[kind]}", timed(partial(explain, batch, device=device), 2)[0]
        )

    linear = ("linear", "hypothetical", 100_000), ("linear", "letter_effects", 30_000)
    for job in *linear, ("rbf", "hypothetical", 3000), ("rbf", "letter_effects", 100):
        yield from rows_may_fail(job[1], device, row, *job)


@click.command()
@click.option("--folder", type=click.Path(file_okay=False, exists=True))
@click.option("--once", is_flag=True, help="Both tools have compiled their loops already.")
@click.option("--peer/--no-peer", default=True)
@click.argument("steps", nargs=-1, type=click.Choice(list(STEPS)))
def main(folder: str | None, once: bool, peer: bool, steps: tuple[str, ...]) -> None:
    os.environ["PYTHONPATH"] = str(Path(gk.__file__).parents[1])
    with tempfile.TemporaryDirectory() as spare, contextlib.chdir(folder or spare):
        print_table([STEPS[step](peer) for _ in range(2 - once)][-1] for step in steps or STEPS)


if __name__ == "__main__":
    main()
