"""The Python objects in which users hold sequences and labels.

Those of pandas, Biopython and the like are known by their attributes, so none of these is imported.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gpukern.errors import InputError
from gpukern.sequences.alphabet import DNA, PROTEIN, Alphabet
from gpukern.sequences.batch import Sequences, record_label
from gpukern.sequences.ragged import offsets_of, record_at
from gpukern.sequences.records import Integers, Text
from gpukern.sequences.titles import NAME_TITLES, SEQUENCE_TITLES, listed_columns, titled

_BYTES = bytes | bytearray | memoryview
_FEW_RECORDS = 64  # If more records than this have one symbol each, they are meant as one record.
_ONE_HOT_ROWS = 8  # An array with this many one-hot positions is taken to be one-hot.

Names = list[str] | None


def as_records(sequences: Any, alphabet: Alphabet | None) -> Text | Integers:
    """The records of a list, array, dict, Series or DataFrame, laid end to end. `alphabet` is None if unknown."""
    records, names = _records_and_names(sequences)
    if isinstance(records, np.ndarray) and records.shape[2:] == (1,):  # Records × length × one track.
        records = records[..., 0]
    if isinstance(records, np.ndarray) and records.ndim == 2 and records.dtype.kind in "iub":
        return _from_rows(records, names, alphabet)
    if isinstance(records, np.ndarray) and records.ndim == 3 and len(records):
        return _from_one_hot(records, names, alphabet)
    is_text_array = isinstance(records, np.ndarray) and records.dtype.kind in "OSUT"
    records = records.tolist() if is_text_array else list(records)
    if records and isinstance(records[0], str) and "." in records[0][-8:] and os.path.isfile(records[0]):
        raise InputError(f"{records[0]!r} is the name of a file, not a sequence; open it with read_sequences")
    with suppress(TypeError):  # A list of strings, which is usual, needs no look at each record.
        return Text.of(records, names)
    texts: list[Any] = []
    for record in records:
        if (text := _text_of(record)) is None:
            return _from_arrays(records, names, alphabet)
        texts.append(text)
    circular = np.array(list(map(_is_circular, records)))
    return replace(Text.of(texts, names or _own_names(records)), circular=circular if circular.any() else None)


def in_record_order(values: Any, batch: Sequences) -> Any:
    """A value for each record, such as its label. Those in a dict, or in a Series with their names, go by name."""
    if hasattr(values, "columns"):  # A DataFrame would give its titles when iterated.
        values = values[values.columns[0]] if len(values.columns) == 1 else np.asarray(values)
    if (index := _index_names(values)) and index != batch.names and set(index) >= set(batch.names):
        if len(set(index)) < len(index):
            raise InputError("the labels' index has a name twice, so they cannot be matched to the records")
        values = dict(zip(index, values, strict=True))
    if not isinstance(values, Mapping):
        return values
    if batch.given_names is None:
        raise InputError("the labels are given by name, but the sequences have no names; give a list of labels")
    by_name = {str(name): value for name, value in values.items()}
    for record, name in enumerate(batch.names):
        if name not in by_name:
            raise InputError(f"no label has the name of {batch.label(record)}")
    return [by_name[name] for name in batch.names]


def _records_and_names(given: Any) -> tuple[Any, Names]:
    if titles := _column_titles(given):
        return _from_table(given, titles)
    if isinstance(given, Mapping):
        return list(given.values()), list(map(str, given))
    is_array = hasattr(given, "__array__") and getattr(given, "ndim", 1) > 0
    is_one = isinstance(given, str | _BYTES) or (not is_array and _is_sequence_object(given))
    if is_one or not (is_array or isinstance(given, Iterable)) or getattr(given, "ndim", 1) == 0:
        raise InputError(
            f"expected a list of sequences, not {repr(given)[:60]}; "
            "put a single sequence in a list, and open a file with read_sequences"
        )
    # An alignment of Biopython's can be made an array too, but its records have names.
    if not is_array or not hasattr(given, "ndim"):
        return given, None
    return given if np.ma.isMaskedArray(given) else np.asarray(given), _index_names(given)


def _column_titles(given: Any) -> list[Any]:
    """The titles of a DataFrame, a structured array or a dict of columns. Anything else has none."""
    if isinstance(given, Mapping):
        column: Any = next((given[key] for key in given if str(key).lower() in SEQUENCE_TITLES), None)
        is_column = isinstance(column, list | tuple) or getattr(column, "ndim", 0) == 1
        return list(given) if is_column and _text_of(next(iter(column), None)) else []
    if isinstance(given, np.ndarray):
        return list(given.dtype.names or ())
    return list(given.columns) if hasattr(given, "columns") else []


def _from_table(table: Any, titles: list[Any]) -> tuple[Any, Names]:
    words = list(map(str, titles))
    found = titled(words, SEQUENCE_TITLES)
    if not found and (cells := np.asarray(table)).ndim == 2 and cells.dtype.kind in "iub":
        return cells, _index_names(table)
    chosen = [0] if len(titles) == 1 else found
    if len(chosen) != 1:
        raise InputError(
            f"this is a table with the columns {listed_columns(words)}; give its column of sequences, as table[title]"
        )
    named = [column for column in titled(words, NAME_TITLES) if column != chosen[0]]
    names = list(map(str, table[titles[named[0]]])) if named else _index_names(table)
    return list(table[titles[chosen[0]]]), names


def _index_names(given: Any) -> Names:
    """The index of a Series or DataFrame, if it is made of names."""
    index = getattr(given, "index", None)
    return list(index) if isinstance(index, Iterable) and all(isinstance(name, str) for name in index) else None


def _is_sequence_object(given: Any) -> bool:
    """Whether this is one sequence, such as Biopython's Seq or SeqRecord."""
    return hasattr(given, "reverse_complement") or hasattr(given, "seq")


def _text_of(record: Any) -> str | None:
    if isinstance(record, str):
        return record
    if isinstance(record, _BYTES):
        return bytes(record).decode(errors="replace")
    if hasattr(record, "textize"):  # pyhmmer's digital records, whose codes are not ours.
        return record.textize().sequence
    if isinstance(getattr(record, "sequence", None), str):  # The records of pyhmmer and pysam.
        return record.sequence
    if _is_sequence_object(record):
        letters = getattr(record, "seq", record)
        is_text = type(letters).__str__ is not object.__str__ and getattr(letters, "defined", True)
        return str(letters) if is_text else None
    # A row of a table with one column, or a list of single letters.
    is_row = isinstance(record, list | tuple | np.ndarray) and getattr(record, "ndim", 1) == 1 and len(record)
    if is_row and all(isinstance(cell, str | bytes) and 1 in (len(cell), len(record)) for cell in record):
        return "".join(cell if isinstance(cell, str) else cell.decode(errors="replace") for cell in record)
    return None


def _is_circular(record: Any) -> bool:
    """As Biopython has it from GenBank's LOCUS line."""
    annotations = getattr(record, "annotations", None)
    return isinstance(annotations, Mapping) and annotations.get("topology") == "circular"


def _own_names(records: list[Any]) -> Names:
    names = [getattr(record, "id", None) or getattr(record, "name", None) for record in records]
    return list(map(str, names)) if all(isinstance(name, str) and name != "<unknown id>" for name in names) else None


def _from_rows(rows: np.ndarray, names: Names, alphabet: Alphabet | None) -> Integers:
    """A two-dimensional array has a record in each row."""
    if rows.shape[1] == 1 and len(rows) > 1:
        raise _one_symbol_each(len(rows))
    values = np.asarray(rows)
    if _seems_one_hot(values, alphabet.size if alphabet else DNA.size):
        raise InputError(
            f"this array of the shape {rows.shape} seems to be one-hot; give it as records × length × "
            "letters, and put a single record in a list"
        )
    missing = np.ma.getmaskarray(rows).ravel() if np.ma.is_masked(rows) else None
    return Integers(values.ravel(), np.arange(len(rows) + 1) * rows.shape[1], names, missing)


def _seems_one_hot(rows: np.ndarray, size: int) -> bool:
    """Whether, along either axis, most groups of `size` values hold a single 1 and none holds more."""
    if size <= 2 or rows.size < _ONE_HOT_ROWS * size or rows[0].max() > 1 or rows.max() != 1:
        return False
    sums = (view.reshape(-1, size).sum(axis=1) for view in (rows, rows.T) if view.shape[1] % size == 0)
    return any(ones.max() == 1 and ones.mean() > 0.5 for ones in sums)


def _one_symbol_each(n: int) -> InputError:
    return InputError(
        f"an array of the shape ({n}, 1) would be {n:,} records of one symbol. Pass one record as [X.ravel()], and "
        "several with hmmlearn's lengths as np.split(X.ravel(), np.cumsum(lengths)[:-1])"
    )


def _from_arrays(records: list[Any], names: Names, alphabet: Alphabet | None) -> Integers:
    arrays = [record if isinstance(record, np.ndarray) else _array_of(record) for record in records]
    if all(array.ndim == 2 for array in arrays) and any(array.shape[1] > 1 for array in arrays):
        return _from_one_hot(arrays, names, alphabet)
    wrong = [i for i, a in enumerate(arrays) if a.ndim != 1 or (a.dtype.kind not in "iub" and a.size)]
    for record in wrong:
        array = arrays[record]
        if array.shape[1:] == (1,) and array.dtype.kind in "iub":  # As hmmlearn holds a record.
            arrays[record] = array.ravel()
            continue
        record = next((i for i in wrong if _text_of(records[i]) is None), record)
        is_symbol = not array.ndim and array.dtype.kind in "iub"
        raise InputError(
            f"{record_label(names, record)} is {repr(records[record])[:60]}; records must all be strings, or all be "
            f"one-dimensional arrays of integers{', so put a single sequence in a list' * is_symbol}"
        )
    offsets = offsets_of(map(len, arrays))
    if len(arrays) > max(_FEW_RECORDS, alphabet.size if alphabet else 0) and (np.diff(offsets) == 1).all():
        raise _one_symbol_each(len(arrays))
    values = np.concatenate([array for array in arrays if array.size] or [np.zeros(0, np.uint8)])
    if not any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, arrays))):
        return Integers(values, offsets, names)
    return Integers(np.asarray(values), offsets, names, np.concatenate(list(map(np.ma.getmaskarray, arrays))))


def _array_of(record: Any) -> np.ndarray:
    try:
        return np.asarray(record)
    except ValueError:  # Its rows differ in length.
        return np.array(None)


def _from_one_hot(arrays: np.ndarray | Sequence[np.ndarray], names: Names, alphabet: Alphabet | None) -> Integers:
    """Records of length × letters or letters × length. A position with all its values equal is unknown."""
    sizes = {alphabet.size: alphabet} if alphabet else {DNA.size: DNA, PROTEIN.size: PROTEIN}
    some, wrong = arrays[:1] if isinstance(arrays, np.ndarray) else arrays, ""
    for axis in 1, 0:
        size = arrays[0].shape[axis]
        if size not in sizes or any(a.shape[axis] != size or a.dtype.kind not in "iubf" for a in some):
            continue
        offsets = offsets_of(array.shape[1 - axis] for array in arrays)
        by_letter = np.empty((size, offsets[-1]), np.result_type(*{array.dtype for array in some}))
        np.concatenate([np.ma.filled(array.T if axis else array, 0) for array in arrays], axis=1, out=by_letter)
        missing, is_one = (by_letter == by_letter[0]).all(axis=0), by_letter == 1
        valid = missing | ((is_one.sum(axis=0, dtype=np.uint8) == 1) & (is_one | (by_letter == 0)).all(axis=0))
        if valid.all():
            symbols = (is_one * np.arange(size, dtype=np.uint8)[:, None]).max(axis=0)
            return Integers(symbols, offsets, names, missing, sizes[size])
        record = record_at(offsets, valid.argmin())
        wrong = wrong or f"; {record_label(names, record)} has {by_letter[:, valid.argmin()].tolist()}"
    raise InputError(
        f"records of the shape {arrays[0].shape} must be one-hot, with a single 1 among "
        f"{' or '.join(map(str, sizes))} letters at each position{wrong}"
    )
