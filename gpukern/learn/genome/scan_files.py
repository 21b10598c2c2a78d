"""A scan as a table or a track, written a part at a time. Scores have a float32's seven digits."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpukern import formats
from gpukern.devices import DeviceLike, ceil_div
from gpukern.errors import InputError
from gpukern.formats import TABLES, FilePath, Genome, separator_of, write_header, write_rows
from gpukern.learn.genome.scans import Codes, Scan, codes_of, whole
from gpukern.learn.model import StringModel
from gpukern.report import counted, logger
from gpukern.sequences import DNA, Regions, SequencesLike, as_sequences, regions_of

_SCAN_FORMATS = *TABLES, ".bedgraph", ".bw"


def write_scan(
    model: StringModel, sequences: SequencesLike | Genome | FilePath, out: FilePath, window: int, step: int = 1, *,
    label: Any = None, device: DeviceLike = "auto", threads: int | None = None, **reading: Any,
) -> None:  # fmt: skip
    """The windows' scores as TSV, CSV, bedGraph or bigWig. Windows without a known l-mer are left out.

    `sequences` may be a file, for which `reading` has keywords of `read_sequences`; a genome is never read whole.
    A track has the score of the class `label` on the middle `step` letters of each window.
    """
    form = formats.output_format(out, *_SCAN_FORMATS)
    model = model if form in TABLES and label is None else model.for_class(label)
    if reading.get("genome") is not None:
        reading["genome"] = formats.as_genome(reading["genome"])
    records, codes = _opened(sequences, model, reading)
    job, n_scored = Scan(model, records, window, step, device, threads), 0

    def scored(spans: Regions) -> Iterator[tuple[Regions, np.ndarray]]:
        nonlocal n_scored
        for windows, scores in job.parts(spans, codes):
            if (is_empty := np.isnan(scores[:, 0])).any():
                windows, scores = windows[~is_empty], scores[~is_empty]
            if len(scores):
                n_scored += len(scores)
                yield windows, scores.astype(np.float32)

    with formats.writing(out, *_SCAN_FORMATS) as stream:
        if form in TABLES:
            separator = separator_of(out)
            write_header(stream, "name", "start", "end", *model.titles("score"), separator=separator)
            for windows, scores in scored(records):
                columns = formats.chromosome_cells(windows, separator), windows.starts + 1, windows.ends, scores
                write_rows(stream, *columns, separator=separator, threads=threads)
        else:
            places = regions_of(records.chromosome_names, records.lengths)
            track = (_on_track(*part, places, job) for part in scored(_in_track_order(records, places, job)))
            if form == ".bw":
                formats.write_bigwig(stream, track, _chromosome_lengths(places, reading.get("genome")), step)
            else:
                formats.write_bedgraph(stream, track, threads)
    logger.info("scored %s of %s, on %r", counted(n_scored, "window"), counted(len(records), "record"), job.device)


def _opened(sequences: Any, model: StringModel, reading: dict[str, Any]) -> tuple[Regions, Codes]:
    if isinstance(sequences, str | os.PathLike):
        may_be_genome = model.alphabet == DNA and set(reading.values()) <= {None}
        if may_be_genome and formats.is_large_genome(sequences):
            sequences = Genome(sequences)
        else:
            sequences = formats.read_sequences(sequences, model.alphabet, **reading)
    if isinstance(sequences, Genome):
        if model.alphabet != DNA:
            raise InputError(f"a genome needs a model of DNA, but this one's alphabet is {model.alphabet}")
        return whole(sequences.names, sequences.lengths), sequences.codes
    batch = as_sequences(sequences, model.alphabet)
    return whole(batch.names, batch.lengths), codes_of(batch)


def _in_track_order(records: Regions, places: Regions, job: Scan) -> Regions:
    """The records as they lie on their chromosomes. Where they overlap, the later one loses its first windows."""
    names = records.chromosome_names
    for record in np.flatnonzero(np.bincount(places.chromosomes)[places.chromosomes] > 1).tolist():
        if names[record] == places.chromosome_names[places.chromosomes[record]]:
            raise InputError(f"several records are on {names[record]!r}, and a track cannot tell them apart; write TSV")
    order = np.lexsort((places.starts, places.chromosomes))
    rows = np.stack([places.chromosomes, places.starts, job.counts(records)], axis=1)[order].tolist()
    skipped, covered = [], dict[int, int]()  # On each chromosome, the first place where a further window may begin.
    for chromosome, start, count in rows:
        skipped.append(max(0, ceil_div(covered.get(chromosome, 0) - start, job.step)))
        if skipped[-1] < count:
            covered[chromosome] = start + count * job.step
    return replace(records[order], starts=np.array(skipped) * job.step)


def _on_track(windows: Regions, scores: np.ndarray, places: Regions, job: Scan) -> tuple[Regions, np.ndarray]:
    span, records = min(job.step, job.window), windows.chromosomes
    starts = places.starts[records] + windows.starts + (job.window - span) // 2
    return Regions(places.chromosome_names, places.chromosomes[records], starts, starts + span), scores[:, 0]


def _chromosome_lengths(places: Regions, genome: Genome | None) -> dict[str, int]:
    """Without a genome, a chromosome ends where its last record does."""
    names = places.chromosome_names
    lengths = np.ones(len(names), np.int64) if genome is None else genome.lengths[genome.find(names)]
    np.maximum.at(lengths, places.chromosomes, places.ends)
    return dict(zip(names, lengths.tolist(), strict=True))
