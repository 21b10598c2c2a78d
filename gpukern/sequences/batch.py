"""The packed batch that every job works on."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, overload

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import DeviceLike
from gpukern.report import counted
from gpukern.sequences.alphabet import Alphabet
from gpukern.sequences.ragged import Ragged, gather_spans, grouped, offsets_of, segments_of
from gpukern.sequences.residence import Residence

_LETTERS_AT_ONCE = 1 << 16


def record_label(names: Sequence[str] | None, record: int) -> str:
    return f"record {record + 1}" + (f" ({names[record][:60]})" if names and names[record] else "")


class NamedRecords(ABC):
    """What batches of sequences and of numbers have in common."""

    offsets: np.ndarray
    given_names: Sequence[str] | None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.summary()}>"

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def names(self) -> list[str]:
        """In FASTA, the first word of each header. Records that came without names are numbered from 1."""
        return list(map(str, range(1, len(self) + 1)) if self.given_names is None else self.given_names)

    def label(self, record: int) -> str:
        """How a message names a record."""
        return record_label(self.given_names, record)

    @abstractmethod
    def summary(self) -> str:
        """The batch's size, for a message."""

    def _selected(self, key: Any) -> tuple[np.ndarray, list[str] | None]:
        """The records that a slice, an index array or a boolean mask chooses, and any names that they were given."""
        records = np.arange(*key.indices(len(self))) if isinstance(key, slice) else np.arange(len(self))[key]
        return records, None if self.given_names is None else [self.given_names[i] for i in records.tolist()]


@dataclass(frozen=True, eq=False, repr=False)
class Sequences(NamedRecords):
    """Sequences laid end to end: record i is `codes[offsets[i]:offsets[i + 1]]`.

    An integer index gives a record's text. A slice, an index array or a boolean mask gives a batch.
    """

    codes: np.ndarray  # uint8; alphabet.size marks an unknown letter
    offsets: np.ndarray  # int64, from 0 to len(codes)
    alphabet: Alphabet
    given_names: Sequence[str] | None = None
    text: bytes | bytearray | None = None  # The letters as they were written, one for each code.
    guessed: bool = False  # A guessed alphabet gives way to that of a model or of other inputs.
    circular: np.ndarray | None = None  # Whether each record is a circle, if its file says.
    residence: Residence | None = None

    def __iter__(self) -> Iterator[str]:
        if not self.alphabet.letters:
            return (self[record] for record in range(len(self)))
        return chain.from_iterable(map(self._texts, grouped(self.offsets, _LETTERS_AT_ONCE)))

    def _texts(self, records: slice) -> list[str]:
        offsets = self.offsets[records.start : records.stop + 1]
        text = self._text(slice(offsets[0], offsets[-1]))
        return [text[start:end] for start, end in pairwise((offsets - offsets[0]).tolist())]

    def _text(self, span: slice) -> str:
        return self.alphabet.decode(self.codes[span]) if self.text is None else self.text[span].decode()

    @overload
    def __getitem__(self, key: int) -> str: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int] | np.ndarray) -> "Sequences": ...
    def __getitem__(self, key: Any) -> "str | Sequences":
        if isinstance(key, tuple) and key[1:] == (Ellipsis,):  # How scikit-learn takes rows.
            key = key[0]
        if isinstance(key, int | np.integer):
            record = range(len(self))[key]
            return self._text(slice(self.offsets[record], self.offsets[record + 1]))
        records, names = self._selected(key)
        offsets = offsets_of(self.lengths[records])

        def taken(values: np.ndarray) -> np.ndarray:
            if len(records) and (np.diff(records) == 1).all():
                return values[self.offsets[records[0]] : self.offsets[records[-1] + 1]]
            return gather_spans(values, self.offsets[records], self.lengths[records])

        text = None if self.text is None else taken(np.frombuffer(self.text, np.uint8)).tobytes()
        circular = None if self.circular is None else self.circular[records]
        return Sequences(taken(self.codes), offsets, self.alphabet, names, text, self.guessed, circular)

    def to(self, device: DeviceLike) -> "Sequences":
        """The batch, kept on a GPU for every HMM that runs on it. Results still come to the host."""
        return replace(self, residence=Residence.on(device, self.codes))

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @cached_property
    def masked(self) -> list[np.ndarray]:
        """For each record, its lower-case runs as rows of (start, end), zero-based and half-open."""
        letters = np.zeros_like(self.codes) if self.text is None else np.frombuffer(self.text, np.uint8)
        runs = segments_of(Ragged(letters - np.uint8(ord("a")) < 26, self.offsets))
        counts = np.bincount(runs.records[runs.values], minlength=len(self))
        return list(Ragged(np.column_stack([runs.starts, runs.ends])[runs.values], offsets_of(counts)))

    def summary(self) -> str:
        letters = counted(len(self.codes), "letter")
        unknown = int(np.count_nonzero(self.codes == self.alphabet.size))
        skipped = f" ({unknown:,} unknown)" if unknown else ""
        return f"{counted(len(self), 'record')}, {letters}{skipped}, alphabet {self.alphabet}"
