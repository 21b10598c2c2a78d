"""Simulated and real genomes with known genes and islands, and scores against them. The benchmarks use these too."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

import gpukern as gk
from gpukern.devices import Device
from gpukern.formats.text import read_text
from gpukern.genomics import Genes
from gpukern.genomics.genes.circles import unrolled
from gpukern.genomics.genes.codons import codon_letters, stop_codons
from gpukern.genomics.genes.search import Search
from gpukern.hmm import read_labels
from gpukern.sequences import DNA, Sequences, as_sequences

GENOMES = {"ecoli_K12_MG1655": 11, "bsubtilis_BEST7003": 11, "mtuberculosis_H37Rv": 11, "mgenitalium_G37": 4}
HELD_OUT = {"apernix_K1": 11, "ddeserti": 11}  # No weight or table was chosen on these, as they were on GENOMES.
TRAINING, MASKED, UNMASKED = ("hg19_chr19_1-1500000", ("hg16_ENm001", "hg16_ENm002"), "hg19_chr20_53000001-63025520")
UNMASKED_HALF = "every second megabase"  # Of UNMASKED. The default threshold was chosen on the others.

Calls = set[tuple[int, int, int, str]]  # Record, zero-based start, end and strand.


def reverse_complement(text: str) -> str:
    return text[::-1].translate(str.maketrans("ACGT", "TGCA"))


def simulated_genome(
    genes: int, gc: float = 0.5, table: int = 11, signal: str = "AAGGAGxxxxxxx", seed: int = 0
) -> tuple[str, Calls]:
    """Genes with a random codon usage, each after `signal`, in which x is any letter."""
    rng = np.random.default_rng(seed)
    letters = np.array([1 - gc, gc, gc, 1 - gc]) / 2
    codons = np.array([codon_letters(codon) for codon in range(64)])
    usage = np.einsum("a,b,c->abc", letters * [1.2, 0.9, 1.6, 0.6], letters, letters).ravel()
    usage *= rng.gamma(2, size=64) * ~stop_codons(table)
    parts, calls, place, strand = [], set(), 0, "+"
    for _ in range(genes):
        body = "".join(rng.choice(codons, 60 + int(rng.gamma(2, 120)), p=usage / usage.sum()))
        gene = rng.choice(["ATG", "GTG"], p=[0.85, 0.15]) + body + rng.choice(codons[stop_codons(table)])
        filler = rng.choice(list("ACGT"), 20 + len(signal) + int(rng.exponential(80)), p=letters)
        before = "".join(a if b == "x" else b for a, b in zip(filler, signal.rjust(len(filler), "x"), strict=True))
        strand = strand if rng.random() < 0.7 else "+-"[strand == "+"]
        parts.append(before + gene if strand == "+" else reverse_complement(before + gene))
        start = place + len(before) * (strand == "+")
        calls.add((0, start, start + len(gene), strand))
        place += len(parts[-1])
    return "".join(parts), calls


def search_of(device: Device, texts: list[str]) -> Search:
    with device.active():
        search = Search(device, unrolled(as_sequences(texts, "dna"), np.False_), "standard", 11)
        assert search.candidates  # Downloads them.
    return search


def calls_of(genes: Genes) -> Calls:
    return {gene[:4] for gene in genes}


def annotated(path: Path, names: Sequence[str] | None = None) -> Calls:
    """The CDS rows without pseudogenes. A genome of several records needs their `names`."""
    rows = [line.split("\t") for line in read_text(path).splitlines()]
    rows = [row for row in rows if row[2:3] == ["CDS"] and "pseudo=true" not in row[8]]
    return {(names.index(row[0]) if names else 0, int(row[3]) - 1, int(row[4]), row[6]) for row in rows}


def real_genome(folder: Path, name: str) -> tuple[list[str], Calls]:
    batch = gk.read_sequences(folder / f"{name}.fna.gz")
    return list(batch), annotated(folder / f"{name}.gff3.gz", batch.names if len(batch) > 1 else None)


def f1_scores(found: Calls, true: Calls) -> tuple[float, float]:
    """In percent: by stop codon, and by start and stop."""

    def stops(calls: Calls) -> set[tuple[int, int, str]]:
        return {(record, end if strand == "+" else start, strand) for record, start, end, strand in calls}

    by_stop = 200 * len(stops(found) & stops(true)) / (len(stops(found)) + len(stops(true)))
    return by_stop, 200 * len(found & true) / (len(found) + len(true))


def fragmented(text: str, true: Calls, mean: int) -> tuple[list[str], Calls]:
    """Contigs of exponential lengths."""
    return _cut_up(text, true, 200 + np.random.default_rng(0).exponential(mean - 200, len(text) // 200).astype(int))


def metagenome(genomes: Iterable[tuple[list[str], Calls]]) -> tuple[list[str], Calls]:
    """The genomes' records cut into contigs, whose lengths are even on 700 to 6,000."""
    contigs, parts, rng = list[str](), Calls(), np.random.default_rng(0)
    for texts, true in genomes:
        for record, text in enumerate(texts):
            lengths = rng.integers(700, 6001, len(text) // 700 + 1)
            text = text[: lengths[np.cumsum(lengths) <= len(text)].sum()]
            own, calls = _cut_up(text, {call for call in true if call[0] == record}, lengths)
            parts |= {(len(contigs) + index, *rest) for index, *rest in calls}
            contigs += own
    return contigs, parts


def _cut_up(text: str, true: Calls, lengths: np.ndarray) -> tuple[list[str], Calls]:
    """Contigs, and the whole codons that each keeps of a gene, if 20 or more."""
    cuts, parts = [0, *np.cumsum(lengths)[np.cumsum(lengths) < len(text)].tolist(), len(text)], set()
    for _, start, end, strand in true:
        for i in range(bisect_right(cuts, start) - 1, bisect_left(cuts, min(end, len(text)))):
            left = max(start, cuts[i] + (start - cuts[i]) % 3)
            right = min(end, cuts[i + 1] - (cuts[i + 1] - end) % 3)
            if right - left >= 60:
                parts.add((i, left - cuts[i], right - cuts[i], strand))
    return [text[low:high] for low, high in pairwise(cuts)], parts


def ucsc_region(folder: Path, name: str) -> tuple[Sequences, np.ndarray]:
    """A region, and for each letter whether UCSC's track has an island there."""
    if name == UNMASKED_HALF:
        batch, marks = ucsc_region(folder, UNMASKED)
        is_kept = np.arange(len(marks)) // 1_000_000 % 2 == 1
        return Sequences(np.where(is_kept, batch.codes, DNA.size), batch.offsets, DNA), marks * is_kept
    batch = gk.read_sequences(folder / f"{name}.fa.gz")
    return batch, read_labels(folder / f"{name}.cpgIslandExt.bed.gz", batch, ("no", "yes"), "no").values


def island_scores(found: Sequence[Sequence[tuple[int, int]]], true: Sequence[np.ndarray]) -> tuple[float, float, float]:
    """Of the spans in several regions, pooled: the shares of true islands and of spans that touch, and per-base F1."""
    touched, touching, shared, total = list[bool](), list[bool](), 0, 0
    for spans, marks in zip(found, true, strict=True):
        called = np.zeros(len(marks), bool)
        for start, end in spans:
            called[start:end] = True
        islands = np.flatnonzero(np.diff(marks > 0, prepend=False, append=False)).reshape(-1, 2)
        touched += [called[start:end].any() for start, end in islands]
        touching += [marks[start:end].any() for start, end in spans]
        shared, total = shared + np.count_nonzero(marks[called]), total + called.sum() + np.count_nonzero(marks)
    return float(np.mean(touched)), float(np.mean(touching)), 2 * shared / total
