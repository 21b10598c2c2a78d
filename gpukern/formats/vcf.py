"""Reading the alleles of a VCF file, a batch at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.errors import InputError
from gpukern.formats.cells import split_lines
from gpukern.formats.columns import Column, Texts, name_cells
from gpukern.formats.text import FilePath, naming_errors, read_pieces, refuse_format
from gpukern.report import progress

VCF_TITLES = ("chrom", "pos", "id", "ref", "alt")
_TEXT_AT_ONCE = 1 << 21
_NO_ROW = re.compile(r'\n[\t ",;]*(?:#.*)?(?=\n)')  # A line that is blank or of the header, with the newline before it.
_TITLES = re.compile(r'(?im)^"?#?"?(chr|chrom|chromosome)"? *\t(?!\d).*')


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
            lines = _NO_ROW.sub("", f"\n{text}\n")[1:-1]
            if not has_begun:
                lines, has_begun = _without_titles(lines, text), bool(lines)
            waiting.append(_variants(lines, text, lines_before))
            lines_before += text.count("\n")
            while sum(map(len, waiting)) >= rows:
                joined = waiting[0] if len(waiting) == 1 else Variants.joined(waiting)
                waiting = [joined[rows:]]
                yield joined[:rows]
            bar.update((share or 0) - bar.n)
        if not lines_before and not has_begun:
            raise InputError("there are no variants: the file is empty")
    yield Variants.joined(waiting)


def _without_titles(lines: str, text: str) -> str:
    """A table of other columns would be misread, so any titles must be VCF's."""
    if not (line := _TITLES.search(text)):
        return lines
    titles = re.findall(r"\w+", line[0].lower())[:5]
    if titles[3:] != ["ref", "alt"] or not re.match("pos|bp", titles[1]):
        raise InputError(f"the columns must begin CHROM, POS, ID, REF, ALT, not {', '.join(titles)}")
    return lines.removeprefix(line[0]).removeprefix("\n")


def _variants(lines: str, text: str, lines_before: int) -> Variants:
    """From those lines of the text that are rows."""
    if not lines:
        none = np.zeros(0, object)
        return Variants(none, np.zeros(0, np.int64), none, none, none)
    columns = split_lines(lines.replace('"', ""), "\t").columns(len(VCF_TITLES))
    is_whole = columns[0].widths >= len(VCF_TITLES)
    if not is_whole.all():
        raise _fault(lines, is_whole.argmin(), text, lines_before)
    if (positions := columns.pop(1).positions()).min() < 0:
        raise _fault(lines, positions.argmin(), text, lines_before)
    chrom, ids, ref, alt = (np.array(cells.texts, object) for cells in columns)
    if "," not in columns[-1].joined:
        return Variants(chrom, positions, ids, ref, alt)
    each = np.repeat(np.arange(len(alt)), [cell.count(",") + 1 for cell in alt])
    return Variants(chrom[each], positions[each], ids[each], ref[each], np.array(",".join(alt).split(","), object))


def _fault(lines: str, row: np.integer, text: str, lines_before: int) -> InputError:
    line = lines.split("\n")[row]
    number = lines_before + 1 + text.split("\n").index(line)
    return InputError(f"line {number}: expected CHROM, a whole number as POS, ID, REF and ALT, not {line[:60]!r}")
