"""Writing a value for evenly spaced spans of a genome, as bedGraph or bigWig."""

import os
import shutil
import sys
from collections.abc import Iterable
from itertools import pairwise
from typing import BinaryIO

import numpy as np

from gpukern.errors import InputError, LimitError
from gpukern.formats.columns import Texts, name_cells, write_rows
from gpukern.formats.saving import temporary_folder
from gpukern.sequences import Regions

Track = Iterable[tuple[Regions, np.ndarray]]  # Parts of spans of one length, in order and apart, with their values.
_LONGEST = 2**32 - 1


def chromosome_cells(spans: Regions, separator: str = "\t") -> Texts:
    """The first column of a table. There may be far more names than these spans have."""
    first, last = spans.chromosomes.min(), spans.chromosomes.max()
    return Texts(name_cells(spans.chromosome_names[first : last + 1], separator), spans.chromosomes - first)


def write_bedgraph(stream: BinaryIO, track: Track, threads: int | None = None) -> None:
    for spans, values in track:
        write_rows(stream, chromosome_cells(spans), spans.starts, spans.ends, values, threads=threads)


def write_bigwig(stream: BinaryIO, track: Track, lengths: dict[str, int], step: int) -> None:
    """`lengths` has the chromosomes in the track's order. Most spans begin `step` after the one before."""
    if sys.platform == "win32" or max(lengths.values()) > _LONGEST:
        raise LimitError("bigWig needs Linux or macOS, and chromosomes of under 2³² letters; write bedGraph")
    import pyBigWig

    with temporary_folder() as folder:  # The library needs a file of its own.
        file = pyBigWig.open(path := os.path.join(folder, "track.bw"), "w")
        try:
            file.addHeader(list(lengths.items()))
            for spans, values in track:
                breaks = np.flatnonzero((np.diff(spans.starts) != step) | (np.diff(spans.chromosomes) != 0)) + 1
                for first, last in pairwise([0, *breaks.tolist(), len(values)]):
                    name, start = spans.chromosome_names[spans.chromosomes[first]], int(spans.starts[first])
                    span = int(spans.ends[first]) - start
                    file.addEntries(name, start, values=values[first:last].tolist(), span=span, step=step)
        except RuntimeError as error:
            raise InputError(f"cannot write bigWig in {folder}: {error}") from None
        finally:
            file.close()
        with open(path, "rb") as written:
            # The library reports no error on closing, but a finished file ends as it begins.
            signature, _ = written.read(4), written.seek(-4, os.SEEK_END)
            if written.read() != signature:
                raise InputError(f"cannot write bigWig in {folder}; is its disk full? TMPDIR chooses another")
            written.seek(0)
            shutil.copyfileobj(written, stream)
