import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.genomics import matched_negatives
from gpukern.genomics import negatives as negatives_module


def random_dna(rng, n, gc=0.4):
    return "".join(rng.choice(list("ATCG"), n, p=[(1 - gc) / 2] * 2 + [gc / 2] * 2))


def patchy(rng, patches):
    """Stretches of other GC contents, some in lower case and some unknown."""
    parts = [random_dna(rng, rng.integers(50, 400), rng.uniform(0.3, 0.6)) for _ in range(patches)]
    return "".join(rng.choice([part, part.lower(), "N" * 20], p=[0.6, 0.3, 0.1]) for part in parts)


GENOME = {name: patchy(np.random.default_rng(n), n) for name, n in [("chr1", 300), ("chr2", 200), ("chrY", 100)]}


def bed(path, spans):
    path.write_text("".join(f"{chromosome}\t{start}\t{end}\n" for chromosome, start, end in spans))
    return path


def spans_of(regions):
    names = [regions.chromosome_names[chromosome] for chromosome in regions.chromosomes]
    return list(zip(names, regions.starts.tolist(), regions.ends.tolist(), strict=True))


def shares(letters):
    known = letters.replace("N", "")
    return np.array([sum(map(known.count, "CGcg")), sum(map(known.count, "acgt"))]) / len(known)


def check(negatives, genome, barred):
    """Each is as the definition says."""
    taken = {name: np.zeros(len(letters), bool) for name, letters in genome.items()}
    for name, start, end in barred:
        taken[name][max(start, 0) : end] = True
    pairs = zip(negatives, spans_of(negatives.regions), spans_of(negatives.peaks), strict=True)
    for letters, (name, start, end), (home, first, last) in pairs:
        assert letters == genome[name][start:end] and "N" not in letters and len(letters) == last - first
        assert np.abs(shares(letters) - shares(genome[home][first:last])).max() <= 0.02
        assert not taken[name][start:end].any()
        taken[name][start:end] = True


SPANS = st.tuples(st.sampled_from(["chr1", "chr2"]), st.integers(200, 35_000), st.integers(0, 700))


@pytest.mark.filterwarnings("ignore:.*in GC and repeats")
@given(
    st.lists(SPANS, min_size=1, max_size=40), st.lists(SPANS, max_size=9), st.sampled_from([None, 33, 200]),
    st.sampled_from([0.5, 1, 2.5, 30]), st.sampled_from([1000, 10**6]),
)  # fmt: skip
def test_negatives_match_and_overlap_nothing(tmp_path, monkeypatch, peaks, excluded, width, ratio, pool):
    monkeypatch.setattr(negatives_module, "_POOL_LETTERS", pool)
    monkeypatch.setattr(negatives_module, "_ROWS_AT_ONCE", pool // 10)
    peaks, excluded = ([(name, start, start + n) for name, start, n in spans] for spans in (peaks, excluded))
    found = matched_negatives(bed(tmp_path / "p", peaks), GENOME, width, ratio, bed(tmp_path / "x", excluded))
    starts = [(name, (start + end) // 2 - (width or 0) // 2) for name, start, end in peaks]
    check(found, GENOME, peaks + excluded + [(name, start, start + (width or 0)) for name, start in starts])
    assert "chrY" not in {name for name, _, _ in spans_of(found.regions)}
    assert len(found) == max(1, round(ratio * len(peaks))) or len(found.unmatched)


@pytest.mark.filterwarnings("ignore:.*in GC and repeats")
def test_no_negative_runs_from_one_scaffold_into_the_next(tmp_path):
    rng = np.random.default_rng(0)
    genome = {f"s{n}": random_dna(rng, n) for n in range(60, 260)}
    peaks = [(name, len(letters) - 40, len(letters)) for name, letters in genome.items() if len(letters) % 3]
    found = matched_negatives(
        bed(tmp_path / "p", peaks), genome, ratio=2, exclude=bed(tmp_path / "x", [("s61", 0, 999)])
    )
    check(found, genome, [*peaks, ("s61", 0, 999)])
    assert len(found) > len(peaks) and {name for name, _, _ in spans_of(found.regions)} <= {peak[0] for peak in peaks}


def test_a_negative_stays_on_the_chromosome_of_its_peak(tmp_path, monkeypatch):
    monkeypatch.setattr(negatives_module, "_POOL_LETTERS", 10_000)
    rng = np.random.default_rng(0)
    genome = {name: random_dna(rng, 9000) for name in "abc"}
    found = matched_negatives(bed(tmp_path / "p", [(name, at, at + 100) for name in "ac" for at in (0, 500)]), genome)
    assert found.regions.chromosomes.tolist() == found.peaks.chromosomes.tolist() == [0, 0, 2, 2]


def test_a_rare_match_is_found_on_another_chromosome_and_the_rest_are_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(negatives_module, "_POOL_LETTERS", 10_000)
    rng = np.random.default_rng(0)
    island = random_dna(rng, 100, gc=0.9)
    genome = {"1": island + "A" * 100 + random_dna(rng, 9000), "2": random_dna(rng, 9000) + island[::-1]}
    peaks = bed(tmp_path / "p", [("chr1", 0, 100), ("chr1", 100, 200), ("chr2", 0, 100)])
    with pytest.warns(gk.GpukernWarning, match="1 peak of 3 found no match .* such as 1:100-200"):
        found = matched_negatives(peaks, genome)
    assert found.peaks.names == ["2:0-100", "1:0-100"] and found.regions.starts[1] > 8990
    assert found.unmatched.names == ["1:100-200"]


def test_peaks_that_are_not_a_file_are_refused():
    with pytest.raises(gk.InputError, match="expected the path of a file, not list"):
        matched_negatives([("chr1", 0, 100)], GENOME)


def test_the_seed_alone_decides(tmp_path):
    peaks = bed(tmp_path / "p", [("chr1", start, start + 50) for start in range(0, 9000, 900)])
    genome = {"chr1": random_dna(np.random.default_rng(0), 30_000)}
    one, same, other = (matched_negatives(peaks, genome, seed=s, threads=n).names for s, n in [(1, 1), (1, 2), (2, 2)])
    assert one == same != other


def test_real_islands_find_matches_without_bias(data, tmp_path):
    genome = data / "human/hg19_chr19_1-1500000.fa.gz"
    batch, starts = gk.read_sequences(genome), np.random.default_rng(0).integers(70_000, 1_400_000, 500)
    peaks = [(batch.names[0], start, start + 300) for start in starts.tolist()]
    with pytest.warns(gk.GpukernWarning, match="no match"):
        found = matched_negatives(bed(tmp_path / "p", peaks), genome)
    check(found, {batch.names[0]: (letters := batch[0])}, peaks)
    differences = [
        shares(own) - shares(letters[at : at + 300]) for own, at in zip(found, found.peaks.starts, strict=True)
    ]
    assert len(found) > 450 and np.abs(np.mean(differences, axis=0)).max() < 0.001


def test_the_command(cli, tmp_path):
    (tmp_path / "g.fa").write_text(f">chr1\n{'A' * 100}{random_dna(np.random.default_rng(0), 9000)}\n")
    (tmp_path / "p.bed").write_text("1\t0\t100\t=poly\n1\t500\t600\tpeak\n")
    words = "negatives", "p.bed", "--genome", "g.fa", "--width", 60, "--ratio", 2
    result = cli(*words, "--exclude", bed(tmp_path / "x.bed", [("1", 0, 5000)]), "--unmatched", "u.bed")
    rows = [line.split("\t") for line in result.stdout.splitlines()]
    assert [(int(row[1]) >= 5000, row[3:]) for row in rows] == [(True, [".", "0", ".", "peak::chr1:520-580"])] * 2
    assert "drew 2 negatives; 1 peak unmatched" in result.stderr
    assert (tmp_path / "u.bed").read_text() == "chr1\t20\t80\t'=poly\t0\t.\n"
    assert cli(*words, "-o", "n.bed").exit_code == cli(*words, "-o", "n.fa.gz").exit_code == 0
    as_bed, as_fasta = gk.read_sequences("n.bed", genome="g.fa", width=60), gk.read_sequences("n.fa.gz")
    assert (as_bed.names, as_bed.codes.tolist()) == (as_fasta.names, as_fasta.codes.tolist())
    assert "none of its regions" in cli(*words, "--exclude", bed(tmp_path / "x.bed", [("2L", 0, 9)])).stderr
    assert "the ratio must be" in cli(*words[:-1], 0).stderr
