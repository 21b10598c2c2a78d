"""Finding CpG islands with a two-state semi-Markov model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpukern.checks import whole_number
from gpukern.devices import Device, DeviceLike
from gpukern.errors import InputError
from gpukern.formats import Decimals, FilePath, Texts, write_rows, writing
from gpukern.genomics.features import Features
from gpukern.genomics.stretches import Stretches, holds_any, packed, stretches_of
from gpukern.hmm import Model, bed_names, load_model, originals_of
from gpukern.report import counted, progress
from gpukern.sequences import DNA, Ragged, Sequences, SequencesLike, as_sequences, segments_of

ISLAND = "island"  # The state's name.
BLOCKED_RUN = 100  # An island may bridge fewer masked or unknown letters than this, as missing observations.
_LEAST_GC, _LEAST_RATIO = 0.5, 0.6  # Gardiner-Garden and Frommer's thresholds, which UCSC's track has too.
_FLANK = 1000  # The posterior takes in this much on each side of an island.
_LETTERS_AT_ONCE = 1 << 25
_HOST_SECONDS_PER_LETTER = 4e-9  # Finding and packing the stretches, and the runs of the path.
_C, _G = 1, 2
_UPPER_CASE = 0xDF  # The bits that an ASCII letter keeps in upper case.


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
    letters, codes = readable_letters(batch, keep_repeats)
    stretches = stretches_of(letters, codes == DNA.size, batch.offsets, BLOCKED_RUN, min_length)
    on_host = _HOST_SECONDS_PER_LETTER * len(batch.codes)
    chosen = model.cost().choose_device(
        device, threads, stretches.lengths, passes=0.6, result_bytes=1, at_once=_LETTERS_AT_ONCE, host_seconds=on_host
    )
    found, used = [], 0
    with progress(stretches.lengths.sum(), "islands", "letter") as bar:
        for some in _slabs(stretches):
            slab = Sequences(*packed(chosen.host, letters, some.starts, some.ends, codes), DNA)
            inside, starts, ends = _island_runs(model, slab, min_length, chosen)
            cpg, gc, ratio = _composition(chosen, batch, some.starts[inside] + starts, some.starts[inside] + ends)
            rich = (gc >= _LEAST_GC) & (ratio > _LEAST_RATIO)
            inside, starts, ends, cpg, gc, ratio = (a[rich] for a in (inside, starts, ends, cpg, gc, ratio))
            posteriors = _mean_posteriors(model, slab, inside, starts, ends, chosen)
            shift = some.starts[inside] - batch.offsets[some.records[inside]]
            found.append((some.records[inside], starts + shift, ends + shift, cpg, gc, ratio, posteriors))
            used += int(np.count_nonzero(slab.codes < DNA.size))
            bar.update(len(slab.codes))
    fields: list[Any] = [*map(np.concatenate, zip(*found, strict=True))]
    fields += batch.names, len(batch.codes) - used, repr(chosen)
    return Islands(*fields)


def readable_letters(batch: Sequences, keep_repeats: bool) -> tuple[np.ndarray, np.ndarray]:
    """The batch as bytes, and the code of each byte, which for a repeat's letter is that of an unknown one.

    A record without any upper-case base is not soft-masked, so its lower case marks no repeats.
    """
    if batch.text is not None and not keep_repeats:
        letters, codes = np.frombuffer(batch.text, np.uint8), np.minimum(DNA.encode(bytes(range(256))), DNA.size)
        codes[ord("a") :] = DNA.size
        has_upper = holds_any(letters, codes < DNA.size, batch.offsets)
        if has_upper.any():
            if batch.lengths[~has_upper].any():
                letters = letters.copy()
                np.bitwise_and(letters, _UPPER_CASE, out=letters, where=np.repeat(~has_upper, batch.lengths))
            return letters, codes
    return batch.codes, np.arange(256).clip(max=DNA.size).astype(np.uint8)


def _slabs(stretches: Stretches) -> Iterator[Stretches]:
    """Whole stretches, few enough at a time to keep the memory low."""
    cuts = np.flatnonzero(np.diff(np.cumsum(stretches.lengths) // _LETTERS_AT_ONCE)) + 1
    return map(Stretches, *(np.split(column, cuts) for column in stretches))


def _island_runs(model: Model, slab: Sequences, min_length: int, device: Device) -> list[np.ndarray]:
    """The stretch, start and end of each long run of the island state."""
    paths = model.viterbi(slab, device=device).paths
    if len(paths.values) < len(slab.codes):
        raise InputError("the model cannot emit these sequences")
    island, originals = model.states.index(ISLAND), originals_of(model.states, model.tied)
    has_copies = np.count_nonzero(originals == island) > 1
    runs = segments_of(Ragged(originals.astype(np.int16)[paths.values], paths.offsets) if has_copies else paths)
    wanted = (runs.values == island) & (runs.ends - runs.starts >= min_length)
    return [column[wanted] for column in runs[:3]]


def _composition(device: Device, batch: Sequences, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, ...]:
    """The CpG count, GC content and observed/expected CpG of spans of the batch's codes."""
    codes, offsets = packed(device.host, batch.codes, starts, ends)
    is_c, is_g = codes == _C, codes == _G
    is_cpg = is_c & np.roll(is_g, -1)
    is_cpg[offsets[1:] - 1] = False
    c, g, cpg = (np.add.reduceat(marks, offsets[:-1], dtype=np.int64) for marks in (is_c, is_g, is_cpg))
    return cpg, (c + g) / (ends - starts), cpg * (ends - starts) / np.maximum(c * g, 1)


def _mean_posteriors(
    model: Model, slab: Sequences, inside: np.ndarray, starts: np.ndarray, ends: np.ndarray, device: Device
) -> np.ndarray:
    lows, highs = np.maximum(starts - _FLANK, 0), np.minimum(ends + _FLANK, slab.lengths[inside])
    windows = packed(device.host, slab.codes, slab.offsets[inside] + lows, slab.offsets[inside] + highs)
    track = model.posterior(Sequences(*windows, DNA), ISLAND, device=device)
    below, shift = np.append(0, np.cumsum(track.values)), track.offsets[:-1] - lows
    return ((below[ends + shift] - below[starts + shift]) / (ends - starts)).clip(0, 1)
