"""The titles that people give to columns, and telling a title from a sequence."""

import re
from collections.abc import Collection, Sequence

SEQUENCE_TITLES = ("sequence", "sequences", "seq", "seqs")
NAME_TITLES = ("name", "id", "seq_id", "seqid", "sequence_id", "identifier", "accession", "entry", "header")
LABEL_TITLES = ("label", "labels", "class", "target", "y", "response", "value")

# Other words for a sequence. A column with such a title must be asked for, but the title is no record.
_KINDS = {
    *("peptide", "epitope", "protein", "antigen", "ligand", "cdr", "junction", "residue", "amino", "nucleotide"),
    *("dna", "rna", "sgrna", "guide", "spacer", "oligo", "primer", "probe", "barcode", "kmer", "motif", "read"),
    *("sequence", "seq", "string", "text"),
}
_DEFAULT_TITLES = ("x", "V1")  # R's, for a column that has none.
_LONGEST_TITLE = 40
_LISTED = 12
_BASES = re.compile(r"[ACGTUNacgtun*.~\s-]*")
_CHARACTER_CLASSES = "[a-z]", "[0-9]", r"[^A-Za-z0-9*.~\s-]"


def titled(titles: Sequence[str], wanted: Collection[str]) -> list[int]:
    """The columns with the first of the `wanted` titles that any has. Case counts only to break a tie."""
    folded = [title.casefold() for title in titles]
    for title in wanted:
        if title.casefold() in folded:
            found = [column for column, own in enumerate(folded) if own == title.casefold()]
            return [column for column in found if titles[column] == title] or found
    return []


def listed_columns(cells: Sequence[str]) -> str:
    shown = [f"{number}: {cell[:24] + '...' * (len(cell) > 24)!r}" for number, cell in enumerate(cells[:_LISTED], 1)]
    return ", ".join(shown) + (f" and {len(cells) - _LISTED:,} more" if len(cells) > _LISTED else "")


def stands_out(text: str, others: str) -> bool:
    """Whether the text has lower case, digits or punctuation, and the others have not. Plain DNA never does."""
    has_own_class = any(re.search(kind, text) and not re.search(kind, others) for kind in _CHARACTER_CLASSES)
    return has_own_class and not _BASES.fullmatch(text)


def is_title(first: str, others: str) -> bool | None:
    """Whether the first cell of a column of sequences is its title; None if it could be either."""
    if first.lower() in SEQUENCE_TITLES and first != "SEQ":
        return True
    if len(first) > _LONGEST_TITLE and " " not in first:
        return False
    if any(word.removesuffix("s") in _KINDS for word in re.findall("[a-z]+", first.lower())):
        return None if first.isalpha() and first.isupper() else True  # PEPTIDE is a peptide too.
    if not others or not stands_out(first, others):
        return False
    return True if first in _DEFAULT_TITLES or first == "0" else None  # 0 is pandas' default.
