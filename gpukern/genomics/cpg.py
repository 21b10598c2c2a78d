"""Finding CpG islands with a two-state semi-Markov model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpukern.checks import whole_number
from gpukern.devices import Device, DeviceLike
from gpukern.errors import InputError
from gpukern.formats import Decimals, FilePath, Texts, bed_names, write_rows, writing
from gpukern.genomics.contigs import Contigs, contigs_of, without_repeats
from gpukern.genomics.features import Features
from gpukern.hmm import Model, load_model, originals_of
from gpukern.report import counted, progress
from gpukern.sequences import (
    DNA,
    Ragged,
    Segments,
    Sequences,
    SequencesLike,
    as_sequences,
    gather_spans,
    grouped,
    offsets_of,
    segments_of,
)

ISLAND = "island"  # The state's name.
LEAST_GAP = 100  # An island may bridge fewer masked or unknown letters than this, as missing observations.
_LEAST_GC, _LEAST_RATIO = 0.5, 0.6  # Gardiner-Garden and Frommer's thresholds, which UCSC's track has too.
_FLANK = 1000  # The posterior takes in this much on each side of an island.
_LETTERS_AT_ONCE = 1 << 25
_HOST_SECONDS_PER_LETTER = 4e-9  # Finding and gathering the contigs, and the segments of the path.
_C, _G = map(DNA.letters.index, "CG")


class Island(NamedTuple):
    record: int
    start: int  # Zero-based and half-open.
    end: int
    cpg_count: int
    gc_content: float
    observed_expected: float
    posterior: float  # The probability of the island state, averaged over the island.


@dataclass(frozen=True, eq=False, repr=False)
class Islands(Features[Island]):
    """A sequence of `Island`, in the input's order. Each field is an array too."""

    records: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    cpg_counts: np.ndarray
    gc_content: np.ndarray
    observed_expected: np.ndarray
    posteriors: np.ndarray
    names: Sequence[str]  # Of the records.
    skipped: int  # Letters that were masked or unknown.
    device: str  # Where they were found.

    row = Island

    def summary(self) -> str:
        return f"{counted(len(self), 'island')} of {counted(int((self.ends - self.starts).sum()), 'letter')}"

    def write_bed(self, path: FilePath | None = None) -> None:
        """BED6, scored by 1,000 × the posterior; then length, GC content, observed/expected CpG and posterior."""
        counts, count_index = np.unique(self.cpg_counts, return_inverse=True)
        with writing(path, ".bed") as stream:
            write_rows(
                stream,
                Texts(bed_names(self.names), self.records),
                self.starts,
                self.ends,
                Texts([f"CpG:{count}" for count in counts], count_index),
                Decimals(1000 * self.posteriors, 0),
                Texts(["."], np.zeros(len(self), np.int64)),
                self.ends - self.starts,
                Decimals(np.column_stack([self.gc_content, self.observed_expected, self.posteriors]), 3),
            )


def find_cpg_islands(
    sequences: SequencesLike,
    *,
    model: Model | FilePath = "semi-cpg",
    keep_repeats: bool = False,
    min_length: int = 200,
    device: DeviceLike = "auto",
    threads: int | None = None,
) -> Islands:
    """The islands on the best path that have 50% GC and an observed/expected CpG above 0.6.

    Lower-case letters are taken for repeats and left out, unless `keep_repeats` or a record has no upper case.
    `model` is any DNA model with a state named "island", or its file.
    """
    model = model if isinstance(model, Model) else load_model(model)
    if model.alphabet != DNA or ISLAND not in model.states:
        raise InputError(f"the model must be of DNA and have a state named {ISLAND!r}, unlike {model!r}")
    min_length, batch = whole_number("min_length", min_length, 2), as_sequences(sequences, DNA)
    searched = batch if keep_repeats else without_repeats(batch)
    contigs = contigs_of(searched, LEAST_GAP, min_length)
    on_host = _HOST_SECONDS_PER_LETTER * len(batch.codes)
    chosen = model.cost().choose_device(
        device, threads, contigs.lengths, passes=0.6, result_bytes=1, at_once=_LETTERS_AT_ONCE, host_seconds=on_host
    )
    found, skipped = [], len(batch.codes)  # The contigs are decoded a few at a time, to keep the memory low.
    with progress(contigs.lengths.sum(), "islands", "letter") as bar:
        for group in grouped(offsets_of(contigs.lengths), _LETTERS_AT_ONCE) or [slice(0)]:
            some = Contigs._make(column[group] for column in contigs)
            masked = some.as_records(searched)
            segments = _island_segments(model, masked, min_length, chosen)
            lengths, starts = segments.ends - segments.starts, some.starts[segments.records] + segments.starts
            cpg, gc, ratio = _composition(batch.codes, starts, lengths)
            rich = (gc >= _LEAST_GC) & (ratio > _LEAST_RATIO)
            posteriors = _mean_posteriors(model, masked, Segments._make(column[rich] for column in segments), chosen)
            records = some.records[segments.records[rich]]
            starts = starts[rich] - batch.offsets[records]
            found.append((records, starts, starts + lengths[rich], cpg[rich], gc[rich], ratio[rich], posteriors))
            skipped -= int(np.count_nonzero(masked.codes < DNA.size))
            bar.update(len(masked.codes))
    fields: list[Any] = [*map(np.concatenate, zip(*found, strict=True)), batch.names, skipped, repr(chosen)]
    return Islands(*fields)


def _island_segments(model: Model, batch: Sequences, min_length: int, device: Device) -> Segments:
    """The long segments of the island state, or of its copies, on the Viterbi paths."""
    paths = model.viterbi(batch, device=device).paths
    if len(paths.values) < len(batch.codes):
        raise InputError("the model cannot emit these sequences")
    island, originals = model.states.index(ISLAND), originals_of(model.states, model.tied)
    has_copies = np.count_nonzero(originals == island) > 1
    segments = segments_of(Ragged(originals.astype(np.int16)[paths.values], paths.offsets) if has_copies else paths)
    wanted = (segments.values == island) & (segments.ends - segments.starts >= min_length)
    return Segments._make(column[wanted] for column in segments)


def _composition(codes: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, ...]:
    """The CpG count, GC content and observed/expected CpG of spans of the codes."""
    codes, offsets = gather_spans(codes, starts, lengths), offsets_of(lengths)
    is_c, is_g = codes == _C, codes == _G
    is_cpg = is_c & np.roll(is_g, -1)
    is_cpg[offsets[1:] - 1] = False
    c, g, cpg = (np.add.reduceat(marks, offsets[:-1], dtype=np.int64) for marks in (is_c, is_g, is_cpg))
    return cpg, (c + g) / lengths, cpg * lengths / np.maximum(c * g, 1)


def _mean_posteriors(model: Model, batch: Sequences, islands: Segments, device: Device) -> np.ndarray:
    records, starts, ends, _ = islands
    lows, highs = np.maximum(starts - _FLANK, 0), np.minimum(ends + _FLANK, batch.lengths[records])
    flanked = gather_spans(batch.codes, batch.offsets[records] + lows, highs - lows)
    track = model.posterior(Sequences(flanked, offsets_of(highs - lows), DNA), ISLAND, device=device)
    sums, shift = np.append(0, np.cumsum(track.values)), track.offsets[:-1] - lows
    return ((sums[ends + shift] - sums[starts + shift]) / (ends - starts)).clip(0, 1)
