import gzip
import io
import shutil
import subprocess
import threading

import numpy as np
import pyhmmer
import pytest
from pyhmmer.easel import SequenceFile
from pyhmmer.plan7 import HMMFile

import gpukern as gk
from gpukern.homology import inputs, pipeline, scoring, search
from gpukern.homology.columns import AMINO
from tests.homology.families import awkward_proteins, digital, family, tables

PROFILES, ANCESTORS = zip(family(30), family(150), family(10), family(90, biased=True), strict=True)
PROTEINS = awkward_proteins(ANCESTORS, seed=0, n=2)
MAX = {"bias_filter": False, "F1": 1, "F2": 1, "F3": 1}
# Our keywords, pyhmmer's and hmmsearch's options.
OPTIONS = [
    ({}, {}, ""),
    ({"evalue": 1e-6}, {"E": 1e-6}, "-E 1e-6"),
    ({"domain_evalue": 1e-4}, {"domE": 1e-4}, "--domE 1e-4"),
    ({"z": 1e7, "domain_z": 500}, {"Z": 1e7, "domZ": 500}, "-Z 1e7 --domZ 500"),
    ({"score": 25, "domain_score": 18}, {"T": 25, "domT": 18}, "-T 25 --domT 18"),
    ({"cutoffs": "gathering"}, {"bit_cutoffs": "gathering"}, "--cut_ga"),
    ({"filters": False}, MAX, "--max"),
]


def by_pyhmmer(profiles, block, **options):
    return tables(list(pyhmmer.hmmsearch(profiles, block, cpus=1, **options)))


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(inputs, "BATCH_LETTERS", 1000)
    monkeypatch.setattr(pipeline, "SHELF_COLUMNS", 200)
    monkeypatch.setattr(pipeline, "MOST_PAIRS", 20)
    monkeypatch.setattr(scoring, "_LEAST_CELLS", 1)


@pytest.mark.parametrize(("ours", "theirs", "_"), OPTIONS)
def test_the_hits_are_pyhmmers_however_the_job_is_cut(ours, theirs, _, small_tiles):
    expected = by_pyhmmer(PROFILES, digital(PROTEINS), **theirs)
    assert len(expected) > 10
    assert tables(search(PROFILES, PROTEINS, threads=3, **ours).top_hits) == expected


def test_a_file_streams_through_each_device(device, small_tiles, file):
    path = file(gzip.compress("".join(f">{i}\n{text}\n" for i, text in enumerate(PROTEINS, 1)).encode()))
    hits = search(PROFILES, path, device=device)
    assert tables(hits.top_hits) == by_pyhmmer(PROFILES, digital(PROTEINS))
    assert [hit.record + 1 for hit in hits] == [int(hit.protein) for hit in hits]
    assert (hits.n_profiles, hits.n_proteins, hits.device) == (4, len(PROTEINS), repr(device))


def test_all_gpus_take_tiles(emulated_cuda, small_tiles, monkeypatch):
    used, do, both = set(), pipeline._Search._do, threading.Event()

    def do_once_both_have_one(self, tile, device):
        used.add(device.name)
        both.set() if len(used) == 2 else both.wait(30)
        do(self, tile, device)

    monkeypatch.setattr(pipeline._Search, "_do", do_once_both_have_one)
    hits = search(PROFILES, PROTEINS[:30], device="cuda:all")
    assert used == {"cuda:0", "cuda:1"} and tables(hits.top_hits) == by_pyhmmer(PROFILES, digital(PROTEINS[:30]))


def test_a_hit_and_its_domains():
    profile, ancestor = family(150)
    protein = "GGSGG" * 4 + ancestor[:60] + "PGPGP" * 8 + ancestor[20:]
    hits = search(profile, {"other": "MKVLAAGIV", "same": "MSTNP", "twice": protein})
    ((hit,), (first, second)) = hits, hits[0].domains
    assert hit[:5] == ("family150", "F150.1", "twice", 2, len(protein)) and hit.evalue < first.evalue < 1e-10
    assert abs(first.start - 20) < 4 and abs(first.end - 80) < 8 and second.end > len(protein) - 4
    assert second.alignment[2].replace("-", "").upper() == protein[second.aligned_start : second.aligned_end]
    assert len(second.alignment[0].replace(".", "")) == second.profile_end - second.profile_start
    assert repr(hits) == "<Hits: 1 hit between 1 profile and 3 proteins>"


def test_proteins_of_one_name_keep_their_records(file):
    hits = search(PROFILES[0], file(f">p one\nMKV\n>p two\n{ANCESTORS[0]}\n>p three\n{ANCESTORS[0][:20]}\n"))
    assert [(hit.record, hit.description) for hit in hits] == [(1, "two"), (2, "three")]


def test_a_protein_without_a_name_goes_by_its_number(file):
    assert [hit.protein for hit in search(PROFILES[0], file(f">p\nMKV\n>\n{ANCESTORS[0]}\n"))] == ["2"]


def test_pyhmmers_digital_proteins_keep_their_names_and_letters():
    block = digital(PROTEINS)
    block[-1].name = "last"
    assert tables(search(PROFILES, block).top_hits) == by_pyhmmer(PROFILES, block)


def test_a_profile_without_its_composition():
    PROFILES[0].write(saved := io.BytesIO())
    lines = [line for line in saved.getvalue().splitlines(keepends=True) if b"COMPO" not in line]
    (profile,) = HMMFile(io.BytesIO(b"".join(lines)))
    assert tables(search(profile, PROTEINS).top_hits) == by_pyhmmer([profile], digital(PROTEINS)) != []


def test_a_profile_without_its_consensus():
    profile = PROFILES[0].copy()
    profile.consensus = None
    with pytest.raises(gk.InputError, match="family30 lacks the consensus"):
        search(profile, PROTEINS)


@pytest.mark.parametrize(
    ("profiles", "proteins", "options", "message"),
    [
        (PROFILES, ["ACGTTGCAAGGCTTAACCGGTTACGT"], {}, "DNA or RNA, not proteins"),
        (PROFILES, [], {}, "no sequences"),
        (PROFILES, ["MKV", "MK1"], {}, "record 2, position 3"),
        (PROFILES, ["MKV", "MKVL" * 25_001], {}, r"record 2 \(2\) has 100,004 letters"),
        (PROFILES, PROTEINS, {"column": 2}, "column is for the path of a table"),
        ([], PROTEINS, {}, "no profiles"),
        (3, PROTEINS, {}, "a profile must be .* not int"),
        (PROFILES, "MKVLAAGIV", {}, "put a single sequence in a list"),
        (pyhmmer.plan7.HMM(pyhmmer.easel.Alphabet.dna(), 5, "site"), PROTEINS, {}, "site is of DNA"),
        (pyhmmer.plan7.HMM(AMINO, 5, "raw"), PROTEINS, {}, "raw lacks the STATS"),
        (PROFILES, PROTEINS, {"cutoffs": "noise"}, r"family30 has no noise cut-offs \(NC\)"),
        (PROFILES, PROTEINS, {"cutoffs": "ga"}, "must be gathering"),
        (PROFILES, PROTEINS, {"cutoffs": "gathering", "evalue": 1}, "one or the other"),
        (PROFILES, PROTEINS, {"score": 9, "evalue": 1}, "one or the other"),
        (PROFILES, PROTEINS, {"evalue": 0}, r"evalue \(-E\) must be"),
        (PROFILES, PROTEINS, {"z": np.nan}, r"z \(-Z\) must be"),
    ],
)
def test_what_cannot_be_searched(profiles, proteins, options, message):
    with pytest.raises(gk.GpukernError, match=message):
        search(profiles, proteins, **options)


@pytest.mark.parametrize("peptide", ["GATTACA", "GA" * 50, "X" * 50])
def test_a_peptide_is_not_taken_for_dna(peptide):
    assert search(PROFILES, [peptide]).n_proteins == 1


@pytest.mark.parametrize("filters", [True, False])
def test_a_protein_of_stops_alone(filters):
    assert [hit.record for hit in search(PROFILES[0], ["**", ANCESTORS[0], "*"], filters=filters)] == [1]


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_one_failure_stops_every_feeder(error, small_tiles, monkeypatch):
    calls = []

    def fail_once(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise error

    monkeypatch.setattr(scoring.Scorer, "add", fail_once)
    with pytest.raises(error):
        search(PROFILES, PROTEINS * 20, threads=2)
    assert len(calls) < 10


def real_proteins(data, n):
    with SequenceFile(gzip.open(data / "protein/uniprot20k.fasta.gz"), "fasta", digital=True, alphabet=AMINO) as file:
        return file.read_block(sequences=n)


def test_real_families_in_real_and_shuffled_proteins(data):
    paths = [data / f"families/{name}.hmm.gz" for name in ("markers25", "Pkinase", "fn3")]
    profiles = [profile for path in paths for profile in HMMFile(io.BytesIO(gzip.decompress(path.read_bytes())))]
    proteins, rng = [protein.textize().sequence for protein in real_proteins(data, 1500)], np.random.default_rng(0)
    proteins += ["".join(rng.permutation(list(protein))) for protein in proteins[:500]]
    expected = by_pyhmmer(profiles, digital(proteins))
    assert len(expected) > 100 and tables(search(paths, proteins).top_hits) == expected


@pytest.mark.skipif(not shutil.which("hmmsearch"), reason="HMMER is not installed")
@pytest.mark.parametrize(("ours", "_", "options"), OPTIONS)
def test_the_files_are_hmmsearchs(ours, _, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open("all.hmm", "wb") as stream:
        for profile in PROFILES:
            profile.write(stream)
    (tmp_path / "x.fa").write_text("".join(f">p{i} number {i}\n{text}\n" for i, text in enumerate(PROTEINS)))
    words = f"hmmsearch {options} --cpu 0 --tblout their.tbl --domtblout their.dom all.hmm x.fa".split()
    subprocess.run(words, check=True, capture_output=True)
    hits = search("all.hmm", "x.fa", **ours)
    hits.write_tblout("our.tbl")
    hits.write_domtblout("our.dom")
    for kind in "tbl", "dom":
        found, expected = ((tmp_path / f"{side}.{kind}").read_text().split("# Program")[0] for side in ("our", "their"))
        assert found == expected
