"""Known paths from a file, checked against their records."""

from collections.abc import Sequence

from gpukern.checks import listed
from gpukern.errors import InputError
from gpukern.formats import FilePath, naming_errors, read_paths
from gpukern.hmm.gaps import gaps_of
from gpukern.hmm.paths import as_paths
from gpukern.sequences import Ragged, Sequences, record_at


def read_labels(path: FilePath, batch: Sequences, states: Sequence[str], background: str | None = None) -> Ragged:
    """The path of each record, from BED or from a path file.

    BED's fourth column names the state, and what no row covers is in the state `background`.
    A path file has the states' names, with spaces between them, or without if each is one character: either
    a record on each line, or under ">name" headers.
    """
    states = list(states)
    if background is not None and background not in states:
        raise InputError(f"the background {background!r} is not a state; the states are {listed(states)}")
    paths = read_paths(path, batch, states, background)
    with naming_errors(path):
        if paths.values.min(initial=0) < 0:
            # Labels in a gap are not counted, so it needs no row.
            paths.values[(paths.values < 0) & gaps_of(batch).mask(batch.offsets)] = 0
        if paths.values.min(initial=0) < 0:
            record = record_at(batch.offsets, place := paths.values.argmin())
            raise InputError(
                f"no row covers position {place - batch.offsets[record] + 1} of {batch.label(record)}; "
                "name the state of such positions with --background"
            )
        return Ragged(as_paths(paths, batch, states, ()), batch.offsets)
