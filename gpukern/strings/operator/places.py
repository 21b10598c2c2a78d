"""Windows as places in a table that has an entry for every possible one, in alphabetical order."""

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, jit, simd
from gpukern.sequences import Alphabet, Sequences
from gpukern.strings.kernels import MAX_WINDOW
from gpukern.strings.masks import Mask
from gpukern.strings.operator.lists import Lists
from gpukern.strings.side import Side

MAX_ENTRIES = 2**32 - 1
_LANES = 32
_ITEM, _THREADS = 1024, 256  # The letters of an item, and the threads of the CUDA block that has it.


@jit
def _places(
    first: int, last: int, codes: Array, size: int, steps: Array, origin: int, none: int, places: Array
) -> None:
    """The place of the window at each letter: `origin` plus its codes times `steps`, modulo 2³²."""
    simd.keep_loops()
    at, end = first * _ITEM, min(last * _ITEM, len(places))
    while at + _LANES <= end:
        place, largest = simd.full(_LANES, origin, np.uint32), simd.full(_LANES, 0, np.uint8)
        for position in range(len(steps)):
            letters = simd.load(codes, at + position, _LANES)
            place += simd.convert(letters, np.uint32) * steps[position]
            largest = simd.maximum(largest, letters)
        simd.store(places, at, simd.where(largest < size, place, none))
        at += _LANES
    for start in range(at, end):
        total, known = origin, True
        for position in range(len(steps)):
            total += codes[start + position] * np.int64(steps[position])
            known &= codes[start + position] < size
        places[start] = total if known else none


PLACES = Operation(
    "operator_places",
    _places,
    lambda call: Launch(call.items, _THREADS),
    constants={"ITEM": _ITEM, "THREADS": _THREADS, "MAX_WINDOW": MAX_WINDOW},
)


def blank_lists(side: Side, device: Device) -> list[Lists]:
    """For each of the side's strands, lists with room for the places of each record's windows."""
    (codes, weights), starts = side.letters_on(device), side.batch.offsets[:-1]
    ends, room = np.maximum(side.batch.offsets[1:] - side.window + 1, starts), max(len(codes) - side.window + 1, 0)
    return [Lists(device.xp.empty(room, np.uint32), starts, ends, device, weights) for _ in range(side.strands)]


def fill_lists(lists: list[Lists], side: Side, mask: Mask) -> None:
    """Write the places of the words that the mask spells. A window with an unknown letter is just past the table."""
    size, steps = side.batch.alphabet.size, np.zeros(side.window, np.int64)
    entries, steps[list(mask)] = size ** len(mask), size ** np.arange(len(mask))[::-1]
    # The reverse complement reads the letters backwards, and counts each down from the last letter of the alphabet.
    for strand, (own, origin) in zip(lists, [(steps, 0), (-steps[::-1], entries - 1)], strict=False):
        device, places = strand.device, strand.places
        arguments = size, device.upload(own.astype(np.uint32)), origin, entries, places
        device.run(PLACES, ceil_div(len(places), _ITEM), side.letters_on(device)[0], *arguments)


def window_lists(side: Side, device: Device) -> list[Lists]:
    """For each of the side's strands, the places of each record's whole windows."""
    lists = blank_lists(side, device)
    fill_lists(lists, side, tuple(range(side.window)))
    return lists


def windows_at(places: np.ndarray, window: int, alphabet: Alphabet) -> Sequences:
    """The windows that have these places, each as a record."""
    codes, rest = np.empty((len(places), window), np.uint8), places.astype(np.uint32)
    for position in reversed(range(window)):
        before = rest // alphabet.size
        codes[:, position], rest = rest - before * alphabet.size, before
    return Sequences(codes.ravel(), np.arange(len(places) + 1) * window, alphabet)
