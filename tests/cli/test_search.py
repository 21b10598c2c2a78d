import csv
import warnings
from pathlib import Path

import pytest

from gpukern.homology import search
from tests.homology.families import awkward_proteins, family

PROFILES, ANCESTORS = zip(family(30), family(150), strict=True)


@pytest.fixture
def run(cli):
    with open("all.hmm", "wb") as stream:
        for profile in PROFILES:
            profile.write(stream)
    proteins = awkward_proteins(ANCESTORS, seed=0, n=3)
    Path("x.fa").write_text("".join(f">p{i} =2+2, or\tso\n{text}\n" for i, text in enumerate(proteins)))
    return lambda *words, proteins="x.fa", input=None: cli("search", "all.hmm", proteins, *words, input=input)


@pytest.mark.parametrize(("name", "delimiter"), [("hits.tsv", "\t"), ("hits.csv", ",")])
def test_the_table_has_a_row_for_each_domain_and_for_a_hit_without_any(run, name, delimiter):
    result, hits = run("--domE", 1e-6, "-o", name), search("all.hmm", "x.fa", domain_evalue=1e-6)
    assert result.stdout == "" and f"found {len(hits)} hits between 2 profiles and 40 proteins" in result.stderr
    rows = list(csv.DictReader(Path(name).read_text().splitlines(), delimiter=delimiter))
    expected = [
        (hit.profile, hit.protein, f"{hit.score:.1f}", *span)
        for hit in hits
        for span in [(str(domain.start + 1), str(domain.end)) for domain in hit.domains] or [("", "")]
    ]
    assert [(row["profile"], row["protein"], row["score"], row["start"], row["end"]) for row in rows] == expected
    assert {row["domains"] for row in rows} >= {"0", "1"} and {row["description"] for row in rows} == {"'=2+2, or\tso"}


@pytest.mark.parametrize("evalue", [10, 1e-300])
def test_biopython_reads_hmmers_tables(run, evalue):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some versions call it experimental.
        from Bio import SearchIO
    run("-E", evalue, "--tblout", "hits.tbl", "--domtblout", "hits.domtbl")
    hits = search("all.hmm", "x.fa", evalue)
    found = [(query.id, hit.id, hit.bitscore) for query in SearchIO.parse("hits.tbl", "hmmer3-tab") for hit in query]
    assert found == [(hit.profile, hit.protein, round(hit.score, 1)) for hit in hits]
    spans = [
        (d.env_start, d.env_end) for query in SearchIO.parse("hits.domtbl", "hmmsearch3-domtab") for d in query.hsps
    ]
    assert spans == [domain[:2] for hit in hits for domain in hit.domains]


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("--cut_ga", {"cutoffs": "gathering"}),
        ("--max -Z 100 --domZ 3", {"filters": False, "z": 100, "domain_z": 3}),
        ("-T 30 --domT 25", {"score": 30, "domain_score": 25}),
    ],
)
def test_options_and_pipes(run, words, options):
    search("all.hmm", "x.fa", **options).write_domtblout("expected.txt")
    result = run(*words.split(), "--domtblout", "-", proteins="-", input=Path("x.fa").read_text())
    assert result.stdout == Path("expected.txt").read_text()


def test_a_column_of_a_table(run):
    Path("x.csv").write_text(f"name,peptide\nfirst,MKVL\nsecond,{ANCESTORS[0]}\n")
    assert (
        run("--column", "peptide", proteins="x.csv").stdout.splitlines()[1].startswith("family30\tF30.1\tsecond\t2\t")
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--cut_ga --cut_tc", "only one of --cut_ga"),
        ("--tblout - -o -", "only one of -o"),
        ("--tblout absent/hits.tbl", "cannot write absent/hits.tbl"),
        ("-o hits.bed", "this output is not .bed"),
        ("-o x.fa", "an output needs its own file"),
    ],
)
def test_mistakes_are_refused_before_the_search(run, words, message, monkeypatch):
    monkeypatch.setattr("gpukern.homology.search", None)
    result = run(*words.split())
    assert result.exit_code != 0 and message in result.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["all.hmm", "x.fa"]


def test_swapped_arguments(run, cli):
    assert "takes it, before the proteins" in cli("search", "x.fa", "all.hmm").stderr
