"""The change in a score from putting each letter at each position: in-silico mutagenesis."""

import numpy as np

from gpukern.learn.explaining.norms import NewScales
from gpukern.learn.explaining.rbf_effects import RbfEffects
from gpukern.learn.explaining.rules import Rule
from gpukern.learn.explaining.sums import LetterSums, new_result, shown_spans
from gpukern.learn.scoring import RbfScorer
from gpukern.strings import Problem


def _linear_effects(problem: Problem, sums: LetterSums, effects: np.ndarray) -> None:
    scorer, device, rule = sums.scorer, sums.device, Rule.of_scores(problem)
    sums.prepare(rule, len(effects))
    if problem.norms is None:
        for span in shown_spans(problem, scorer):
            for output, changes in enumerate(sums.changes(span, rule)):
                effects[span.letters, :, output] = device.download(changes)
        return
    new_scales, totals = NewScales(problem, device), scorer(problem.x.batch)
    scores = totals * problem.scales[0][:, None]
    for span in shown_spans(problem, scorer, new_scales.long):
        scales = new_scales(span)
        for output, changes in enumerate(sums.changes(span, rule)):
            changes += span.for_letters(totals[:, output])[:, None]
            changes *= scales
            changes -= span.for_letters(scores[:, output])[:, None]
            effects[span.letters, :, output] = device.download(changes)


def _rbf_effects(problem: Problem, rbf: RbfScorer, effects: np.ndarray) -> None:
    new_scales, rbf_effects = NewScales(problem, rbf.device), RbfEffects(rbf)
    for span in shown_spans(problem, rbf, new_scales.long):
        effects[span.letters] = rbf.device.download(rbf_effects(span, new_scales(span)))


def letter_effects(problem: Problem, sums: LetterSums) -> np.ndarray:
    """For each letter of the problem's rows, each letter in its place and each output, the change in the score."""
    effects = new_result(problem, problem.alphabet.size, sums.scorer.outputs)
    with sums.device.active():
        if isinstance(sums.scorer, RbfScorer):
            _rbf_effects(problem, sums.scorer, effects)
        else:
            _linear_effects(problem, sums, effects)
    effects[problem.x.codes[:, None] == np.arange(problem.alphabet.size, dtype=np.uint8)] = 0  # Whatever the rounding.
    return effects
