"""Each letter's share of a score, and the share that another letter would have in its place: GkmExplain."""

import numpy as np

from gpukern.devices import Array
from gpukern.learn.explaining.rules import Rule
from gpukern.learn.explaining.sums import LetterSums, new_result, shown_spans
from gpukern.learn.explaining.windows import Span
from gpukern.learn.scoring import RbfScorer
from gpukern.strings import Problem


def _rbf_factors(span: Span, rbf: RbfScorer) -> Array:
    """An RBF rises by exp(gamma (c − 1)) − exp(−gamma) as K̂ rises from 0 to c. The shares of c are scaled to that."""
    xp, similarities = span.device.xp, rbf.normalized(rbf.values(span.own_problem), span.scales)
    positive = xp.where(similarities > 0, similarities, np.inf)
    rises = xp.exp(rbf.gamma * (similarities - 1)) * -xp.expm1(-rbf.gamma * positive)
    return rises / positive * rbf.scales


def letter_shares(problem: Problem, sums: LetterSums, hypothetical: bool) -> np.ndarray:
    """For each letter of the problem's rows, each letter in its place if `hypothetical`, and each output."""
    scorer, device, size, scales = sums.scorer, sums.device, problem.alphabet.size, problem.scales[0]
    rule = Rule.of_shares(problem, getattr(problem.kernel, "max_mismatches", None) if hypothetical else None)
    shares = new_result(problem, *[size] * hypothetical, scorer.outputs)
    with device.active():
        if not sums.prepare(rule, len(shares)) and not hypothetical:
            rule = Rule.of_shares(problem, problem.radius)  # Pairs that count only for other letters need not be found.
        for span in shown_spans(problem, scorer):
            own_scales = span.for_letters(scales) * (
                span.codes < size
            )  # An unknown letter has no share, and gives none.
            factors = _rbf_factors(span, scorer) if isinstance(scorer, RbfScorer) else None
            for output, found in enumerate(sums(span, rule, factors)):
                if hypothetical:
                    found *= own_scales[:, None]
                else:
                    found = span.observed(found) * own_scales
                shares[span.letters, ..., output] = device.download(found)
    return shares
