"""The operation that counts each record's words, which the dense methods start from."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, every, jit, simd
from gpukern.strings.masks import SPELLED_AT_ONCE, spelled
from gpukern.strings.windows import KEY_TYPES, Windows

DIGIT_BITS = 7  # Of a count, in one int8.
CUDA_WORDS = 8192  # As many as a block counts.
_CUDA_THREADS = 256


class Words(NamedTuple):
    """What is counted. A record's *features* are its counts for one mask after another."""

    fields: Array  # For each mask.
    changes: Array  # A window counts once for each of these, which its key is XORed with.
    pitch: int  # The room for one mask's words.

    @classmethod
    def on(cls, device: Device, fields: np.ndarray, changes: np.ndarray, n_words: int) -> "Words":
        pitch = ceil_div(n_words, 16) * 16  # Tensor cores read 16 bytes at a time.
        return cls(device.upload(fields), device.upload(changes), pitch)

    def largest(self, device: Device, windows: Windows) -> np.ndarray:
        """Each record's largest count."""
        largest = device.xp.zeros(windows.n_records, np.int32)
        device.run(COUNT_WORDS, windows.n_records, windows, self, 0, largest, None)
        return device.download(largest)

    def features(self, device: Device, windows: Windows, digit: int) -> Array:
        """One digit of each count, with rows of zeros up to a multiple of 4, which cuBLAS needs."""
        features = device.xp.empty((ceil_div(windows.n_records, 4) * 4, len(self.fields) * self.pitch), np.int8)
        features[windows.n_records :] = 0
        device.run(COUNT_WORDS, windows.n_records, windows, self, digit, None, features)
        return features


@jit
def _count_words(
    first: int, last: int, windows: Windows, words: Words, digit: int, largest: Array | None, features: Array | None
) -> None:
    keys, changes, longest = windows.keys, words.changes, 0
    for record in range(first, last):
        longest = max(longest, windows.ends[record] - windows.starts[record])
    found, counts = np.empty(longest * len(changes) + SPELLED_AT_ONCE, np.uint32), np.zeros(words.pitch, np.uint32)
    for record in range(first, last):
        start, n, most = windows.starts[record], windows.ends[record] - windows.starts[record], np.uint32(0)
        for mask in range(len(words.fields)):
            for change in range(len(changes)):
                for at in range(0, n, SPELLED_AT_ONCE):
                    changed = simd.load(keys, start + at, SPELLED_AT_ONCE) ^ changes[change]
                    simd.store(found, change * n + at, spelled(changed, words.fields[mask]))
            for i in range(n * len(changes)):
                counts[found[i]] = count = np.uint32(counts[found[i]] + 1)
                most = max(most, count)
            if features is not None:
                for word in range(words.pitch):
                    features[record, mask * words.pitch + word] = (counts[word] >> DIGIT_BITS * digit) % 2**DIGIT_BITS
            for i in range(n * len(changes)):
                counts[found[i]] = 0
        if largest is not None:
            largest[record] = most


def _launch(call: Any) -> Launch:
    blocks = call.items, len(call.words.fields), ceil_div(call.words.pitch, CUDA_WORDS)
    return Launch(blocks, _CUDA_THREADS, 4 * min(call.words.pitch, CUDA_WORDS))


_CONSTANTS = {"THREADS": _CUDA_THREADS, "BLOCK_WORDS": CUDA_WORDS, "DIGIT_BITS": DIGIT_BITS}
COUNT_WORDS = Operation("count_words", _count_words, _launch, every(Key=KEY_TYPES), _CONSTANTS)
