"""Simulated and real genomes with known genes and islands, and scores against them. The benchmarks use these too."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import gpukern as gk
from gpukern.formats.text import read_text
from gpukern.genomics import Genes
from gpukern.genomics.genes.codons import codon_letters, stop_codons
from gpukern.hmm import read_labels
from gpukern.sequences import Sequences

GENOMES = {"ecoli_K12_MG1655": 11, "bsubtilis_BEST7003": 11, "mtuberculosis_H37Rv": 11, "mgenitalium_G37": 4}
TRAINING, MASKED, UNMASKED = ("hg19_chr19_1-1500000", ("hg16_ENm001", "hg16_ENm002"), "hg19_chr20_53000001-63025520")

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


def calls_of(genes: Genes) -> Calls:
    return {gene[:4] for gene in genes}


def annotated(path: Path) -> Calls:
    """The CDS rows of a genome with one record, without pseudogenes."""
    rows = [line.split("\t") for line in read_text(path).splitlines()]
    return {(0, int(r[3]) - 1, int(r[4]), r[6]) for r in rows if r[2:3] == ["CDS"] and "pseudo=true" not in r[8]}


def f1_scores(found: Calls, true: Calls) -> tuple[float, float]:
    """In percent: by stop codon, and by start and stop."""

    def stops(calls: Calls) -> set[tuple[int, int, str]]:
        return {(record, end if strand == "+" else start, strand) for record, start, end, strand in calls}

    by_stop = 200 * len(stops(found) & stops(true)) / (len(stops(found)) + len(stops(true)))
    return by_stop, 200 * len(found & true) / (len(found) + len(true))


def fragmented(text: str, true: Calls, mean: int) -> tuple[list[str], Calls]:
    """Contigs of exponential lengths, and the whole codons that each keeps of a gene, if 20 or more."""
    cuts = np.cumsum(200 + np.random.default_rng(0).exponential(mean - 200, len(text) // 200).astype(int))
    cuts = [0, *cuts[cuts < len(text)].tolist(), len(text)]
    parts = set()
    for _, start, end, strand in true:
        for i in range(np.searchsorted(cuts, start, "right") - 1, np.searchsorted(cuts, end)):
            left = max(start, cuts[i] + (start - cuts[i]) % 3)
            right = min(end, cuts[i + 1] - (cuts[i + 1] - end) % 3)
            if right - left >= 60:
                parts.add((i, left - cuts[i], right - cuts[i], strand))
    return [text[cuts[i] : cuts[i + 1]] for i in range(len(cuts) - 1)], parts


def ucsc_region(folder: Path, name: str) -> tuple[Sequences, np.ndarray]:
    """A region, and for each letter whether UCSC's track has an island there."""
    batch = gk.read_sequences(folder / f"{name}.fa.gz")
    return batch, read_labels(folder / f"{name}.cpgIslandExt.bed.gz", batch, ("no", "yes"), "no").values


def per_base_f1(found: Sequence[Sequence[tuple[int, int]]], true: Sequence[np.ndarray]) -> float:
    """Of the spans found in several regions, pooled."""
    inside = [marks[start:end] for spans, marks in zip(found, true, strict=True) for start, end in spans]
    return 2 * sum(map(np.count_nonzero, inside)) / (sum(map(len, inside)) + sum(map(np.count_nonzero, true)))
