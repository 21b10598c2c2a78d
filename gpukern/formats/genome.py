"""A genome on disk, of which only the letters that are asked for are read."""

import os
import re
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpukern.errors import InputError
from gpukern.formats.faidx import open_indexed
from gpukern.formats.fasta import parse_records
from gpukern.formats.genbank import GENBANK
from gpukern.formats.text import FilePath, display_name, naming_errors, read_pieces, refuse_format
from gpukern.formats.two_bit import SIGNATURE, TwoBit
from gpukern.process import ProcessLock
from gpukern.report import counted, logger
from gpukern.sequences import (
    DNA,
    GAPS,
    Regions,
    Sequences,
    as_sequences,
    cut,
    gather_spans,
    grouped,
    offsets_of,
    records_by_name,
)

_BGZIP = re.compile(rb"\x1f\x8b\x08\x04.{8}BC", re.DOTALL)
_NEAR = 1 << 13  # Reading this many letters takes as long as starting a new read.
_LONGEST_READ = 1 << 16  # A longer one gets fresh pages from the system, which makes it four times as slow.
_LETTERS_AT_ONCE = 1 << 22
_LARGE_FILE = 1 << 24


class _Source(NamedTuple):
    names: list[str]
    lengths: Sequence[int] | np.ndarray
    fetch: Callable[[int, int, int], bytes | bytearray]  # From a chromosome's number, a start and an end.


class Genome:
    """FASTA, plain or compressed, or a 2bit file; or chromosomes in memory, as a dict or a batch.

    Whatever takes `genome=` takes these too. Opening one beforehand spares each call from opening it again.
    """

    def __init__(self, source: FilePath | Sequences | Mapping[str, Any]) -> None:
        self.origin = display_name(source) if isinstance(source, str | os.PathLike) else "the genome"
        self._source = os.fspath(source) if isinstance(source, os.PathLike) else source
        # A file has one position for all who share it. So threads take turns, and a forked child opens it again.
        self._lock, self._opened = ProcessLock(), dict[int, _Source]()
        self.names, self.lengths = self._own().names, np.array(self._own().lengths, np.int64)

    def _own(self) -> _Source:
        if (process := os.getpid()) not in self._opened:
            with naming_errors(self.origin):
                self._opened[process] = _open(self._source) if isinstance(self._source, str) else _held(self._source)
        return self._opened[process]

    def __reduce__(self) -> tuple[Any, ...]:
        return Genome, (self._source,)

    def __repr__(self) -> str:
        return f"<Genome: {self.origin}, {counted(len(self.names), 'chromosome')}, {self.lengths.sum():,} letters>"

    def find(self, names: Sequence[str]) -> np.ndarray:
        """The number of each chromosome, or −1. If no name is the same, chr1 is 1, and chrM is MT."""
        with naming_errors(self.origin):
            found = records_by_name(self.names, names)
            if missing := np.flatnonzero(found < 0).tolist():
                found[missing] = records_by_name(list(map(_bare, self.names)), [_bare(names[i]) for i in missing])
        return found

    def letters(self, spans: Regions) -> np.ndarray:
        """The bytes of these spans as they are written, end to end. What lies off a chromosome's ends is N."""
        offsets, limits = offsets_of(spans.lengths), self.lengths[spans.chromosomes]
        owners, starts, ends = cut(spans.starts.clip(0, limits), spans.ends.clip(0, limits), most=_LONGEST_READ)
        places, letters = offsets[owners] + starts - spans.starts[owners], np.empty(offsets[-1], np.uint8)
        if (ends - starts).sum() < len(letters):
            letters.fill(ord("N"))
        reads, out = np.stack([spans.chromosomes[owners], starts, ends, places])[:, starts < ends], letters.data
        with self._lock:
            fetch = self._own().fetch
            try:
                for chromosome, start, end, place in zip(*reads.tolist(), strict=True):
                    out[place : place + end - start] = fetch(chromosome, start, end)  # Too few are a ValueError.
            except (OSError, ValueError, RuntimeError):
                where = f"{self.names[chromosome]}:{start}-{end}"
                raise InputError(f"{self.origin}: cannot read {where}; is it damaged?") from None
        return letters

    def gather(self, regions: Regions) -> bytearray:
        """The letters of regions on this genome's chromosomes, end to end. Those near each other are read as one."""
        order = np.lexsort((regions.starts, regions.chromosomes))
        ranked, letters = regions[order], bytearray(int(regions.lengths.sum()))
        if not letters:
            return letters
        chromosomes, starts, lengths = ranked.chromosomes, ranked.starts, ranked.lengths
        is_apart = (starts[1:] > ranked.ends[:-1] + _NEAR) | (np.diff(starts // _LETTERS_AT_ONCE) != 0)
        firsts = np.flatnonzero(np.r_[True, is_apart | (np.diff(chromosomes) != 0), True])  # Each read's first region.
        ends = np.maximum.reduceat(ranked.ends, firsts[:-1])
        reads = Regions(self.names, chromosomes[firsts[:-1]], starts[firsts[:-1]], ends)
        read_offsets, offsets = offsets_of(reads.lengths), offsets_of(lengths)
        places = starts + np.repeat(read_offsets[:-1] - reads.starts, np.diff(firsts))  # If all reads lay end to end.
        out = np.frombuffer(letters, np.uint8)
        for some in grouped(read_offsets, _LETTERS_AT_ONCE):
            own = slice(firsts[some.start], firsts[some.stop])
            spans = gather_spans(self.letters(reads[some]), places[own] - read_offsets[some.start], lengths[own])
            out[offsets[own.start] : offsets[own.stop]] = spans
        if (np.diff(order) < 0).any():
            out[:] = gather_spans(out, offsets[np.argsort(order)], regions.lengths)
        return letters

    def codes(self, regions: Regions) -> np.ndarray:
        """The same as DNA's codes. An alignment gap is an unknown letter, so that positions stay as they are."""
        letters = self.gather(regions)
        codes = DNA.encode(letters)
        if codes.max(initial=0) > DNA.size:
            if odd := np.frombuffer(letters, np.uint8)[codes > DNA.size].tobytes().translate(None, GAPS):
                raise InputError(f"{self.origin}: {odd.decode(errors='replace')[0]!r} is not a letter of DNA")
            codes = np.minimum(codes, DNA.size)
        return codes


GenomeLike: TypeAlias = Genome | FilePath | Sequences | Mapping[str, Any]


def as_genome(genome: GenomeLike) -> Genome:
    return genome if isinstance(genome, Genome) else Genome(genome)


def is_large_genome(path: FilePath) -> bool:
    """Whether a file of sequences is better opened as a genome than read whole."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        if file.read(len(SIGNATURE)) == SIGNATURE:
            return True
    return os.path.getsize(path) > _LARGE_FILE and next(read_pieces(path, 1, [GENBANK]), [""])[0].startswith(">")


def _bare(name: str) -> str:
    bare = name.upper().removeprefix("CHR")
    return "M" if bare == "MT" else bare


def _held(chromosomes: Sequences | Mapping[str, Any]) -> _Source:
    batch = as_sequences(chromosomes, DNA)
    text, offsets = batch.text or DNA.decode(batch.codes).encode(), batch.offsets
    return _Source(batch.names, batch.lengths, lambda i, start, end: text[offsets[i] + start : offsets[i] + end])


def _open(path: str) -> _Source:
    head = b""
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            head = file.read(16)
    if head.startswith(SIGNATURE):
        packed = TwoBit(path)
        return _Source(packed.names, packed.lengths, packed.fetch)
    is_bgzip = bool(_BGZIP.match(head))
    may_have_index = (is_bgzip or head.startswith(b">")) and sys.platform != "win32"  # pysam has no Windows build.
    if may_have_index and (fasta := open_indexed(path, is_bgzip)) is not None:
        names = list(fasta.references)
        return _Source(names, fasta.lengths, lambda i, start, end: fasta.fetch(names[i], start, end).encode())
    return _unpacked(path)


def _unpacked(path: str) -> _Source:
    """FASTA that no index can describe, such as plain gzip. Its letters go to a temporary file, a piece at a time."""
    file, names, offsets = tempfile.TemporaryFile(), list[str](), list[int]()  # noqa: SIM115

    def fetch(chromosome: int, start: int, end: int) -> bytes:
        file.seek(offsets[chromosome] + start)
        return file.read(end - start)

    weakref.finalize(fetch, file.close)
    for number, (text, _) in enumerate(read_pieces(path, _LETTERS_AT_ONCE)):
        found = parse_records(">\n" + text, ">")  # Its first record is the rest of the last piece's.
        if found.offsets[1] and not names:
            refuse_format(text, "a genome")
            raise InputError("a genome must be FASTA or 2bit, but this has text before any '>' header")
        if number == 1:
            logger.info("unpacking %s; plain or bgzipped FASTA with even lines would open at once", display_name(path))
        names += (found.names or [])[1:]
        offsets += (found.offsets[1:-1] + file.tell()).tolist()
        try:
            file.write(found.letters)
        except OSError as error:
            raise InputError(f"cannot unpack it into {tempfile.gettempdir()}: {error.strerror}; set TMPDIR") from None
    if not names:
        raise InputError("there are no sequences: the file is empty")
    return _Source(names, [end - start for start, end in pairwise([*offsets, file.tell()])], fetch)
