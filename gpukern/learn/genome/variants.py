"""What each ALT of a VCF file does to a score: the alternative's minus the reference's.

Without a window, it is deltaSVM's measure: the sum of the l-mers' own scores, over the allele with l − 1 letters on
each side. With one, it is the model's score of that many letters around the middle of the allele.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpukern.devices import Array, Device, DeviceLike, choose_device
from gpukern.errors import InputError
from gpukern.formats import FilePath, GenomeLike, Variants
from gpukern.learn.genome.alleles import Alleles, read_alleles
from gpukern.learn.genome.models import Model, checked_window, is_plain_sum, row_scores, table_pays, uploaded
from gpukern.sequences import DNA, Sequences, offsets_of, ranges
from gpukern.strings import Problem, Spectrum
from gpukern.strings.operator import window_lists

_LETTER_SECONDS = 3e-8  # To score a window's letter, on one thread.
_BATCHES = 4  # A guess, for a file that has more than one.


@dataclass(frozen=True, eq=False, repr=False)
class VariantEffects(Variants):
    """The variants that were scored, in the file's order, and the others under their reasons."""

    effects: np.ndarray
    left_out: dict[str, Variants]

    def __getitem__(self, key: Any) -> "VariantEffects":
        return VariantEffects(**super().__getitem__(key).columns(), effects=self.effects[key], left_out=self.left_out)

    def columns(self) -> dict[str, np.ndarray]:
        if self.effects.ndim == 1:
            return super().columns() | {"effect": self.effects}
        return super().columns() | {f"effect_{output}": column for output, column in enumerate(self.effects.T)}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.effects, dtype, copy=copy)


class Effects:
    """One model's effects on batches of variants, as variants × outputs."""

    def __init__(self, model: Model, first: Alleles, device: DeviceLike, threads: int | None) -> None:
        if model.alphabet != DNA:
            raise InputError(f"variants need a model of DNA, but this one's alphabet is {model.alphabet}")
        self._kernel, self._normalize, self._intercepts = model.kernel, model.normalize, model.intercepts
        window = first.window and checked_window(model, first.window)
        n_lmers = 2 * len(first.variants) * (window or model.kernel.window) * (1 if first.is_last else _BATCHES)
        self.device = device = choose_device(device, threads, n_lmers * _LETTER_SECONDS)
        self._scorer: Model | list[Array] = model  # Where tables will do, the model is let go.
        if table_pays(model, n_lmers) and (is_plain_sum(model) or not window):
            self._scorer = uploaded((model.lmer_weights if window else model.lmer_scores)(device=device), device)

    def __call__(self, alleles: Alleles) -> np.ndarray:
        scorer, length, device = self._scorer, self._kernel.window, self.device
        if not len(alleles.variants):
            return np.zeros((0, len(self._intercepts)))
        records = alleles.windows if alleles.window else alleles.contexts(length)
        with device.active():
            if isinstance(scorer, list):
                (lists,) = window_lists(Problem.of(Spectrum(length), records, None, device.host).x, device)
                scores = np.stack([device.download(lists.gather(table)) for table in scorer], axis=1)
                if alleles.window and self._normalize:  # The intercept cancels.
                    scores /= np.sqrt(alleles.norms(self._kernel, device))[:, None]
            elif alleles.window:
                scores = row_scores(scorer, records.codes.reshape(-1, alleles.window), device)
                scores = np.where(np.isnan(scores), self._intercepts, scores)
            else:
                scores = _lmer_sums(records, scorer, device)
        return scores[1::2] - scores[::2]


def _lmer_sums(contexts: Sequences, model: Model, device: Device) -> np.ndarray:
    """Without a table, each l-mer is scored as a record."""
    counts = contexts.lengths - model.kernel.window + 1
    lmers = sliding_window_view(contexts.codes, model.kernel.window)[ranges(contexts.offsets[:-1], counts)]
    return np.add.reduceat(np.nan_to_num(row_scores(model, lmers, device)), offsets_of(counts)[:-1])


def variant_effects(
    model: Model, vcf: FilePath, genome: GenomeLike, window: int | None, device: DeviceLike, threads: int | None
) -> VariantEffects:
    scored, values, left_out, effects = [], [], dict[str, list[Variants]](), None
    for alleles in read_alleles(vcf, genome, window):
        effects = effects or Effects(model, alleles, device, threads)
        scored.append(alleles.variants)
        values.append(effects(alleles))
        for reason, some in alleles.left_out.items():
            left_out.setdefault(reason, []).append(some)
    joined = np.concatenate(values)
    return VariantEffects(
        **Variants.joined(scored).columns(),
        effects=joined if len(model.intercepts) > 1 else joined[:, 0],
        left_out={reason: Variants.joined(parts) for reason, parts in left_out.items()},
    )
