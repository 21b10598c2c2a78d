"""Made-up profiles and proteins, and what HMMER and the textbook say of them."""

import functools
import io

import numpy as np
import pyhmmer
from pyhmmer.easel import DigitalSequenceBlock, TextMSA, TextSequence
from pyhmmer.plan7 import Background, Builder

from gpukern.homology.columns import AMINO, BACKGROUND

ACIDS = np.array(list("ACDEFGHIKLMNPQRSTVWY"))


def random_protein(rng, length, frequencies=BACKGROUND):
    return "".join(rng.choice(ACIDS, length, p=np.divide(frequencies, sum(map(float, frequencies)), dtype=float)))


def mutated(rng, text, rate, gap=""):
    """With substitutions and a few deletions. Without a `gap` to keep it aligned, it has insertions too."""
    letters = [
        random_protein(rng, 1) if change else c for c, change in zip(text, rng.random(len(text)) < rate, strict=True)
    ]
    for at in rng.integers(0, len(text), rng.poisson(len(text) / 60)):
        letters[at : at + 5] = [gap] * len(letters[at : at + 5])
        if not gap:
            letters[rng.integers(len(text))] += random_protein(rng, 4)
    return "".join(letters)


@functools.cache
def family(length, biased=False):
    """A profile of about this many columns, and the ancestor of its family."""
    rng = np.random.default_rng(length)
    ancestor = random_protein(rng, length, BACKGROUND + np.isin(ACIDS, list("KES")) * biased * 0.3)
    rows = [TextSequence(name=str(i), sequence=mutated(rng, ancestor, 0.4, "-")) for i in range(12)]
    alignment = TextMSA(name=f"family{length}", accession=f"F{length}.1", sequences=rows).digitize(AMINO)
    quick = {"EmN": 40, "EvN": 40, "EfN": 40}  # Calibrating is most of the work.
    profile = Builder(AMINO, **quick).build_msa(alignment, Background(AMINO))[0]
    profile.cutoffs.gathering = (20.0, 12.0)
    return profile, ancestor


def awkward_proteins(ancestors, seed, n=12):
    """Relatives near the filters' thresholds, fragments, repeats, biased and shuffled ones, rare letters and stops."""
    rng, proteins = np.random.default_rng(seed), ["", "M", "M*", "XXXX"]
    for ancestor in ancestors * n:
        start = rng.integers(len(ancestor))
        fragment = ancestor[start : start + rng.integers(6, 40)]
        flanks = [random_protein(rng, rng.integers(60)) for _ in range(2)]
        spoiled = np.array(list(mutated(rng, ancestor[-70:], 0.3) + "M"))
        spoiled[rng.integers(0, len(spoiled), 6)] = rng.choice(list("XBZJUO*x"), 6)
        proteins += [
            mutated(rng, ancestor[start:][:150], rng.uniform(0.4, 0.8)).join(flanks),
            fragment,
            flanks[0].join(mutated(rng, fragment[:14], 0.3) for _ in range(rng.integers(2, 7))),
            mutated(rng, fragment, 0.3) + random_protein(rng, 90, BACKGROUND + np.isin(ACIDS, list("KES"))),
            "".join(rng.permutation(list(ancestor[:200]))),
            "".join(spoiled) + "*",
        ]
    return proteins


def digital(proteins, names=None):
    names = names or map(str, range(1, len(proteins) + 1))
    texts = (TextSequence(name=name, sequence=text) for name, text in zip(names, proteins, strict=True))
    return DigitalSequenceBlock(AMINO, [text.digitize(AMINO) for text in texts])


def passes_hmmer(profile, proteins, counter="n_past_fwd"):
    """Whether each protein gets past HMMER's filters."""
    pipeline, optimized = pyhmmer.plan7.Pipeline(AMINO), profile.to_profile().to_optimized()
    block = digital(proteins)
    totals = [
        pipeline.search_hmm(optimized, block[i : i + 1]).__getstate__()["pipeline"][counter] for i in range(len(block))
    ]
    return np.diff(totals, prepend=0) > 0


def tables(all_hits):
    """The lines of --tblout and --domtblout, without comments."""
    stream = io.BytesIO()
    for form in "targets", "domains":
        for hits in all_hits:
            hits.write(stream, form, header=False)
    return [line.split() for line in stream.getvalue().decode().splitlines()]


def local_score(profile, protein, add):
    """The textbook's recurrence, in nats: Viterbi if `add` is np.maximum, and Forward if it is np.logaddexp."""
    with np.errstate(divide="ignore"):
        mm, mi, md, im, ii, dm, dd = np.log(np.array(profile.transition_probabilities, float)).T
    matches = np.array(profile.to_profile().emission_scores, float)[:, ::2]
    used = [1.0]
    for k in range(profile.M):
        used.append(used[k] * np.exp(np.logaddexp(mm[k], mi[k])) + (1 - used[k]) * np.exp(dm[k]))
    entries = np.log(used[1:] / np.dot(used[1:], np.arange(profile.M, 0, -1)))
    move = np.log(3 / (len(protein) + 3))
    loop = 0 if add is np.maximum else np.log1p(-np.exp(move))
    (m, i, d), flank, found = np.full((3, profile.M + 1), -np.inf), 0.0, -np.inf
    for letter in protein.upper():
        before = add.reduce([m + mm, i + im, d + dm])[:-1]
        i = add(m + mi, i + ii)
        m = np.r_[-np.inf, add(before, add(flank, found) + move + entries) + matches[AMINO.symbols.index(letter), 1:]]
        for k in range(1, profile.M):
            d[k + 1] = add(m[k] + md[k], d[k] + dd[k])
        flank, found = flank + loop, add(found + loop, add.reduce(add(m, d)) - np.log(2))
    return found + move - 3 * (add is np.maximum)
