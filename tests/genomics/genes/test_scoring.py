"""The scores of candidate genes, against their definition on the letters."""

import numpy as np
import pytest

from gpukern.genomics.genes.candidates import PADDING
from gpukern.genomics.genes.scoring import CLASSES, LogOdds, gene_scores
from tests.genomics.reference import reverse_complement, search_of

HOPELESS, BEHIND = -4, 25
SETS, OWN = 3, 1
SENSE = ["ATG", "GTG", "GCC", "GAA", "CTG", "AAA", "CAT", "GGC", "ACN", "CCG"]


def random_log_odds(rng, spread, k):
    def in_units(values):
        return np.rint(values * 2**11) / 2**11

    return LogOdds(
        coding=in_units(rng.normal(0, spread, (SETS, 4**k, CLASSES))),
        classes=in_units(rng.normal(-2, 1, CLASSES)),
        starts=rng.normal(size=(SETS, 4**k)),
        near_offsets=np.arange(-20, 20),
        near=rng.normal(size=(40, 65)),
        motif_offsets=np.arange(-45, -5),
        motif_at=rng.integers(3, size=40, dtype=np.uint64),
        motif_weights=rng.random(40, np.float32),
        motif_odds=rng.random((SETS, 3, 4**6 + 1)).astype(np.float32),
        no_motif=0.3,
    )


def number(letters):
    return int(letters.translate(str.maketrans("ACGT", "0123")), 4)


def number_or_unknown(letters):
    return 4 ** len(letters) if "N" in letters else number(letters)


def coding_score(model, text, start, end):
    """The best class's sum over the codons between the first and the last, each with the letters before it."""
    spans = [text[place - 6 : place + 3] for place in range(start + 3, end, 3)]
    return max(
        model.classes
        + sum(model.coding[OWN, number(span) % model.coding.shape[1]] for span in spans if "N" not in span)
    )


def start_score(model, text, start):
    before = "".join(
        "AAA" if "N" in codon else codon for codon in (text[start - 6 : start - 3], text[start - 3 : start])
    )
    near = [number_or_unknown(text[start + offset :][:3]) for offset in model.near_offsets]
    motifs = [number_or_unknown(text[start + offset :][:6]) for offset in model.motif_offsets]
    odds = model.no_motif + (model.motif_weights * model.motif_odds[OWN, model.motif_at, motifs]).sum(dtype=float)
    start_codon = model.starts[OWN, number(before + text[start : start + 3]) % model.starts.shape[1]]
    return start_codon + model.near[range(len(near)), near].sum() + np.log(odds)


@pytest.mark.parametrize(("spread", "k"), [(0.3, 8), (2.0, 8), (0.3, 6)])
def test_every_start_scores_as_defined(device, spread, k):
    rng = np.random.default_rng(1)
    genes = ["".join(rng.choice(SENSE, codons)) for codons in rng.integers(30, 400, 8)]
    text = "TAAC".join(genes)
    search = search_of(device, [text])
    found = search.candidates
    strands = "".join("N" * PADDING + strand for strand in (text, reverse_complement(text)))
    model = random_log_odds(rng, spread, k)

    coding = np.array(
        [coding_score(model, strands, *span) for span in zip(found.starts, found.ends[found.orfs], strict=True)]
    )
    behind = np.maximum.reduceat(coding, found.offsets[:-1])[found.orfs] - coding
    extra = [start_score(model, strands, s) if has else 0 for s, has in zip(found.starts, found.has_start, strict=True)]
    expected = np.where((coding < HOPELESS) | (behind > BEHIND), -np.inf, coding + extra)
    with device.active():
        scores = gene_scores(device, search.on_device, model.in_units(), device.upload(np.int32([OWN])))
    np.testing.assert_allclose(device.download(scores), expected, rtol=1e-12, atol=1e-12)

    # Starts lie close to both sides of each threshold, so a change to one shows.
    margins = coding[behind < BEHIND] - HOPELESS if spread < 1 else BEHIND - behind[coding > HOPELESS]
    assert k < 8 or (margins[margins > 0].min() < 0.25 and margins[margins < 0].max() > -0.25)
