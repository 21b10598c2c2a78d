from pathlib import Path

import gpukern as gk

FASTA = ">a\nCCCG\n>=b\nGCCCCCG\n>a\nGGCG\n"


def test_each_match_has_a_line(cli):
    result = cli("neighbors", "-", "-k", 2, "-n", 2, "--no-normalize", input=FASTA)
    assert result.stdout.splitlines() == [
        "record\tname\trank\tneighbor_record\tneighbor_name\tvalue",
        "1\ta\t1\t2\t'=b\t9",
        "1\ta\t2\t3\ta\t1",
        "2\t'=b\t1\t1\ta\t9",
        "2\t'=b\t2\t3\ta\t2",
        "3\ta\t1\t2\t'=b\t2",
        "3\ta\t2\t1\ta\t1",
    ]
    assert "found 2 neighbours each by Mismatch(k=2, m=0) for 3 records" in result.stderr


def test_against_other_sequences(cli):
    Path("library.fa").write_text(FASTA)
    cli("neighbors", "-", "--against", "library.fa", "-k", 2, "-n", 1, "-o", "best.tsv", input=">query\nGGCG\n")
    assert Path("best.tsv").read_text().splitlines()[1:] == ["1\tquery\t1\t3\ta\t1.0"]


def test_python_writes_the_same_table(cli):
    Path("x.fa").write_text(FASTA)
    index, _ = gk.nearest_neighbors(gk.read_sequences("x.fa"), kernel=gk.Spectrum(2), n=1, out="best.tsv")
    assert index.tolist() == [[1], [0], [1]]
    assert Path("best.tsv").read_text() == cli("neighbors", "x.fa", "-k", 2, "-n", 1).stdout


def test_the_suffix_says_what_is_written(cli):
    Path("x.fa").write_text(">a,b\nACGT\n>c\nACGT\n")
    assert cli("neighbors", "x.fa", "-k", 3, "-n", 1, "-o", "n.csv").exit_code == 0
    assert Path("n.csv").read_text().splitlines()[:2] == [
        "record,name,rank,neighbor_record,neighbor_name,value",
        '1,"a,b",1,2,c,1.0',
    ]
    assert "end the name in .tsv or .csv" in cli("neighbors", "x.fa", "-k", 3, "-o", "n.npy").stderr
