"""Reading the alleles of a VCF file, a batch at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.errors import InputError
from gpukern.formats.columns import Column, Texts, name_cells
from gpukern.formats.tables import whole_numbers
from gpukern.formats.text import FilePath, naming_errors, read_pieces, refuse_format
from gpukern.report import progress

VCF_TITLES = ("chrom", "pos", "id", "ref", "alt")
_TEXT_AT_ONCE = 1 << 21
# The first five cells of a line that is neither blank nor part of the header, or else the whole line.
_ROW = re.compile(r'(?m)^(?![\t ",;]*(?:#|$))((?:[^\t\n]*+\t){4}[^\t\n]*+|.+).*+')
_TITLES = re.compile(r'(?im)^"?#?"?(chr|chrom|chromosome)"? *\t.*')


@dataclass(frozen=True, eq=False, repr=False)
class Variants:
    """VCF's first five columns, with a row for each ALT. An index array or a boolean mask gives some of the rows."""

    chrom: np.ndarray
    pos: np.ndarray  # From 1.
    id: np.ndarray
    ref: np.ndarray
    alt: np.ndarray

    def __len__(self) -> int:
        return len(self.pos)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.pos.size:,}>"

    def __getitem__(self, key: Any) -> "Variants":
        return Variants(*(getattr(self, title)[key] for title in VCF_TITLES))

    def columns(self) -> dict[str, np.ndarray]:
        """As pandas' DataFrame takes them."""
        return {title: getattr(self, title) for title in VCF_TITLES}

    @staticmethod
    def joined(parts: Sequence["Variants"]) -> "Variants":
        return Variants(*(np.concatenate([getattr(part, title) for part in parts]) for title in VCF_TITLES))

    def label(self, row: int) -> str:
        """How a message names a variant."""
        return f"{self.chrom[row]}:{self.pos[row]} {self.ref[row][:20]}>{self.alt[row][:20]}"

    def cells(self, separator: str) -> list[Column]:
        rows, texts = np.arange(len(self)), (self.chrom, self.id, self.ref, self.alt)
        chrom, *others = (Texts(name_cells(column.tolist(), separator), rows) for column in texts)
        return [chrom, self.pos, *others]


def read_variants(path: FilePath, rows: int) -> Iterator[Variants]:
    """Batches of so many rows, and a last one of fewer. The header is optional, and later columns are ignored."""
    waiting, lines_before, has_begun = list[Variants](), 0, False
    with naming_errors(path), progress(1, "variants", " file") as bar:
        for text, share in read_pieces(path, _TEXT_AT_ONCE, takes=["a VCF file"]):
            if not lines_before:
                refuse_format(text, "a VCF file", "a VCF file", "a BED file")  # A row whose ID is a number is like BED.
            text = text if "\t" in text else re.sub(" +", "\t", text)
            found = _ROW.findall(text)
            if not has_begun:
                found, has_begun = _without_titles(found, text), bool(found)
            waiting.append(_variants(found, text, lines_before))
            lines_before += text.count("\n")
            while sum(map(len, waiting)) >= rows:
                joined = waiting[0] if len(waiting) == 1 else Variants.joined(waiting)
                waiting = [joined[rows:]]
                yield joined[:rows]
            bar.update((share or 0) - bar.n)
        if not lines_before and not has_begun:
            raise InputError("there are no variants: the file is empty")
    yield Variants.joined(waiting)


def _without_titles(rows: list[str], text: str) -> list[str]:
    """A table of other columns would be misread, so any titles must be VCF's."""
    if not (line := _TITLES.search(text)):
        return rows
    titles = re.findall(r"\w+", line[0].lower())[:5]
    if titles[3:] != ["ref", "alt"] or not re.match("pos|bp", titles[1]):
        raise InputError(f"the columns must begin CHROM, POS, ID, REF, ALT, not {', '.join(titles)}")
    return rows[1:] if rows and line[0].startswith(rows[0]) else rows


def _variants(rows: list[str], text: str, lines_before: int) -> Variants:
    """From the rows of this text."""
    joined = "\t".join(rows).replace('"', "")
    cells = joined.split("\t") if rows else []
    cells = list(map(str.strip, cells)) if " " in joined else cells
    if len(cells) != 5 * len(rows):
        raise _fault(next(row for row in rows if row.count("\t") != 4), text, lines_before)
    if (positions := whole_numbers(cells[1::5])).min(initial=0) < 0:
        raise _fault(rows[positions.argmin()], text, lines_before)
    chrom, ids, ref, alt = (np.array(cells[column::5], object) for column in (0, 2, 3, 4))
    if "," not in joined:
        return Variants(chrom, positions, ids, ref, alt)
    each = np.repeat(np.arange(len(rows)), [cell.count(",") + 1 for cell in cells[4::5]])
    alt = np.array(",".join(cells[4::5]).split(","), object)
    return Variants(chrom[each], positions[each], ids[each], ref[each], alt)


def _fault(row: str, text: str, lines_before: int) -> InputError:
    start = next(found.start() for found in _ROW.finditer(text) if found[1] == row)
    line = lines_before + 1 + text.count("\n", 0, start)
    return InputError(f"line {line}: expected CHROM, a whole number as POS, ID, REF and ALT, not {row[:60]!r}")
