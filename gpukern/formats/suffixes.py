"""What an output's name says of its format. A file holds what its suffix says, or is refused."""

import os
from pathlib import Path

from gpukern.errors import InputError
from gpukern.formats.text import FilePath

TABLES = ".tsv", ".csv"
COMPRESSIONS = ".gz", ".bz2", ".xz", ".zst"

_SPELLINGS = {
    ".tab": ".tsv", ".bg": ".bedgraph", ".bdg": ".bedgraph", ".gff3": ".gff", ".bigwig": ".bw", ".jpeg": ".jpg",
    ".fasta": ".fa", ".fas": ".fa", ".fna": ".fa", ".faa": ".fa", ".ffn": ".fa", ".fastq": ".fq", ".yml": ".yaml",
    ".gbk": ".gb", ".hdf5": ".h5", ".pickle": ".pkl", ".bigbed": ".bb", ".tiff": ".tif",
}  # fmt: skip
_TAB_SEPARATED = {".tsv", ".bed", ".bedgraph", ".gff"}
_TEXT = _TAB_SEPARATED | {
    ".txt", ".csv", ".json", ".jsonl", ".libsvm", ".fa", ".fq", ".gtf", ".gb", ".embl", ".wig", ".narrowpeak", ".vcf",
    ".sam", ".hmm", ".sto", ".meme", ".mtx", ".html", ".xml", ".yaml", ".toml",
}  # fmt: skip
_BINARY = {
    ".npy", ".npz", ".zarr", ".h5", ".h5ad", ".parquet", ".feather", ".arrow", ".pkl", ".joblib", ".pt", ".onnx",
    ".mat", ".rds", ".sqlite", ".xlsx", ".xls", ".ods", ".bw", ".bb", ".bam", ".2bit", ".png", ".svg", ".pdf", ".jpg",
    ".gif", ".tif", ".eps", ".zip", ".tar", ".tgz", ".7z", ".rar", ".bgz", ".gzip", ".lz4", ".lzma", ".zstd",
}  # fmt: skip


def split_suffix(path: FilePath | None) -> tuple[str, str]:
    """The suffixes of the format, in its usual spelling, and of the compression. Either may be empty."""
    name = Path(os.fspath(path or "").lower())
    compression = name.suffix if name.suffix in COMPRESSIONS else ""
    suffix = Path(name.stem).suffix if compression else name.suffix
    return _SPELLINGS.get(suffix, suffix), compression


def output_format(path: FilePath | None, *formats: str) -> str:
    """Which of these formats, given by their suffixes, the name asks for. It is the first if the name does not say."""
    (suffix, compression), usual = split_suffix(path), formats[0]
    fits_usual = (
        suffix not in _TEXT | _BINARY
        or (suffix == ".txt" and usual not in _BINARY)
        or (suffix == ".tsv" and usual in _TAB_SEPARATED)
    )
    if suffix not in formats and not fits_usual:
        raise InputError(f"cannot write {path}: this output is not {suffix}; end the name in {' or '.join(formats)}")
    chosen = suffix if suffix in formats else usual
    if compression and chosen in _BINARY - {".npz"}:  # A model is read whole, so it may be compressed too.
        raise InputError(f"cannot write {path}: a {chosen} file cannot be compressed; leave out {compression}")
    return chosen


def separator_of(path: FilePath | None) -> str:
    """What separates the cells of a table with this name."""
    return "," if split_suffix(path)[0] == ".csv" else "\t"
