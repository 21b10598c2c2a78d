"""A whole search: reading proteins, filtering them on the devices, and scoring the survivors, all at the same time."""

import contextlib
import itertools
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpukern.devices import CpuDevice, Device, DeviceLike, choose_devices
from gpukern.formats import FileBatch, FilePath
from gpukern.homology.filters import Filters, every_pair
from gpukern.homology.hits import Hits
from gpukern.homology.inputs import ProfilesLike, as_profiles, hmmer_codes, protein_batches
from gpukern.homology.scoring import Scorer
from gpukern.homology.thresholds import Thresholds
from gpukern.report import progress
from gpukern.sequences import SequencesLike, grouped, offsets_of

SHELF_COLUMNS = 1 << 15  # A shelf is the profiles that are filtered together.
MOST_PAIRS = 1 << 22  # Of one tile.
_UNFILTERED_CELLS = 1 << 28  # Of one tile that has no filters, for each thread.
_CELL_SECONDS = 1.3e-11  # Of the filters, on one thread.
# A device's feeders are threads that take turns on it.
# Meanwhile the others read, make tables, or score what a GPU has passed.
_FEEDERS = {"cpu": 2, "cuda": 3}


class _Tile(NamedTuple):
    """The pairs that are filtered at once: a shelf, and some records of a batch."""

    shelf: int
    batch: FileBatch
    codes: np.ndarray  # Of the whole batch.
    records: slice
    is_only: bool  # No other tile has this shelf.


class _Search:
    def __init__(self, scorer: Scorer, batches: Iterator[FileBatch], filters: bool, host: CpuDevice) -> None:
        self._scorer, self._filtering, self._host = scorer, filters, host
        self._lengths = np.array([profile.M for profile in scorer.profiles])
        order = np.argsort(-self._lengths, kind="stable")  # The longest profile of a shelf limits a GPU's occupancy.
        self._shelves = [order[run] for run in grouped(offsets_of(self._lengths[order]), SHELF_COLUMNS)]
        self._filters: dict[tuple[int, Device], Filters] = {}
        self._tiles, self._reading, self._cpu = self._tiles_of(batches), threading.Lock(), threading.Lock()
        self._has_ended, self.n_records = False, 0
        self.bar = progress(None, "search", " cells")

    def _tiles_of(self, batches: Iterator[FileBatch]) -> Iterator[_Tile]:
        cells = 0
        for batch in batches:
            codes, offsets = hmmer_codes(batch.sequences), batch.sequences.offsets
            self.n_records, cells = self.n_records + len(batch.sequences), cells + len(codes) * int(self._lengths.sum())
            self.bar.total = batch.share and cells / batch.share
            for shelf, profiles in enumerate(self._shelves):
                most = _UNFILTERED_CELLS * self._host.workers // self._lengths[profiles].sum()
                runs = grouped(offsets, len(codes) if self._filtering else most, max(1, MOST_PAIRS // len(profiles)))
                for records in runs:
                    yield _Tile(shelf, batch, codes, records, (batch.first, batch.share, len(runs)) == (0, 1, 1))

    def feed(self, device: Device) -> None:
        """Do one tile after another, until there are no more or another feeder has failed."""
        try:
            while not self._has_ended:
                with self._reading:
                    tile = next(self._tiles, None)
                if tile is None:
                    return
                self._do(tile, device)
        finally:
            self._has_ended = True

    def _do(self, tile: _Tile, device: Device) -> None:
        shelf, first, last = self._shelves[tile.shelf], tile.records.start, tile.records.stop
        offsets = tile.batch.sequences.offsets[first : last + 1]
        codes, offsets = tile.codes[offsets[0] : offsets[-1]], offsets - offsets[0]
        filters = self._filters.get((tile.shelf, device))
        if self._filtering and not filters:
            filters = Filters([self._scorer.profiles[profile] for profile in shelf], device)
            if not tile.is_only:
                self._filters[tile.shelf, device] = filters
        with self._cpu if device.kind == "cpu" else contextlib.nullcontext():
            profiles, records = filters.survivors(codes, offsets) if filters else every_pair(len(shelf), codes, offsets)
            self._scorer.add(tile.batch, tile.codes, shelf[profiles], records + first)
        self.bar.update(int(self._lengths[shelf].sum()) * len(codes))


def search(
    profiles: ProfilesLike,
    sequences: FilePath | SequencesLike,
    evalue: float = 10,
    *,
    domain_evalue: float = 10,
    score: float | None = None,
    domain_score: float | None = None,
    cutoffs: str | None = None,
    z: float | None = None,
    domain_z: float | None = None,
    filters: bool = True,
    column: str | int | None = None,
    device: DeviceLike = "auto",
    threads: int | None = None,
) -> Hits:
    """The proteins that each profile matches, with their domains: the same as hmmsearch finds.

    `profiles` is the path of a HMMER3 file or an alignment, pyhmmer's HMM, or a list of those. `sequences` may be a
    path too, and is then read a batch at a time; `column` is as in `read_sequences`.

    Hits are reported up to `evalue`, or down to `score` in bits, and their domains likewise. `cutoffs` takes the
    profiles' own "gathering", "trusted" or "noise" scores instead. `z` is the number of proteins that E-values assume,
    and `domain_z` the number of hits. `filters=False` is hmmsearch's --max, which is far slower and uses no GPU.
    """
    thresholds = Thresholds(evalue, domain_evalue, score, domain_score, cutoffs, z, domain_z)
    host = choose_devices("cpu" if isinstance(device, str) else device, threads)[0].host
    batches = protein_batches(sequences, column)
    first = next(batches)  # A wrong path is found before a library is read.
    scorer = Scorer(as_profiles(profiles, host.workers), thresholds, filters, host)
    cells = len(first.sequences.codes) * sum(profile.M for profile in scorer.profiles) / (first.share or 1e-3)
    devices = choose_devices(device, threads, cells * _CELL_SECONDS * filters)
    devices = devices if filters else [host]
    feeders = [chosen for chosen in devices for _ in range(min(_FEEDERS[chosen.kind], chosen.workers))]
    running = _Search(scorer, itertools.chain([first], batches), filters, host)
    with running.bar:
        CpuDevice(len(feeders)).each(running.feed, feeders)
    searched = len(scorer.profiles), running.n_records
    return Hits(scorer.top_hits(running.n_records), searched, ", ".join(map(repr, devices)))
