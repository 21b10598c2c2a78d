import json

import numpy as np
import pytest
from Bio.Seq import Seq

import gpukern as gk
from gpukern.genomics.genes import builtin, finder
from scripts import derive_genes
from tests.genomics.reference import GENOMES, HELD_OUT, calls_of, f1_scores, metagenome, real_genome, reverse_complement

RNG = np.random.default_rng(0)


def sampled_contig(gc, table):
    """Three genes from the built-in chain for this GC content, and their spans."""
    chain = builtin.built_in()._chains("usual", np.array([gc]), table)[0].cumsum(axis=1)
    text, spans = "", []
    for _ in range(3):
        text += "".join(RNG.choice(list("ACGT"), 90, p=np.array([1 - gc, gc, gc, 1 - gc]) / 2)) + "TAAGGAGGTAATAA"
        codons = [14]  # ATG
        for draw in RNG.random(300):
            codons.append(int(np.searchsorted(chain[codons[-1]], draw)))
        spans.append((len(text), len(text) + 3 * len(codons) + 3))
        text += "".join("ACGT"[codon >> shift & 3] for codon in codons for shift in (4, 2, 0)) + "TAA"
    return text + "TTAATTAATTAA", spans


KINDS = [(0.27, 11), (0.3, 4), (0.5, 11), (0.72, 11), (0.4, 4)] * 2
CONTIGS, SPANS = zip(*(sampled_contig(*kind) for kind in KINDS), strict=True)
TRUE = {(record, *span, "+") for record, spans in enumerate(SPANS) for span in spans}


@pytest.fixture(scope="module")
def genes():
    return gk.find_genes(CONTIGS, meta=True)


def test_each_contig_gets_its_own_parameters_and_code(genes):
    by_stop, exact = f1_scores(calls_of(genes), TRUE)
    assert by_stop > 98 and exact > 90 and genes.model is None
    assert genes.tables.tolist() == [KINDS[record][1] for record in genes.records] and "with genetic code 4" in repr(
        genes
    )
    for letters, table, protein in zip(genes.nucleotides(), genes.tables, genes.proteins(), strict=True):
        assert protein[1:] == Seq(letters).translate(int(table)).rstrip("*")[1:]


@pytest.mark.parametrize("table", [4, 11, 15, 25])
def test_a_named_code_is_used_for_all(table):
    text, spans = sampled_contig(0.4, table)
    found = gk.find_genes([text, CONTIGS[1]], table, meta=True)
    assert set(found.tables) == {table} and {end for _, end in spans} <= set(found.ends[found.records == 0])


def test_devices_groups_and_neighbours_change_nothing(device, genes, monkeypatch):
    monkeypatch.setattr(finder, "_GROUP_LETTERS", {"cpu": 7000, "cuda": 20_000})
    found = gk.find_genes(["", *CONTIGS, "N" * 99][::-1], meta=True, device=device)
    assert {(len(CONTIGS) - record, *rest) for record, *rest in calls_of(found)} == calls_of(genes)
    np.testing.assert_allclose(np.sort(found.scores), np.sort(genes.scores), rtol=1e-12)


def test_inputs_without_genes(device):
    for texts in [], [""], ["N" * 500], ["TTAA" * 100]:
        found = gk.find_genes(texts, meta=True, device=device)
        assert found.proteins() == found.nucleotides() == [] and repr(found) == "<Genes: 0 genes (0 partial)>"


def test_the_reverse_complement_gives_the_same_proteins(genes):
    assert sorted(gk.find_genes(list(map(reverse_complement, CONTIGS)), meta=True).proteins()) == sorted(
        genes.proteins()
    )


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (CONTIGS[:3], "too little sequence to train on: 9,"),
        (["N" * 50_000], "too little sequence"),
        (["TTAA" * 10_000], "no open reading frame"),
        (["A" * 30_000, CONTIGS[0]], "too little to train on"),
    ],
)
def test_what_cannot_be_trained_on_takes_the_built_in_parameters(texts, cause):
    with pytest.warns(gk.GpukernWarning, match=f"built-in parameters .* because there is {cause}"):
        assert list(gk.find_genes(texts)) == list(gk.find_genes(texts, meta=True))


@pytest.mark.filterwarnings("ignore::gpukern.GpukernWarning")
def test_the_built_in_tables_are_what_the_script_derives(data):
    shipped = json.loads(builtin.TABLES.read_text())
    derived = derive_genes.derived([derive_genes.counted(data / "genomes", name) for name in GENOMES])
    assert shipped["genomes"] == list(GENOMES) and shipped["same_strand"] == pytest.approx(derived["same_strand"])
    for name, values in shipped["arrays"].items():
        np.testing.assert_allclose(derived["arrays"][name], values, rtol=2e-3, atol=1e-6)
    for ours, theirs in zip(derived["lengths"], shipped["lengths"], strict=True):
        np.testing.assert_allclose(ours["probabilities"], theirs["probabilities"], rtol=2e-3)


def test_organisms_left_out_are_annotated_as_well_as_by_pyrodigal(data):
    contigs, true = metagenome(real_genome(data / "genomes", name) for name in HELD_OUT)
    found = gk.find_genes(contigs, meta=True)
    assert f1_scores(calls_of(found), true)[0] > 94.8 and np.mean(found.tables == 11) > 0.995


def test_mycoplasma_gets_code_4_beside_another_organism(data):
    low_gc = metagenome([real_genome(data / "genomes", "mgenitalium_G37")])[0]
    found = gk.find_genes([*low_gc, *gk.read_sequences(data / "genomes/lambda.fna.gz")], meta=True)
    assert np.mean(found.tables[found.records < len(low_gc)] == 4) > 0.9 and found.tables[-1] == 11


def test_training_on_a_mixture_warns():
    with pytest.warns(gk.GpukernWarning, match="For a mixture, use --meta"):
        gk.find_genes(CONTIGS, table=11)
