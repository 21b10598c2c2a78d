"""Training a gene model and finding genes with it."""

import os
from types import ModuleType

import numpy as np

from gpukern.devices import Device, DeviceLike, choose_device
from gpukern.errors import InputError, warn
from gpukern.formats import FilePath
from gpukern.genomics.genes import evidence, generic
from gpukern.genomics.genes.annotation import Annotation, matching_starts, read_annotation
from gpukern.genomics.genes.candidates import Candidates, find_candidates
from gpukern.genomics.genes.model import DESIGNS, GeneModel
from gpukern.genomics.genes.parsing import Layout, best_genes
from gpukern.genomics.genes.results import Genes
from gpukern.genomics.genes.scoring import Scorer, Scoring
from gpukern.report import counted, logger
from gpukern.sequences import DNA, Sequences, SequencesLike, as_sequences

LEAST_LETTERS, LEAST_GENES = 20_000, 10  # To train on.
_ROUNDS = 3
# For each letter and parse, on one thread: in all, and the part that stays on the host, with finding and counting.
_SECONDS, _HOST_SECONDS = 1.5e-8, 8e-9
_GPU_PARSE_SECONDS = 0.007  # From counts: a block takes the 3,600 sites of a piece in turn, while most of a GPU idles.
_OR_REUSE = "give more of the genome, or a saved model (--model, or model= in Python)"

_USUAL_CODE = 11
_READ_THROUGH = {4: "TGA", 15: "TAG"}  # The stop codon that each other code reads through. Code 25 has code 4's stops.
_WELL_COVERED = 0.85  # If genes cover this much of the sequence, no other code is tried.
_LEAST_COVERED, _LEAST_GAIN = 0.6, 0.08  # What they must cover under another code, and how much more that must be.


def find_genes(
    sequences: SequencesLike,
    table: int | None = None,
    *,
    model: GeneModel | FilePath = "standard",
    annotation: FilePath | None = None,
    device: DeviceLike = "auto",
    threads: int | None = None,
) -> Genes:
    """The protein-coding genes in the contigs of one bacterium or archaeon.

    `model` is a design to train, "standard" or "textbook", or else a trained model or its file. Training uses
    the CDS rows of the GFF3 file `annotation` if there is one, and otherwise the sequences alone.
    `table` is NCBI's number of the genetic code. Left out, it is the trained model's or the annotation's, or else
    the one that suits the sequences.
    """
    trained, batch = _trained(model, table, annotation), as_sequences(sequences, DNA)
    known = None if annotation is None else read_annotation(annotation, batch, table)
    chosen = _choose_device(device, threads, len(batch.codes), parses=1 if trained else _ROUNDS + 1)
    with chosen.active():
        if trained is None:
            scoring, trained = _candidates_and_model(chosen, batch, str(model), known.table if known else table, known)
        else:
            scoring = _scoring(chosen, batch, DESIGNS[trained.design], trained.table)
        scorer = DESIGNS[trained.design].scorer(trained.parameters, trained.table)
        genes, scores = _parse(scoring, scorer, trained.layout)
    found = scoring.candidates
    strands, left, right = found.forward_spans(genes)
    records = found.stretches.records[strands >> 1]
    shift = found.stretches.starts[strands >> 1] - batch.offsets[records]
    ends = found.has_start[genes], found.has_stop[found.orfs[genes]]
    signs = np.where(strands & 1, "-", "+")
    return Genes(records, left + shift, right + shift, signs, scores, *ends, batch, trained, repr(chosen))


def _choose_device(device: DeviceLike, threads: int | None, letters: int, parses: int) -> Device:
    on_gpu = parses * (_HOST_SECONDS * letters + _GPU_PARSE_SECONDS)
    return choose_device(device, threads, parses * _SECONDS * letters, lambda _: on_gpu)


def _trained(model: GeneModel | FilePath, table: int | None, annotation: FilePath | None) -> GeneModel | None:
    if isinstance(model, str) and model in DESIGNS:
        return None
    if not isinstance(model, GeneModel):
        if not isinstance(model, str | os.PathLike) or not (model == "-" or os.path.exists(model)):
            raise InputError(f"the model must be {', '.join(DESIGNS)} or a saved gene model, not {model!r}")
        model = GeneModel.load(model)
    if annotation is not None:
        raise InputError("this model is trained already, so it takes no annotation")
    if table not in (None, model.table):
        raise InputError(f"the model was trained with genetic code {model.table}, not {table}")
    return model


def _scoring(device: Device, batch: Sequences, design: ModuleType, table: int) -> Scoring:
    return Scoring(device, find_candidates(batch, table, design.START_CODONS, design.PARTIAL, device.host))


def _parse(scoring: Scoring, scorer: Scorer, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The starts of the best parse's genes, and their scores."""
    scores = scoring.scores(scorer)
    genes = best_genes(scoring.device, layout, scoring.candidates, scores)
    return genes, scores[genes]


def _first_parse(scoring: Scoring, batch: Sequences, table: int, overlap: int) -> np.ndarray:
    known, strong = (np.count_nonzero(test) for test in (batch.codes < 4, batch.codes - np.uint8(1) < 2))
    gc = min(max(round(strong / known, 3), 0.2), 0.8)
    return _parse(scoring, generic.first_scorer(gc, table), evidence.usual_layout(overlap))[0]


def _candidates_and_model(
    device: Device, batch: Sequences, name: str, table: int | None, annotation: Annotation | None
) -> tuple[Scoring, GeneModel]:
    """Train in the genetic code `table` or else in the one that suits the sequences."""
    design, code = DESIGNS[name], _USUAL_CODE if table is None else table
    scoring = _scoring(device, batch, design, code)
    if (letters := scoring.candidates.stretches.lengths.sum()) < LEAST_LETTERS:
        raise InputError(
            f"too little sequence to train on: {letters:,} usable letters, and {LEAST_LETTERS:,} are needed; "
            + _OR_REUSE
        )
    if not len(scoring.candidates.starts):
        raise InputError(f"there are no open reading frames to train on; {_OR_REUSE}")
    first = _first_parse(scoring, batch, code, design.OVERLAP)
    in_doubt = table is None and _coverage(scoring.candidates, first) < _WELL_COVERED
    if in_doubt and (likely := _likely_code(device, batch)) != code:
        return _candidates_and_model(device, batch, name, likely, annotation)
    return scoring, _train(scoring, first, name, int(code), annotation)


def _likely_code(device: Device, batch: Sequences) -> int:
    """Where a stop codon is read through, the usual code cuts the genes into fragments that leave much bare."""
    design, covered = DESIGNS["standard"], {}
    for code in _USUAL_CODE, *_READ_THROUGH:
        scoring = _scoring(device, batch, design, code)
        covered[code] = _coverage(scoring.candidates, _first_parse(scoring, batch, code, design.OVERLAP))
    best = max(_READ_THROUGH, key=covered.__getitem__)
    if covered[best] < max(covered[_USUAL_CODE] + _LEAST_GAIN, _LEAST_COVERED):
        return _USUAL_CODE
    warn(
        f"using genetic code {best}: genes cover {covered[best]:.0%} of the sequence if {_READ_THROUGH[best]} is no "
        f"stop, and {covered[_USUAL_CODE]:.0%} under code {_USUAL_CODE}. --table {best}, or table={best} in Python, "
        "says so outright" + "; code 25 has the same genes, with glycine for TGA" * (best == 4)
    )
    return best


def _train(scoring: Scoring, first: np.ndarray, name: str, table: int, annotation: Annotation | None) -> GeneModel:
    """`first` holds the starts of a parse that needed no training."""
    design, found = DESIGNS[name], scoring.candidates

    def estimated(trusted: np.ndarray, every: np.ndarray, previous: GeneModel | None) -> GeneModel:
        seen = evidence.gather(scoring.device.host, found, trusted, every)
        counts = design.estimate(seen, table, previous and previous.parameters)
        parameters = {key: rows / rows.sum(axis=-1, keepdims=True) for key, rows in counts.items()}
        return GeneModel(
            name, table, parameters, evidence.fitted_layout(found, every, design.OVERLAP, design.BY_STRAND)
        )

    known = None if annotation is None else _annotated(found, annotation)
    # A sparse annotation says nothing about what lies between its genes.
    genes = known if known is not None and _coverage(found, known) > 0.6 else first
    model = None
    for done in range(_ROUNDS):
        if model is not None and genes is not known:
            genes = _parse(scoring, design.scorer(model.parameters, table), model.layout)[0]
        logger.debug("training round %d: %s", done + 1, counted(len(genes), "gene"))
        if len(genes) < LEAST_GENES:
            raise InputError(
                f"too little to train on: {counted(len(genes), 'likely gene')}, and {LEAST_GENES} are needed; "
                + _OR_REUSE
            )
        model = estimated(genes if known is None else known, genes, model)
    assert model is not None
    return model


def _annotated(found: Candidates, annotation: Annotation) -> np.ndarray:
    origin, rows, _ = annotation
    known = matching_starts(found, rows)
    share = f"{len(known):,} of its {counted(len(rows), 'CDS row')} run from a start codon to a stop codon"
    if len(known) < max(LEAST_GENES, len(rows) / 3):
        raise InputError(
            f"{origin}: only {share}; training needs a third of them, and {LEAST_GENES}. "
            "Are the assembly and the genetic code the right ones?"
        )
    logger.info("%s: %s, and are trained on", origin, share)
    return known


def _coverage(found: Candidates, genes: np.ndarray) -> float:
    return (found.ends[found.orfs[genes]] - found.starts[genes]).sum() / found.stretches.lengths.sum()
