"""A state for each letter: reading it from BED or from a path file, and writing path files.

A path file has the states' names, with spaces between them, or without if each is one character. It has either a
record on each line, or records under ">name" headers.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np

from gpukern.checks import listed
from gpukern.devices import jit
from gpukern.errors import InputError
from gpukern.formats import bed
from gpukern.formats.bed_states import states_from_bed
from gpukern.formats.cells import POSITION
from gpukern.formats.columns import Texts, write_rows
from gpukern.formats.text import FilePath, naming_errors, read_text, refuse_format
from gpukern.sequences import Batch, Ragged, Tracks, records_by_name

_ROW = re.compile(rf"^[^\S\n]*(?!{bed.COMMENT})(\S.*)", re.MULTILINE)  # A line that is neither blank nor a comment.
_BED_ROW = re.compile(rf'\S+(\s+"?(?:{POSITION.pattern})"?){{2}}(\s|$)|{bed.TABBED_ROW}')
# UCSC's tables have a column of bins before those of BED. A number that is a chromosome's name needs the title.
_BIN_TITLE = re.compile(r'^\s*"?#? ?bin"?[ \t]+\S+[ \t]+\S*start', re.IGNORECASE | re.MULTILINE)
_BINNED_ROW = re.compile(r"\d+\s+[^\d\s]\S*\s+\d+\s+\d+(\s|$)")
_HEAD = 4096
_LONGEST_CHROMOSOME = 1 << 40
_SPACE = ord(" ")


def read_paths(
    path: FilePath, batch: Batch, states: list[str], background: str | None, foreground: str | None
) -> tuple[Ragged, list[str]]:
    """The paths in a file, as indices into labels that begin with the states. `states_from_bed` has the rules."""
    text = read_text(path)
    with naming_errors(path):
        try:
            if not (first := _ROW.search(text)):
                raise InputError("there are no labels: the file is empty")
            line = first[1]
            is_binned_row = _BINNED_ROW.match(line) and line.split()[1] not in states
            has_bins = bool(is_binned_row or _BIN_TITLE.search(text[:_HEAD]))
            if not has_bins and not _is_bed(line, batch, states):
                return _from_path_lines(_ROW.findall(text), batch, states), states
            rows = text[: first.start(1)] + text[first.end() :] if bed.HEADER.match(line) else text
            spans = _bed_spans(rows, batch, has_bins)
            paths, labels = states_from_bed(spans, batch.offsets[-1], states, background, foreground)
            return Ragged(paths, batch.offsets), labels
        except InputError:
            refuse_format(text, "BED or a path file", "a BED file", "a FASTA file")  # A path file has FASTA's headers.
            raise


def _bed_spans(rows: str, batch: Batch, has_bins: bool) -> bed.BedRows:
    """If the batch has bins, BED is in the genome's coordinates, and a row covers the bins whose middle it holds."""
    if not isinstance(batch, Tracks) or batch.bins is None:
        return bed.parse_bed(rows, batch, has_bins)
    spans = bed.parse_bed(rows, replace(batch, offsets=np.arange(len(batch) + 1) * _LONGEST_CHROMOSOME), has_bins)
    records, places = np.divmod([spans.starts, spans.ends], _LONGEST_CHROMOSOME)
    starts, ends = batch.offsets[records[0]] + batch.bins.rows_before(records[0], places)
    return spans._replace(starts=starts, ends=ends)


def _is_bed(line: str, batch: Batch, states: list[str]) -> bool:
    """A path of numbered states looks like a BED row, but is as long as the first record that has letters."""
    words = line.split()
    is_damaged_row = len(words) > 2 and words[0] not in states and not words[0].isdecimal() and words[0] in batch.names
    if line.startswith(">") or not (_BED_ROW.match(line) or bed.HEADER.match(line) or is_damaged_row):
        return False
    return not (set(words) <= set(states) and len(words) in batch.lengths[batch.lengths > 0][:1])


def _from_path_lines(lines: list[str], batch: Batch, states: list[str]) -> Ragged:
    has_headers = lines[0].startswith(">")
    if has_headers:
        bodies = _bodies_by_header(lines, batch)
    elif len(lines) == np.count_nonzero(batch.lengths):  # An empty record's line is blank.
        remaining = iter(lines)
        bodies = [next(remaining) if length else "" for length in batch.lengths]
    else:
        bodies = lines
    text, unspaced = "\0".join([*bodies, ""]).encode(), all(len(name) == 1 for name in states)
    paths, offsets = np.empty(len(text), np.int16), np.zeros(len(bodies) + 1, np.int64)
    stop = _spell(np.frombuffer(text, np.uint8), *_name_trie(states), unspaced, paths, offsets)
    if stop < len(text):
        word = re.split(r"[\0- ]", text[stop : stop + 40].decode(errors="ignore"))[0]
        record = text.count(0, 0, stop)
        where = f"path {record + 1}"
        if not has_headers and not any(bodies[:record]):
            where = "the first row is neither BED (a name, a start and an end, with tabs between them) nor a path"
        unknown = word[0] if unspaced else word
        raise InputError(f"{where}: there is no state {unknown!r}; the states are {listed(states)}")
    return Ragged(paths[: offsets[-1]], offsets)


def _bodies_by_header(lines: list[str], batch: Batch) -> list[str]:
    """The text of each record's path. Records that came without names take the paths in their order."""
    heads = [number for number, line in enumerate(lines) if line.startswith(">")]
    names = [(lines[head][1:].split(None, 1) or [""])[0] for head in heads]
    bodies = ["\n".join(lines[head + 1 : end]) for head, end in pairwise([*heads, len(lines)])]
    if names == batch.names or batch.given_names is None:
        return bodies
    if len(set(names)) < len(names):
        raise InputError("two paths have the same name, so they cannot be matched to the records")
    own = bed.names_or_numbers(batch.names)
    by_record = dict(zip(records_by_name(own, names).tolist(), bodies, strict=True))
    if missing := [name for record, name in enumerate(own) if record not in by_record]:
        raise InputError(f"there is no path for the record {missing[0]!r}")
    return [by_record[record] for record in range(len(batch))]


def _name_trie(states: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each node's child for each byte, or 0, and the state that the node spells, or −1. Node 0 is the root."""
    names = [name.encode() for name in states]
    children, nodes = np.zeros((1 + sum(map(len, names)), 256), np.int32), 1
    spelled = np.full(len(children), -1, np.int16)
    for state, name in enumerate(names):
        node = 0
        for byte in name:
            if not children[node, byte]:
                children[node, byte], nodes = nodes, nodes + 1
            node = children[node, byte]
        spelled[node] = state
    return children, spelled


@jit
def _spell(text: Any, children: Any, spelled: Any, unspaced: bool, paths: Any, offsets: Any) -> int:
    """Read paths that each end in a zero byte. Gives the end of the text, or the first word that is no state."""
    node = count = record = word = 0
    for place in range(len(text)):
        byte = text[place]
        if node and not children[node, byte]:
            if spelled[node] < 0 or (byte > _SPACE and not unspaced):
                return word
            paths[count], count, node = spelled[node], count + 1, 0
        word = word if node else place
        node = children[node, byte]
        if byte == 0:
            record += 1
            offsets[record] = count
        elif not node and byte > _SPACE:
            return word
    return len(text)


def write_paths(stream: BinaryIO, names: Sequence[str], paths: Ragged, states: Sequence[str]) -> None:
    """Each path on one line under a ">name" header."""
    space = "" if all(len(name) == 1 for name in states) else "\t" if any(" " in name for name in states) else " "
    # The file is one column of texts: a state after a space, a state that begins its line, or a header.
    texts = [*(space + name for name in states), *states]
    texts += [f"\n>{name}\n"[record == 0 :] for record, name in enumerate(names)]
    starts = paths.offsets[:-1]
    index = paths.values.astype(np.min_scalar_type(len(texts)))
    index[starts[np.diff(paths.offsets) > 0]] += len(states)
    write_rows(stream, Texts(texts, np.insert(index, starts, np.arange(2 * len(states), len(texts)))), ending="")
    stream.write(b"\n" * bool(len(names)))
