"""The scores of candidate genes, against their definition on the letters."""

import numpy as np
import pytest

from gpukern.genomics.genes.candidates import PADDING
from gpukern.genomics.genes.scoring import CLASSES, LogOdds, gene_scores
from gpukern.genomics.genes.search import Search
from gpukern.sequences import as_sequences
from tests.genomics.reference import reverse_complement

HOPELESS, BEHIND = -4, 25
SENSE = ["ATG", "GTG", "GCC", "GAA", "CTG", "AAA", "CAT", "GGC", "ACN", "CCG"]


def random_log_odds(rng, spread):
    def in_units(values):
        return np.rint(values * 2**11) / 2**11

    return LogOdds(
        coding=in_units(rng.normal(0, spread, (4**8, CLASSES))),
        classes=in_units(rng.normal(-2, 1, CLASSES)),
        starts=rng.normal(size=4**8 + 64),
        near_offsets=np.arange(-20, 20),
        near=rng.normal(size=(40, 65)),
        motif_offsets=np.arange(-45, -5),
        motif_odds=rng.random((40, 4**6 + 1)).astype(np.float32),
        no_motif=0.3,
    )


def number(letters):
    return int(letters.translate(str.maketrans("ACGT", "0123")), 4)


def number_or_unknown(letters):
    return 4 ** len(letters) if "N" in letters else number(letters)


def coding_score(model, text, start, end):
    """The best class's sum over the codons between the first and the last, each with the five letters before it."""
    spans = [text[place - 6 : place + 3] for place in range(start + 3, end, 3)]
    return max(model.classes + sum(model.coding[number(span[1:])] for span in spans if "N" not in span))


def start_score(model, text, start):
    before = "".join(
        "AAA" if "N" in codon else codon for codon in (text[start - 6 : start - 3], text[start - 3 : start])
    )
    near = [number_or_unknown(text[start + offset :][:3]) for offset in model.near_offsets]
    motifs = [number_or_unknown(text[start + offset :][:6]) for offset in model.motif_offsets]
    odds = model.no_motif + model.motif_odds[range(len(motifs)), motifs].sum(dtype=float)
    start_codon = model.starts[number(before[1:] + text[start : start + 3])]
    return start_codon + model.near[range(len(near)), near].sum() + np.log(odds)


@pytest.mark.parametrize("spread", [0.3, 2.0])
def test_every_start_scores_as_defined(device, spread):
    rng = np.random.default_rng(1)
    genes = ["".join(rng.choice(SENSE, codons)) for codons in rng.integers(30, 400, 8)]
    text = "TAAC".join(genes)
    with device.active():
        search = Search(device, as_sequences([text], "dna"), "standard", 11)
    found = search.candidates
    strands = "".join("N" * PADDING + strand for strand in (text, reverse_complement(text)))
    model = random_log_odds(rng, spread)

    coding = np.array(
        [coding_score(model, strands, *span) for span in zip(found.starts, found.ends[found.orfs], strict=True)]
    )
    behind = np.maximum.reduceat(coding, found.offsets[:-1])[found.orfs] - coding
    extra = [start_score(model, strands, s) if has else 0 for s, has in zip(found.starts, found.has_start, strict=True)]
    expected = np.where((coding < HOPELESS) | (behind > BEHIND), -np.inf, coding + extra)
    with device.active():
        np.testing.assert_allclose(gene_scores(device, search.orfs, model), expected, rtol=1e-12, atol=1e-12)

    # Starts lie close to both sides of each threshold, so a change to one shows.
    margins = coding[behind < BEHIND] - HOPELESS if spread < 1 else BEHIND - behind[coding > HOPELESS]
    assert margins[margins > 0].min() < 0.25 and margins[margins < 0].max() > -0.25
