import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpukern.homology import gapped, ungapped
from gpukern.homology.columns import AMINO, LETTERS, Columns
from gpukern.homology.filters import Filters
from gpukern.homology.inputs import hmmer_codes
from gpukern.homology.pairs import Pairs
from gpukern.sequences import as_sequences
from tests.homology.families import awkward_proteins, family, local_score, mutated, passes_hmmer, random_protein


def survivors(profiles, proteins, device):
    batch, kept = as_sequences(proteins, "protein"), np.zeros((len(profiles), len(proteins)), bool)
    kept[Filters(profiles, device).survivors(hmmer_codes(batch), batch.offsets)] = True
    return kept


def best_segment(profile, protein):
    """From HMMER's own table of bytes, which is striped over 16 lanes."""
    optimized = profile.to_profile().to_optimized()
    costs = np.array(optimized.rbv, int).reshape(len(AMINO.symbols), -1, 16).transpose(0, 2, 1)
    row, best = np.zeros(profile.M + 1, int), 0
    for letter in protein.upper():
        row[1:] = (row[:-1] + optimized.bias_b - costs[AMINO.symbols.index(letter)].ravel()[: profile.M]).clip(0, 255)
        best = max(best, row.max())
    return best


@pytest.mark.parametrize("lengths", [(10,), (1, 150), (260,), (700, 10, 150, 260, 30), (30,) * 220])
def test_ungapped_scores_are_hmmers(device, lengths):
    profiles, ancestors = zip(*map(family, lengths), strict=True)
    rng = np.random.default_rng(0)
    # A whole ancestor saturates, and must not leak into the next profile.
    proteins = [ancestors[0] + ancestors[-1], mutated(rng, ancestors[0], 0.8) + "M", LETTERS, "W"]
    proteins = sorted(proteins + [ancestors[0][at:][:18] + "X" for at in range(0, lengths[0], 63)], key=len)[::-1]
    batch = as_sequences(proteins, "protein")
    with device.active():
        records = ungapped.Records(*map(device.upload, (hmmer_codes(batch), batch.offsets[:-1], batch.offsets[1:])))
        scores = ungapped.UngappedFilter(Columns.of(profiles), device).scores(records)
    expected = {n: [best_segment(family(n)[0], protein) for protein in proteins] for n in set(lengths)}
    assert scores.tolist() == [expected[n] for n in lengths]


@pytest.mark.parametrize(
    ("kind", "add", "error"), [(gapped.ViterbiFilter, np.maximum, 0.02), (gapped.ForwardFilter, np.logaddexp, 1e-3)]
)
@pytest.mark.parametrize("length", [1, 10, 30, 150])
def test_gapped_scores_are_the_textbooks(device, kind, add, error, length):
    (profile, ancestor), rng = family(length), np.random.default_rng(length)
    proteins = [
        "W", random_protein(rng, 40), ancestor[:8] + "BZX*" + ancestor[-6:], ancestor[:7] * 3,
        ancestor[:9] + "GGPG" + ancestor[9:15], ancestor[2:12] + ancestor[24:32] + "M",
        ancestor[40:52] + ancestor[75:85] + "M",
    ]  # fmt: skip
    scores, batch = np.array([local_score(profile, text, add) for text in proteins]), as_sequences(proteins, "protein")
    with device.active():
        pairs = Pairs(
            device.upload(hmmer_codes(batch)), np.ones(len(batch), int), batch.offsets[:-1], batch.offsets[1:]
        )
        reaches = kind(Columns.of([family(30)[0], profile]), device).reaches
        assert reaches(pairs, scores - error).all()
        assert not reaches(pairs, scores + error)[scores < 22].any()  # Higher ones overflow in HMMER.


@settings(max_examples=2)
@given(seed=st.integers(0, 2**32))
def test_the_filters_drop_what_hmmers_drop_and_nothing_else(device, seed):
    profiles, ancestors = zip(family(10), family(30), family(150), family(90, biased=True), strict=True)
    proteins = awkward_proteins(ancestors, seed, n=15 if device.kind == "cpu" else 2)
    kept, needed = survivors(profiles, proteins, device), np.array([passes_hmmer(p, proteins) for p in profiles])
    assert 0.03 < needed.mean() < 0.3
    assert kept[needed].all() and kept.sum() <= 1.1 * needed.sum() + 1


def test_a_profile_of_3000_columns(device):
    profile, ancestor = family(3000)
    proteins = awkward_proteins((ancestor,), seed=0, n=20 if device.kind == "cpu" else 1)
    kept, needed = survivors([profile], proteins, device)[0], passes_hmmer(profile, proteins)
    assert needed.any() and kept[needed].all() and kept.sum() <= needed.sum() + 2


def test_profiles_that_only_the_ungapped_filter_can_take(device, monkeypatch):
    monkeypatch.setattr("gpukern.homology.filters.MOST_COLUMNS", 20)
    profile, ancestor = family(30)
    proteins = awkward_proteins((ancestor,), seed=1, n=5)
    assert survivors([profile], proteins, device)[0][passes_hmmer(profile, proteins, "n_past_msv")].all()


def test_only_empty_proteins(device):
    assert not survivors([family(10)[0]], ["", ""], device).any()
