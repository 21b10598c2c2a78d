import csv
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.saving import table_cell, writing


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_failed_write_spares_the_old_file_and_leaves_nothing(tmp_path, error):
    (tmp_path / "out").write_text("old")
    with pytest.raises(error), writing(tmp_path / "out") as stream:
        stream.write(b"new")
        raise error
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_writing_follows_links_and_compresses_by_suffix(tmp_path):
    (tmp_path / "link.gz").symlink_to(tmp_path / "real")
    with writing(tmp_path / "link.gz") as stream:
        stream.write(b"new")
    assert gzip.decompress((tmp_path / "real").read_bytes()) == b"new"


@pytest.mark.parametrize(("name", "message"), [(".", "it is a folder"), ("absent/out", "No such file")])
def test_an_impossible_path_is_refused_before_the_work(tmp_path, name, message):
    with pytest.raises(gk.InputError, match=message), writing(tmp_path / name):
        pytest.fail("the block ran")


@given(st.text('=+-@a1. ,\t"\n', min_size=1), st.sampled_from(",\t"))
def test_a_name_is_one_cell_and_never_a_formula(name, separator):
    ((cell, after),) = csv.reader([table_cell(name, separator) + separator + "x"], delimiter=separator)
    assert (cell.removeprefix("'"), after) == (name, "x")
    if cell.lstrip().startswith(("=", "@", "+", "-")):
        float(cell)
