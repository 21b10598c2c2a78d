"""A scan gives each window the score that it has as a record of its own."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gpukern as gk
from gpukern.formats import genome
from gpukern.learn import StringModel, write_scan
from gpukern.learn.genome import scans
from gpukern.sequences import as_sequences

RNG = np.random.default_rng(0)
BOTH = gk.EstimatedLmer(7, 5, max_mismatches=2, both_strands=True)


def dna(n):
    return "".join(RNG.choice(list("ACGT"), n))


def model_of(kernel=BOTH, normalize=True, outputs=1, gamma=None, alphabet="dna"):
    support, classes = (
        as_sequences([dna(40) for _ in range(9)], alphabet),
        np.array(list("abc")) if outputs > 1 else None,
    )
    return StringModel(
        kernel, normalize, support, RNG.normal(size=(9, outputs)), RNG.normal(size=outputs), classes, gamma
    )


def one_by_one(model, record, window, step):
    windows = [record[start : start + window] for start in range(0, len(record) - window + 1, step)]
    known = [max(map(len, each.split("N"))) >= model.kernel.window for each in windows]
    with warnings.catch_warnings(action="ignore"):
        scores = model.scores([*windows, "A" * window], device="cpu")[:-1]
    return np.where(known, scores.T, np.nan).T


MODEL, ONE_STRAND = model_of(), model_of(gk.Mismatch(5, 1))
RECORD = dna(300) + "AT" * 40 + "N" * 70 + dna(9) + "N" + "A" * 60 + dna(200)
PIECES = st.sampled_from(["N", "N" * 30, "A" * 25, "CAG" * 9, "GAATTC" * 3, dna(3), dna(20), dna(150)])


@settings(max_examples=15)
@given(st.lists(st.lists(PIECES, max_size=9).map("".join), max_size=3), st.integers(7, 320), st.integers(1, 40))
@pytest.mark.parametrize("model", [MODEL, ONE_STRAND], ids=["both strands", "one strand"])
def test_sliding_gives_each_windows_own_score(device, monkeypatch, model, records, window, step):
    monkeypatch.setattr(scans, "_CHUNK_LETTERS", 200)
    monkeypatch.setattr(scans, "_CHUNK_WINDOWS", 1)
    monkeypatch.setattr(scans, "_PART_LETTERS", {"cpu": 1000, "cuda": 2000})
    records = [*records, RECORD[-400:]]
    for record, found in zip(records, model.scan(records, window, step, device=device), strict=True):
        assert_allclose(found, one_by_one(model, record, window, step), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "slides"),
    [
        ({"normalize": False}, True),
        ({"outputs": 3}, True),
        ({"kernel": gk.DistanceKernel(5, [9, 4, 2, 1, -1, 0.25])}, True),
        ({"gamma": 2.0}, False),
        ({"kernel": gk.Gapped(5, 3, center_weights=(50, 10))}, False),
        ({"kernel": gk.Spectrum(2), "alphabet": "ACGTN"}, False),
    ],
    ids=["not normalised", "three classes", "every distance", "RBF", "centre weights", "own alphabet"],
)
def test_every_kind_of_model(device, monkeypatch, options, slides):
    monkeypatch.delattr(scans, "row_scores" if slides else "sliding_sums")
    model, record = model_of(**options), RECORD.replace("N", "") if "alphabet" in options else RECORD
    assert_allclose(
        model.scan([record], 50, 7, device=device)[0], one_by_one(model, record, 50, 7), rtol=1e-8, atol=1e-9
    )


def test_lsgkms_own_model_on_human_dna(data):
    model = StringModel.load(data / "lsgkm/t2.model.txt")
    record = gk.read_sequences(data / "human/hg19_chr19_1-1500000.fa.gz")[0][59_000:100_000].upper()
    assert_allclose(model.scan([record], 300, 10)[0], one_by_one(model, record, 300, 10), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize(("window", "step", "message"), [(6, 1, "the window"), (9, 0, "the step"), (999, 1, "shorter")])
def test_impossible_scans(window, step, message):
    with pytest.raises(gk.InputError, match=message):
        MODEL.scan([RECORD], window, step)


def rows_of(path):
    return [line.split("\t") for line in path.read_text().splitlines()]


@pytest.mark.parametrize("large_file", [0, 10**6], ids=["by index", "whole"])
def test_the_command_writes_tables_and_tracks(cli, tmp_path, monkeypatch, large_file):
    import pyBigWig

    monkeypatch.setattr(genome, "_LARGE_FILE", large_file)
    records = {"chr2": RECORD, "short": "ACGT", "chr1": dna(100)}
    (tmp_path / "g.fa").write_text("".join(f">{name}\n{letters}\n" for name, letters in records.items()))
    MODEL.save("m.npz")
    for out in "s.tsv", "s.bedgraph", "s.bw":
        assert cli("predict", "m.npz", "g.fa", "--window", 50, "--step", 10, "-o", out).exit_code == 0
    scanned = zip(records, MODEL.scan(records, 50, 10), strict=True)
    expected = [(name, 10 * i, s) for name, scores in scanned for i, s in enumerate(scores) if not np.isnan(s)]
    (titles, *table), track, file = rows_of(tmp_path / "s.tsv"), rows_of(tmp_path / "s.bedgraph"), pyBigWig.open("s.bw")
    assert titles == ["name", "start", "end", "score"] and len(expected) < 74
    assert [row[:3] for row in table] == [[name, str(at + 1), str(at + 50)] for name, at, _ in expected]
    assert [row[:3] for row in track] == [[name, str(at + 20), str(at + 30)] for name, at, _ in expected]
    assert file.chroms() == {name: len(letters) for name, letters in records.items()}
    spans = [(name, *span) for name in records for span in file.intervals(name) or []]
    assert [span[:3] for span in spans] == [(name, at + 20, at + 30) for name, at, _ in expected]
    for rows in table, track, spans:
        assert_allclose([float(row[3]) for row in rows], [score for _, _, score in expected], rtol=2e-7)
    assert (tmp_path / "g.fa.fai").exists() == (large_file == 0)


@given(
    st.lists(st.tuples(st.sampled_from("12"), st.integers(0, 200), st.integers(50, 99)), min_size=1), st.integers(1, 60)
)
def test_a_track_of_regions_lies_on_the_genome_without_overlaps(tmp_path, regions, step):
    import pyBigWig

    chromosomes = {"1": RECORD[:300], "2": RECORD[-300:].replace("N", "C")}
    (tmp_path / "r.bed").write_text("".join(f"chr{name}\t{start}\t{start + n}\n" for name, start, n in regions))
    write_scan(MODEL, tmp_path / "r.bed", tmp_path / "s.bw", 50, step, genome=chromosomes)
    file, shift = pyBigWig.open(str(tmp_path / "s.bw")), (50 - min(step, 50)) // 2
    for name, length in file.chroms().items():
        starts, ends, values = map(np.array, zip(*file.intervals(name), strict=True))
        assert length == 300 and (starts[1:] >= ends[:-1]).all()
        assert_allclose(values, MODEL.scan([chromosomes[name]], 50)[0][starts - shift], rtol=2e-7)
        assert all(abs(starts - shift - start).min() < step for own, start, _ in regions if own == name)


def test_what_a_track_cannot_hold_is_refused(tmp_path):
    with pytest.raises(gk.InputError, match="--class"):
        write_scan(model := model_of(outputs=3), [RECORD], tmp_path / "s.bedgraph", 50)
    write_scan(model, [RECORD[:50]], tmp_path / "s.bedgraph", 50, label="b")
    assert_allclose(float(rows_of(tmp_path / "s.bedgraph")[0][3]), model.scores([RECORD[:50]])[0, 1], rtol=2e-7)
    (tmp_path / "x.fa").write_text(f">a\n{RECORD}\n" * 2)
    with pytest.raises(gk.InputError, match="several records are on 'a'"):
        write_scan(MODEL, tmp_path / "x.fa", tmp_path / "s.bw", 50)


def test_a_scan_of_nothing_but_n_is_an_empty_track(tmp_path):
    import pyBigWig

    write_scan(MODEL, {"gap": "N" * 99}, tmp_path / "s.bw", 50)
    assert pyBigWig.open(str(tmp_path / "s.bw")).header()["nBasesCovered"] == 0
