"""Results that have an entry for each letter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.report import counted


@dataclass(frozen=True, eq=False, repr=False)
class Ragged(Sequence[np.ndarray]):
    """One array for each record, as views of `values`, where they lie end to end."""

    values: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, key: Any) -> Any:
        record = range(len(self))[key]
        if isinstance(record, range):
            return [self[i] for i in record]
        return self.values[self.offsets[record] : self.offsets[record + 1]]

    def __repr__(self) -> str:
        shape = " × ".join(f"{n:,}" for n in self.values.shape)
        return f"<Ragged: {counted(len(self), 'record')}, {shape} {self.values.dtype} in all>"
