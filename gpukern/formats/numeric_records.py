"""Reading numeric records from tables, bedGraph, ChromHMM's files and NumPy's, and writing them as a table."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gpukern.checks import listed, whole_number
from gpukern.errors import GpukernError, InputError
from gpukern.formats.binning import UNCOVERED, Spans, binned
from gpukern.formats.columns import Texts, name_cells, write_header, write_rows
from gpukern.formats.number_tables import NumberTable, read_layout, read_number_table
from gpukern.formats.text import FilePath, display_name, naming_errors
from gpukern.sequences import SEQUENCE_TITLES, Bins, Ragged, Tracks, as_tracks, numbered, offsets_of, spread, titled

CHROMHMM_BIN, CHROMHMM_MISSING = 200, 2


def read_tracks(
    *paths: FilePath,
    tracks: Sequence[str | int] | None = None,
    bin_size: int | None = None,
    uncovered: str | None = None,
) -> Tracks:
    """The numeric records in tables, bedGraph, ChromHMM's binary files or .npy files.

    `tracks` chooses columns, by title or by number from 1. Rows with places in the genome are averaged over bins of
    `bin_size`, and `uncovered` says whether what lies between them is "missing", "zero" or to "skip". Such files lie
    side by side as tracks if they share a chromosome. Any others follow one another as records.
    """
    if not paths:
        raise InputError("give at least one file")
    if uncovered not in (None, *UNCOVERED):
        raise InputError(f"uncovered must be {', '.join(UNCOVERED)} or None, not {uncovered!r}")
    width = None if bin_size is None else whole_number("the bin size", bin_size, 1, 2**40)
    tracks = [tracks] if isinstance(tracks, str | int) else tracks
    if all(os.fspath(path).lower().endswith(".npy") for path in paths) and not (tracks or width or uncovered):
        return _joined(paths, list(map(_from_npy, paths)))
    tables = [read_number_table(path, tracks) for path in paths]
    names = [name for table in tables for name in table.names]
    if all(table.layout.places for table in tables) and len(set(names)) < len(names):
        return _from_places(tables, width, uncovered)
    several_cells = len({(table.layout.cell_and_chromosome or [""])[0] for table in tables}) > 1
    batches = []
    for path, table in zip(paths, tables, strict=True):
        with naming_errors(path):
            if table.layout.cell_and_chromosome:
                batches.append(_from_chromhmm(table, width or CHROMHMM_BIN, several_cells, "signal" in Path(path).name))
            elif table.layout.places:
                batches.append(_from_places([table], width, uncovered))
            elif width or uncovered:
                raise InputError("the rows have no places in a genome, so --bin-size and --uncovered do not apply")
            else:
                batches.append(_from_rows(table, Path(display_name(path)).name.partition(".")[0].replace(" ", "_")))
    return _joined(paths, batches)


def holds_tracks(path: FilePath) -> bool:
    """Whether a file plainly holds measurements. Sequences too may be digits, or have numbers beside them."""
    if os.fspath(path).lower().endswith(".npy"):
        return True
    try:
        layout = read_layout(path) if os.path.isfile(path) else None  # A pipe cannot be read twice.
    except GpukernError:
        return False
    if layout is None or layout.titles is None:  # A lone column of digits may be sequences.
        return bool(layout and (layout.places or 1 < len(layout.tracks) - len(layout.blank) == layout.width))
    has_few_others = layout.width - len(layout.tracks) <= 1
    return bool(layout.places) or (has_few_others and not titled(layout.titles, SEQUENCE_TITLES))


def _from_npy(path: FilePath) -> Tracks:
    """Length × tracks, or records × length × tracks."""
    with naming_errors(path):
        try:
            array = np.load(path, allow_pickle=False)
        except OSError as error:
            raise InputError(error.strerror) from None
        except (ValueError, EOFError) as error:
            raise InputError(f"this is not a NumPy array of numbers ({error})") from None
        batch = as_tracks(array if array.ndim > 2 else [array])
    return batch if array.ndim > 2 else Tracks(batch.values, batch.offsets, [Path(path).stem])


def _from_chromhmm(table: NumberTable, width: int, with_cell: bool, is_signal: bool) -> Tracks:
    values, (cell, chromosome) = table.values, table.layout.cell_and_chromosome or ("", "")
    if values.max() == CHROMHMM_MISSING and not is_signal:  # A signal file has the same heading, and holds counts.
        values = np.where(values == CHROMHMM_MISSING, np.float32("nan"), values)
    bins = Bins(np.arange(2), np.zeros(1, np.int64), np.array([width * len(values)]), width)
    name = f"{cell}:{chromosome}" if with_cell else chromosome
    return Tracks(values, offsets_of([len(values)]), [name], table.titles, bins)


def _from_rows(table: NumberTable, stem: str) -> Tracks:
    """A record for each name. Without names, or if each row has its own, the file is one record."""
    names, records = table.names, table.owners
    if 0 < len(names) < len(records):
        values, returns = table.values, np.flatnonzero(np.diff(records) < 0)
        if len(returns) and not table.layout.is_name_titled:
            raise InputError(
                f"{names[records[returns[0] + 1]]!r} comes again after other rows, so the first column may hold "
                'classes. If it names the records, title it "name". If not, title it "label"'
            )
        if len(returns):
            values = values[np.argsort(records, kind="stable")]
        return Tracks(values, offsets_of(np.bincount(records)), names, table.titles)
    return Tracks(table.values, offsets_of([len(table.values)]), [stem], table.titles)


def _from_places(tables: Sequence[NumberTable], width: int | None, uncovered: str | None) -> Tracks:
    names, numbers = numbered([name for table in tables for name in table.names])
    records = Ragged(numbers, offsets_of(len(table.names) for table in tables))
    files = [_spans(table, own[table.owners], names) for table, own in zip(tables, records, strict=True)]
    values, offsets, bins = binned(files, names, width, uncovered)
    titles = tuple(title for table in tables for title in table.titles or ())
    return Tracks(values, offsets, names, titles if len(set(titles)) == values.shape[1] else None, bins)


def _spans(table: NumberTable, records: np.ndarray, names: list[str]) -> Spans:
    starts, ends = table.places[:, 0], table.places[:, -1]
    if len(table.layout.places) == 1:  # Positions count from 1, unless one is 0.
        starts = starts - (starts.min() > 0)
        ends = starts + 1
    rows = Spans(records, starts, ends, table.values)
    if (np.diff(records) < 0).any() or (np.diff(starts)[records[1:] == records[:-1]] < 0).any():
        ranking = np.lexsort((starts, records))
        rows = Spans._make(column[ranking] for column in rows)
    rows = Spans._make(map(np.ascontiguousarray, rows))
    distances = rows.distances
    # R's and Ensembl's tables count from 1 and include the end, so neighbouring bins seem to lie one apart.
    if table.layout.titles and starts.min() > 0 and distances.all() and 2 * (distances == 1).sum() > len(distances):
        rows = rows._replace(starts=rows.starts - 1)
    for row in np.flatnonzero(rows.starts >= rows.ends)[:1]:
        raise InputError(f"the row at {names[rows.records[row]]}:{rows.starts[row]} ends at {rows.ends[row]}")
    return rows


def _joined(paths: Sequence[FilePath], batches: list[Tracks]) -> Tracks:
    """The records of all the files, with their tracks in the first's order."""
    first, *others = batches
    if not others:
        return first
    for number, (path, batch) in enumerate(zip(paths, batches, strict=True)):
        with naming_errors(path):
            batches[number] = as_tracks(batch, first.values.shape[1], first.titles)
    bins, widths = None, {batch.bins and (batch.bins.width or "rows") for batch in batches}
    if len(widths) > 1:
        raise InputError(f"{listed(list(map(display_name, paths)))} have different bins; give one --bin-size for all")
    if first.bins is not None:
        parts = zip(*((np.diff(b.bins.offsets), b.bins.starts, b.bins.ends) for b in batches if b.bins), strict=True)
        counts, starts, ends = map(np.concatenate, parts)
        bins = Bins(offsets_of(counts), starts, ends, first.bins.width)
    values, lengths = np.concatenate([b.values for b in batches]), np.concatenate([b.lengths for b in batches])
    return Tracks(values, offsets_of(lengths), [name for b in batches for name in b.names], first.titles, bins)


def write_tracks(stream: BinaryIO, batch: Tracks, separator: str = "\t") -> None:
    """A table that `read_tracks` reads back exactly: each row's record, and then its values."""
    titles = batch.titles or [f"track_{track + 1}" for track in range(batch.values.shape[1])]
    write_header(stream, "name", *titles, separator=separator)
    names = Texts(name_cells(batch.names, separator), spread(batch.lengths)[0])
    write_rows(stream, names, batch.values, separator=separator)
