"""The operation that counts each record's words, which the dense methods start from."""

from typing import Any

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, every, jit, simd
from gpukern.strings.masks import SPELLED_AT_ONCE, spelled
from gpukern.strings.windows import KEY_TYPES, Windows

DIGIT_BITS = 7  # Of a count, in one int8.
CUDA_WORDS = 8192  # As many as a block counts.


@jit
def _count_words(
    first: int, last: int, keys: Array, starts: Array, ends: Array, fields: Array, changes: Array, pitch: int,
    shift: int, largest: Array, features: Array,
) -> None:  # fmt: skip
    """Each window counts once for each of the `changes` to its key. `largest` or `features` may be empty."""
    longest = 0
    for record in range(first, last):
        longest = max(longest, ends[record] - starts[record])
    words, counts = np.empty(longest * len(changes) + SPELLED_AT_ONCE, np.uint32), np.zeros(pitch, np.uint32)
    for record in range(first, last):
        start, n, most = starts[record], ends[record] - starts[record], np.uint32(0)
        for mask in range(len(fields)):
            for change in range(len(changes)):
                for at in range(0, n, SPELLED_AT_ONCE):
                    changed = simd.load(keys, start + at, SPELLED_AT_ONCE) ^ changes[change]
                    simd.store(words, change * n + at, spelled(changed, fields[mask]))
            for i in range(n * len(changes)):
                counts[words[i]] = count = np.uint32(counts[words[i]] + 1)
                most = max(most, count)
            for word in range(pitch if len(features) else 0):
                features[record, mask * pitch + word] = counts[word] >> shift & (1 << DIGIT_BITS) - 1
            for i in range(n * len(changes)):
                counts[words[i]] = 0
        if len(largest):
            largest[record] = most


def _launch(call: Any) -> Launch:
    return Launch(
        (call.items, len(call.fields), ceil_div(call.pitch, CUDA_WORDS)), 256, 4 * min(call.pitch, CUDA_WORDS)
    )


COUNT_WORDS = Operation("count_words", _count_words, _launch, every(Key=KEY_TYPES))


class WordCounter:
    """Counts the words of some masks on a device. A record's features are its counts for one mask after another."""

    def __init__(self, fields: np.ndarray, changes: np.ndarray, n_words: int, device: Device) -> None:
        self.fields, self.changes, self.device = device.upload(fields), device.upload(changes), device
        self.pitch = ceil_div(n_words, 16) * 16  # Tensor cores read 16 bytes at a time.

    def _run(self, windows: Windows, shift: int, largest: Array, features: Array) -> None:
        arguments = windows.keys, windows.starts, windows.ends, self.fields, self.changes, self.pitch
        self.device.run(COUNT_WORDS, len(windows), *arguments, shift, largest, features)

    def largest(self, windows: Windows) -> np.ndarray:
        """Each record's largest count."""
        largest = self.device.xp.zeros(len(windows), np.int32)
        self._run(windows, 0, largest, self.device.xp.empty((0, 0), np.int8))
        return self.device.download(largest)

    def features(self, windows: Windows, digit: int) -> Array:
        """One digit of each count, with rows of zeros up to a multiple of 4, which cuBLAS needs."""
        features = self.device.xp.empty((ceil_div(len(windows), 4) * 4, len(self.fields) * self.pitch), np.int8)
        features[len(windows) :] = 0
        self._run(windows, DIGIT_BITS * digit, self.device.xp.empty(0, np.int32), features)
        return features
