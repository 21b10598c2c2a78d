"""Scoring evenly spaced windows along records of any length, a part at a time."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpukern.checks import check_room, whole_number
from gpukern.devices import Array, DeviceLike, choose_device
from gpukern.errors import InputError
from gpukern.learn.genome.models import (
    LONGEST_WINDOW,
    Model,
    checked_window,
    is_plain_sum,
    row_scores,
    table_pays,
    uploaded,
)
from gpukern.learn.genome.sliding import sliding_sums
from gpukern.report import progress
from gpukern.sequences import (
    Ragged,
    Regions,
    Sequences,
    SequencesLike,
    as_sequences,
    cut,
    gather_spans,
    grouped,
    offsets_of,
    spread,
)
from gpukern.strings import Problem

_PART_LETTERS = {"cpu": 1 << 23, "cuda": 1 << 26}
_LEAST_COST = 8  # A window's results take as much memory as this many letters do.
_CHUNK_LETTERS, _CHUNK_WINDOWS = 1 << 13, 16  # A chunk is at least so long, since it overlaps the next by a window.
# A window's own norm is found sooner than by sliding if fewer windows than this overlap, or if the step is longer.
_LEAST_OVERLAP, _LONGEST_SLIDE = 6, 1 << 12
_LETTER_SECONDS = 6e-8  # On one thread.

Codes = Callable[[Regions], np.ndarray]  # The codes of spans of some records, end to end.


class Scan:
    """Windows along `spans`, whose chromosomes stand for records."""

    def __init__(
        self, model: Model, spans: Regions, window: int, step: int, device: DeviceLike, threads: int | None
    ) -> None:
        self.model = model
        self.window, self.step = checked_window(model, window), whole_number("the step", step, 1, LONGEST_WINDOW)
        if (longest := spans.lengths.max(initial=0)) < window:
            raise InputError(f"every record is shorter than the window of {window} letters; the longest has {longest}")
        total = int(self.counts(spans).sum())
        overlaps = step <= (min(window // _LEAST_OVERLAP, _LONGEST_SLIDE) if model.normalize else window // 2)
        self._slides = overlaps and is_plain_sum(model) and table_pays(model, total * window)
        self._cost = max(_LEAST_COST, step, 0 if self._slides else window)  # A window's, in letters.
        self.device = choose_device(device, threads, total * self._cost * _LETTER_SECONDS)

    def counts(self, spans: Regions) -> np.ndarray:
        return np.maximum((spans.lengths - self.window) // self.step + 1, 0)

    def parts(self, spans: Regions, codes: Codes) -> Iterator[tuple[Regions, np.ndarray]]:
        """The windows in order, and their scores as windows × outputs."""
        device, window, step, spans = self.device, self.window, self.step, spans[self.counts(spans) > 0]
        letters = max(_CHUNK_LETTERS, _CHUNK_WINDOWS * window)
        most = max(1, letters // step if self._slides else _PART_LETTERS["cpu"] // self._cost)  # A chunk's windows.
        owners, firsts, lasts = cut(np.zeros_like(spans.starts), self.counts(spans), most=most)
        spans, counts = spans[owners], lasts - firsts
        starts = spans.starts + firsts * step
        chunks = Regions(spans.chromosome_names, spans.chromosomes, starts, starts + (counts - 1) * step + window)
        tables = uploaded(self.model.lmer_weights(device=device), device) if self._slides else []
        with progress(counts.sum(), "scanning", " windows") as bar:
            for some in grouped(offsets_of(counts * self._cost + window), _PART_LETTERS[device.kind]):
                part, (owners, ranks) = chunks[some], spread(counts[some])
                batch, shifts = Sequences(codes(part), offsets_of(part.lengths), self.model.alphabet), ranks * step
                with device.active():
                    if tables:
                        scores = self._slid(batch, tables)
                    else:
                        rows = sliding_window_view(batch.codes, window)[batch.offsets[owners] + shifts]
                        scores = row_scores(self.model, rows, device)
                starts = part.starts[owners] + shifts
                yield Regions(part.chromosome_names, part.chromosomes[owners], starts, starts + window), scores
                bar.update(len(scores))

    def _slid(self, batch: Sequences, tables: list[Array]) -> np.ndarray:
        problem = Problem.of(self.model.kernel, batch, None, self.device.host)
        sums = sliding_sums(problem, self.window, self.step, tables, self.model.normalize, self.device)
        return sums + self.model.intercepts


def whole(names: list[str], lengths: np.ndarray) -> Regions:
    """Each record from end to end."""
    return Regions(names, np.arange(len(lengths)), np.zeros_like(lengths), lengths)


def codes_of(batch: Sequences) -> Codes:
    return lambda spans: gather_spans(batch.codes, batch.offsets[spans.chromosomes] + spans.starts, spans.lengths)


def scan(
    model: Model, sequences: SequencesLike, window: int, step: int, device: DeviceLike, threads: int | None
) -> Ragged:
    batch = as_sequences(sequences, model.alphabet)
    records = whole(batch.names, batch.lengths)
    job = Scan(model, records, window, step, device, threads)
    offsets, outputs, done = offsets_of(job.counts(records)), len(model.intercepts), 0
    check_room(job.device.host, 8 * offsets[-1] * outputs, "the scores", "take a longer step, or use write_scan")
    scores = np.empty((offsets[-1], outputs))
    for _, part in job.parts(records, codes_of(batch)):
        scores[done : done + len(part)], done = part, done + len(part)
    return Ragged(scores if outputs > 1 else scores[:, 0], offsets)
