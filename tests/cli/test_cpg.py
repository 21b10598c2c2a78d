import csv
from pathlib import Path

import gpukern as gk
from tests.genomics.test_cpg import ISLAND, SEA

FASTA = f">chr1 first\n{SEA}{ISLAND}{SEA}\n>=cmd\n{'N' * 500}{ISLAND.lower()}{SEA}{ISLAND}\n"


def test_fasta_in_and_bed_out(cli):
    Path("genome.fa").write_text(FASTA)
    result = cli("cpg", "genome.fa")
    rows = [line.split("\t") for line in result.stdout.splitlines()]
    assert [row[0] for row in rows] == ["chr1", "'=cmd"]
    for row, island in zip(rows, gk.find_cpg_islands(gk.read_sequences("genome.fa")), strict=True):
        assert row[3:] == [f"CpG:{island.cpg_count}", str(round(1000 * island.posterior)), "."]
        assert list(map(int, row[1:3])) == [island.start, island.end]
    assert "2 islands" in result.stderr and "skipped 1,300" in result.stderr


def test_a_table_has_every_field(cli):
    cli("cpg", "-", "-o", "out.csv", input=FASTA.replace("=cmd", "a,b"))
    titles, *rows = csv.reader(Path("out.csv").read_text().splitlines())
    islands = gk.find_cpg_islands(FASTA.splitlines()[1::2])
    assert titles == list(islands[0]._fields) and [row[0] for row in rows] == ["chr1", "a,b"]
    assert [list(map(float, row[1:])) for row in rows] == [[round(x, 3) for x in island[1:]] for island in islands]


def test_training_needs_only_the_command(cli):
    Path("genome.fa").write_text(FASTA)
    cli("cpg", "genome.fa", "-o", "known.bed")
    trained = cli("cpg", "genome.fa", "--annotation", "known.bed", "--order", 1, "--save-model", "model.json")
    assert gk.load_model("model.json").order == 1 and len(trained.stdout.splitlines()) == 2
    assert cli("cpg", "genome.fa", "--model", "model.json").stdout == trained.stdout


def test_options(cli):
    assert cli("cpg", "-", "--keep-repeats", "-o", "out.bed", input=FASTA).stdout == ""
    assert len(Path("out.bed").read_text().splitlines()) == 3
    for option in ("--min-length", 5000), ("--threshold", 1):
        result = cli("cpg", "-", *option, input=FASTA)
        assert (result.exit_code, result.stdout) == (0, "")


def test_protein_is_refused_and_leaves_no_file(cli):
    result = cli("cpg", "-", "-o", "out.bed", input=">p\nMKVLEE\n")
    assert result.exit_code == 1 and "is this protein" in result.stderr and not Path("out.bed").exists()
