"""Finding genes: list the candidates, train a model unless one is given, and take the best parse."""

import os

import numpy as np

from gpukern.devices import DeviceLike, choose_device
from gpukern.errors import InputError
from gpukern.formats import FilePath
from gpukern.genomics.genes.annotation import read_annotation
from gpukern.genomics.genes.model import DESIGNS, GeneModel
from gpukern.genomics.genes.results import Genes
from gpukern.genomics.genes.search import Search
from gpukern.genomics.genes.training import ROUNDS, train
from gpukern.sequences import DNA, SequencesLike, as_sequences

# What a parse takes for each letter on one thread: in all, and the part that stays on the host beside a GPU.
_SECONDS, _HOST_SECONDS = 1.5e-8, 8e-9
_GPU_PARSE_SECONDS = 0.007  # Estimated from instruction counts: a block runs a chunk's 3,600 sites in turn.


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
    parses, letters = 1 if trained else ROUNDS + 1, len(batch.codes)
    on_gpu = parses * (_HOST_SECONDS * letters + _GPU_PARSE_SECONDS)
    chosen = choose_device(device, threads, parses * _SECONDS * letters, lambda _: on_gpu)
    with chosen.active():
        if trained is None:
            search, trained = train(chosen, batch, str(model), known.genetic_code if known else table, known)
        else:
            search = Search(chosen, batch, trained.design, trained.table)
        genes, scores = search.run(trained)
    candidates = search.candidates
    contigs, reverse, left, right = candidates.spans(genes)
    records = candidates.contigs.records[contigs]
    shift, strands = candidates.contigs.starts[contigs] - batch.offsets[records], np.where(reverse, "-", "+")
    has_start, has_stop = candidates.has_start[genes], candidates.has_stop[candidates.orfs[genes]]
    columns = records, left + shift, right + shift, strands, scores, has_start, has_stop
    return Genes(*columns, batch, trained, repr(chosen))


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
