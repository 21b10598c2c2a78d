"""What the dense method's two forms share. Both count each record's words in full, for one term's masks."""

import math
from abc import abstractmethod

import numpy as np

from gpukern.cached import cached_property
from gpukern.strings.masks import masks_ignoring, word_fields
from gpukern.strings.methods.base import IndexMethod
from gpukern.strings.methods.counting import Words

_MAX_MASKS = 4096


class DenseMethod(IndexMethod):
    name = "dense"
    mismatches = 0  # A window counts for every word within this many of its own.

    def __str__(self) -> str:
        return f"dense ({self._n_masks * self._n_words:,} features)"

    def _plan(self) -> None:
        self._kept = self.problem.window - (self.ignored or 0)
        self._n_masks = math.comb(self.problem.window, self._kept)
        self._n_words = self.problem.alphabet.size**self._kept
        self._weight = 1 if self.ignored is None else self.problem.terms[self.ignored]
        if self._n_masks <= _MAX_MASKS:
            self._estimate()

    @abstractmethod
    def _estimate(self) -> None: ...

    @cached_property
    def _words(self) -> Words:
        x = self.problem.x
        changes = np.arange(self._n_words if self.mismatches else 1, dtype=x.key_type)
        fields = word_fields(x.form, masks_ignoring(x.window, self.ignored or 0))
        return Words.on(self.device, fields, changes[x.form.distances(changes) <= self.mismatches], self._n_words)
