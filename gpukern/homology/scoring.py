"""HMMER's own scores, domains and alignments for the pairs that pass the filters, on all of the host's threads."""

import threading
from collections import defaultdict
from itertools import pairwise
from typing import Any

import numpy as np
from pyhmmer.easel import DigitalSequence, DigitalSequenceBlock
from pyhmmer.plan7 import HMM, Pipeline, TopHits

from gpukern.devices import CpuDevice, simd
from gpukern.errors import InputError
from gpukern.formats import FileBatch
from gpukern.homology.columns import AMINO, LETTERS
from gpukern.homology.thresholds import Thresholds

_EASEL_CODES = np.array([AMINO.symbols.index(letter) for letter in LETTERS], np.uint8)
_NO_FILTERS: dict[str, Any] = {"bias_filter": False, "F1": 1.0, "F2": 1.0, "F3": 1.0}
_TASKS_PER_THREAD = 16  # After the first, since tasks are only there to even out the threads' shares.
# The cells of a task: enough to pay for setting its profile up, and few enough not to keep Ctrl-C waiting.
_LEAST_CELLS, _MOST_CELLS = 5e5, 3e7


class Scorer:
    """Gathers each profile's hits. They are numbered by their records, in the place of an accession."""

    def __init__(self, profiles: list[HMM], thresholds: Thresholds, filters: bool, host: CpuDevice) -> None:
        self.profiles, self._host, self._z = profiles, host, thresholds.z
        self._settings = list(map(thresholds.of, profiles))
        self._lengths = np.array([profile.M for profile in profiles])
        self._options, self._local = {} if filters else _NO_FILTERS, threading.local()
        self._turns = threading.Semaphore(host.workers)  # Several threads may be adding pairs at once.
        self._found = defaultdict[int, list[Any]](list)  # For each profile, the pickled state of each task's hits.

    def add(self, batch: FileBatch, codes: np.ndarray, profiles: np.ndarray, records: np.ndarray) -> None:
        """Score these pairs, in which each profile's lie together. `codes` has the batch's letters."""
        if not len(records):
            return
        sequences, needed = batch.sequences, np.unique(records).tolist()
        proteins = {
            record: DigitalSequence(
                AMINO,
                name=(sequences.given_names and sequences.names[record]) or str(batch.first + record + 1),
                accession=str(batch.first + record),
                description=description,
                sequence=_EASEL_CODES[codes[sequences.offsets[record] : sequences.offsets[record + 1]]],
            )
            for record, description in zip(needed, batch.descriptions(needed), strict=True)
        }
        # Z will be at least this, so HMMER can already forget the hits that are too weak for it.
        z = self._z or batch.first + len(sequences)

        def score(task: tuple[int, int]) -> None:
            profile = int(profiles[task[0]])
            with self._turns, simd.without_denormals():  # hmmsearch does without them too, but not pyhmmer.
                hits = self._search(profile, [proteins[record] for record in records[slice(*task)].tolist()], z)
            if hits["unsrt"]:
                self._found[profile].append(hits)

        cells = np.cumsum(self._lengths[profiles] * sequences.lengths[records])
        size = np.clip(cells[-1] / (1 + _TASKS_PER_THREAD * (self._host.workers - 1)), _LEAST_CELLS, _MOST_CELLS)
        ends = np.flatnonzero(np.diff([profiles, cells // size]).any(axis=0)) + 1
        self._host.each(score, pairwise([0, *ends, len(records)]))

    def _search(self, profile: int, proteins: list[Any], z: float) -> dict[str, Any]:
        """The pickled state of the hits."""
        if not hasattr(self._local, "pipeline"):  # It keeps its matrices from one task to the next.
            self._local.pipeline = Pipeline(AMINO, **self._options)
        for name, value in (self._settings[profile] | {"Z": z}).items():
            setattr(self._local.pipeline, name, value)
        try:
            hits = self._local.pipeline.search_hmm(self.profiles[profile], DigitalSequenceBlock(AMINO, proteins))
        except SystemError as error:  # pyhmmer's way of passing on a failure in HMMER's C code.
            name = self.profiles[profile].name
            raise InputError(f"HMMER cannot score the profile {name}; is it damaged? {error.__cause__}") from None
        return hits.__getstate__()

    def top_hits(self, n_records: int) -> list[TopHits]:
        """The hits of each profile that has any, and of the first, as if it had met all the records in one search."""
        z, found = self._z or n_records, []
        self._found[0].append(self._search(0, [], z))  # The first gives the tables their headers.
        for profile in sorted(self._found):
            # TopHits.merge cannot be told of the records that the filters discarded, but a pickled state can.
            parts, hits = self._found.pop(profile), TopHits(self.profiles[profile])
            pickled = [hit for part in parts for hit in part["unsrt"]]
            order = {"N": len(pickled), "hit": range(len(pickled)), "is_sorted_by_sortkey": False}
            hits.__setstate__(parts[0] | order | {"unsrt": pickled, "pipeline": parts[0]["pipeline"] | {"Z": z}})
            hits.sort()
            found.append(hits.merge())  # This applies the thresholds anew.
        return found
