import itertools
import json
import pickle
import re
from unittest import mock

import numpy as np
import pytest
from Bio.Data import CodonTable
from Bio.Seq import Seq
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.genomics import GeneModel
from gpukern.genomics.genes import candidates
from gpukern.genomics.genes.arrangement import ORIENTATION
from gpukern.genomics.genes.candidates import Candidates
from gpukern.genomics.genes.codons import amino_acids, codon_letters
from gpukern.genomics.genes.parsing import best_genes
from gpukern.hmm.semi import chunks
from tests.genomics.reference import (
    GENOMES,
    annotated,
    calls_of,
    f1_scores,
    fragmented,
    reverse_complement,
    search_of,
    simulated_genome,
)

TEXT, TRUE = simulated_genome(150)


@pytest.fixture(scope="module")
def genes():
    return gk.find_genes([TEXT])


@pytest.mark.parametrize("table", [4, 11, 15, 25])
def test_genetic_codes_are_ncbis(table):
    expected = [CodonTable.unambiguous_dna_by_id[table].forward_table.get(codon_letters(c), "*") for c in range(64)]
    assert amino_acids(table).tobytes().decode() == "".join(expected) + "X"


@given(
    st.lists(st.sampled_from(["ATG", "TAA", "CAT", "TTA", "A", "N", "GCC" * 10, "GCC" * 21]), max_size=14),
    st.sampled_from([1, 7, 40, 4096]),
)
def test_candidates_are_those_that_the_codons_allow(device, words, chunk_length):
    text, expected = re.sub("N+", "N", "GC" + "".join(words) + "GC"), set()
    for strand, letters in enumerate([text, reverse_complement(text)]):
        for start in range(len(text)):
            codons = re.findall("...", letters[start:])
            stop = next((i for i, codon in enumerate(codons) if codon in ("TAA", "TAG", "TGA")), None)
            length = 3 * (len(codons) if stop is None else stop + 1)
            if length >= (60 if stop is None or start < 3 else 90) and (
                start < 3 or codons[0] in ("ATG", "GTG", "TTG")
            ):
                expected.add((strand, len(text) - start - length if strand else start, length))
    with mock.patch.dict(candidates._CHUNK_LENGTH, {device.kind: chunk_length}):
        found = search_of(device, [text]).candidates
    assert len(set(found.ends)) == len(found.ends)  # No ORF is listed in parts.
    _, strands, left, right = found.spans(np.arange(len(found.starts)))
    assert sorted(zip(strands, left, right - left, strict=True)) == sorted(expected)


@pytest.mark.parametrize("seed", range(4))
def test_the_parse_is_the_best_of_all_sets_of_genes(device, genes, seed):
    rng, arrangement = np.random.default_rng(seed), genes.model.arrangement
    found = search_of(device.host, [TEXT[3000 * seed :][:1500]]).candidates
    chosen = rng.choice(np.flatnonzero(found.is_whole(np.arange(len(found.starts)))), 10, replace=False)
    scores = np.full(len(found.starts), -np.inf)
    scores[chosen] = rng.uniform(12, 20, len(chosen))

    def total(subset):
        order = np.argsort(found.spans(np.array(subset)).left)
        _, strands, left, right = found.spans(np.array(subset)[order])
        # The outer distances are in their tails, beside whichever strand suits them best.
        sides = [np.concatenate([[a], strands, [b]]) for a, b in itertools.product((0, 1), repeat=2)]
        apart_by = np.concatenate([[left[0] + 1000], left[1:] - right[:-1], [3000 - right[-1]]]) + arrangement.overlap
        between = max(
            sum(
                arrangement.distances[k].log_probability(d)
                for k, d in zip(ORIENTATION[s[:-1], s[1:]], apart_by, strict=True)
            )
            + np.log(np.where(s[:-1] == s[1:], arrangement.same_strand, 1 - arrangement.same_strand)).sum()
            for s in sides
        )
        return (
            between
            + (scores[list(subset)] + np.log(3)).sum()
            + arrangement.gene_lengths.log_probability(right - left).sum()
        )

    def apart(a, b):
        _, _, left, right = found.spans(np.array([a, b]))
        return right.min() - left.max() < arrangement.overlap

    subsets = [
        s
        for n in range(1, 8)
        for s in itertools.combinations(chosen, n)
        if all(itertools.starmap(apart, itertools.combinations(s, 2)))
    ]
    with device.active():
        best, _ = best_genes(device, arrangement, Candidates._make(map(device.upload, found)), device.upload(scores))
    assert total(device.download(best)) == pytest.approx(max(map(total, subsets)), abs=1e-6)


@pytest.mark.parametrize(
    ("gc", "table", "signal"),
    [(0.5, 11, "AAGGAGxxxxxxx"), (0.28, 4, "TATAATxxxxxx"), (0.68, 11, "GGTGAxxxxx"), (0.45, 11, "TTTAAA" + "x" * 24)],
    ids=["Shine-Dalgarno", "leaderless, code 4", "high GC", "archaeal TATA box"],
)
def test_self_training_finds_simulated_genes(gc, table, signal):
    text, true = simulated_genome(400, gc, table, signal, seed=1)
    by_stop, exact = f1_scores(calls_of(gk.find_genes([text], table)), true)
    assert by_stop > 98.5 and exact > 94


def test_the_textbook_model():
    found = gk.find_genes([TEXT], model="textbook")
    from_atg = {
        (0, s, e, strand)
        for _, s, e, strand in TRUE
        if (TEXT[s : s + 3] == "ATG" if strand == "+" else TEXT[e - 3 : e] == "CAT")
    }
    assert found.model.free_parameters == 6734 and len(calls_of(found) & from_atg) > 0.8 * len(from_atg)
    assert {protein[0] for protein in found.proteins()} == {"M"} and found.has_start.all() and found.has_stop.all()
    assert (found.starts[1:] > found.ends[:-1]).all()


def test_devices_and_chunks_give_the_same_genes(device, genes, monkeypatch):
    whole = gk.find_genes([TEXT[:30_000]], model=genes.model, threads=1)
    monkeypatch.setattr(chunks, "_LEAST_WARM_UP", 1)
    cut = gk.find_genes([TEXT[:30_000]], model=genes.model, device=device)
    assert calls_of(cut) == calls_of(whole)
    np.testing.assert_allclose(cut.scores, whole.scores, rtol=1e-12)


def test_the_reverse_complement_gives_mirrored_genes(genes):
    contigs = [*fragmented(TEXT, TRUE, 1500)[0], TEXT[:5000] + "N" * 20 + TEXT[5020:9000]]
    ahead = gk.find_genes(contigs, model=genes.model)
    behind = gk.find_genes(list(map(reverse_complement, contigs)), model=genes.model)
    sizes = list(map(len, contigs))
    mirrored = {(g.record, sizes[g.record] - g.end, sizes[g.record] - g.start, "+-"[g.strand == "+"]) for g in behind}
    assert mirrored == calls_of(ahead) and sorted(ahead.proteins()) == sorted(behind.proteins())


def test_contigs_have_partial_genes_and_do_not_affect_each_other(genes):
    contigs, parts = fragmented(TEXT, TRUE, 1000)
    found = gk.find_genes(["", "ACG", *contigs][::-1], model=genes.model)
    calls = {(len(contigs) - 1 - record, *rest) for record, *rest in calls_of(found)}
    assert min(f1_scores(calls, parts)) > 92 and not found.has_start.all() and not found.has_stop.all()
    alone = gk.find_genes(contigs[3:4], model=genes.model)
    assert {call[1:] for call in calls if call[0] == 3} == {call[1:] for call in calls_of(alone)}


def test_genes_stop_at_a_run_of_n_and_read_through_a_single_one(genes):
    first, second = [gene for gene in genes if gene.end - gene.start > 900][:2]
    letters = list(TEXT)
    letters[first.start + 450 : first.start + 459], letters[second.start + 450] = "N" * 9, "N"
    found = gk.find_genes(["".join(letters)], model=genes.model)
    assert not any("NN" in "".join(letters[gene.start : gene.end]) for gene in found)
    assert {first.start + 450, first.end} <= set(found.ends) and second[:4] in calls_of(found)
    assert sum(protein.count("X") for protein in found.proteins()) == 1


def test_letters_and_proteins_are_biopythons(genes):
    spelled = genes.nucleotides(), genes.start_codons, genes.proteins()
    for gene, nucleotides, codon, protein in zip(genes, *spelled, strict=True):
        letters = Seq(TEXT[gene.start : gene.end])
        letters = letters if gene.strand == "+" else letters.reverse_complement()
        assert nucleotides == letters and codon == nucleotides[:3] * gene.has_start
        assert protein == letters.translate(11, cds=gene.has_start and gene.has_stop).rstrip("*")


def test_letters_are_upper_case_dna_and_keep_their_ambiguity(genes):
    index, gene = next((i, gene) for i, gene in enumerate(genes) if gene.strand == "-")
    text = TEXT[: gene.start + 30] + "R" + TEXT[gene.start + 31 :]
    found, expected = gk.find_genes([text.replace("T", "U").lower()], model=genes.model), genes.nucleotides()
    expected[index] = str(Seq(text[gene.start : gene.end]).reverse_complement())
    assert found.nucleotides() == expected and "Y" in expected[index]
    codes = np.array(["ACGT".index(letter) for letter in TEXT])
    assert gk.find_genes([codes], model=genes.model).nucleotides() == genes.nucleotides()


@pytest.mark.parametrize("design", ["standard", "textbook"])
def test_a_saved_model_finds_the_same_genes(design, tmp_path):
    found = gk.find_genes([TEXT], model=design)
    found.model.save(tmp_path / "model.json")
    assert (
        list(gk.find_genes([TEXT], model=tmp_path / "model.json"))
        == list(found)
        == list(pickle.loads(pickle.dumps(found)))
    )
    assert design in repr(GeneModel.load(tmp_path / "model.json"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "newer gpukern"),
        ({"kind": "hmm"}, "not a gene model"),
        ({"table": 4}, "stops must have the shape"),
        ({"design": "textbook"}, "parameters of a textbook model"),
        ({"gap_lengths": [[1.0]] * 3}, "each with a tail"),
        ({"gene_lengths": [1.0]}, "89 zeros"),
        ({"same_strand": None}, "between 0 and 1"),
    ],
)
def test_a_damaged_model_file_is_refused(genes, change, message, tmp_path):
    path = tmp_path / "model.json"
    genes.model.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(gk.InputError, match=f"model.json: .*{message}"):
        gk.find_genes([TEXT], model=path)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([TEXT[:5000]], {"model": "textbook"}, "too little sequence to train on: 5,000"),
        ([TEXT], {"meta": True, "model": "textbook"}, "takes no model"),
        ([TEXT], {"meta": True, "table": 2}, "one of 11, 4"),
        ([TEXT], {"circular": "yes"}, "circular must be True or False"),
        ([TEXT], {"circular": [True, False]}, "for each of the 1 records"),
        (["MKVLEE" * 100], {}, "is this protein"),
        ([TEXT], {"table": 2}, "one of 11, 4"),
        ([TEXT], {"model": "best"}, "standard, textbook or a saved"),
    ],
)
def test_bad_input_gets_a_message(texts, options, message):
    with pytest.raises(gk.InputError, match=message):
        gk.find_genes(texts, **options)


def test_a_trained_model_keeps_its_code_and_takes_any_amount_of_sequence(genes):
    with pytest.raises(gk.InputError, match="trained with genetic code 11, not 4"):
        gk.find_genes([TEXT], 4, model=genes.model)
    for texts in [], [""], ["N" * 500], ["TTAA" * 100]:
        assert gk.find_genes(texts, model=genes.model).proteins() == []


@pytest.mark.parametrize(("design", "least_f1"), [("standard", 94.5), ("textbook", 87)])
def test_mycoplasma_gets_code_4(data, design, least_f1):
    genome = gk.read_sequences(data / "genomes/mgenitalium_G37.fna.gz")
    with pytest.warns(gk.GpukernWarning, match="using genetic code 4"):
        found = gk.find_genes(genome, model=design)
    assert found.model.table == 4 and list(found) == list(gk.find_genes(genome, 4, model=design))
    assert f1_scores(calls_of(found), annotated(data / "genomes/mgenitalium_G37.gff3.gz"))[0] > least_f1
    assert gk.find_genes(genome, 11, model=design).model.table == 11


@pytest.mark.parametrize("table", [4, 15])
def test_the_genetic_code_is_chosen_from_the_sequence(table):
    text, true = simulated_genome(100, 0.35, table, seed=1)
    with pytest.warns(gk.GpukernWarning, match=f"using genetic code {table}"):
        assert f1_scores(calls_of(gk.find_genes([text])), true)[0] > 95


@pytest.mark.parametrize("name", ["genomes/ddeserti.fna.gz", "genomes/lambda.fna.gz", "human/hg16_ENm001.fa.gz"])
def test_few_genes_alone_do_not_change_the_code(data, name):
    assert gk.find_genes([gk.read_sequences(data / name)[0][:500_000]]).model.table == 11


@pytest.mark.parametrize(
    ("name", "pyrodigal"), list(zip(GENOMES, [(95.7, 90.2), (98.4, 91.5), (94.9, 73.3), (94.3, 87.1)], strict=True))
)
def test_real_genomes_are_annotated_as_well_as_by_pyrodigal(data, name, pyrodigal):
    found = gk.find_genes(gk.read_sequences(data / f"genomes/{name}.fna.gz"), GENOMES[name])
    assert np.greater(f1_scores(calls_of(found), annotated(data / f"genomes/{name}.gff3.gz")), pyrodigal).all()
