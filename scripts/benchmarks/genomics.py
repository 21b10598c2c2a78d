"""Genes beside pyrodigal, and CpG islands against UCSC's track.

python -m scripts.benchmarks.genomics [--only TEXT]
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click

import gpukern as gk
from gpukern.devices import CpuDevice, Device
from gpukern.sequences import DNA, Sequences, as_sequences
from scripts.benchmarks.harness import Row, data_folder, peer_may_fail, print_table, rows_may_fail, timed
from tests.genomics.reference import (
    GENOMES,
    MASKED,
    TRAINING,
    UNMASKED,
    Calls,
    annotated,
    calls_of,
    f1_scores,
    fragmented,
    per_base_f1,
    simulated_genome,
    ucsc_region,
)

CHROMOSOME = 250_000_000


def pyrodigal_calls(contigs: list[str], table: int, threads: int) -> Calls:
    """It trains on one thread, and can then give each contig a thread."""
    import pyrodigal

    finder = pyrodigal.GeneFinder()
    finder.train(*contigs, translation_table=table)
    with ThreadPoolExecutor(threads) as pool:
        found = list(pool.map(finder.find_genes, contigs))
    return {(i, g.begin - 1, g.end, "+-"[g.strand < 0]) for i, genes in enumerate(found) for g in genes}


def gene_row(
    title: str, contigs: list[str], table: int, true: Calls, device: Device, verified: Calls | None = None
) -> Row:
    gk.find_genes([contigs[0][:50_000], *contigs[1:100]], table, device=device)
    seconds, genes = timed(partial(gk.find_genes, contigs, table, device=device))

    def accuracy(found: Calls) -> str:
        starts = f" / {100 * len(found & verified) / len(verified):.1f}" if verified else ""
        return "{:.1f} / {:.1f}".format(*f1_scores(found, true)) + starts

    note = f"F1 {accuracy(calls_of(genes))}"
    if importlib.util.find_spec("pyrodigal"):
        alone, _ = timed(partial(gk.find_genes, contigs, table, device=CpuDevice(1)), 2)
        with peer_may_fail("pyrodigal", device):
            peer_seconds, calls = timed(partial(pyrodigal_calls, contigs, table, device.host.workers), 2)
            note += f", pyrodigal {accuracy(calls)}; one thread {alone:.2f} s"
            return Row(title, seconds, "pyrodigal", peer_seconds, note)
    return Row(title, seconds, note=f"{note}; pyrodigal did not run")


def gene_rows(folder: Path, only: str) -> Iterator[Row]:
    for name, table in GENOMES.items():
        text, true = gk.read_sequences(folder / f"{name}.fna.gz")[0], annotated(folder / f"{name}.gff3.gz")
        starts = folder / f"{name}.verified_starts.gff.gz"
        if only in (title := f"genes, {name}, whole"):
            yield gene_row(title, [text], table, true, CpuDevice(), annotated(starts) if starts.exists() else None)
        if only in (title := f"genes, {name}, 2 kb contigs"):
            contigs, parts = fragmented(text, true, 2000)
            yield gene_row(title, contigs, table, parts, CpuDevice())
        if only in (title := f"genes, {name}, textbook model"):
            seconds, genes = timed(partial(gk.find_genes, [text], table, model="textbook"))
            yield Row(title, seconds, note="F1 {:.1f} / {:.1f}".format(*f1_scores(calls_of(genes), true)))


def island_f1(folder: Path, names: tuple[str, ...]) -> tuple[float, float]:
    """Seconds, and the per-base F1 of the regions pooled."""
    batches, true = zip(*(ucsc_region(folder, name) for name in names), strict=True)
    seconds, found = timed(lambda: [gk.find_cpg_islands(batch) for batch in batches])
    return seconds, per_base_f1([[island[1:3] for island in islands] for islands in found], true)


def chromosome_row(title: str, region: Sequences) -> Row:
    """The command, in a fresh process, on a FASTA file of the region repeated."""
    with tempfile.TemporaryDirectory() as folder:
        text, path = "".join(region).encode(), Path(folder, "chromosome.fa")
        lines = b"".join(text[i : i + 60] + b"\n" for i in range(0, len(text), 60))
        with open(path, "wb") as stream:
            stream.writelines([b">chr\n", *[lines] * -(-CHROMOSOME // len(text))])
        start = time.perf_counter()
        command = [sys.executable, "-m", "gpukern", "cpg", path, "--device", "cpu", "-o", Path(folder, "out.bed")]
        _, status, usage = os.wait4(subprocess.Popen(command, stderr=subprocess.DEVNULL).pid, 0)
        assert status == 0
        return Row(title, time.perf_counter() - start, note=f"{usage.ru_maxrss / 1e6:.1f} GB")


def emboss_row(folder: Path) -> Iterator[Row]:
    """With repeats hard-masked, which newcpgreport needs in order to leave them out."""
    if not shutil.which("newcpgreport"):
        print("EMBOSS is not installed, so newcpgreport is skipped", file=sys.stderr)
        return
    batches, true = zip(*(ucsc_region(folder, name) for name in MASKED), strict=True)
    seconds, found = 0, []
    for batch in batches:
        text = ">region\n" + batch[0].translate(str.maketrans("acgtn", "NNNNN"))
        command = ["newcpgreport", "-filter", "-auto"]
        took, ran = timed(partial(subprocess.run, command, input=text, text=True, capture_output=True, check=True), 2)
        spans = [line.split()[-1].split("..") for line in ran.stdout.splitlines() if line.startswith("FT   CpG island")]
        seconds += took
        found.append([(int(start) - 1, int(end)) for start, end in spans])
    ours, f1 = island_f1(folder, MASKED)
    note = f"F1 {f1:.3f}, newcpgreport {per_base_f1(found, true):.3f}"
    yield Row("islands, held-out regions", ours, "newcpgreport", seconds, note)


def island_rows(folder: Path, only: str) -> Iterator[Row]:
    gk.find_cpg_islands(["CG" * 200])
    for title, names in [
        ("islands, soft-masked held-out regions pooled", MASKED),
        ("islands, all soft-masked regions pooled", (*MASKED, TRAINING)),
        ("islands, the training region", (TRAINING,)),
        ("islands, 10 Mb without masking", (UNMASKED,)),
    ]:
        if only in title:
            seconds, f1 = island_f1(folder, names)
            yield Row(title, seconds, note=f"F1 {f1:.3f}")
    if only in "islands, held-out regions":
        yield from emboss_row(folder)
    for title, name in (
        ("islands, command on 250 Mb, soft-masked", MASKED[1]),
        ("islands, command on 250 Mb, not masked", UNMASKED),
    ):
        if only in title:
            yield chromosome_row(title, gk.read_sequences(folder / f"{name}.fa.gz"))


def simulated_gene_row(device: Device, scale: float) -> Row:
    text, true = simulated_genome(max(60, int(4000 * scale)))
    assert calls_of(gk.find_genes([text], device=device)) == calls_of(gk.find_genes([text], device=device.host))
    return gene_row(f"genes, simulated genome of {len(text):,}", [text], 11, true, device)


def simulated_island_row(device: Device, scale: float) -> Row:
    chromosome = as_sequences(gk.load_model("semi-cpg").sample(1, max(1000, int(CHROMOSOME * scale**2)))[0], DNA)
    gk.find_cpg_islands(["CG" * 200], device=device)
    (seconds, found), (on_cpu, expected) = (
        timed(partial(gk.find_cpg_islands, chromosome, device=where)) for where in (device, device.host)
    )
    assert [island[:3] for island in found] == [island[:3] for island in expected]
    return Row(f"islands, {len(chromosome.codes):,} simulated letters", seconds, f"gpukern, {device.host!r}", on_cpu)


def gpu_rows(device: Device, scale: float = 1.0) -> Iterator[Row]:
    yield from rows_may_fail("islands", device, simulated_island_row, device, scale)
    yield from rows_may_fail("genes", device, simulated_gene_row, device, scale)


@click.command(help=__doc__)
@click.option("--only", default="", help="Run just the rows that hold this text.")
def main(only: str) -> None:
    folder = data_folder()
    if folder is None:
        raise click.ClickException("set GPUKERN_DATA to the folder that holds genomes/ and human/")
    print_table(
        row for rows in (island_rows(folder / "human", only), gene_rows(folder / "genomes", only)) for row in rows
    )


if __name__ == "__main__":
    main()
