"""From a file of sequences to files of genes. Unless a model has to be trained, only a batch is in memory at a time."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from gpukern.devices import DeviceLike
from gpukern.errors import InputError
from gpukern.formats import FileBatch, FilePath, output_format, read_batches, read_sequences, writing
from gpukern.genomics.genes.finder import find_genes, gene_device, trained_model
from gpukern.genomics.genes.model import GeneModel
from gpukern.genomics.genes.results import summary_of
from gpukern.process import Background
from gpukern.report import counted, progress
from gpukern.sequences import DNA

_BATCH_LETTERS = 1 << 25


class GeneFiles(NamedTuple):
    """Where the genes go. Standard output is "-", and what is None is not written."""

    gff: FilePath | None = "-"
    proteins: FilePath | None = None
    nucleotides: FilePath | None = None
    model: FilePath | None = None


def write_genes(
    source: FilePath,
    files: GeneFiles,
    table: int | None = None,
    *,
    model: GeneModel | FilePath = "standard",
    meta: bool = False,
    circular: bool | None = None,
    annotation: FilePath | None = None,
    device: DeviceLike = "auto",
    threads: int | None = None,
    **reading: Any,
) -> str:
    """Write what `find_genes` finds in a file, and return a summary. Other keywords go to `read_sequences`."""
    if files.count("-") > 1:
        raise InputError("standard output can take only one of the outputs; give the others files of their own")
    if meta and files.model:
        raise InputError("meta mode trains no model, so there is none to save")
    output_format(files.model, ".json")
    trained = trained_model(model, table, meta, annotation)
    options: dict[str, Any] = {"model": trained or model, "meta": meta, "circular": circular, "annotation": annotation}
    counts, names, records, letters = Counter[int | str](), set[str](), 0, 0
    with contextlib.ExitStack() as stack:
        gff, proteins, nucleotides = (
            None if path is None else stack.enter_context(writing(path, suffix))
            for path, suffix in ((files.gff, ".gff"), (files.proteins, ".fa"), (files.nucleotides, ".fa"))
        )
        bar = stack.enter_context(progress(None, "genes", " letters"))
        streams = meta or trained is not None
        batches = _batches(source, reading) if streams else [FileBatch(read_sequences(source, DNA, **reading), 0, 1.0)]
        for batch, _, share, _ in batches:
            bar.total = share and (letters + len(batch.codes)) / share
            if not records:
                device = gene_device(device, threads, int(bar.total or len(batch.codes)), not streams)
            genes = replace(find_genes(batch, table, device=device, **options), earlier_names=names)
            if files.model and not records:
                if genes.model is None:
                    raise InputError("there is too little sequence to train on, and so no model to save")
                genes.model.save(files.model)
            if proteins:
                genes.add_fasta(proteins, proteins=True, threads=threads)
            if nucleotides:
                genes.add_fasta(nucleotides, proteins=False, threads=threads)
            if gff:
                genes.add_gff(gff, opens_file=not records, threads=threads)
            counts, records, letters = counts + genes.counts(), records + len(batch), letters + len(batch.codes)
            bar.update(len(batch.codes))
    return f"{summary_of(counts)}, in {counted(records, 'record')} of {counted(letters, 'letter')}, on {device!r}"


def _batches(source: FilePath, reading: dict[str, Any]) -> Iterator[FileBatch]:
    """Each is read while the one before it is worked on."""
    batches = (batch._replace(text="") for batch in read_batches(source, DNA, _BATCH_LETTERS, **reading))
    batch = next(batches, None)
    while batch is not None:
        following = Background(next, batches, None)
        yield batch
        batch = following.result()
