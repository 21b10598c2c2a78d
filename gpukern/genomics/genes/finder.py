"""Finding genes: list the candidates, train a model unless there is one, and take the best parse."""

import os
from collections.abc import Callable, Sequence

import numpy as np

from gpukern.devices import CpuDevice, Device, DeviceLike, choose_device
from gpukern.errors import InputError, warn
from gpukern.formats import FilePath
from gpukern.genomics.genes.annotation import read_annotation
from gpukern.genomics.genes.builtin import built_in
from gpukern.genomics.genes.circles import Unrolled, unrolled
from gpukern.genomics.genes.codons import amino_acids
from gpukern.genomics.genes.meta import meta_calls
from gpukern.genomics.genes.model import DESIGNS, GeneModel
from gpukern.genomics.genes.results import Genes
from gpukern.genomics.genes.search import Calls, Search
from gpukern.genomics.genes.training import ROUNDS, TooLittleError, train
from gpukern.sequences import DNA, Sequences, SequencesLike, as_sequences, grouped

# What a parse takes for each letter: on one thread, and with a GPU. Counting for training stays on the host.
_CPU_SECONDS, _GPU_SECONDS, _COUNTING_SECONDS = 1.2e-8, 6e-10, 4e-9
_GPU_WAIT_SECONDS = 0.01  # Estimated from instruction counts: a block runs a chunk's 3,600 sites in turn.
# Letters that are parsed together: enough to outweigh Python's work for a group, and for thousands of CUDA blocks.
_GROUP_LETTERS = {"cpu": 1 << 21, "cuda": 1 << 26}


def find_genes(
    sequences: SequencesLike,
    table: int | None = None,
    *,
    model: GeneModel | FilePath = "standard",
    meta: bool = False,
    circular: bool | Sequence[bool] | None = None,
    annotation: FilePath | None = None,
    device: DeviceLike = "auto",
    threads: int | None = None,
) -> Genes:
    """The protein-coding genes in the contigs of one bacterium or archaeon or, with `meta`, of any mixture.

    `model` is a design to train, "standard" or "textbook", or else a trained model or its file. Training uses
    the CDS of the GFF3 or GenBank file `annotation` if there is one, and otherwise the sequences alone.
    With `meta`, or with too little sequence to train on, each record takes built-in parameters instead.

    `table` is NCBI's number of the genetic code. Left out, it is the trained model's or the annotation's, or else
    the one that suits the sequences. `circular` is for all records or for each, and by default as their file says.
    """
    trained, batch = trained_model(model, table, meta, annotation), as_sequences(sequences, DNA)
    circles, must_train = _circles(batch, circular), not (meta or trained)
    chosen, records = gene_device(device, threads, len(batch.codes), must_train), unrolled(batch, circles)
    with chosen.active():
        if must_train:
            known = None if annotation is None else read_annotation(annotation, batch, table)
            try:
                search, trained = train(chosen, records, str(model), known.genetic_code if known else table, known)
                return Genes.of(search.run(trained).calls, batch, circles, trained, repr(chosen))
            except TooLittleError as error:
                if known or model != "standard":
                    advice = "give more of the genome, a saved model, or --meta (meta=True in Python) alone"
                    raise InputError(f"{error}; {advice}") from None
                warn(f"using the built-in parameters of --meta (meta=True in Python), because there is {error}")

        def calls_of(device: Device, some: Unrolled) -> Calls:
            if trained is None:
                return meta_calls(device, some, built_in(), table)
            return Search(device, some, trained.design, trained.table).run(trained).calls

        return Genes.of(_in_groups(chosen, records, calls_of), batch, circles, trained, repr(chosen))


def gene_device(device: DeviceLike, threads: int | None, letters: int, must_train: bool) -> Device:
    parses, on_host = (ROUNDS + 1, ROUNDS * _COUNTING_SECONDS * letters) if must_train else (1, 0.0)
    on_gpu = parses * (_GPU_SECONDS * letters + _GPU_WAIT_SECONDS * (1 + letters // _GROUP_LETTERS["cuda"]))
    on_cpu = on_host + parses * _CPU_SECONDS * letters
    return choose_device(device, threads, on_cpu, lambda gpu: on_gpu + on_host / gpu.host.workers)


def trained_model(
    model: GeneModel | FilePath, table: int | None, meta: bool, annotation: FilePath | None
) -> GeneModel | None:
    """The model, unless it is a design to train. Options that contradict each other are refused."""
    if table is not None:
        amino_acids(table)
    if meta and (model != "standard" or annotation is not None):
        raise InputError("meta mode has built-in parameters, so it takes no model or annotation")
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


def _circles(batch: Sequences, circular: bool | Sequence[bool] | None) -> np.ndarray:
    given = np.asarray(next(choice for choice in (circular, batch.circular, False) if choice is not None))
    if given.dtype != bool or given.shape not in ((), batch.shape):
        raise InputError(f"circular must be True or False, or one of those for each of the {len(batch):,} records")
    return np.broadcast_to(given, batch.shape)


def _in_groups(device: Device, records: Unrolled, calls_of: Callable[[Device, Unrolled], Calls]) -> Calls:
    """Records are independent. On the CPU a thread takes a whole group, unless there are too few for all threads."""
    offsets, most = records.batch.offsets, _GROUP_LETTERS[device.kind]
    if device.kind == "cpu":  # As many groups for each thread. Whole records need a little more than an even share.
        count = device.workers * (1 + offsets[-1] // (most * device.workers))
        most = max(int(1.05 * offsets[-1] / count), most // 8)
    groups, found = grouped(offsets, most) or [slice(0, 0)], {}
    is_shared = device.kind == "cpu" and len(groups) >= device.workers
    worker, runner = (CpuDevice(1), device.host) if is_shared else (device, CpuDevice(1))

    def work(group: slice) -> None:
        calls = calls_of(worker, records[group])
        found[group.start] = calls._replace(records=calls.records + group.start)

    runner.each(work, groups)
    return Calls.joined(found.values())
