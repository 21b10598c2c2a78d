"""The compiled parser of large deltaSVM tables gives what NumPy's does."""

import pytest

from gpukern.devices import CpuDevice
from gpukern.errors import InputError
from gpukern.formats import lmer_tables


def _outcome(content):
    try:
        lmers, weights = lmer_tables.parse_lmer_table(content, CpuDevice())
    except InputError as error:
        return str(error)
    return list(lmers), weights.tolist()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("row", ["{}\t{}", " {}  {} ", '"{}",{}', "{};TTTT;{}"])
@pytest.mark.parametrize(
    "last",
    ["CCGT 0", "CCGT 1e-300", "ACGG 7", "CCG 1", "CCGTA 1", "CC-T 1", "CCGT NA", "CCGT inf", "bias 1", "#CGT 1"],
)
def test_both_parsers_agree(monkeypatch, end, row, last):
    rows = [("ACGT", "-0.12345678901234567"), ("acgg", "+2.5E-3"), ("ACGG", ".5"), last.split()]
    content = end.join(["#lmer weight", *(row.format(*each) for each in rows), ""]).encode()
    expected = _outcome(content)
    monkeypatch.setattr(lmer_tables, "_LARGE", 0)
    monkeypatch.setattr(lmer_tables, "_PIECE", 30)
    assert _outcome(content) == expected


def test_plain_rows_need_no_second_parser(monkeypatch):
    monkeypatch.setattr(lmer_tables, "_LARGE", 0)
    monkeypatch.delattr(lmer_tables, "_any_rows")
    assert _outcome(b"bias 3\nAC\t1.5\nGT\t-2\n") == (["AC", "GT"], [1.5, -2])
