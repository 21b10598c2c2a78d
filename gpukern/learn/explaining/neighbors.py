"""Letter sums from each window's possible neighbours, for an RBF whose support holds most possible windows.

For each record, the support's windows are added into a table with that record's factors. A window then reads the
entries of all keys within the radius of its own, and a matrix product with the rule's amounts gives its columns' sums.
"""

import numpy as np

from gpukern.devices import Array, CpuDevice, Device, Launch, Operation, ceil_div, jit
from gpukern.learn.explaining.pairs import ball_size, listed_windows
from gpukern.learn.explaining.rules import Rule
from gpukern.learn.explaining.windows import Span, spans_of, uploaded
from gpukern.sequences import slices
from gpukern.strings import Problem
from gpukern.strings.operator import blas_threads

# A posting is a support's window in 64 bits: its key, its record and its weight.
_KEY_SHIFT, _OWNER_SHIFT = 40, 8
_RANGE, _THREADS = 1 << 13, 256  # The keys of an item, and the threads of the CUDA block that has it.
_LISTED_LETTERS = 1 << 20
_READS = {"cpu": 1 << 18, "cuda": 1 << 24}  # At once.
# On one CPU thread: for a posting, an entry of the table, a read of one, and a multiplication.
_POSTING_SECONDS, _ENTRY_SECONDS, _READ_SECONDS, _PRODUCT_SECONDS = 1.3e-9, 5e-10, 5e-9, 6e-11


@jit
def _explain_counts(first: int, last: int, postings: Array, starts: Array, factors: Array, table: Array) -> None:
    for item in range(first, last):
        table[item * _RANGE : (item + 1) * _RANGE] = 0
        for posting in postings[starts[item] : starts[item + 1]]:
            owner = np.uint32(posting >> np.uint64(_OWNER_SHIFT))
            table[posting >> np.uint64(_KEY_SHIFT)] += factors[owner] * np.uint8(posting)


EXPLAIN_COUNTS = Operation(
    "explain_counts",
    _explain_counts,
    lambda call: Launch(call.items, _THREADS),
    constants={"RANGE": _RANGE, "THREADS": _THREADS, "KEY_SHIFT": _KEY_SHIFT, "OWNER_SHIFT": _OWNER_SHIFT},
)


def neighbor_seconds(support: Problem, rule: Rule, records: int, letters: int, device: Device) -> float:
    """An estimate for records with this many letters in all; infinite if the memory or a posting is too small."""
    form, postings = support.x.form, len(support.y.batch.codes) * support.strands
    entries, sums = 1 << form.bits * form.window, form.window << form.bits
    neighbors = ball_size(form.window, rule.radius, 1 << form.bits)
    n_bytes = 8 * (2 * postings + entries * _tables(device) + 4 * neighbors * sums)
    if entries > 1 << 64 - _KEY_SHIFT or n_bytes > min(device.free_memory(), device.host.free_memory()) // 2:
        return np.inf
    tables = records * (postings * _POSTING_SECONDS + entries * _ENTRY_SECONDS)
    return tables + letters * neighbors * (_READ_SECONDS + sums * _PRODUCT_SECONDS)


def _tables(device: Device) -> int:
    """Each thread of a CPU takes records of its own."""
    return device.workers if device.kind == "cpu" else 1


class Neighbors:
    """The support's windows, sorted by key."""

    def __init__(self, support: Problem, device: Device) -> None:
        self.form, self.device, parts = support.x.form, device, []
        self.entries = 1 << self.form.bits * self.form.window
        for span in spans_of(support.transposed(), _LISTED_LETTERS):
            keys, weights, owners = (each.astype(np.uint64) for each in listed_windows(span))
            parts.append(keys << _KEY_SHIFT | owners + span.records.start << _OWNER_SHIFT | weights)
        (postings := np.concatenate(parts)).sort()
        firsts = np.arange(0, self.entries, _RANGE, dtype=np.uint64) << _KEY_SHIFT
        self._postings = device.upload(postings), device.upload(np.append(postings.searchsorted(firsts), len(postings)))
        self._rules: dict[Rule, tuple[Array, Array]] = {}

    def _amounts(self, rule: Rule) -> tuple[Array, Array]:
        """The flips that give a key's neighbours, and what each adds for each column and each flip of its letter."""
        form, letters, flips = self.form, np.arange(1 << self.form.bits), np.zeros(1, np.uint64)
        for _ in range(form.window):
            flips = (flips[:, None] << form.bits | letters.astype(np.uint64)).ravel()
            flips = flips[form.distances(flips) <= rule.radius]
        flips = flips.astype(np.int64)
        own = (flips[:, None] >> np.arange(form.window) * form.bits) % len(
            letters
        )  # Columns, from the last to the first.
        others = np.count_nonzero(own, axis=1)[:, None] - (own > 0)
        agreeing, differing, common = (np.array(amounts, float)[others] for amounts in rule)
        amounts = common[..., None] + (own[..., None] == letters) * np.where(own > 0, differing, agreeing)[..., None]
        return self.device.upload(flips), self.device.upload(amounts.reshape(len(flips), -1))

    def sums(self, span: Span, rule: Rule, factors: np.ndarray) -> Array:
        """`factors` is the span's records × the support's."""
        device, xp, (window, size, bits, *_) = self.device, self.device.xp, self.form
        if rule not in self._rules:
            self._rules[rule] = self._amounts(rule)
        (flips, amounts), (keys, holes, weights) = self._rules[rule], uploaded(span.packed, device)
        keys, found = keys.astype(np.int64), xp.empty((len(keys), window << bits))
        bounds = [*span.bounds[:-1].tolist(), len(keys)]  # Of each record's windows.
        tables = [xp.empty(ceil_div(self.entries, _RANGE) * _RANGE) for _ in range(min(_tables(device), len(factors)))]

        def read(record: int) -> None:
            with device.active():
                table = tables.pop()
                device.run(EXPLAIN_COUNTS, len(table) // _RANGE, *self._postings, device.upload(factors[record]), table)
                for some in slices(bounds[record], bounds[record + 1], ceil_div(_READS[device.kind], len(flips))):
                    found[some] = table.take(keys[some, None] ^ flips) @ amounts
                tables.append(table)

        with blas_threads(1):
            CpuDevice(len(tables)).each(read, range(len(factors)))
        sums, rows = xp.zeros((len(span), size)), xp.arange(len(span))[:, None]
        for i in range(window):  # Window p + i has the letter p in its i-th column from the end.
            covering = slice(i, i + len(span))
            counts = weights[covering] * (holes[covering] & ~np.uint32(1 << window - 1 - i) == 0)
            letter_flips = (keys[covering, None] >> i * bits) % (1 << bits) ^ xp.arange(size)
            sums += found[rows + i, (i << bits) + letter_flips] * counts[:, None]
        return sums
