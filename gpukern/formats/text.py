"""Reading text as people save it, and naming the format of a file that was given in the wrong place."""

import contextlib
import os
import re
import sys
from collections.abc import Container, Iterator
from typing import Any, BinaryIO, TypeAlias

from gpukern.errors import GpukernError, InputError

FilePath: TypeAlias = str | os.PathLike[str]

_HEAD = 4096
_SAVE_AS_FASTA, _SAVE_AS_TEXT = "; convert it to FASTA", "; save it as CSV or text"
_FOR_PROFILES = "; `gpukern hmm profile` takes it, and other commands take aligned FASTA"

# Each format's name, how it starts, and any advice. A byte that is not UTF-8 has become U+FFFD.
_FOREIGN = {
    "a model from gpukern train (.npz)": (r"(?s)PK\x03\x04.{16,26}header\.npy", ""),
    "a NumPy archive (.npz)": (r"(?s)PK\x03\x04.{16,80}\.npy", ""),
    "a spreadsheet (xlsx or ods)": (r"(?s)PK\x03\x04.*(xl/|opendocument\.spreadsheet)", "; save it as CSV"),
    "an Office document (xlsx or docx)": (r"(?s)PK\x03\x04.*(Content_Types|docProps/|word/)", _SAVE_AS_TEXT),
    "an Office document (xls or doc)": (r"\ufffd+\x11.{1,3}\x1a", _SAVE_AS_TEXT),
    "a zip archive": (r"PK\x03\x04", "; unpack it"),
    "a tar archive": (r"(?s).{200,257}\0ustar", "; unpack it"),
    "a NumPy array (.npy)": (r"\ufffdNUMPY", ""),
    "a Python pickle": (r"\ufffd[\x02-\x05]", ""),
    "an HDF5 file": (r"\ufffdHDF", ""),
    "a Parquet table": (r"PAR1\x15", "; save it as CSV"),
    "a BAM file": (r"BAM\x01", _SAVE_AS_FASTA),
    "a CRAM file": (r"CRAM[\x01-\x04]", _SAVE_AS_FASTA),
    "a 2bit file": (r"C'A\x1a", "; give it as --genome, or convert it to FASTA"),
    "a PDF document": (r"%PDF-", ""),
    "an RTF document": (r"\{\\rtf", "; save it as plain text"),
    "an HTML or XML document": (r"(?i)\s*<(!doctype|html|\?xml)", ""),
    "a GenBank file": (r"\s*LOCUS[ \t].*\d\s+(bp|aa)\b", _SAVE_AS_FASTA),
    "an EMBL or UniProt flat file": (r"\s*ID   \S.*(BP|AA)\.", _SAVE_AS_FASTA),
    "a SAM file": (r"@(HD\tVN|SQ\tSN|RG\tID|PG\tID):", _SAVE_AS_FASTA),
    "a VCF file": (r"##fileformat=VCF", ""),
    "a BCF file": (r"BCF\x02", "; convert it to VCF, as with `bcftools view`"),
    "a PDB structure": (r"HEADER    |ATOM  +\d+ ", _SAVE_AS_FASTA),
    "a HMMER profile (.hmm)": (r"\s*HMMER[23][./]", "; `gpukern search` takes it, before the proteins"),
    "a NEXUS alignment": (r"(?i)\s*#NEXUS", _SAVE_AS_FASTA),
    "an MSF alignment": (r"\s*(!![AN]A_MULTIPLE_ALIGNMENT|PileUp\s|.*MSF: +\d+ +Type:)", _SAVE_AS_FASTA),
    "a Stockholm alignment": (r"\s*# STOCKHOLM", _FOR_PROFILES),
    "a Clustal alignment": (r"\s*(CLUSTAL\b|\w[^\n>]{0,40} multiple sequence alignment)", _FOR_PROFILES),
    "a PHYLIP alignment": (r"\s*\d+[ \t]+\d+[ \tA-Z]*\n\s*\S+ +[A-Za-z?*.-][A-Za-z?*. -]{2,}\n", _FOR_PROFILES),
}
# Formats that some reader takes, or that a good table may resemble. They only explain why a reader has failed.
_LIKELY = {
    "a FASTA file": (r"\s*>", ""),
    "a FASTQ file": (r"\s*@.*\n.*\n\+", ""),
    "a JSON file": (r'\s*(\{\s*"|\[\s*["\[{])', ""),
    "an LS-GKM or LIBSVM model": (r"svm_type \w+\n", ""),
    "a SAM file without a header": (r"\S+\t\d+\t\S+\t\d+\t\d+\t(\*|\d+[MIDNSHP=X]\S*)\t", _SAVE_AS_FASTA),
    "a GFF or GTF file": (r"##gff-version|(#.*\n)*([^\t\n]+\t){3}\d+\t\d+\t\S+\t[-+.?]\t", ""),
    "a BED file": (r"((#|track |browser ).*\n)*\S+\t\d+\t\d+\s", ""),
}


def display_name(path: FilePath) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise InputError(f"expected the path of a file, not {type(path).__name__}")
    return "standard input" if path == "-" else os.fspath(path)


@contextlib.contextmanager
def naming_errors(path: FilePath) -> Iterator[None]:
    """Begin the message of any error in the block with the file's name, unless it has that already."""
    origin = f"{display_name(path)}: "
    try:
        yield
    except GpukernError as error:
        raise type(error)(origin + str(error).removeprefix(origin)) from None


@contextlib.contextmanager
def _reading(path: FilePath, mode: Any, **decoding: Any) -> Iterator[tuple[Any, BinaryIO]]:
    """A stream of the content, and the file under it, which may be compressed."""
    from xopen import xopen  # Lazily, since a job without files can do without it.

    try:
        with (
            contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file,
            xopen(file, mode, threads=0, **decoding) as stream,
        ):
            yield stream, file
    except MemoryError:
        raise
    except EOFError:
        raise InputError(f"{display_name(path)}: the compressed file is cut off") from None
    except Exception as error:  # Each decompressor has an error class of its own.
        raise InputError(f"{display_name(path)}: {getattr(error, 'strerror', None) or error}") from error


def read_bytes(path: FilePath) -> bytes:
    """The content of a plain or compressed file, or of standard input for "-"."""
    with _reading(path, "rb") as (stream, _):
        return stream.read()


def read_text(path: FilePath, takes: Container[str] = ()) -> str:
    """The text of a plain or compressed file, or of standard input for "-", with lines ending in LF.

    A foreign format is refused by name, unless the caller `takes` that name, as `format_of` gives it.
    """
    return "".join(text for text, _ in read_pieces(path, -1, takes))


def read_pieces(path: FilePath, size: int, takes: Container[str] = ()) -> Iterator[tuple[str, float | None]]:
    """`read_text` in whole lines, about `size` characters at a time, or all at once for −1.

    With each piece comes the share of the file that has been read, which is None for a pipe.
    """
    is_first, n_bytes = True, os.path.getsize(path) if path != "-" and os.path.isfile(path) else 0
    with _reading(path, "rt", encoding="utf-8", errors="replace") as (stream, file):
        while text := stream.read(size) + stream.readline():
            text = text.replace("\ufeff", "")  # Joined files have a byte-order mark in the middle too.
            if is_first and (found := format_of(text)) in _FOREIGN and found not in takes:
                raise InputError(f"this is {found}, which is not taken here{_FOREIGN[found][1]}")
            if "\0" in text:
                raise InputError("this is UTF-16 or a binary file; save it as UTF-8 text")
            yield text, file.tell() / n_bytes if n_bytes else None
            is_first = False


def format_of(content: str | bytes) -> str | None:
    """The name of a file's format, such as "a GenBank file", if its start shows it."""
    head = content[:_HEAD] if isinstance(content, str) else content[:_HEAD].decode(errors="replace")
    return next((name for name, (start, _) in (_LIKELY | _FOREIGN).items() if re.match(start, head)), None)


def refuse_format(content: str | bytes, wanted: str, *resembles: str) -> None:
    """For a reader that has failed: say what the file is instead of `wanted`, unless a good one `resembles` that."""
    if (found := format_of(content)) and found not in resembles:
        raise InputError(f"this is {found}, not {wanted}{(_FOREIGN | _LIKELY)[found][1]}")
