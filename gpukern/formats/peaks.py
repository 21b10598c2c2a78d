"""Regions in BED and narrowPeak: reading them, finding them in a genome, and writing them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import BinaryIO, NamedTuple

import numpy as np

from gpukern.checks import listed, whole_number
from gpukern.errors import InputError, warn
from gpukern.formats.bed import COMMENT
from gpukern.formats.cells import has_blanks
from gpukern.formats.columns import Texts, name_cells, write_rows
from gpukern.formats.genome import Genome
from gpukern.formats.tables import Columns, columns_of, guess_separator, table_lines
from gpukern.formats.text import FilePath, display_name, naming_errors, read_text, refuse_format
from gpukern.report import counted
from gpukern.sequences import Regions, numbered

_WIDEST = 2**30
_HEAD = 1 << 16
_ROW = re.compile(r'(?im)^(?![#>@])([^ \t,;\n]*[ \t,;]+){1,2}"?(\d[\d.e+]*"?[ \t,;]+"?\d|\w*start"?[ \t,;]+"?\w*end)')
_COMMENT = re.compile(rf"\s*(?:{COMMENT})")
_BLOCK_STARTS = re.compile(r"0(,\d+)*,?")  # The last column of BED12.


class Peaks(NamedTuple):
    """The rows of a file."""

    regions: Regions
    summits: np.ndarray  # Counted from each start, or −1.
    origin: str


def holds_regions(text: str) -> bool:
    """Whether an early line has a name and then two numbers, or their titles."""
    return bool(_ROW.search(text, 0, _HEAD)) and not re.match(r"\s*[>@]", text)


def read_peaks(path: FilePath) -> Peaks:
    with naming_errors(path):
        return parse_peaks(read_text(path), display_name(path))


def parse_peaks(text: str, origin: str) -> Peaks:
    lines = table_lines(text)
    if "track" in text or "browser" in text:
        lines = [line for line in lines if not _COMMENT.match(line)]
    if not lines:
        return Peaks(Regions([], *np.zeros((3, 0), np.int64)), np.zeros(0, np.int64), origin)
    titles, columns = _from_chromosome_on(columns_of(lines, _separator(lines)))

    def refuse(row: int, cause: str) -> InputError:
        refuse_format(text, "BED or narrowPeak", "a BED file")
        line = lines[row - len(columns[0])]
        number = 1 + text.split("\n").index(line)
        return InputError(f"line {number}: {cause}, in {line[:60]!r}")

    starts, ends = (cells.positions() for cells in columns[1:3]) if len(columns) > 2 else np.full((2, 1), -1)
    for row in np.flatnonzero((starts < 0) | (ends < 0))[:1]:
        raise refuse(row, "expected a chromosome, then a start and an end of 0 or more")
    for row in np.flatnonzero(starts > ends)[:1]:
        raise refuse(row, "the end comes before the start")
    if titles[3:4] in (["width"], ["length"]) and (columns[3].positions() == ends - starts + 1).all():
        raise InputError(f"its {titles[3]}s show that it counts from 1, but BED counts from 0; save the peaks as BED")
    regions = Regions(*numbered(columns[0].texts), starts, ends, _names(titles, columns))
    return Peaks(regions, _summits(columns), origin)


def _separator(lines: list[str]) -> str | None:
    if min(map(str.count, map(str.strip, lines), repeat("\t"))) >= 2:
        return "\t"
    return " " if re.match(r'\s*([^\s,;]+\s+){2}"?\d', lines[-1]) else guess_separator(lines)


def _from_chromosome_on(columns: Columns) -> tuple[list[str], Columns]:
    """The titles, if any, and the columns without them. UCSC's bins or row numbers may come before the chromosome."""
    top = [cells[0].lower() for cells in columns]
    for first in range(min(2, len(columns) - 2)):
        if "start" in top[first + 1] and re.search("end|stop", top[first + 2]):
            return top[first:], [cells[1:] for cells in columns[first:]]
    return [], columns[len(top) > 3 and top[0].isdecimal() and not re.fullmatch(r"[-\d.e+]*", top[1]) :]


def _names(titles: list[str], columns: Columns) -> np.ndarray | None:
    if len(columns) < 4 or titles[3:4] in (["width"], ["length"], ["strand"]) or columns[3].holds_only(b".+-"):
        return None
    names = columns[3]
    found = np.array(["_".join(name.split()) for name in names] if has_blanks(names.joined) else names.texts, object)
    found[found == "."] = ""
    return found


def _summits(columns: Columns) -> np.ndarray:
    """narrowPeak has them in its tenth column, where BED12 has its count of blocks."""
    is_bed12 = len(columns) >= 12 and all(map(_BLOCK_STARTS.fullmatch, columns[11]))
    if len(columns) < 10 or is_bed12 or not columns[5].holds_only(b"+-.*"):
        return np.full(len(columns[0]), -1)
    return columns[9].positions()


def resized(peaks: Peaks, width: int | None) -> Regions:
    """The regions as they are, or else `width` letters around each one's summit, or its middle if it has none."""
    regions = peaks.regions
    if width is None:
        return regions
    width = whole_number("the width", width, 1, _WIDEST)
    for row in np.flatnonzero(peaks.summits > regions.lengths)[:1]:
        raise InputError(
            f"{peaks.origin}: the summit of {regions[[row]].names[0]} is {peaks.summits[row]}, which lies past its "
            "end; narrowPeak's tenth column counts from the start of the peak"
        )
    starts = regions.starts + np.where(peaks.summits < 0, regions.lengths // 2, peaks.summits) - width // 2
    return replace(regions, starts=starts, ends=starts + width)


def on_genome(regions: Regions, genome: Genome) -> Regions:
    """The same regions with the genome's chromosomes. Those on any other have the chromosome −1."""
    chromosomes = genome.find(regions.chromosome_names)[regions.chromosomes]
    return replace(regions, chromosome_names=genome.names, chromosomes=chromosomes)


def within_genome(peaks: Peaks, genome: Genome, width: int | None) -> Regions:
    """The resized peaks that lie wholly on a chromosome. A warning counts the others."""
    given = resized(peaks, width)
    regions = on_genome(given, genome)
    is_unknown = regions.chromosomes < 0
    is_off = ~is_unknown & ((regions.starts < 0) | (regions.ends > genome.lengths[regions.chromosomes]))
    reasons = [
        f"{np.count_nonzero(are):,} {why}, such as {given[[are.argmax()]].names[0]}"
        for are, why in [(is_unknown, f"on no chromosome of {genome.origin}"), (is_off, "off a chromosome's end")]
        if are.any()
    ]
    kept = regions[~(is_unknown | is_off)]
    if not len(kept):
        known = f"; its chromosomes are {listed(genome.names)}" if is_unknown.any() else ""
        raise InputError(f"{peaks.origin}: there are no regions to read: {'; '.join(reasons) or 'it is empty'}{known}")
    if reasons:
        warn(f"{peaks.origin}: left out {counted(len(regions) - len(kept), 'region')}: {'; '.join(reasons)}")
    return kept


def write_regions(stream: BinaryIO, regions: Regions, notes: Sequence[str] | None = None) -> None:
    """BED with six columns, and any notes in a seventh."""
    rows = np.arange(len(regions))
    given = regions.given_names
    names = "." if given is None else Texts(name_cells([name or "." for name in given]), rows)
    place = Texts(name_cells(regions.chromosome_names), regions.chromosomes), regions.starts, regions.ends
    noted = [] if notes is None else [Texts(name_cells(notes), rows)]
    write_rows(stream, *place, names, "0", ".", *noted)
