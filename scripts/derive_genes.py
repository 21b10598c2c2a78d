"""Derive the gene finder's built-in parameters from annotated genomes.

    python -m scripts.derive_genes FOLDER NAME... [-o gpukern/genomics/genes/builtin.json]

The folder holds NAME.fna.gz and NAME.gff3.gz. The shipped file comes from ecoli_K12_MG1655, bsubtilis_BEST7003,
mtuberculosis_H37Rv and mgenitalium_G37. gpukern/genomics/genes/builtin.py says how the tables are used.

A few genomes cannot tell an effect of GC content from one organism's habit. So GC content may change only how often
each amino acid is used, and how often each letter of a codon is G or C. All else is the genomes' mean.
"""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

import gpukern as gk
from gpukern.devices import CpuDevice
from gpukern.genomics import GeneModel
from gpukern.genomics.genes import builtin, motifs, standard
from gpukern.genomics.genes.annotation import matching_starts, read_annotation
from gpukern.genomics.genes.circles import unrolled
from gpukern.genomics.genes.codons import CODONS, amino_acids, codon_letters, codon_number, stop_codons
from gpukern.genomics.genes.evidence import gather_evidence
from gpukern.genomics.genes.search import Search

QUANTILES = 0, 0.1, 0.35, 0.65, 0.9, 1  # A genome's genes are counted in these bins of the GC content around them.
AROUND = 1500  # Letters on each side of a gene's middle.
# How much is kept of the genomes' choice among synonymous codons: of single codons, and of neighbouring pairs.
HABITS = {"usual": (0.8, 0.5), "neutral": (0.0, 0.0)}
PRIOR_PAIRS = 20
DIGITS = 4

SENSE = ~stop_codons(11)
IS_GC = np.array([[letter in "CG" for letter in codon_letters(codon)] for codon in range(CODONS)], float)
ACIDS = (amino_acids(11)[:CODONS][SENSE, None] == np.unique(amino_acids(11)[:CODONS][SENSE])).astype(float)


class Counted(NamedTuple):
    """One genome. The arrays have a row for each bin."""

    model: GeneModel
    gc: np.ndarray
    pairs: np.ndarray  # Of sense codons.


@functools.cache
def counted(folder: Path, name: str) -> Counted:
    batch, annotation, cpu = gk.read_sequences(folder / f"{name}.fna.gz"), folder / f"{name}.gff3.gz", CpuDevice()
    model = gk.find_genes(batch, annotation=annotation, device=cpu).model
    assert model is not None and model.table in (4, 11)
    search = Search(cpu, unrolled(batch, np.False_), "standard", model.table)
    genes = matching_starts(search, read_annotation(annotation, batch, model.table).rows)
    contigs, _, left, right = search.candidates.spans(genes)
    middles = search.contigs.starts[contigs] + (left + right) // 2
    gc = np.array(
        [np.isin(batch.codes[max(middle - AROUND, 0) : middle + AROUND], (1, 2)).mean() for middle in middles]
    )
    bins, rows = np.searchsorted(np.quantile(gc, QUANTILES[1:-1]), gc), []
    tga, tgg = map(codon_number, ("TGA", "TGG"))
    for chosen in (np.flatnonzero(bins == index) for index in range(len(QUANTILES) - 1)):
        evidence = gather_evidence(cpu, search.candidates, genes[chosen], genes)
        pairs = evidence.coding.reshape(-1, CODONS, CODONS).sum(axis=0)
        if model.table == 4:  # Both are tryptophan.
            pairs[tgg] += pairs[tga]
            pairs[:, tgg] += pairs[:, tga]
        rows.append((gc[chosen].mean(), pairs[np.ix_(SENSE, SENSE)]))
    return Counted(model, *map(np.array, zip(*rows, strict=True)))


def regressed(
    gc: np.ndarray, counts: np.ndarray, features: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Log counts as intercept + slope × log(gc / (1 − gc)), where the slopes are a linear function of the features."""
    x, logs = np.log(gc / (1 - gc)), np.log(counts)
    logs -= logs.mean(axis=1, keepdims=True)
    features = features - features.mean(axis=0)
    slopes = features @ np.linalg.pinv(features) @ np.polyfit(x, logs, 1, w=np.sqrt(weights))[0]
    return np.average(logs - np.outer(x, slopes), axis=0, weights=weights), slopes


def pair_log_odds(by_genome: np.ndarray) -> np.ndarray:
    """How much more often each pair is seen than independent neighbours would give."""
    totals = by_genome.sum(axis=(1, 2), keepdims=True)
    expected = by_genome.sum(axis=2, keepdims=True) * by_genome.sum(axis=1, keepdims=True) / totals
    return np.log(np.mean((by_genome + PRIOR_PAIRS) / (expected + PRIOR_PAIRS), axis=0))


def codon_tables(gc: np.ndarray, pairs: np.ndarray) -> dict[str, np.ndarray]:
    """`pairs` are by genome, bin, codon before and codon. Stop codons get zeros."""
    counts, weights = pairs.sum(axis=2).reshape(len(gc), -1) + 1, np.sqrt(np.resize(np.diff(QUANTILES), len(gc)))
    usage, slopes = regressed(gc, counts, np.column_stack([IS_GC[SENSE], ACIDS]), weights)
    of_codons = pair_log_odds(pairs.sum(axis=1))
    of_acids = ACIDS @ pair_log_odds(ACIDS.T @ pairs.sum(axis=1) @ ACIDS) @ ACIDS.T
    tables = {"codon_slopes": np.zeros(CODONS)} | {name: np.zeros((CODONS, CODONS)) for name in HABITS}
    tables["codon_slopes"][SENSE] = slopes
    for name, (single, paired) in HABITS.items():
        rescaling = ACIDS @ np.log((np.exp(usage) @ ACIDS) / (np.exp(single * usage) @ ACIDS))  # Keeps each acid's use.
        tables[name][:, SENSE] = single * usage + rescaling
        tables[name][np.ix_(SENSE, SENSE)] += paired * of_codons + (1 - paired) * of_acids
    return tables


def start_tables(models: Sequence[GeneModel]) -> dict[str, np.ndarray]:
    """Each motif is taken from the genomes in proportion to their use of it."""
    stacked = {name: np.array([model.parameters[name] for model in models]) for name in ("starts", *motifs.SHAPES)}
    uses = np.array([np.bincount(motifs.MOTIF_AT.astype(int), places[:-1]) for places in stacked["motif_places"]])
    return {name: rows.mean(axis=0) for name, rows in stacked.items()} | {
        "motifs": np.einsum("gm,gm...->m...", uses / uses.sum(axis=0), stacked["motifs"]),
        "near": np.mean([standard.near_log_odds(model.parameters) for model in models], axis=0),
    }


def derived(genomes: Sequence[Counted]) -> dict[str, Any]:
    """The document that `BuiltIn` takes."""
    models, gc, pairs = zip(*genomes, strict=True)
    trimers = np.array([model.parameters["intergenic"] for model in models])
    trimer_tables = regressed(
        np.diff(QUANTILES) @ np.transpose(gc), trimers, IS_GC.sum(axis=1)[:, None], np.ones(len(gc))
    )
    arrays = codon_tables(np.concatenate(gc), np.array(pairs)) | start_tables(models)
    arrays |= dict(zip(("trimers", "trimer_slopes"), trimer_tables, strict=True))
    by_genome = [(model.arrangement.gene_lengths, *model.arrangement.distances) for model in models]
    lengths = [
        {"kind": "table"}
        | {name: mean([getattr(one, name) for one in tables]) for name in ("probabilities", "tail", "tail_mean")}
        for tables in zip(*by_genome, strict=True)
    ]
    return {
        "same_strand": mean([model.arrangement.same_strand for model in models]),
        "lengths": lengths,
        "arrays": {name: mean([values]) for name, values in arrays.items()},
    }


def mean(values: Sequence[Any]) -> Any:
    """As JSON holds it, and rounded to keep the file small."""
    return np.vectorize(lambda value: float(f"{value:.{DIGITS}g}"))(np.mean(values, axis=0)).tolist()


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1, required=True)
@click.option("-o", "--output", type=click.Path(path_type=Path), default=builtin.TABLES)
def main(folder: Path, names: tuple[str, ...], output: Path) -> None:
    document = {"genomes": names} | derived([counted(folder, name) for name in names])
    output.write_text(json.dumps(document, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
