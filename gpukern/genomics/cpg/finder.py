"""Finding CpG islands: runs of letters that a model's island state has probably emitted, and that are rich in CpG."""

from typing import Any

import numpy as np

from gpukern.checks import real_number, whole_number
from gpukern.devices import CpuDevice, DeviceLike
from gpukern.errors import InputError
from gpukern.formats import FilePath
from gpukern.genomics.contigs import Contigs, contigs_of, without_repeats
from gpukern.genomics.cpg.composition import composition, near_rich_windows
from gpukern.genomics.cpg.results import Islands
from gpukern.genomics.cpg.training import ISLAND, train
from gpukern.hmm import Model, load_model
from gpukern.report import progress
from gpukern.sequences import (
    DNA,
    Ragged,
    SequencesLike,
    as_sequences,
    gather_spans,
    grouped,
    offsets_of,
    segments_of,
    slices,
)

_LEAST_GAP = 100  # An island may bridge fewer masked or unknown letters than this, as missing observations.
_WINDOW, _FLANK = 200, 500  # The model runs only this near to a window that is rich enough to be part of an island.
_LEAST_DOUBT = 0.005  # The threshold is raised no closer to 1 than this.
_LETTERS_AT_ONCE = 1 << 23
_HOST_SECONDS_PER_LETTER = 1e-8  # Gathering the letters, and the runs of their posteriors.


def find_cpg_islands(
    sequences: SequencesLike,
    *,
    model: Model | FilePath = "semi-cpg",
    threshold: float = 0.7,
    keep_repeats: bool = False,
    min_length: int = 200,
    annotation: FilePath | None = None,
    order: int = 2,
    device: DeviceLike = "auto",
    threads: int | None = None,
) -> Islands:
    """Runs whose posterior is above `threshold`, and that have 50% GC and an observed/expected CpG above 0.6.

    Lower-case letters are taken for repeats and left out, unless `keep_repeats` or a record has no upper case.
    `model` is any DNA model with a state named "island", or its file. With `annotation`, a BED file of these
    sequences' islands, a model with chains of that `order` is trained instead.
    """
    if annotation is not None and model != "semi-cpg":
        raise InputError("an annotation trains a new model, so it takes no other")
    if annotation is None and order != 2:
        raise InputError("the order is that of a model to train, so it needs an annotation")
    model = model if isinstance(model, Model) else load_model(model)
    if model.alphabet != DNA or ISLAND not in model.states:
        raise InputError(f"the model must be of DNA and have a state named {ISLAND!r}, unlike {model!r}")
    threshold, min_length = real_number("threshold", threshold, 0, 1), whole_number("min_length", min_length, 2)
    batch = as_sequences(sequences, DNA)
    searched = batch if keep_repeats else without_repeats(batch)
    if annotation is not None:
        model = train(searched, contigs_of(searched, _LEAST_GAP, _WINDOW), annotation, order)
    contigs = contigs_of(searched, _LEAST_GAP, min_length)
    contigs = near_rich_windows(CpuDevice(threads), batch.codes, contigs, min(min_length, _WINDOW), _FLANK)
    lengths, on_host = contigs.lengths, _HOST_SECONDS_PER_LETTER * contigs.lengths.sum()
    chosen = model.cost().choose_device(device, threads, lengths, passes=3, result_bytes=8, host_seconds=on_host)
    found = []
    with progress(lengths.sum(), "islands", " letters") as bar:
        for group in grouped(offsets_of(lengths), _LETTERS_AT_ONCE) or [slice(0)]:
            some = Contigs._make(column[group] for column in contigs)
            posteriors = model.posterior(some.as_records(searched), ISLAND, device=chosen)
            found += _islands(batch.codes, some, posteriors, threshold, min_length)
            bar.update(len(posteriors.values))
    columns = list(map(np.concatenate, zip(*found, strict=True)))
    records, starts, ends, *measures = (column[np.argsort(columns[1])] for column in columns)
    fields: list[Any] = [records, starts - batch.offsets[records], ends - batch.offsets[records], *measures]
    parts = slices(0, len(batch.codes), _LETTERS_AT_ONCE)
    skipped = sum(int(np.count_nonzero(searched.codes[part] == DNA.size)) for part in parts)
    fields += batch.names, skipped, model, repr(chosen)
    return Islands(*fields)


def _islands(
    codes: np.ndarray, spans: Contigs, posteriors: Ragged, threshold: float, min_length: int
) -> list[tuple[np.ndarray, ...]]:
    """The fields of the islands within the spans, in the batch's coordinates.

    A run may be too poor in CpG only because of its doubtful ends. So the threshold within it is raised, halfway to 1
    each time, until what is left is rich enough or too short.
    """
    runs = segments_of(Ragged(posteriors.values > threshold, posteriors.offsets))
    is_long = runs.values & (runs.ends - runs.starts >= min_length)
    owners, lows, lengths = runs.records[is_long], runs.starts[is_long], (runs.ends - runs.starts)[is_long]
    long = Contigs(spans.records[owners], spans.starts[owners] + lows, spans.starts[owners] + lows + lengths)
    within = gather_spans(posteriors.values, posteriors.offsets[owners] + lows, lengths)
    firsts, (*measures, is_rich) = offsets_of(lengths)[:-1], composition(codes, long.starts, long.ends)
    found = [tuple(column[is_rich] for column in (*long, *measures, np.add.reduceat(within, firsts) / lengths))]
    if is_rich.all() or 1 - threshold < 2 * _LEAST_DOUBT:
        return found
    poor = Contigs._make(column[~is_rich] for column in long)
    cores = Ragged(gather_spans(within, firsts[~is_rich], poor.lengths), offsets_of(poor.lengths))
    return found + _islands(codes, poor, cores, (1 + threshold) / 2, min_length)
