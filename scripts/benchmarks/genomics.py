"""Genes of genomes and of mixed contigs beside pyrodigal, and CpG islands against UCSC's track.

python -m scripts.benchmarks.genomics [--only TEXT]
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from unittest import mock

import click

import gpukern as gk
from gpukern.devices import CpuDevice, Device
from gpukern.genomics.genes import finder
from gpukern.genomics.genes.builtin import BuiltIn
from gpukern.sequences import DNA, Sequences, as_sequences
from scripts.benchmarks.harness import Row, data_folder, peer_may_fail, print_table, rows_may_fail, timed
from scripts.derive_genes import counted, derived
from tests.genomics.reference import (
    GENOMES,
    HELD_OUT,
    MASKED,
    TRAINING,
    UNMASKED,
    UNMASKED_HALF,
    Calls,
    annotated,
    calls_of,
    f1_scores,
    island_scores,
    metagenome,
    real_genome,
    simulated_genome,
    ucsc_region,
)

CHROMOSOME, METAGENOME = 250_000_000, 1_000_000_000
ISLAND_SCORES = "{:.1%} of UCSC's touched, {:.1%} of calls touch one, per-base F1 {:.3f}"


def pyrodigal_calls(contigs: list[str], table: int | None, threads: int) -> Calls:
    """It trains on one thread, or without a table takes its meta mode, and can then give each contig a thread."""
    import pyrodigal

    finder = pyrodigal.GeneFinder(meta=table is None)
    if table:
        finder.train(*contigs, translation_table=table)
    with ThreadPoolExecutor(threads) as pool:
        found = list(pool.map(finder.find_genes, contigs))
    return {(i, g.begin - 1, g.end, "+-"[g.strand < 0]) for i, genes in enumerate(found) for g in genes}


def gene_row(
    title: str, contigs: list[str], table: int | None, true: Calls, device: Device, verified: Calls | None = None
) -> Row:
    """Without a table, both tools are in meta mode."""
    find = partial(gk.find_genes, table=table, meta=table is None)
    find([contigs[0][:50_000], *contigs[1:100]], device=device)
    seconds, genes = timed(partial(find, contigs, device=device))

    def accuracy(found: Calls) -> str:
        starts = f" / {100 * len(found & verified) / len(verified):.1f}" if verified else ""
        return "{:.1f} / {:.1f}".format(*f1_scores(found, true)) + starts

    note = f"F1 {accuracy(calls_of(genes))}"
    if importlib.util.find_spec("pyrodigal"):
        alone, _ = timed(partial(find, contigs, device=CpuDevice(1)), 2)
        with peer_may_fail("pyrodigal", device):
            peer_seconds, calls = timed(partial(pyrodigal_calls, contigs, table, device.host.workers), 2)
            note += f", pyrodigal {accuracy(calls)}; one thread {alone:.2f} s"
            return Row(title, seconds, "pyrodigal", peer_seconds, note)
    return Row(title, seconds, note=f"{note}; pyrodigal did not run")


def gene_rows(folder: Path, only: str) -> Iterator[Row]:
    for name, table in (HELD_OUT | GENOMES).items():
        (texts, true), starts = real_genome(folder, name), folder / f"{name}.verified_starts.gff.gz"
        if only in (title := f"genes, {name}, whole"):
            yield gene_row(title, texts, table, true, CpuDevice(), annotated(starts) if starts.exists() else None)
        if only in (title := f"genes, {name}, contigs"):
            contigs, parts = metagenome([(texts, true)])
            yield gene_row(title, contigs, table, parts, CpuDevice())
        if only in (title := f"genes, {name}, textbook model"):
            seconds, genes = timed(partial(gk.find_genes, texts, table, model="textbook"))
            yield Row(title, seconds, note="F1 {:.1f} / {:.1f}".format(*f1_scores(calls_of(genes), true)))


def meta_rows(folder: Path, only: str) -> Iterator[Row]:
    for label, names in [("both held-out genomes mixed", HELD_OUT), *((name, [name]) for name in HELD_OUT)]:
        if only in (title := f"meta, {label}"):
            contigs, true = metagenome(real_genome(folder, name) for name in names)
            yield gene_row(title, contigs, None, true, CpuDevice())
    for name in GENOMES:
        if only in (title := f"meta, {name}, derived from the other three"):
            contigs, true = metagenome([real_genome(folder, name)])
            others = BuiltIn(derived([counted(folder, other) for other in GENOMES if other != name]))
            with mock.patch.object(finder, "built_in", return_value=others):
                yield gene_row(title, contigs, None, true, CpuDevice())
    if only in (title := "meta, command on 1 Gb of contigs"):
        contigs = metagenome(real_genome(folder, name) for name in HELD_OUT | GENOMES)[0]
        copies = range(-(-METAGENOME // sum(map(len, contigs))))
        records = (f">contig_{copy}_{i}\n{text}\n".encode() for copy in copies for i, text in enumerate(contigs))
        yield command_row(title, records, "genes", "--meta", "-o", "out.gff3", "--proteins", "out.faa")


def island_accuracy(folder: Path, names: tuple[str, ...], **options: float) -> tuple[float, str]:
    """Seconds, and the scores of the regions pooled."""
    batches, true = zip(*(ucsc_region(folder, name) for name in names), strict=True)
    seconds, found = timed(lambda: [gk.find_cpg_islands(batch, **options) for batch in batches])
    return seconds, ISLAND_SCORES.format(*island_scores([[one[1:3] for one in islands] for islands in found], true))


def command_row(title: str, fasta: Iterable[bytes], *arguments: str) -> Row:
    """A command in a fresh process, and its peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        with open(Path(folder, "input.fa"), "wb") as stream:
            stream.writelines(fasta)
        start, command = time.perf_counter(), [sys.executable, "-m", "gpukern", *arguments, "input.fa", "--device=cpu"]
        _, status, usage = os.wait4(subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=folder).pid, 0)
        assert status == 0
        return Row(title, time.perf_counter() - start, note=f"{usage.ru_maxrss / 1e6:.1f} GB")


def chromosome_row(title: str, region: Sequences) -> Row:
    text = "".join(region).encode()
    lines = b"".join(text[i : i + 60] + b"\n" for i in range(0, len(text), 60))
    return command_row(title, [b">chr\n", *[lines] * -(-CHROMOSOME // len(text))], "cpg", "-o", "out.bed")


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
    ours, scores = island_accuracy(folder, MASKED)
    note = f"{scores}; newcpgreport {ISLAND_SCORES.format(*island_scores(found, true))}"
    yield Row("islands, held-out regions", ours, "newcpgreport", seconds, note)


def island_rows(folder: Path, only: str) -> Iterator[Row]:
    gk.find_cpg_islands(["CG" * 200])
    for title, names, options in [
        ("islands, all held-out regions pooled", (*MASKED, UNMASKED_HALF), {}),
        ("islands, soft-masked held-out regions pooled", MASKED, {}),
        ("islands, the held-out 5 Mb without masking", (UNMASKED_HALF,), {}),
        ("islands, 10 Mb without masking", (UNMASKED,), {}),
        ("islands, 10 Mb without masking, threshold 0.5", (UNMASKED,), {"threshold": 0.5}),
        ("islands, the training region", (TRAINING,), {}),
    ]:
        if only in title:
            seconds, scores = island_accuracy(folder, names, **options)
            yield Row(title, seconds, note=scores)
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


def simulated_meta_row(device: Device, scale: float) -> Row:
    text, true = simulated_genome(max(60, int(4000 * scale)))
    contigs = as_sequences(metagenome([([text], true)])[0] * max(1, int(50 * scale)), DNA)
    gk.find_genes(contigs[:100], meta=True, device=device)
    (seconds, found), (on_cpu, expected) = (
        timed(partial(gk.find_genes, contigs, meta=True, device=where)) for where in (device, device.host)
    )
    assert calls_of(found) == calls_of(expected)
    return Row(f"meta, {len(contigs):,} simulated contigs", seconds, f"gpukern, {device.host!r}", on_cpu)


def simulated_island_row(device: Device, scale: float) -> Row:
    chromosome = as_sequences(gk.load_model("semi-cpg").sample(1, max(1000, int(CHROMOSOME * scale**2)))[0], DNA)
    gk.find_cpg_islands(["CG" * 200], device=device)
    (seconds, found), (on_cpu, expected) = (
        timed(partial(gk.find_cpg_islands, chromosome, device=where)) for where in (device, device.host)
    )
    assert [island[:3] for island in found] == [island[:3] for island in expected]
    return Row(f"islands, {len(chromosome.codes):,} simulated letters", seconds, f"gpukern, {device.host!r}", on_cpu)


def gpu_rows(device: Device, scale: float = 1.0) -> Iterator[Row]:
    yield from rows_may_fail("meta", device, simulated_meta_row, device, scale)
    yield from rows_may_fail("islands", device, simulated_island_row, device, scale)
    yield from rows_may_fail("genes", device, simulated_gene_row, device, scale)


@click.command(help=__doc__)
@click.option("--only", default="", help="Run just the rows that hold this text.")
def main(only: str) -> None:
    folder = data_folder()
    if folder is None:
        raise click.ClickException("set GPUKERN_DATA to the folder that holds genomes/ and human/")
    genomes = folder / "genomes"
    print_table(chain(island_rows(folder / "human", only), gene_rows(genomes, only), meta_rows(genomes, only)))


if __name__ == "__main__":
    main()
