import re
from pathlib import Path
from urllib.parse import unquote

import pytest

import gpukern as gk
from gpukern.genomics.genes import files
from tests.genomics.reference import simulated_genome

TEXT = simulated_genome(60, seed=3)[0]
NAMES = ["chr", "a;b=c%", "=sum", "chr", ""]
FASTA = "".join(f">{name}\n{TEXT[i * len(TEXT) // 5 : (i + 1) * len(TEXT) // 5]}\n" for i, name in enumerate(NAMES))


@pytest.mark.filterwarnings("default::gpukern.GpukernWarning")
def test_gff3_proteins_and_a_saved_model(cli):
    Path("genome.fa").write_text(FASTA)
    result = cli(
        "genes", "genome.fa", "--proteins", "out.faa", "--nucleotides", "out.fna", "--save-model", "model.json"
    )
    genes, lines = gk.find_genes(gk.read_sequences("genome.fa")), result.stdout.splitlines()
    assert (
        lines[0] == "##gff-version 3" and f"{len(genes)} genes" in result.stderr and "distinct names" in result.stderr
    )
    regions = [line.split()[1] for line in lines if line.startswith("##sequence-region")]
    assert list(map(unquote, regions)) == ["chr", "a;b=c%", "=sum", "chr_4", "5"]
    assert all(re.fullmatch(r"([\w.:^*$@!+?|-]|%[0-9A-F]{2})+", name) for name in regions)
    rows = [line.split("\t") for line in lines if line[0] != "#"]
    attributes = [dict(pair.split("=") for pair in row[8].split(";")) for row in rows]
    for row, found, gene in zip(rows, attributes, genes, strict=True):
        assert row[:5] + row[6:8] == [
            regions[gene.record],
            "gpukern",
            "CDS",
            str(gene.start + 1),
            str(gene.end),
            gene.strand,
            "0",
        ]
        assert ("start" in found.get("partial", ""), "stop" in found.get("partial", "")) == (
            not gene.has_start,
            not gene.has_stop,
        )
    proteins = gk.read_sequences("out.faa")
    assert proteins.names == [found["ID"] for found in attributes] and len(set(proteins.names)) == len(genes)
    assert list(proteins) == genes.proteins()
    letters = gk.read_sequences("out.fna")
    assert letters.names == proteins.names and list(letters) == genes.nucleotides()
    assert [found.get("start_codon", "") for found in attributes] == genes.start_codons.tolist()
    assert cli("genes", "-", "--model", "model.json", input=FASTA).stdout == result.stdout


@pytest.mark.filterwarnings("default::gpukern.GpukernWarning")
@pytest.mark.parametrize("mode", [["--meta"], ["--model", "model.json", "--circular"]])
def test_batches_give_the_files_that_the_whole_input_gives(cli, mode, monkeypatch):
    def written():
        result = cli("genes", "-", *mode, "--proteins", "p.faa", "--nucleotides", "n.fna", input=FASTA)
        return result.stdout, result.stderr.splitlines()[-1], Path("p.faa").read_text(), Path("n.fna").read_text()

    gk.find_genes([TEXT]).model.save("model.json")
    whole, calls = written(), []
    monkeypatch.setattr(files, "_BATCH_LETTERS", 5000)
    monkeypatch.setattr(files, "find_genes", lambda *a, **k: calls.append(a) or gk.find_genes(*a, **k))
    assert written() == whole and len(calls) > 3 and whole[0].count("\tCDS\t") > 40


@pytest.mark.filterwarnings("default::gpukern.GpukernWarning")
def test_a_short_genbank_circle_needs_no_option(cli, data):
    result = cli("genes", data / "genomes/phiX174.gb.gz")
    assert "built-in parameters" in result.stderr and "Is_circular=true" in result.stdout
    assert "\tCDS\t3981\t5522\t" in result.stdout and "partial" not in result.stdout  # Gene A.
    assert "partial" in cli("genes", data / "genomes/phiX174.gb.gz", "--linear").stdout


def test_its_own_output_can_be_trained_on(cli):
    Path("genome.fa").write_text(f">a;b\n{TEXT}\n")
    cli("genes", "genome.fa", "-o", "genes.gff3")
    result = cli("genes", "genome.fa", "--annotation", "genes.gff3")
    assert result.exit_code == 0 and "are trained on" in result.stderr and result.stdout.count("\tCDS\t") > 50


@pytest.mark.filterwarnings("default::gpukern.GpukernWarning")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "textbook"], "too little sequence"),
        (["--save-model", "model.json", "--proteins", "p.faa"], "no model to save"),
        (["--meta", "--save-model", "model.json"], "none to save"),
        (["--proteins", "-", "--nucleotides", "-"], "only one of the outputs"),
        (["--table", 7], "genetic code must be"),
        (["--proteins", "out"], "needs its own file"),
    ],
)
def test_errors_leave_no_file(cli, options, message):
    result = cli("genes", "-", "-o", "out", *options, input=f">short\n{TEXT[:3000]}\n")
    assert result.exit_code != 0 and message in result.stderr and not list(Path().iterdir())
