"""What each ALT of a VCF file does to a score: the alternative's minus the reference's.

Without a window, it is deltaSVM's measure: the sum of the l-mers' own scores, over the allele with l − 1 letters on
each side. With one, it is the model's score of that many letters around the middle of the allele.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpukern.devices import Device, DeviceLike, choose_device
from gpukern.errors import InputError
from gpukern.formats import FilePath, GenomeLike, Variants
from gpukern.learn.genome.alleles import Alleles, read_alleles
from gpukern.learn.genome.models import Model, checked_window, is_plain_sum, row_scores, table_pays, uploaded
from gpukern.sequences import DNA, Sequences, offsets_of, ranges
from gpukern.strings import Problem, Spectrum
from gpukern.strings.operator import window_lists

_LETTER_SECONDS = 3e-8  # To score a window's letter, on one thread.


@dataclass(frozen=True, eq=False, repr=False)
class VariantEffects(Variants):
    """The variants that were scored, in the file's order, and the others under their reasons."""

    effects: np.ndarray
    left_out: dict[str, Variants]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.effects, dtype, copy=copy)


class Effects:
    """One model's effects on batches of variants, as variants × outputs."""

    def __init__(self, model: Model, first: Alleles, device: DeviceLike, threads: int | None) -> None:
        if model.alphabet != DNA:
            raise InputError(f"variants need a model of DNA, but this one's alphabet is {model.alphabet}")
        self.model, length, window = model, model.kernel.window, first.window and checked_window(model, first.window)
        n_lmers = 2 * len(first.variants) * (window or length)
        self.device, self._tables = choose_device(device, threads, n_lmers * _LETTER_SECONDS), []
        if table_pays(model, n_lmers) and (is_plain_sum(model) or not window):
            table = (model.lmer_weights if window else model.lmer_scores)(device=self.device)
            self._tables = uploaded(table, self.device)

    def __call__(self, alleles: Alleles) -> np.ndarray:
        model, device = self.model, self.device
        if not len(alleles.variants):
            return np.zeros((0, len(model.intercepts)))
        records = alleles.windows if alleles.window else alleles.contexts(model.kernel.window)
        with device.active():
            if self._tables:
                (lists,) = window_lists(Problem.of(Spectrum(model.kernel.window), records, None, device.host).x, device)
                scores = np.stack([device.download(lists.gather(table)) for table in self._tables], axis=1)
                if alleles.window and model.normalize:  # The intercept cancels.
                    scores /= np.sqrt(alleles.norms(model.kernel, device))[:, None]
            elif alleles.window:
                scores = row_scores(model, records.codes.reshape(-1, alleles.window), device)
                scores = np.where(np.isnan(scores), model.intercepts, scores)
            else:
                scores = _lmer_sums(records, model, device)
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
