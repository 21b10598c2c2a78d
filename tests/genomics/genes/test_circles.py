import shutil
import subprocess

import numpy as np
import pytest
from Bio import SeqIO
from Bio.Seq import Seq
from Bio.SeqFeature import SeqFeature, SimpleLocation
from Bio.SeqRecord import SeqRecord
from hypothesis import given, settings
from hypothesis import strategies as st

import gpukern as gk
from gpukern.genomics.genes.circles import unrolled
from gpukern.sequences import as_sequences
from tests.genomics.reference import calls_of, f1_scores, reverse_complement, simulated_genome

TEXT, TRUE = simulated_genome(60, seed=4)
PLASMID = simulated_genome(5, seed=5)[0]


def rotated(text, by):
    return text[by:] + text[:by]


def turned_back(genes, by, length):
    return sorted(((g.start + by) % length, g.end - g.start, *g[3:]) for g in genes)


@given(st.text("ACN", min_size=1, max_size=12), st.integers(1, 3))
def test_a_circle_is_unrolled_around_its_least_rotation(unit, copies):
    text = unit * copies
    records = unrolled(as_sequences(["ACG", text, ""], "dna"), np.array([False, True, True]))
    least, margin = min(rotated(text, by) for by in range(len(text))), records.margins[1]
    assert rotated(text, records.rotations[1]) == least and list(records.batch)[::2] == ["ACG", ""]
    assert records.batch[1] == "".join(least[i % len(text)] for i in range(-margin, len(text) + margin))


@settings(max_examples=15)
@given(st.integers(0, len(PLASMID) - 1))
def test_rotating_a_circle_rotates_its_genes(by):
    first, second = (gk.find_genes([text], meta=True, circular=True) for text in (PLASMID, rotated(PLASMID, by)))
    assert turned_back(second, by, len(PLASMID)) == turned_back(first, 0, len(PLASMID)) and len(first) >= 4
    assert sorted(second.proteins()) == sorted(first.proteins()) and (np.diff(second.starts) >= 0).all()


@pytest.mark.parametrize("strand", "+-")
def test_a_gene_across_the_origin_is_one_gene_also_in_training(strand):
    whole = gk.find_genes([TEXT], circular=True)
    index, gene = next((i, g) for i, g in enumerate(whole) if g.strand == strand and g[:4] in TRUE)
    for by in gene.start + 1, gene.start + 100, gene.end - 2:
        found = gk.find_genes([rotated(TEXT, by)], circular=True)
        assert turned_back(found, by, len(TEXT)) == turned_back(whole, 0, len(TEXT))
        assert found[-1].end == len(TEXT) + gene.end - by and found.has_start.all() and found.has_stop.all()
        assert (found.nucleotides()[-1], found.proteins()[-1]) == (whole.nucleotides()[index], whole.proteins()[index])
        assert found.start_codons[-1] == whole.start_codons[index]
    assert min(f1_scores(calls_of(whole), TRUE)) > 90


def test_each_record_has_its_own_topology(device):
    texts = [rotated(PLASMID, 500), reverse_complement(rotated(PLASMID, 500)), rotated(PLASMID, 500)]
    found = gk.find_genes(texts, meta=True, circular=[True, True, False], device=device)
    proteins = [
        sorted(p for p, gene in zip(found.proteins(), found, strict=True) if gene.record == r) for r in range(3)
    ]
    assert proteins[0] == proteins[1] != proteins[2] and found.ends[found.records == 2].max() <= len(PLASMID)


@pytest.mark.parametrize("text", ["", "A", "GCC" * 50, "ATG" + "GAAGCG" * 20 + "T", "N" * 100, PLASMID + "N" * 50])
def test_no_gene_goes_round_more_than_once(text):
    found = gk.find_genes([text], meta=True, circular=True)
    assert all(0 <= gene.start < len(text) and gene.end - gene.start <= len(text) for gene in found)
    assert len(found) == len(found.proteins()) and bool(found) == (len(text) > 1000)


def test_training_on_a_genbank_circle(tmp_path, caplog):
    by = sorted(TRUE)[5][1] + 50
    features = []
    for _, start, end, strand in TRUE:
        start, end, sign = (start - by) % len(TEXT), (end - by) % len(TEXT), int(f"{strand}1")
        parts = [(start, end)] if start < end else [(start, len(TEXT)), (0, end)][::sign]
        first, *others = (SimpleLocation(*part, sign) for part in parts)
        features.append(SeqFeature(sum(others, first), "CDS"))
    notes = {"molecule_type": "DNA", "topology": "circular"}
    SeqIO.write(
        SeqRecord(Seq(rotated(TEXT, by)), "X1.1", annotations=notes, features=features), tmp_path / "x.gb", "gb"
    )
    with caplog.at_level("INFO", "gpukern"):
        found = gk.find_genes(gk.read_sequences(tmp_path / "x.gb"), annotation=tmp_path / "x.gb")
    assert "60 of its 60 CDS rows" in caplog.text and found[-1].end > len(TEXT)


@pytest.mark.skipif(not shutil.which("gt"), reason="needs GenomeTools")
def test_genometools_accepts_the_gff3(tmp_path):
    found = gk.find_genes([rotated(PLASMID, 500), "", PLASMID[500:]], meta=True, circular=[True, True, False])
    found.write_gff(tmp_path / "x.gff3")
    assert found.ends.max() > len(PLASMID)
    subprocess.run(["gt", "gff3validator", tmp_path / "x.gff3"], check=True)
