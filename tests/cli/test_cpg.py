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
        assert row[3:6] == [f"CpG:{island.cpg_count}", str(round(1000 * island.posterior)), "."]
        numbers = [island.start, island.end, island.end - island.start, *(round(value, 3) for value in island[4:])]
        assert list(map(float, row[1:3] + row[6:])) == numbers
    assert "2 islands" in result.stderr and "skipped 1,300" in result.stderr


def test_options(cli):
    assert cli("cpg", "-", "--keep-repeats", "-o", "out.bed", input=FASTA).stdout == ""
    assert len(Path("out.bed").read_text().splitlines()) == 3
    result = cli("cpg", "-", "--min-length", 5000, input=FASTA)
    assert (result.exit_code, result.stdout) == (0, "")


def test_protein_is_refused_and_leaves_no_file(cli):
    result = cli("cpg", "-", "-o", "out.bed", input=">p\nMKVLEE\n")
    assert result.exit_code == 1 and "is this protein" in result.stderr and not Path("out.bed").exists()
