"""Cutting long records into chunks, and sharing those among slots. A slot is a thread or block with its scratch."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from gpukern.checks import SURELY_FITS, check_room
from gpukern.devices import Array, Device, Launch, ceil_div, inline
from gpukern.hmm.chunks import longest_first
from gpukern.hmm.semi.lattice import LANES, MAX_STATES, PROBABILITY, SURVIVAL, Grammar, Sites
from gpukern.sequences import cut, offsets_of, slices

FORWARD, BACKWARD = 0, 1
MAX_THREADS = 256
_SLOTS_PER_WORKER = {"cpu": 2, "cuda": 32}
_LEAST_WARM_UP = 512
_WINDOW_BYTES_PER_WORKER = 1 << 26
_UNSPLIT = "a record of {:,} positions, which this model cannot split,"


class Chunk(NamedTuple):
    """One chunk in a loop or, on the host, an array for each field of many. It runs more sites than it keeps."""

    run_from: Any
    keep_from: Any
    keep_to: Any
    run_to: Any
    # The rows for its copies of the boundaries at `keep_from` and at `keep_to`, or −1 at a record's end.
    # Boundary b has row 2b from the chunk before it, and row 2b + 1 from the chunk after it.
    left: Any
    right: Any
    opens: Any  # Whether it runs from the start probabilities, and not from a guess.
    record: Any

    def where(self, chosen: np.ndarray | slice) -> "Chunk":
        return Chunk._make(field[chosen] for field in self)


class Schedule(NamedTuple):
    """One launch. Slot i runs the chunks i, i + slots, and so on."""

    chunks: Array  # A row for each, longest first.
    slots: int
    scratch_offsets: Array  # Where each slot's scratch begins, in sites.
    scratch_sites: int
    boundaries: Array  # [copy, direction, log values and last their common offset]
    log_probs: Array  # Of each record, as its last chunk finds it.


class Window(NamedTuple):
    """The sites of one launch, from whose first its chunks count. It has their observations or their log emissions."""

    places: slice
    observations: Array | None
    rows: Array | None
    result: Array | None  # Its part of the paths or of the trellis.


CONSTANTS = {field.upper(): column for column, field in enumerate(Chunk._fields)}  # What semi.cuh needs.
CONSTANTS |= {"FORWARD": FORWARD, "BACKWARD": BACKWARD, "PROBABILITY": PROBABILITY, "SURVIVAL": SURVIVAL}
CONSTANTS |= {"MAX_STATES": MAX_STATES, "MAX_THREADS": MAX_THREADS}


@inline
def chunk_of(row: Any) -> Chunk:
    return Chunk(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7])


@inline
def copy_at(chunk: Chunk, site: int) -> int:
    """The row for the chunk's copy of the boundary just before `site`, or −1 if there is none."""
    return chunk.right if site == chunk.keep_to else chunk.left if site == chunk.keep_from else -1


def first_warm_up(grammar: Grammar, spacing: float = 1.0) -> int:
    """In sites that lie this far apart."""
    return _LEAST_WARM_UP + int(8 * grammar.widths.max() / spacing)


def cut_sites(device: Device, grammar: Grammar, sites: Sites, warm_up: int) -> Chunk:
    """Chunks for every slot, as long as they stay long beside their warm-ups and short enough for the cache."""
    offsets, lengths = sites.offsets, np.diff(sites.offsets)
    per_slot = ceil_div(int(offsets[-1]), device.workers * _SLOTS_PER_WORKER[device.kind])
    longest = min(max(per_slot, 4 * warm_up), max(48 * warm_up, 1 << 16))
    counts = ceil_div(lengths, longest) if grammar.forgets else np.minimum(lengths, 1)
    records, begins, ends = cut(offsets[:-1], offsets[1:], counts)
    firsts, lasts = offsets[records], offsets[records + 1]
    run_from, run_to = np.maximum(begins - warm_up, firsts), np.minimum(ends + warm_up, lasts)
    left = np.where(begins > firsts, 2 * np.cumsum(begins > firsts) - 1, -1)
    right = np.where(ends < lasts, np.roll(left, -1) - 1, -1)
    opens = (run_from == firsts) & (sites.opens is None or sites.opens[records])
    return Chunk(run_from, begins, ends, run_to, left, right, opens, records)


def joined(chunks: Chunk, to_previous: np.ndarray) -> tuple[Chunk, np.ndarray]:
    """The chunks after some have been joined to the one before them, and which of them grew."""
    firsts = np.flatnonzero(~to_previous)
    lasts = np.append(firsts[1:], len(to_previous)) - 1
    last = chunks.where(lasts)
    return chunks.where(firsts)._replace(keep_to=last.keep_to, run_to=last.run_to, right=last.right), lasts > firsts


def new_result(device: Device, sites: Sites, *columns: int, dtype: Any = np.float64) -> Array:
    """Zeros, with a row for each site: on the device, unless they would crowd it."""
    shape = (int(sites.offsets[-1]), *columns)
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    fits = sites.keeps_results or 3 * n_bytes < device.free_memory()
    return (device.xp if fits else np).zeros(shape, dtype)


def windows(device: Device, sites: Sites, chunks: Chunk, result: Array | None) -> Iterator[tuple[Chunk, Window]]:
    """The chunks, in runs for which the device can hold what it lacks: observations, rows of emissions or results."""
    rows, first, all_observations = sites.rows, 0, cast(Array, sites.observations)
    site_bytes = 0 if result is None or device.owns(result) else result[:1].nbytes
    if rows is not None:
        site_bytes += 16 * len(rows.states) + rows.position_bytes  # With a row of gamma.
    elif not device.owns(all_observations):
        site_bytes += 4 + all_observations.itemsize
    elif not site_bytes:
        yield chunks, Window(slice(None), all_observations, None, result)
        return
    most = min(device.workers * _WINDOW_BYTES_PER_WORKER, device.free_memory() // 4) // site_bytes
    while first < len(chunks.record):
        origin = int(chunks.run_from[first])
        last = max(first + 1, int(np.searchsorted(chunks.run_to, origin + most, "right")))
        size, some = int(chunks.run_to[last - 1]) - origin, chunks.where(slice(first, last))
        check_room(device, size * site_bytes, _UNSPLIT.format(size), "give shorter records")
        places, observations, logs = slice(origin, origin + size), None, None
        if rows is None:
            observations = device.upload(all_observations[places]).astype(np.int32, copy=False)
        else:  # The CPU reads whole vectors.
            logs = device.xp.empty(size * len(rows.states) + LANES)[:-LANES].reshape(size, -1)
            rows.fill(places, True, logs)
        window = Window(places, observations, logs, None if result is None else device.upload(result[places]))
        yield Chunk._make([*(field - origin for field in some[:4]), *some[4:]]), window
        if result is not None and not device.owns(result):
            result[places] = device.download(window.result)
        first = last


def scheduled(
    device: Device, chunks: Chunk, site_bytes: int, slot_bytes: int, apart: bool, *outputs: Array
) -> Iterator[Schedule]:
    """In as many slots as have room for their scratch. The `outputs` are the boundaries and the log probabilities.

    It is one launch, unless the chunks must run `apart`, each in a slot of its own.
    """
    lengths = chunks.run_to - chunks.run_from
    ranking = longest_first(lengths)  # A slot's first chunk is then its longest.
    slots = device.workers * _SLOTS_PER_WORKER[device.kind]
    slots = max(slots, SURELY_FITS // (slot_bytes + site_bytes * lengths.max(initial=1))) if apart else slots
    offsets = offsets_of(lengths[ranking][:slots] + 1)
    needs = offsets * site_bytes + np.arange(len(offsets)) * slot_bytes
    if needs[-1] > SURELY_FITS:
        check_room(device, needs[1], _UNSPLIT.format(lengths.max()), "give shorter records")
        offsets = offsets[: max(2, int(np.searchsorted(needs, device.free_memory() // 2)))]
    rows = device.upload(np.column_stack(chunks)[ranking])
    for some in slices(0, len(rows), len(offsets) - 1) if apart and len(rows) else [slice(None)]:
        slots = min(len(rows[some]), len(offsets) - 1)
        yield Schedule(rows[some], slots, device.upload(offsets), int(offsets[slots]), *outputs)


def block_per_slot(slots: int, states: int, width: int) -> Launch:
    """A CUDA block with a power of two of lanes for each state: about one for every 16 durations."""
    groups, lanes = 1 << (states - 1).bit_length(), min(32, 1 << (width // 16).bit_length())
    return Launch(slots, min(max(groups * lanes, 32), MAX_THREADS))
