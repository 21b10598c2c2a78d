import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.genomics import cpg
from gpukern.genomics.contigs import contigs_of
from gpukern.hmm import read_labels
from gpukern.sequences import as_sequences
from scripts import train_cpg
from tests.genomics.reference import MASKED, TRAINING, per_base_f1, ucsc_region

MODEL = gk.load_model("semi-cpg")


def sampled(state, length, seed=0):
    """From one state's chain alone."""
    return MODEL.replace(emissions=MODEL.emissions[[state, state]]).sample(1, length, seed)[0][0]


SEA, ISLAND = sampled(0, 1500), sampled(1, 800)


def spans(texts, **options):
    return [island[:3] for island in gk.find_cpg_islands(texts, **options)]


@given(st.lists(st.text("AN", max_size=20), max_size=4), st.integers(1, 4), st.integers(1, 3))
def test_contigs_lie_between_gaps(texts, run, shortest):
    letters, found = "".join(texts), contigs_of(as_sequences(texts, "dna"), run, shortest)
    expected = [(i, part.strip("N")) for i, text in enumerate(texts) for part in text.split("N" * run)]
    assert [(i, letters[a:b]) for i, a, b in zip(*found, strict=True)] == [e for e in expected if len(e[1]) >= shortest]


def test_an_island_is_found_and_measured(device):
    text = "N" * 300 + SEA + ISLAND + SEA
    (island,) = islands = gk.find_cpg_islands(["", SEA, text], device=device)
    assert island.record == 2 and abs(island.start - 1800) < 80 and abs(island.end - 2600) < 80
    letters = text[island.start : island.end]
    c, g = letters.count("C"), letters.count("G")
    assert island[3:6] == pytest.approx(
        (letters.count("CG"), (c + g) / len(letters), letters.count("CG") * len(letters) / c / g)
    )
    whole = MODEL.posterior([text[300:]], "island")[0][island.start - 300 : island.end - 300]
    assert island.posterior == pytest.approx(whole.mean(), abs=1e-6) and island.posterior > 0.9
    assert list(pickle.loads(pickle.dumps(islands))) == [island] and "1 island" in repr(islands)


def test_repeats_are_left_out_unless_kept():
    text = SEA + ISLAND + SEA
    masked = SEA + ISLAND.lower() + SEA
    assert spans([masked]) == [] and spans([masked], keep_repeats=True) == spans([text]) != []
    assert spans([text.lower()]) == spans([text])  # A file that is all lower case marks no repeats.
    assert gk.find_cpg_islands([masked]).skipped == len(ISLAND)


@pytest.mark.parametrize("other", ["ACGT", "N", SEA + ISLAND.lower() + SEA], ids=["ACGT", "N", "soft-masked"])
def test_a_record_in_lower_case_has_the_same_islands_beside_any_other(other):
    text = "NNN" + (SEA + ISLAND + SEA).lower()
    assert spans([text, other]) == spans([text]) == spans([text.upper()]) != []


@pytest.mark.parametrize(
    ("unit", "is_island"),
    [("CGCGAT", True), ("CGCGATAT", True), ("CGCGATATA", False), ("GGGCCCCAGGGGCCCCGA", False)],
    ids=["rich", "GC of just 0.5", "too little GC", "too few CpG"],
)
def test_a_run_of_the_island_state_needs_gc_and_cpg(unit, is_island):
    all_island = gk.HMM([1], [[1]], [[0.25] * 4], states=["island"])
    assert spans([unit * 50], model=all_island) == [(0, 0, 50 * len(unit))] * is_island


@pytest.mark.parametrize("gap", ["N", "a"])
def test_an_island_bridges_only_a_short_gap(gap):
    assert len(spans([SEA + ISLAND + gap * 30 + ISLAND + SEA])) == 1
    (_, _, end), (_, start, _) = spans([SEA + ISLAND + gap * 100 + ISLAND + SEA])
    assert (end, start) == (2300, 2400)


def test_taking_a_few_contigs_at_a_time_changes_nothing(monkeypatch):
    texts = [SEA + ISLAND + "N" * 200 + ISLAND, "ACGT", ISLAND + SEA] * 2
    whole = spans(texts)
    monkeypatch.setattr(cpg, "_LETTERS_AT_ONCE", 2000)
    assert spans(texts) == whole and len(whole) == 6


def test_inputs_without_islands():
    for texts in [], [""], ["N" * 1000], [SEA], ["CG" * 50]:
        assert spans(texts) == []
    assert spans([SEA + ISLAND], min_length=2000) == []
    with pytest.raises(gk.InputError, match="state named 'island'"):
        spans([SEA], model="casino")


def test_the_built_in_model_is_what_the_script_trains(data):
    genome = gk.read_sequences(data / f"human/{TRAINING}.fa.gz")
    labels = read_labels(data / f"human/{TRAINING}.cpgIslandExt.bed.gz", genome, train_cpg.STATES, "background")
    trained = train_cpg.train(genome, labels)
    np.testing.assert_allclose(trained.emissions, MODEL.emissions)
    np.testing.assert_allclose(*([duration.mean for duration in model.durations] for model in (trained, MODEL)))


def test_held_out_regions_agree_with_ucsc(data):
    batches, true = zip(*(ucsc_region(data / "human", name) for name in MASKED), strict=True)
    assert per_base_f1([[span[1:] for span in spans(batch)] for batch in batches], true) > 0.88
