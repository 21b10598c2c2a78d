"""The change in a score from putting each letter at each position: in-silico mutagenesis."""

import numpy as np

from gpukern.devices import Array, Device
from gpukern.learn.explaining.norms import NormChanges
from gpukern.learn.explaining.rbf_effects import RbfEffects
from gpukern.learn.explaining.rules import Rule
from gpukern.learn.explaining.sums import LetterSums, new_result, shown_spans
from gpukern.learn.scoring import RbfScorer, Scorer
from gpukern.strings import Problem


def _scales(norms: Array, device: Device) -> Array:
    """A record without windows has the norm 0, and scores 0."""
    return 1 / device.xp.sqrt(device.xp.where(norms > 0, norms, np.inf))


def letter_effects(problem: Problem, scorer: Scorer | RbfScorer, sums: LetterSums) -> np.ndarray:
    """For each letter of the problem's rows, each letter in its place and each output, the change in the score."""
    device, rule = sums.device, Rule.of_scores(problem)
    effects = new_result(problem, problem.alphabet.size, scorer.outputs)
    norm_changes = None if problem.norms is None else NormChanges(problem, device)
    rbf_effects = RbfEffects(scorer) if isinstance(scorer, RbfScorer) else None
    with device.active():
        if isinstance(scorer, Scorer):
            sums.prepare(rule, len(effects), scorer)
            totals = scorer(problem.x.batch) if norm_changes else None
        for span in shown_spans(problem, device, long=norm_changes.long if norm_changes else None):
            if norm_changes and problem.norms:
                norms = device.upload(np.nan_to_num(problem.norms[0][span.records], posinf=0)[span.owners])
                old_scales, new_scales = _scales(norms, device), _scales(norms[:, None] + norm_changes(span), device)
            if rbf_effects:
                effects[span.letters] = device.download(rbf_effects(span, old_scales, new_scales))
                continue
            for output, found in enumerate(sums(span, rule)):
                changes = span.changes(found, device)
                if totals is not None:
                    total = device.upload(totals[span.records, output][span.owners])
                    changes = (total[:, None] + changes) * new_scales - (total * old_scales)[:, None]
                effects[span.letters, :, output] = device.download(changes)
    return effects
