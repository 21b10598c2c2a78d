"""Training a gene model and finding genes with it."""

import os
from types import ModuleType

import numpy as np

from gpukern.devices import Device, DeviceLike, choose_device
from gpukern.errors import InputError, warn
from gpukern.files import FilePath, display_name
from gpukern.genomics.genes import evidence, generic
from gpukern.genomics.genes.annotation import matching_starts, read_coding_rows
from gpukern.genomics.genes.candidates import Candidates, find_candidates
from gpukern.genomics.genes.model import DESIGNS, GeneModel
from gpukern.genomics.genes.parsing import Layout, best_genes
from gpukern.genomics.genes.results import Genes
from gpukern.genomics.genes.scoring import Scorer, Scoring
from gpukern.report import counted, log
from gpukern.sequences import DNA, Sequences, SequencesLike, as_sequences

LEAST_LETTERS, LEAST_GENES = 20_000, 10  # To train on.
SECONDS_PER_LETTER = 6e-8
_ROUNDS = 3
_OR_REUSE = "give more of the genome, or a saved model (--model, or model= in Python)"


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
    `table` is NCBI's number of the genetic code: 11, unless a trained model has another.
    """
    trained = _trained(model, table, annotation)
    name, code = (trained.design, trained.table) if trained else (str(model), 11 if table is None else table)
    batch = as_sequences(sequences, DNA)
    chosen = choose_device(device, threads, SECONDS_PER_LETTER * len(batch.codes))
    with chosen.active():
        scoring = _scoring(chosen, batch, DESIGNS[name], code)
        if trained is None:
            trained = _train(scoring, batch, name, int(code), annotation)
        genes, scores = _parse(scoring, DESIGNS[name].scorer(trained.parameters, code), trained.layout)
        if table is None and model == "standard" and annotation is None:
            _check_code(scoring, batch, genes)
    found = scoring.candidates
    strands, left, right = found.forward_spans(genes)
    records = found.stretches.records[strands >> 1]
    shift = found.stretches.starts[strands >> 1] - batch.offsets[records]
    ends = found.has_start[genes], found.has_stop[found.orfs[genes]]
    return Genes(records, left + shift, right + shift, np.where(strands & 1, "-", "+"), scores, *ends, batch, trained)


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


def _train(scoring: Scoring, batch: Sequences, name: str, table: int, annotation: FilePath | None) -> GeneModel:
    design, found = DESIGNS[name], scoring.candidates
    if (letters := found.stretches.lengths.sum()) < LEAST_LETTERS:
        raise InputError(
            f"too little sequence to train on: {letters:,} usable letters, and {LEAST_LETTERS:,} are needed; "
            + _OR_REUSE
        )
    if not len(found.starts):
        raise InputError(f"there are no open reading frames to train on; {_OR_REUSE}")

    def estimated(trusted: np.ndarray, every: np.ndarray, previous: GeneModel | None) -> GeneModel:
        seen = evidence.gather(scoring.device.host, found, trusted, every)
        counts = design.estimate(seen, table, previous and previous.parameters)
        parameters = {key: rows / rows.sum(axis=-1, keepdims=True) for key, rows in counts.items()}
        return GeneModel(
            name, table, parameters, evidence.fitted_layout(found, every, design.OVERLAP, design.BY_STRAND)
        )

    known = None if annotation is None else _annotated(found, batch, annotation)
    model = None
    if known is not None and _coverage(found, known) > 0.6:
        genes = known
    else:  # A sparse annotation says nothing about what lies between its genes.
        genes = _first_parse(scoring, batch, table, design.OVERLAP)
    for done in range(_ROUNDS):
        if model is not None and genes is not known:
            genes = _parse(scoring, design.scorer(model.parameters, table), model.layout)[0]
        log.debug("training round %d: %s", done + 1, counted(len(genes), "gene"))
        if len(genes) < LEAST_GENES:
            raise InputError(
                f"too little to train on: {counted(len(genes), 'likely gene')}, and {LEAST_GENES} are needed; "
                + _OR_REUSE
            )
        model = estimated(genes if known is None else known, genes, model)
    assert model is not None
    return model


def _annotated(found: Candidates, batch: Sequences, annotation: FilePath) -> np.ndarray:
    rows = read_coding_rows(annotation, batch)
    known = matching_starts(found, rows)
    share = f"{len(known):,} of its {counted(len(rows), 'CDS row')} run from a start codon to a stop codon"
    if len(known) < max(LEAST_GENES, len(rows) / 3):
        raise InputError(
            f"{display_name(annotation)}: only {share}; training needs a third of them, and {LEAST_GENES}. "
            "Are the assembly and the genetic code the right ones?"
        )
    log.info("%s: %s, and are trained on", display_name(annotation), share)
    return known


def _coverage(found: Candidates, genes: np.ndarray) -> float:
    return (found.ends[found.orfs[genes]] - found.starts[genes]).sum() / found.stretches.lengths.sum()


def _check_code(scoring: Scoring, batch: Sequences, genes: np.ndarray) -> None:
    """Where TGA is no stop, code 11 cuts the genes into fragments that leave much of the genome bare."""
    if (covered := _coverage(scoring.candidates, genes)) < 0.8:
        other = _scoring(scoring.device, batch, DESIGNS["standard"], 4)
        better = _coverage(other.candidates, _first_parse(other, batch, 4, DESIGNS["standard"].OVERLAP))
        if better > max(covered + 0.08, 0.75):
            warn(
                f"genes cover {covered:.0%} of the sequence, but would cover {better:.0%} if TGA were no stop; "
                "try genetic code 4 (--table 4, or table=4 in Python)"
            )
