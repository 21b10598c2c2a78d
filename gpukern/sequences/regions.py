"""Spans of a genome, and the names of their records, which say where they lie."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.errors import InputError
from gpukern.sequences.batch import Sequences

# As `bedtools getfasta` writes it: perhaps the region's own name, then its place, then perhaps its strand.
_PLACE = re.compile(r"(?:.*::)?(?P<chromosome>.+):(?P<start>\d{1,15})-(?P<end>\d{1,15})(?P<strand>\([-+.]?\))?")
_FETCHSEQS_PLACE = re.compile(r"(?P<chromosome>chr.+?)_\d+_\d+(_.*)?")  # From gkmSVM's and LS-GKM's scripts.


@dataclass(frozen=True, eq=False, repr=False)
class Regions:
    """Zero-based, half-open spans. A slice, an index array or a boolean mask gives some of them."""

    chromosome_names: Sequence[str]
    chromosomes: np.ndarray  # Indices into those.
    starts: np.ndarray
    ends: np.ndarray
    given_names: np.ndarray | None = None  # Of objects; a region without a name has "".

    def __len__(self) -> int:
        return len(self.starts)

    def __repr__(self) -> str:
        return f"<Regions: {len(self):,}>"

    def __getitem__(self, key: Any) -> "Regions":
        names = None if self.given_names is None else self.given_names[key]
        return Regions(self.chromosome_names, self.chromosomes[key], self.starts[key], self.ends[key], names)

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    @property
    def names(self) -> list[str]:
        """Such as chr1:100-400, or peak_1::chr1:100-400 for a region with a name of its own."""
        rows = zip(self.chromosomes.tolist(), self.starts.tolist(), self.ends.tolist(), strict=True)
        places = [f"{self.chromosome_names[chromosome]}:{start}-{end}" for chromosome, start, end in rows]
        if self.given_names is None:
            return places
        return [f"{name}::{place}" if name else place for name, place in zip(self.given_names, places, strict=True)]


def numbered(names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The distinct names in the order in which they first come, and each name's index among them."""
    index = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return list(index), np.fromiter(map(index.__getitem__, names), np.int64, len(names))


def regions_of(names: Sequence[str], lengths: np.ndarray) -> Regions:
    """Where records lie. One that is not named after a region of its own length is a whole chromosome."""
    chromosomes, starts = list(names), np.zeros_like(lengths)
    for record, (place, length) in enumerate(zip(map(_PLACE.fullmatch, names), lengths.tolist(), strict=True)):
        # samtools faidx counts the start from 1, and bedtools from 0.
        if place and place["strand"] != "(-)" and 0 <= length - (int(place["end"]) - int(place["start"])) <= 1:
            chromosomes[record], starts[record] = place["chromosome"], max(int(place["end"]) - length, 0)
    return Regions(*numbered(chromosomes), starts, starts + lengths)


def chromosomes_of(batch: Sequences) -> np.ndarray:
    """Each record's chromosome, from its name."""
    places = [_PLACE.fullmatch(name) or _FETCHSEQS_PLACE.fullmatch(name) for name in batch.names]
    if None in places:
        raise InputError(
            f"{batch.label(places.index(None))} is not named like chr1:100-400, so its chromosome is unknown; "
            "give the regions as BED, with --genome (genome= in Python)"
        )
    return np.array([place["chromosome"] for place in places if place])
