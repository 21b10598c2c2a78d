"""The state of each letter, from the fourth column of BED."""

import re
from collections import Counter
from typing import Any

import numpy as np

from gpukern.checks import listed
from gpukern.devices import jit
from gpukern.errors import InputError
from gpukern.formats.bed import BedRows
from gpukern.formats.tables import NUMBER

_MANY_NAMES = 30  # More than any segmentation has classes.


def states_from_bed(
    rows: BedRows, n_letters: int, states: list[str], background: str | None, foreground: str | None
) -> tuple[np.ndarray, list[str]]:
    """Each letter's index into the labels, which are the states and then any sets of them, written with commas.

    A letter that no row covers is in the background, or is −1 if there is none. A plain list of regions names no
    state, and marks the foreground.
    """
    folded = Counter(name.casefold() for name in states)
    spellings = {name.casefold(): name for name in states if folded[name.casefold()] == 1} | {s: s for s in states}
    labels = [_state_name(text, spellings) for text in rows.label_texts]
    sets = [label for label in labels if "," in label and set(states).issuperset(label.split(","))]
    known = list(dict.fromkeys(filter(None, [*states, *sets, background, foreground])))
    index = dict(zip(known, range(len(known)), strict=True))
    may_be_plain = foreground and index.keys().isdisjoint(labels)
    either = " or ".join(states if len(states) == 2 else known[-2:])
    if is_plain := may_be_plain and _are_region_names(labels, rows):
        labels = [str(foreground)] * len(labels)
    for number, label in enumerate(labels):
        if label not in index:
            cause = f"there is no state {label!r}" if label else "a fourth column must name the state"
            advice = f"the states are {listed(states)}"
            if may_be_plain:
                advice = f"the fourth column must be {either}, or be left out if all rows are alike"
            raise InputError(f"line {rows.lines[np.argmax(rows.labels == number)]}: {cause}; {advice}")
    paths = np.full(n_letters, -1, np.min_scalar_type(-len(known) - 1))
    span_labels = np.array([index[label] for label in labels], np.int32)[rows.labels]
    if (clash := _paint(rows.starts, rows.ends, span_labels, paths)) >= 0:
        raise InputError(f"line {rows.lines[clash]}: the row overlaps an earlier one with another state")
    if is_plain and paths.min(initial=0) >= 0:
        raise InputError(f"the rows cover everything, so their fourth column must be {either}")
    if background is not None:
        paths[paths < 0] = index[background]
    return paths, known


def _state_name(column: str, spellings: dict[str, str]) -> str:
    """BED's fourth column ends at a tab, or at a space unless a state's name holds one. Case need not match."""
    whole = column.strip()
    texts = whole, whole.strip('"'), whole.partition(" ")[0].strip('"')
    return next((spellings[key] for text in texts for key in (text, text.casefold()) if key in spellings), texts[-1])


def _are_region_names(labels: list[str], rows: BedRows) -> bool:
    """Whether a fourth column only names the regions, and holds neither classes nor bedGraph's values."""
    distinct = set(labels) - {"", "."}
    if len(distinct) <= 1:  # But a lone 0 may well mean "not marked".
        return not any(NUMBER.fullmatch(label) and not float(label) for label in distinct)
    if all(map(NUMBER.fullmatch, distinct)):
        is_bedgraph = not rows.has_more_columns and all(" " not in text.strip() for text in rows.label_texts)
        if is_bedgraph or distinct <= {"-1", "0", "1"}:
            return False
    elif len(distinct) == 2 and len({re.sub(r"\d+", "", label) for label in distinct}) == 2:
        return False  # Two words such as "low" and "high", unlike "peak_1" and "peak_2".
    return len(distinct) > _MANY_NAMES or len(distinct) >= 0.75 * len(np.unique(rows.lines))


@jit
def _paint(starts: Any, ends: Any, states: Any, paths: Any) -> int:
    """Write each span's state. Gives the first span that meets another state, or −1."""
    for span in range(len(starts)):
        for place in range(starts[span], ends[span]):
            if paths[place] >= 0 and paths[place] != states[span]:
                return span
            paths[place] = states[span]
    return -1
