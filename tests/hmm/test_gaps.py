"""Nothing rests on the path through a run of unknown letters."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpukern as gk
from gpukern.hmm import Geometric, LengthTable, Smoothed
from gpukern.hmm.gaps import gaps_of
from gpukern.hmm.plain import contigs, shortening, transfers
from gpukern.sequences import as_sequences
from tests.hmm.plain.test_long_records import all_results, assert_same, cut_short
from tests.hmm.reference import emission_probabilities, random_model
from tests.hmm.semi import reference as semi

CPG = gk.load_model("cpg")
CASINO, SEMI_CASINO = (
    gk.load_model(name).replace(emissions=[[0.25] * 4, [0.1, 0.15, 0.1, 0.65]], alphabet="dna")
    for name in ("casino", "semi-casino")
)
A, C, G, T = np.eye(4)
SPLICING = gk.SemiHMM(
    start=[1, 0, 0, 0, 0, 0],
    transitions=np.roll(np.eye(6), 1, axis=1),
    emissions=[[0.2, 0.3, 0.3, 0.2], G, T, [0.35, 0.12, 0.13, 0.4], A, G],
    durations=[
        Smoothed.of([48, 75, 96, 120, 135, 180, 260]), [1], [1], LengthTable([0] * 19 + [0.01] * 60, 0.4, 200), [1], [1]
    ],
    alphabet="dna",
    states=["exon", "donor G", "donor T", "intron", "acceptor A", "acceptor G"],
)  # fmt: skip
EXON, INTRON = "GCCGGCACCGTGCAGGCCCTG" * 4, "GT" + "TTATTTAACTTAATTTATCT" * 3 + "AG"


def transcript(unknown, at=111):
    text = EXON + INTRON + EXON
    return text[:at] + "N" * unknown + text[at + unknown :]


def rows(segments):
    return list(zip(*(column.tolist() for column in segments), strict=True))


@given(st.lists(st.text("AN", max_size=25), max_size=4), st.integers(1, 4))
def test_gaps_are_the_long_runs(texts, least):
    expected = [(i, *run.span()) for i, text in enumerate(texts) for run in re.finditer(f"N{{{least},}}", text)]
    assert rows(gaps_of(as_sequences(texts, "dna"), least)) == expected


def likelihood(model, emitted):
    ahead = model.start * emitted[0]
    for row in emitted[1:]:
        ahead = ahead @ model.transitions * row
    return ahead.sum() if model.end is None else ahead @ model.end


def by_enumeration(model, codes):
    """Each stretch's likeliest path, each gap position's likeliest state, and the log probability that is reported."""
    emitted, states = emission_probabilities(model, codes), np.eye(len(model.states))
    whole, path = likelihood(model, emitted), []
    log_prob = np.log(whole)
    for unknown, run in itertools.groupby(range(len(codes)), lambda t: codes[t] == model.alphabet.size):
        for places in [[t] for t in run] if unknown else [list(run)]:
            found = {}
            for way in itertools.product(range(len(states)), repeat=len(places)):
                pinned = emitted.copy()
                pinned[places] *= states[list(way)]
                found[way] = likelihood(model, pinned) / whole
            path += next(way for way in found if found[way] >= max(found.values()) * (1 - 1e-9))
            log_prob += 0 if unknown else np.log(max(found.values()))
    return path, log_prob


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.booleans(), st.integers(0, 1), st.floats(0.3, 1))
def test_each_stretch_gets_its_likeliest_path_given_the_record(device, seed, end, order, density):
    model, rng = random_model(seed, 3, end=end, order=order, density=density), np.random.default_rng(seed)
    stay = np.eye(3) * 0.8  # So that a gap is not forgotten at once.
    model = model.replace(transitions=stay + 0.2 * model.transitions, **({"end": 0.2 * model.end} if end else {}))
    if end and not model.end.all():
        model = model.replace(transitions=model.transitions * 0.99, end=model.end * 0.99 + 0.01)
    shapes = [[3, -10, 1, -13, 2], [2], [-10, 3], [1, -11], [-12]]
    records = [np.concatenate([rng.integers(0, 3, n) if n > 0 else [3] * -n for n in shape]) for shape in shapes]
    offsets = np.cumsum([0, *map(len, records)])
    decoding = model.viterbi(
        gk.Sequences(np.concatenate(records).astype(np.uint8), offsets, model.alphabet), device=device
    )
    for codes, path, log_prob in zip(records, decoding.paths, decoding.log_probs, strict=True):
        expected_path, expected = by_enumeration(model, codes)
        assert path.tolist() == expected_path and log_prob == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    "model",
    [CPG, SPLICING, random_model(1, 6, 4, silent=2), semi.random_model(np.random.default_rng(1), symbols=4, width=30)],
    ids=["cpg", "splicing", "silent", "semi-Markov"],
)
def test_a_gap_at_the_end_changes_nothing(device, model):
    model = model.replace(alphabet="dna")
    texts = list(model.sample(8, 60)[0])
    alone = model.viterbi(texts, device=device)
    padded = model.viterbi([text + "N" * 10 * i for i, text in enumerate(texts)], device=device)
    assert rows(padded.segments()) == rows(alone.segments())
    assert_allclose(padded.log_probs, alone.log_probs, atol=1e-8)


def test_the_two_casinos_agree_around_many_gaps(device, monkeypatch):
    rng = np.random.default_rng(0)
    parts = [text[: rng.integers(1, 30)] + "N" * rng.integers(10, 25) for text in CASINO.sample(140, 30)[0]]
    texts = ["".join(parts[:70]) + "TT", "", "ACT", "N" * 20 + "".join(parts[70:])]
    expected = CASINO.viterbi(texts, device="cpu")
    cut_short(monkeypatch)
    for model in CASINO, SEMI_CASINO:
        found = model.viterbi(texts, device=device)
        assert_array_equal(found.paths.values, expected.paths.values)
        assert_allclose(found.log_probs, expected.log_probs, atol=1e-6)


@pytest.mark.parametrize("method", ["viterbi", "posterior_decode"])
@pytest.mark.parametrize("unknown", [500, 50_000])
def test_a_gap_is_no_island_and_draws_in_no_letters(method, unknown):
    left, right = "AT" * 48 + "GCCG", "AT" * 50 + "CG" * 50
    decoding = getattr(CPG, method)([left + "N" * unknown + right])
    assert rows(decoding.gaps) == [(0, 100, 100 + unknown)] and (decoding.paths[0][: 190 + unknown] >= 4).all()
    ((_, start, end, _),) = rows(decoding.segments(["A+", "C+", "G+", "T+"]))
    assert abs(start - 200 - unknown) < 3 and end == 300 + unknown


@pytest.mark.parametrize(("unknown", "at"), [(10, 111), (40, 90), (10, 133), (30, 20), (10, 150)])
def test_a_segment_goes_on_after_a_gap(device, unknown, at):
    found, expected = SPLICING.viterbi([transcript(unknown, at), transcript(0)], device=device).paths
    assert_array_equal(found, expected)


@pytest.mark.parametrize("left", [3, 8, 40])
def test_after_a_long_gap_a_segment_may_be_nearly_over(device, left):
    model = SPLICING.replace(emissions=[[0.01, 0.49, 0.49, 0.01], G, T, [0.49, 0.01, 0.01, 0.49], A, G])
    model = model.replace(durations=[[0] * 49 + [0.01] * 100, [1], [1], [0] * 59 + [0.1] * 10, [1], [1]])
    text = "GC" * 30 + "N" * 1000 + "T" * left + "AG" + "GC" * 30
    after = [row[1:] for row in rows(model.viterbi([text], device=device).segments())][1:]
    end = 1060 + left
    assert after == [(1060, end, 3), (end, end + 1, 4), (end + 1, end + 2, 5), (end + 2, end + 62, 0)]


@pytest.mark.parametrize("unknown", [10, 11, 12, 3001])
def test_a_reading_frame_carries_across_a_gap(device, unknown):
    frames = gk.HMM([1, 0, 0], np.roll(np.eye(3), 1, axis=1), [[0.4, 0.2, 0.2, 0.2], [0.25] * 4, [0.25] * 4])
    path = frames.viterbi(["ACC" + "N" * unknown + "ACCACC"], device=device).paths[0]
    assert_array_equal(path, np.arange(len(path)) % 3)


def test_a_profile_keeps_its_place_across_a_gap(device, tmp_path):
    protein = "MKWVHCDEFYPRSTNQGALIWCHMYFDKRE"
    (tmp_path / "two.fa").write_text(f">a\n{protein}\n>b\n{protein}\n")
    profile = gk.HMM.from_alignment(tmp_path / "two.fa")
    found, expected = profile.viterbi([protein[:9] + "X" * 12 + protein[21:], protein], device=device).paths
    assert_array_equal(found, expected)


def test_what_underflows_before_a_gap_may_win_after_it(device):
    apart = gk.HMM([0.5, 0.5], np.eye(2), [[0.9, 0.1, 0, 0], [0.1, 0.8, 0.1, 0]])
    batch = ["A" * 400 + "N" * 10 + "C" * 500, "AN" + "N" * 10, "A" * 400 + "N" * 10 + "T", "A" * 400 + "N" * 10 + "G"]
    with pytest.warns(gk.GpukernWarning, match="cannot emit record 3:"):
        decoding = apart.viterbi(batch, device=device)
    assert [set(path) for path in decoding.paths] == [{1}, {0}, set(), {1}]
    assert_allclose(decoding.log_probs, [-1033.29896004, np.log(0.45), -np.inf, -924.02976947])
    assert [row[0] for row in rows(decoding.segments())] == [0, 0, 1, 3, 3]


@pytest.mark.parametrize("method", ["viterbi", "baum-welch"])
@pytest.mark.parametrize("at", [0, 100_000, 200_000])
def test_training_learns_nothing_from_a_gap(method, at):
    x = CPG.sample(1, 200_000)[0][0]
    clean, found = (CPG.fit([text], method=method, pseudocount=1) for text in (x, x[:at] + "N" * 1000 + x[at:]))
    assert found.transitions[2, 2] == pytest.approx(0.357, abs=0.03)
    assert_allclose(found.transitions, clean.transitions, atol=0 if at == len(x) else 2e-3)


@pytest.mark.parametrize("method", ["viterbi", "baum-welch"])
@pytest.mark.parametrize("model", [CASINO, SEMI_CASINO], ids=["plain", "semi-Markov"])
def test_training_on_a_record_that_is_mostly_gap(model, method):
    x = CASINO.replace(transitions=[[0.99, 0.01], [0.02, 0.98]]).sample(1, 10_000)[0][0]
    clean, found = (model.fit([text], method=method) for text in (x, x[:5000] + "N" * 20_000 + x[5000:]))
    assert_allclose(found.emissions, clean.emissions, atol=0.005)
    assert_allclose(found._graph.probabilities, clean._graph.probabilities, atol=0.001)


@pytest.mark.parametrize("model", [CASINO, SEMI_CASINO], ids=["plain", "semi-Markov"])
@given(st.lists(st.integers(0, 1), min_size=12, max_size=12))
def test_labels_in_a_gap_are_not_counted(model, labels):
    fitted = model.fit(["AAAT" + "N" * 12 + "TTAA"], [[0, 0, 0, 1, *labels, 1, 1, 0, 0]], pseudocount=0)
    assert_allclose(fitted._graph.probabilities, [3 / 4, 1 / 4, 1 / 2, 1 / 2])
    assert fitted.start.tolist() == [1, 0]


def test_a_length_is_censored_by_a_gap_and_unknown_after_one():
    model = SEMI_CASINO.replace(durations=[Geometric(3), [0.25] * 4])
    text, path = "ATATTATTTATT" + "N" * 10 + "TA", [0, 1, 0, 1, 1, 0, 1, 1, 1, 0, 1, 1] + [1] * 10 + [1, 0]
    fitted = model.fit([text], [path], pseudocount=0)
    assert_allclose(fitted.durations[1].probabilities, [1 / 4, 3 / 8, 3 / 8])


def test_only_gaps_leave_nothing_to_train_on():
    with pytest.raises(gk.InputError, match="no symbols"):
        CASINO.fit(["N" * 10], labels=[[0] * 10])


def test_bed_needs_no_states_in_the_gaps(tmp_path):
    texts = ["AT" * 30 + "N" * 40 + "CG" * 60 + "N" * 10, "ACGT"]
    _, gaps = gk.hmm.write_segments(tmp_path / "quick.bed", CPG, texts)
    CPG.viterbi(texts).write_bed(tmp_path / "whole.bed")
    assert (tmp_path / "quick.bed").read_text() == (tmp_path / "whole.bed").read_text()
    assert gaps.lengths.tolist() == [40, 10]


QUICK = [[0.6, 0.4], [0.3, 0.7]]
NO_AC = gk.HMM([1 / 3] * 3, [[0.5, 0, 0.5], [1 / 3] * 3, [1 / 3] * 3], [A, C, G])


@pytest.mark.parametrize(
    ("model", "is_shortened"),
    [
        (CASINO.replace(transitions=QUICK), True),
        (random_model(3, 3, 4, order=2, end=True).replace(alphabet="dna"), True),
        (gk.HMM([0.5, 0.5], QUICK, gk.hmm.emissions.Gaussian([0, 1], [1e-2, 1])), True),
        (gk.HMM([0.5, 0.5], QUICK, gk.hmm.emissions.Poisson([900, 1000])), True),
        (SEMI_CASINO.replace(durations=[[0.5, 0.5], Geometric(2)]), True),
        (NO_AC, True),
        (CASINO.replace(transitions=[[0, 1], [1, 0]]), False),
    ],
    ids=["plain", "order and end", "gaussian", "poisson", "semi-Markov", "ends that clash", "alternates"],
)
def test_the_middle_of_a_long_contig_need_not_be_summed(device, model, is_shortened, monkeypatch):
    rng, lengths = np.random.default_rng(0), []
    if model is NO_AC:
        batch = ["A" * 1000 + "G" + "C" * 1000 + "N" * 10 + "AG"]
    else:
        drawn = (model if model.end is None else CASINO).sample(3, 3000)[0]
        batch = [list(record) if model.alphabet else record * 1.0 for record in drawn]
        for record, start in itertools.product(batch, [0, 1200, 1240, 2990 - rng.integers(2) * 9]):
            record[start : start + 10] = "N" * 10 if model.alphabet else np.nan
        batch = ["".join(record) for record in batch] if model.alphabet else batch

    def spied(*arguments):
        short, bounds = shortening.shortened(*arguments)
        lengths.append((short.positions, arguments[2].positions))
        return short, bounds

    monkeypatch.setattr(shortening, "LONGEST_END", 60)
    monkeypatch.setattr(contigs, "shortened", spied)
    found = model.viterbi(batch, device=device)
    assert (lengths[0][0] < lengths[0][1] / 3) == is_shortened
    monkeypatch.setattr(contigs, "shortened", lambda graph, emitted, data, bounds, is_gap: (data, bounds))
    expected = model.viterbi(batch, device="cpu")
    assert_array_equal(found.paths.values, expected.paths.values)
    assert_allclose(found.log_probs, expected.log_probs, rtol=1e-12)


@pytest.mark.parametrize("stay", [0.999, 0], ids=["forgets slowly", "alternates"])
def test_one_matrix_carries_the_sums_through_a_gap(device, stay, monkeypatch):
    model = CASINO.replace(start=[0.9, 0.1], transitions=[[stay, 1 - stay], [1 - stay, stay]])
    batch = ["ATTTTTTAGTTA" + "N" * 400 + "ACAGACAGAAC", "N" * 200, "N" * 90 + "TTTTT"]
    whole, tried, real = all_results(model, batch, "cpu"), [], transfers.from_every_state
    cut_short(monkeypatch)
    assert_same(all_results(model, batch, device), whole)
    monkeypatch.setattr(transfers, "from_every_state", lambda *given: tried.append(len(given[2])) or real(*given))
    model.log_likelihood(["A" + "N" * 1999], device=device)
    assert tried in ([1], [2])  # The chunks have two lengths at most.


def test_a_label_or_a_number_among_missing_ones_is_not_skipped(device, monkeypatch):
    model = gk.HMM([0.9, 0.1], [[0.999, 0.001], [0.001, 0.999]], gk.hmm.emissions.Gaussian([0, 1], [1, 1]))
    record = np.full(400, np.nan)
    record[[0, 207, *range(300, 400, 9)]] = 3
    labels = [[None] * 333 + [0] + [None] * 66]
    whole = model.log_likelihood(record, device="cpu"), model.path_log_probability(record, labels, device="cpu")
    cut_short(monkeypatch)
    found = model.log_likelihood(record, device=device), model.path_log_probability(record, labels, device=device)
    assert_allclose(found, whole, rtol=1e-12)
