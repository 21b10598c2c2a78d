"""Whole commands from peaks to variants, beside gkmsvm-lite's.

python -m scripts.benchmarks.regions [--folder FOLDER] [regions] [negatives] [variants] [scans]

The genome is one chromosome of 250 Mb: copies of 4.4 Mb of soft-masked human DNA if GPUKERN_DATA is set, and otherwise
generated. The model has ENCODE's size: LS-GKM's default kernel, and 70,000 support vectors of 300 bp from that genome.
A folder keeps these for the next run.
"""

import argparse
import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import gpukern as gk
from gpukern.devices import Device
from gpukern.learn import StringModel
from scripts.benchmarks.harness import Row, data_folder, print_table, rows_may_fail, timed

LETTERS, SUPPORT, WIDTH = 250_000_000, 70_000, 300
PEER = "gkmsvm-lite"
_HUMAN = "hg19_chr19_1-1500000", "hg16_ENm001", "hg16_ENm002"
_LINE = 60
_KERNEL = "svm_type c_svc\nkernel_type gkm_esttrunc\nL 11\nk 7\nd 3\n"
_HEADER = _KERNEL + "nr_class 2\ntotal_sv {0}\nrho 0.2\nlabel 1 -1\nnr_sv {1} {1}\nSV\n"


def _repeated_letters() -> str:
    """What the genome is copies of."""
    if folder := data_folder():
        letters = "".join(gk.read_sequences(folder / f"human/{name}.fa.gz")[0] for name in _HUMAN)
    else:
        rng = np.random.default_rng(0)
        gc, is_lower = (np.repeat(draw, 400) for draw in (rng.beta(16, 22, 10_000), rng.random(10_000) < 0.45))
        choices = 4 * is_lower + 2 * (rng.random(len(gc)) < gc) + rng.integers(2, size=len(gc))
        letters = np.frombuffer(b"ATCGatcg", np.uint8)[choices].tobytes().decode()
    return letters[: len(letters) // _LINE * _LINE]


def make_inputs(folder: Path, scale: float = 1.0) -> None:
    letters, rng = _repeated_letters(), np.random.default_rng(0)
    size = max(int(LETTERS * scale), 100_000)  # The real DNA begins with 60,000 N.
    with open(folder / "genome.fa", "w") as file:
        file.write(">chr1\n")
        for first in range(0, size, len(letters)):
            copy = letters[: size - first]
            file.writelines(copy[at : at + _LINE] + "\n" for at in range(0, len(copy), _LINE))
    gk.Genome(folder / "genome.fa")  # It leaves the index, as any genome that has been used has.
    capitals = letters.upper()
    known = np.ones(len(letters), bool)  # Where a window has no N, which the peer would read as A.
    for gap in re.finditer("^|N+|$", capitals):
        known[max(gap.start() - WIDTH, 0) : gap.end() + WIDTH] = False

    def places(n: int) -> list[int]:
        drawn = rng.integers(WIDTH, size - WIDTH, 2 * n)
        return np.sort(drawn[known[drawn % len(letters)]][: max(2, int(n * scale))]).tolist()

    (folder / "peaks.bed").write_text("".join(f"chr1\t{at - 150}\t{at + 150}\n" for at in places(100_000)))
    support = [capitals[at % len(letters) - 150 : at % len(letters) + 150] for at in places(SUPPORT)]
    signs = np.repeat([1, -1], len(support) // 2) * rng.uniform(0.1, 1, len(support) // 2 * 2)
    rows = "".join(f"{sign:.6f} {record}\n" for sign, record in zip(signs, support, strict=False))
    (folder / "model.txt").write_text(_HEADER.format(len(signs), len(signs) // 2) + rows)
    for name, n in ("many.vcf", 1_000_000), ("few.vcf", 100_000):
        with open(folder / name, "w") as file:
            file.write("##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n")
            for at in places(n):
                ref = capitals[at % len(letters)]
                file.write(f"chr1\t{at + 1}\trs{at}\t{ref}\t{'ACGT'.replace(ref, '')[at % 3]}\t.\tPASS\t.\n")


def run(program: list[str], words: str) -> tuple[float, str]:
    """A command's seconds, and its peak memory as a note."""
    start = time.perf_counter()
    process = subprocess.Popen([*program, *words.split()], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{words} failed")
    return time.perf_counter() - start, f"{usage.ru_maxrss / (1e9 if sys.platform == 'darwin' else 1e6):.2f} GB"


def command_row(job: str, ours: str, theirs: str = "", note: str = "") -> Row:
    seconds, memory = run([sys.executable, "-m", "gpukern"], ours)
    if theirs and (peer := shutil.which("gkmsvm")):
        return Row(job, seconds, PEER, run([peer], theirs)[0], memory + note)
    return Row(job, seconds, note=memory)


def _same_numbers(ours: str, column: int, theirs: str) -> None:
    if os.path.exists(theirs):
        found, expected = (np.loadtxt(path, skiprows=1, usecols=at) for path, at in [(ours, column), (theirs, 1)])
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


def region_rows() -> Iterator[Row]:
    yield command_row(
        "score 100,000 regions",
        "predict model.txt peaks.bed --genome genome.fa --width 300 --device cpu -o ours.tsv",
        "predict -m model.txt -i peaks.bed --genome genome.fa --length 300 --device cpu -o theirs.tsv",
    )
    _same_numbers("ours.tsv", 1, "theirs.tsv")


def negative_rows() -> Iterator[Row]:
    yield command_row(
        "100,000 negatives",
        "negatives peaks.bed --genome genome.fa --width 300 -o ours.fa",
        "negatives -i peaks.bed --genome genome.fa --length 300 --method gc-matched -o theirs.fa",
        "; the peer ignores repeats",
    )


def variant_rows() -> Iterator[Row]:
    ours = "variants {} model.txt --genome genome.fa --device cpu -o ours.tsv"
    yield command_row("1,000,000 SNVs, deltaSVM", ours.format("many.vcf"))
    yield command_row(
        "100,000 SNVs, window 300",
        ours.format("few.vcf") + " --window 300",
        "score-variants -m model.txt -i few.vcf --genome genome.fa --length 300 --device cpu -o theirs.tsv",
    )
    _same_numbers("ours.tsv", 5, "theirs.tsv")


def scan_rows() -> Iterator[Row]:
    for step, suffix in (10, "bedgraph"), (10, "bw"), (100, "bedgraph"):
        words = f"predict model.txt genome.fa --window 300 --step {step} --device cpu -o track.{suffix}"
        yield command_row(f"scan 250 Mb at 300/{step}, to .{suffix}", words)
        os.remove(f"track.{suffix}")


def gpu_rows(device: Device, scale: float = 1.0) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        make_inputs(folder := Path(name), scale / 5)
        model, genome = StringModel.load(folder / "model.txt"), gk.read_sequences(folder / "genome.fa")
        jobs: dict[str, Callable[[Device], np.ndarray]] = {
            f"scan {len(genome.codes):,} bp at 300/10": lambda on: model.scan(genome, WIDTH, 10, device=on).values,
            "SNVs, window 300": lambda on: model.variant_effects(folder / "few.vcf", genome, WIDTH, device=on).effects,
        }

        def row(job: str) -> Row:
            (seconds, found), (cpu_seconds, expected) = (
                timed(lambda on=on: jobs[job](on), 2) for on in (device, device.host)
            )
            np.testing.assert_allclose(found, expected, atol=1e-7)
            return Row(job, seconds, "gpukern on the CPU", cpu_seconds)

        for job in jobs:
            yield from rows_may_fail(job, device, row, job)


ROWS = {"regions": region_rows, "negatives": negative_rows, "variants": variant_rows, "scans": scan_rows}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--folder", type=Path)
    parser.add_argument("steps", nargs="*", default=list(ROWS))
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path(gk.__file__).parents[1])
    with tempfile.TemporaryDirectory() as spare, tempfile.TemporaryDirectory() as small:
        folder = (options.folder or Path(spare)).resolve()
        if not (folder / "few.vcf").exists():
            folder.mkdir(parents=True, exist_ok=True)
            make_inputs(folder)
        make_inputs(Path(small), 1e-3)
        with contextlib.chdir(small):  # Both tools compile their loops on these.
            [row for step in options.steps for row in ROWS[step]()]
        with contextlib.chdir(folder):
            print_table(row for step in options.steps for row in ROWS[step]())


if __name__ == "__main__":
    main()
