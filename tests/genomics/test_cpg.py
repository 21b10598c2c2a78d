import pickle
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.devices import CpuDevice
from gpukern.genomics.contigs import contigs_of
from gpukern.genomics.cpg import composition, finder
from gpukern.sequences import as_sequences
from tests.genomics.reference import MASKED, TRAINING, UNMASKED_HALF, island_scores, ucsc_region

MODEL = gk.load_model("semi-cpg")


def sampled(state, length, seed=0):
    """From one state's chain alone."""
    return MODEL.replace(emissions=MODEL.emissions[[state, state]]).sample(1, length, seed)[0][0]


SEA, ISLAND = sampled(0, 1500), sampled(1, 800)


def spans(texts, **options):
    return [island[:3] for island in gk.find_cpg_islands(texts, **options)]


@given(
    st.lists(st.lists(st.sampled_from(["A", "N", "A" * 31])).map("".join), max_size=4),
    st.integers(1, 4),
    st.integers(1, 3),
)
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
    assert island.posterior == pytest.approx(whole.mean(), abs=1e-4) and island.posterior > 0.9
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
    assert (
        end == 2300 and 2400 <= start < 2450
    )  # A contig seldom begins in an island, so its first letters are in doubt.


def test_taking_a_few_contigs_at_a_time_changes_nothing(monkeypatch):
    texts = [SEA + ISLAND + "N" * 200 + ISLAND, "ACGT", ISLAND + SEA] * 2
    whole = spans(texts)
    monkeypatch.setattr(finder, "_LETTERS_AT_ONCE", 2000)
    assert spans(texts) == whole and len(whole) == 6


def test_inputs_without_islands():
    for texts in [], [""], ["N" * 1000], [SEA], ["CG" * 50]:
        assert spans(texts) == []
    assert spans([SEA + ISLAND], min_length=2000) == []
    with pytest.raises(gk.InputError, match="state named 'island'"):
        spans([SEA], model="casino")


@given(st.lists(st.text("ACGGCN", max_size=40), max_size=3), st.integers(2, 8), st.integers(0, 4))
def test_the_model_runs_on_all_that_is_near_a_rich_window(texts, window, flank):
    batch, letters, expected = as_sequences(texts, "dna"), "".join(texts), set()
    contigs = contigs_of(batch, 2, window)
    for record, low, high in zip(*contigs, strict=True):
        for start in range(low, high - window + 1):
            c, g, cpg = map(letters[start : start + window].count, ("C", "G", "CG"))
            if c + g >= window / 2 and cpg * window > 0.6 * (c * g):
                expected |= {(record, i) for i in range(max(start - flank, low), min(start + window + flank, high))}
    with mock.patch.object(composition, "_CHUNK_LENGTH", 16):
        found = composition.near_rich_windows(CpuDevice(), batch.codes, contigs, window, flank)
    assert [(r, i) for r, low, high in zip(*found, strict=True) for i in range(low, high)] == sorted(expected)


def test_an_islands_letters_are_those_above_the_threshold():
    text = SEA + ISLAND + SEA
    track = MODEL.posterior([text], "island")[0]
    for threshold in 0.2, 0.5, 0.9:
        ((_, start, end),) = spans([text], threshold=threshold)
        assert track[start:end].min() > threshold - 1e-3 and track[[start - 1, end]].max() < threshold + 1e-3
    assert spans([text], threshold=1) == []
    with pytest.raises(gk.InputError, match="threshold"):
        spans([text], threshold=50)


def test_a_run_that_is_poor_in_cpg_keeps_its_rich_core():
    in_island, elsewhere = [0.0001, 0.3, 0.3, 0.3999], [0.2501, 0.2, 0.2, 0.3499]
    unrelated = gk.HMM([0.5, 0.5], [[0.5, 0.5]] * 2, [in_island, elsewhere], states=["island", "other"])
    # T alone has a posterior of 0.53, and C and G have 0.6.
    assert spans(["T" * 400 + "CG" * 150 + "T" * 400], model=unrelated, threshold=0.1) == [(0, 400, 700)]


def test_training_on_known_islands(tmp_path):
    text, path = (SEA + "CGCGAT" * 50) * 8, tmp_path / "islands.bed"
    path.write_text("".join(f"1\t{1800 * i + 1500}\t{1800 * i + 1800}\tCpG: 100\n" for i in range(8)))
    found = gk.find_cpg_islands([text + SEA], annotation=path, order=3)
    assert found.model.order == 3 and abs(found.model.durations[1].mean - 300) < 60
    assert np.abs(found.starts - np.arange(1500, len(text), 1800)).max() < 10
    with pytest.raises(gk.InputError, match="cover none of the letters"):
        gk.find_cpg_islands([(SEA + "cgcgat" * 50) * 8], annotation=path)
    with pytest.raises(gk.InputError, match="takes no other"):
        gk.find_cpg_islands([text], annotation=path, model=MODEL)


def test_the_built_in_model_is_what_its_region_trains(data):
    genome = gk.read_sequences(data / f"human/{TRAINING}.fa.gz")
    trained = gk.find_cpg_islands(genome, annotation=data / f"human/{TRAINING}.cpgIslandExt.bed.gz").model
    np.testing.assert_allclose(trained.emissions, MODEL.emissions)
    np.testing.assert_allclose(*([duration.mean for duration in model.durations] for model in (trained, MODEL)))


@pytest.mark.parametrize(("names", "least_f1"), [(MASKED, 0.88), ([UNMASKED_HALF], 0.75)])
def test_held_out_regions_agree_with_ucsc(data, names, least_f1):
    batches, true = zip(*(ucsc_region(data / "human", name) for name in names), strict=True)
    scores = island_scores([[span[1:] for span in spans(batch)] for batch in batches], true)
    assert np.greater(scores, (0.75, 0.8, least_f1)).all(), scores


def test_an_order_needs_an_annotation():
    with pytest.raises(gk.InputError, match="needs an annotation"):
        gk.find_cpg_islands([SEA], order=3)
