"""Each letter's share of a score, and the share that another letter would have in its place: GkmExplain."""

import numpy as np

from gpukern.devices import ceil_div
from gpukern.learn.explaining.rules import Rule
from gpukern.learn.explaining.sums import LetterSums, new_result, shown_spans
from gpukern.learn.explaining.windows import Span
from gpukern.learn.scoring import RbfScorer, Scorer
from gpukern.strings import Problem

_MOST_SIMILARITIES = 1 << 24  # Of an RBF, at once.


def _rbf_factors(span: Span, rbf: RbfScorer) -> np.ndarray:
    """An RBF rises by exp(gamma (c − 1)) − exp(−gamma) as K̂ rises from 0 to c. The shares of c are scaled to that."""
    similarities = rbf.similarities(span.problem.x[span.records].batch)
    positive = np.where(similarities > 0, similarities, np.inf)
    rises = np.exp(rbf.gamma * (similarities - 1)) * -np.expm1(-rbf.gamma * positive)
    return rises / positive * rbf.norms**-0.5


def letter_shares(problem: Problem, scorer: Scorer | RbfScorer, sums: LetterSums, hypothetical: bool) -> np.ndarray:
    """For each letter of the problem's rows, each letter in its place if `hypothetical`, and each output."""
    device, size, scales = sums.device, problem.alphabet.size, problem.scales[0]
    rbf = scorer if isinstance(scorer, RbfScorer) else None
    rule = Rule.of_shares(problem, getattr(problem.kernel, "max_mismatches", None) if hypothetical else None)
    shares = new_result(problem, *[size] * hypothetical, scorer.outputs)
    with device.active():
        has_tables = rbf is None and sums.prepare(rule, len(shares))
        if not has_tables and not hypothetical:  # Pairs that would count only for other letters need not be found.
            rule = Rule.of_shares(problem, problem.radius)
        for span in shown_spans(problem, device, ceil_div(_MOST_SIMILARITIES, len(rbf.norms)) if rbf else None):
            known = span.codes < size  # An unknown letter has no share, and gives none to others.
            own_scales = device.upload(scales[span.records].repeat(np.diff(span.bounds)) * known)
            for output, found in enumerate(sums(span, rule, _rbf_factors(span, rbf) if rbf else None)):
                if hypothetical:
                    found *= own_scales[:, None]
                else:
                    found = span.observed(found, device) * own_scales
                shares[span.letters, ..., output] = device.download(found)
    return shares
