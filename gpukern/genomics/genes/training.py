"""Training a gene model, on known genes or on its own parses, and choosing the genetic code."""

import numpy as np

from gpukern.devices import Device
from gpukern.errors import InputError, warn
from gpukern.genomics.genes import generic
from gpukern.genomics.genes.annotation import Annotation, matching_starts
from gpukern.genomics.genes.arrangement import fitted_arrangement, usual_arrangement
from gpukern.genomics.genes.circles import Unrolled
from gpukern.genomics.genes.evidence import gather_evidence
from gpukern.genomics.genes.model import GeneModel
from gpukern.genomics.genes.search import Search
from gpukern.report import counted, logger
from gpukern.sequences import DNA

ROUNDS = 3
_LEAST_LETTERS, _LEAST_GENES = 20_000, 10
_USUAL_CODE = 11
_READ_THROUGH = {4: "TGA", 15: "TAG"}  # The stop codon that each other code reads through. Code 25 has code 4's stops.
_WELL_COVERED = 0.85  # If genes cover this much of the sequence, no other code is tried.
_LEAST_COVERED = 0.6  # Genes that cover less are too few to be all that a genome has.
_LEAST_GAIN = 0.08  # In coverage, for another code to be taken.
_MIXED_SPREAD = 0.075  # Of GC contents. The contigs of one genome have about half of it.


class TooLittleError(InputError):
    """The sequences cannot be trained on."""


def train(
    device: Device, records: Unrolled, design: str, genetic_code: int | None, annotation: Annotation | None
) -> tuple[Search, GeneModel]:
    """A model, and the search that it was trained on. Without a genetic code, the one that suits is chosen."""
    search = Search(device, records, design, _USUAL_CODE if genetic_code is None else genetic_code)
    if (letters := int(search.letters.sum())) < _LEAST_LETTERS:
        raise TooLittleError(
            f"too little sequence to train on: {letters:,} usable letters, and {_LEAST_LETTERS:,} are needed"
        )
    if not len(search.candidates.starts):
        raise TooLittleError("no open reading frame to train on")
    genes = _untrained_parse(search)
    in_doubt = genetic_code is None and _coverage(search, genes) < _WELL_COVERED
    if in_doubt and (likely := _likely_code(device, records)) != _USUAL_CODE:
        return train(device, records, design, likely, annotation)

    known = None if annotation is None else _annotated(search, annotation)
    if known is not None and _coverage(search, known) > _LEAST_COVERED:
        genes = known  # Otherwise the annotation says nothing about what lies between its genes.
    model = _estimate(search, genes, known, None)
    for _ in range(ROUNDS - 1):
        model = _estimate(search, genes if genes is known else search.run(model).genes, known, model)
    if known is None and _gc_spread(search) > _MIXED_SPREAD:
        warn(
            "the records differ too much in GC content to be of one organism, but one model was trained on them all. "
            "For a mixture, use --meta (meta=True in Python)"
        )
    return search, model


def _gc_spread(search: Search) -> float:
    """The standard deviation of the records' GC contents, less what chance gives to short ones."""
    mean = np.average(search.gc, weights=search.letters)
    excess = (search.gc - mean) ** 2 - mean * (1 - mean) / search.letters.clip(1)
    return max(np.average(excess, weights=search.letters), 0) ** 0.5


def _estimate(search: Search, genes: np.ndarray, known: np.ndarray | None, previous: GeneModel | None) -> GeneModel:
    logger.debug("training on %s", counted(len(genes), "gene"))
    if len(genes) < _LEAST_GENES:
        found = counted(len(genes), "likely gene")
        raise TooLittleError(f"too little to train on: {found}, and {_LEAST_GENES} are needed")
    design = search.design
    evidence = gather_evidence(search.device.host, search.candidates, genes if known is None else known, genes)
    counts = design.counts(evidence, search.genetic_code, previous.parameters if previous else None)
    parameters = {name: rows / rows.sum(axis=-1, keepdims=True) for name, rows in counts.items()}
    arrangement = fitted_arrangement(search.candidates, genes, design.OVERLAP, design.BY_STRAND)
    return GeneModel(search.design_name, int(search.genetic_code), parameters, arrangement)


def _untrained_parse(search: Search) -> np.ndarray:
    codes = search.records.batch.codes
    is_c_or_g = codes - np.uint8(1) < 2
    gc = round(np.count_nonzero(is_c_or_g) / np.count_nonzero(codes < DNA.size), 3)
    log_odds = generic.log_odds(min(max(gc, 0.2), 0.8), search.genetic_code)
    return search.parse(log_odds, usual_arrangement(search.design.OVERLAP)).genes


def _likely_code(device: Device, records: Unrolled) -> int:
    """Where a stop codon is read through, the usual code breaks the genes into fragments that cover far less."""
    covered = {}
    for code in _USUAL_CODE, *_READ_THROUGH:
        search = Search(device, records, "standard", code)
        covered[code] = _coverage(search, _untrained_parse(search))
    best = max(_READ_THROUGH, key=covered.__getitem__)
    if covered[best] < max(covered[_USUAL_CODE] + _LEAST_GAIN, _LEAST_COVERED):
        return _USUAL_CODE
    warn(
        f"using genetic code {best}: genes cover {covered[best]:.0%} of the sequence if {_READ_THROUGH[best]} is no "
        f"stop, and {covered[_USUAL_CODE]:.0%} under code {_USUAL_CODE}. --table {best}, or table={best} in Python, "
        "says so outright" + ("; code 25 has the same genes, with glycine for TGA" if best == 4 else "")
    )
    return best


def _annotated(search: Search, annotation: Annotation) -> np.ndarray:
    origin, rows, _ = annotation
    known = matching_starts(search, rows)
    usable = f"{len(known):,} of its {counted(len(rows), 'CDS row')} run from a start codon to a stop codon"
    if len(known) < max(_LEAST_GENES, len(rows) / 3):
        raise InputError(
            f"{origin}: only {usable}; training needs a third of them, and {_LEAST_GENES}. "
            "Are the assembly and the genetic code the right ones?"
        )
    logger.info("%s: %s, and are trained on", origin, usable)
    return known


def _coverage(search: Search, genes: np.ndarray) -> float:
    return search.candidates.lengths(genes).sum() / search.letters.sum()
