"""Profile search beside pyhmmer, on the same threads. Every row checks that both give the same tables.

Without GPUKERN_DATA, the profiles and proteins are made up, with the sizes and the number of hits of the real ones.
"""

import io
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyhmmer
from pyhmmer.easel import DigitalSequenceBlock, SequenceFile, TextSequence
from pyhmmer.plan7 import Background, Builder, HMMFile

from gpukern.devices import Device, choose_device
from gpukern.formats import read_profiles, read_sequences, write_sequences
from gpukern.homology import search
from gpukern.homology.columns import AMINO, BACKGROUND, Columns
from gpukern.homology.inputs import hmmer_codes
from gpukern.homology.pipeline import SHELF_COLUMNS
from gpukern.homology.ungapped import Records, UngappedFilter
from gpukern.sequences import PROTEIN, Sequences, offsets_of
from scripts.benchmarks.harness import Row, data_folder, print_table, rows_may_fail, timed

_PROTEINS = 20_000


def made_up(n_proteins: int) -> tuple[list[Any], list[Any], Sequences]:
    """25 profiles that share 350 relatives among 20,000 proteins, and one more that has 430."""
    rng, frequencies = np.random.default_rng(0), BACKGROUND / BACKGROUND.sum(dtype=float)
    offsets = offsets_of(rng.gamma(2, 225, n_proteins).astype(int) + 10)
    codes, profiles = rng.choice(20, offsets[-1], p=frequencies).astype(np.uint8), []
    for length, relatives in [*((int(length), 14) for length in np.geomspace(50, 380, 25)), (260, 430)]:
        ancestor = rng.choice(20, length, p=frequencies).astype(np.uint8)
        query = TextSequence(name=f"family{length}", sequence=PROTEIN.decode(ancestor)).digitize(AMINO)
        profiles.append(Builder(AMINO).build(query, Background(AMINO))[0])
        roomy = np.flatnonzero(np.diff(offsets) > length)
        for start in offsets[rng.permutation(roomy)[: 1 + relatives * n_proteins // _PROTEINS]]:
            np.copyto(codes[start : start + length], ancestor, where=rng.random(length) < 0.5)
    return profiles[:25], profiles[25:], Sequences(codes, offsets, PROTEIN)


def inputs(scale: float) -> tuple[list[Any], list[Any], Sequences]:
    """Profiles with few hits, one with many, and proteins."""
    n_proteins, folder = max(100, int(_PROTEINS * scale)), data_folder()
    if folder is None:
        return made_up(n_proteins)
    markers, kinase = (read_profiles(folder / f"families/{name}.hmm.gz") for name in ("markers25", "Pkinase"))
    return markers, kinase, read_sequences(folder / "protein/uniprot20k.fasta.gz")[:n_proteins]


def check_same(hits: Any, theirs: list[Any]) -> None:
    tables = io.BytesIO(), io.BytesIO()
    for table, all_hits in zip(tables, (hits.top_hits, theirs), strict=True):
        for found in all_hits:
            found.write(table, "domains", header=False)
    assert tables[0].getvalue().split() == tables[1].getvalue().split()


def search_row(job: str, profiles: list[Any], proteins: Sequences, device: Device, target: str) -> Row:
    """Both have their inputs in memory, each in its own form."""
    texts = (TextSequence(name=name, sequence=text) for name, text in zip(proteins.names, proteins, strict=True))
    block, cpus = DigitalSequenceBlock(AMINO, (text.digitize(AMINO) for text in texts)), device.host.workers
    search(profiles[:25], proteins[:100], device=device)
    seconds, hits = timed(lambda: search(profiles, proteins, device=device))
    runs = [
        timed(lambda way=way: list(pyhmmer.hmmsearch(profiles, block, cpus=cpus, parallel=way)), 2, 2.0)
        for way in ["queries", "targets"][: min(cpus, 2)]
    ]
    check_same(hits, runs[0][1])
    peer = f"pyhmmer, {device.host.description}"
    return Row(job, seconds, peer, min(run[0] for run in runs), f"{len(hits):,} hits; target {target}")


def file_row(job: str, profiles: list[Any], proteins: Sequences, device: Device) -> Row:
    """Both read plain files."""

    def by_pyhmmer() -> list[Any]:
        with HMMFile(library) as queries, SequenceFile(fasta, digital=True, alphabet=AMINO) as targets:
            return list(pyhmmer.hmmsearch(queries, targets.read_block(), cpus=device.host.workers))

    with tempfile.TemporaryDirectory() as folder:
        library, fasta = Path(folder, "library.hmm"), Path(folder, "proteins.fa")
        with library.open("wb") as first, fasta.open("wb") as second:
            for profile in profiles:
                profile.write(first)
            write_sequences(second, proteins)
        seconds, hits = timed(lambda: search(library, fasta, device=device))
        peer_seconds, theirs = timed(by_pyhmmer, 2, 2.0)
    check_same(hits, theirs)
    return Row(job, seconds, f"pyhmmer, {device.host.description}", peer_seconds)


def ungapped_row(profiles: list[Any], proteins: Sequences, device: Device, scale: float, target: str) -> Row:
    """One tile's worth on a GPU, with its scores brought to the host."""
    copies = int(scale * SHELF_COLUMNS) // sum(profile.M for profile in profiles) if device.kind == "cuda" else 1
    profiles = profiles * max(copies, 1)
    order = np.argsort(-proteins.lengths)
    with device.active():
        spans = hmmer_codes(proteins), proteins.offsets[order], proteins.offsets[order + 1]
        records, ungapped = Records(*map(device.upload, spans)), UngappedFilter(Columns.of(profiles), device)
        ungapped.scores(records)
        seconds = timed(lambda: ungapped.scores(records))[0]
    cells = len(proteins.codes) * sum(profile.M for profile in profiles)
    note = f"{cells / seconds:.2g} cells a second" + f"; target {target}" * bool(target)
    return Row(f"search, the ungapped filter alone, {len(profiles)} profiles", seconds, note=note)


def all_rows(device: Device, scale: float, only: str = "") -> Iterator[Row]:
    markers, kinase, proteins = inputs(scale)
    on_gpu, size, library = device.kind == "cuda", f"{len(proteins):,} proteins", markers * max(1, int(80 * scale))
    target = "5× on an H100" if on_gpu else "2×"
    jobs: list[tuple[Any, ...]] = [
        (search_row, f"search, 25 profiles, {size}", markers, proteins, device, target),
        (search_row, f"search, 1 profile with many hits, {size}", kinase, proteins, device, "1×"),
        (search_row, f"search, {len(library):,} profiles, 100 proteins", library, proteins[:100], device, "1×"),
        (file_row, f"search from files, 25 profiles, {size}", markers, proteins, device),
        (file_row, f"search from files, {len(library):,} profiles, 100 proteins", library, proteins[:100], device),
    ]
    if on_gpu:
        jobs.insert(
            1, (search_row, f"search, {len(library[::4])} profiles, {size}", library[::4], proteins, device, target)
        )
    if only in "ungapped":
        yield from rows_may_fail(
            "ungapped", device, ungapped_row, markers, proteins, device, scale, "3e12 on an H100" * on_gpu
        )
    for row, job, *arguments in jobs:
        if only in job:
            yield from rows_may_fail(job, device, row, job, *arguments)


def gpu_rows(device: Device, scale: float = 1.0) -> Iterator[Row]:
    return all_rows(device, scale)


@click.command(help=__doc__)
@click.option("--device", default="cpu")
@click.option("--threads", type=int)
@click.option("--scale", default=1.0, help="Shrink the jobs.")
@click.option("--only", default="", help="Run just the rows that hold this text.")
def main(device: str, threads: int | None, scale: float, only: str) -> None:
    print_table(all_rows(choose_device(device, threads), scale, only))


if __name__ == "__main__":
    main()
