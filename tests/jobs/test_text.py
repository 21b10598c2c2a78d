import csv
import gzip
import io
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.devices import CpuDevice
from gpukern.formats import columns
from gpukern.formats.columns import Decimals, name_cells, write_rows
from gpukern.jobs import choose_output
from gpukern.jobs.outputs import text
from tests.jobs.known import Known


def words(values):
    write_rows(stream := io.BytesIO(), values)
    return stream.getvalue().decode().split()


def random_floats(dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(160_000), dtype)
    return values[np.isfinite(values)]


def test_integers_are_written_as_python_writes_them():
    edges = [sign * (10**power + step) for power in range(19) for step in (-1, 0) for sign in (1, -1)]
    values = [*edges, -(2**63), 2**63 - 1, *range(0, 10**8, 9973)]
    assert words(np.array(values)) == list(map(str, values))


def test_decimals_are_rounded_and_lose_their_trailing_zeros():
    values = np.array([0, -4e-4, -6e-4, 10, 10.05, 1234567890.125, -np.inf])
    assert words(Decimals(values, 3)) == ["0", "0", "-0.001", "10", "10.05", "1234567890.125", "-inf"]
    assert words(Decimals(np.array([2**-40]), 18)) == ["0.000000000000909495"]
    with pytest.raises(gk.LimitError, match="too large"):
        words(Decimals(np.array([1e13])))


@pytest.mark.parametrize(("name", "cell"), [("a\nb", '"a\nb"'), ("a\r", '"a\r"'), (" =1", "' =1"), ("a-b", "a-b")])
def test_no_name_breaks_a_row(name, cell):
    assert name_cells(["plain", name]) == ["plain", cell]


@given(st.lists(st.floats(), min_size=1))
def test_floats_are_written_as_python_writes_them(values):
    assert words(np.array(values)) == list(map(repr, values))


def test_floats_of_every_size_have_the_fewest_digits():
    powers = [2.0 ** np.arange(-1074, 1024), 10.0 ** np.arange(-30, 30), np.arange(-50, 50) / 8]
    values = np.concatenate([random_floats(np.float64), *powers])
    assert words(values) == list(map(repr, values.tolist()))
    values = random_floats(np.float32).copy()
    assert list(map(float, words(values))) == [float(str(value)) for value in values]


@pytest.mark.parametrize("width", [None, 33])
@pytest.mark.parametrize("band_bytes", [1, 5000, 10**6])
def test_text_is_the_same_for_any_bands(device, width, band_bytes, monkeypatch, tmp_path):
    monkeypatch.setattr(text, "BAND_BYTES", band_bytes)
    monkeypatch.setattr(columns, "_CELLS_AT_ONCE", 200)
    matrix = Known(41, width)
    choose_output(tmp_path / "K.txt").compute(matrix, [device])
    assert np.array_equal(np.loadtxt(tmp_path / "K.txt", np.int64), matrix.values)
    assert max(tile.size for _, tile in matrix.asked) <= max(band_bytes // 8, 41)


@pytest.mark.parametrize(("name", "separator"), [("K.tsv", "\t"), ("K.CSV", ","), ("K.csv.gz", ",")])
def test_names_stay_text_and_values_read_back_exactly(name, separator, tmp_path):
    (tmp_path / "x.fa").write_text('>a,b\nACGTTGCA\n>=1+1\nACGTAGCAA\n>"é\nTTGCATT\n', encoding="utf-8")
    x = gk.read_sequences(tmp_path / "x.fa")
    assert gk.kernel_matrix(x, x[:2], gk.Spectrum(2), normalize=True, out=tmp_path / name) is None
    with (gzip.open if name.endswith(".gz") else open)(tmp_path / name, "rt", encoding="utf-8") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    assert header == ["name", "a,b", "'=1+1"]
    assert [row[0] for row in rows] == ["a,b", "'=1+1", '"é']
    expected = gk.kernel_matrix(x, x[:2], gk.Spectrum(2), normalize=True)
    assert [list(map(float, row[1:])) for row in rows] == expected.tolist()


def test_a_pipe_gets_plain_text():
    reading, writing = os.pipe()
    gk.kernel_matrix(["CCCG"], kernel=gk.Spectrum(2), out=f"/dev/fd/{writing}")
    os.close(writing)
    with open(reading) as pipe:
        assert pipe.read() == "5\n"


def test_a_failed_run_spares_the_existing_file(tmp_path):
    (tmp_path / "K.tsv").write_text("old")
    matrix = Known(40)
    matrix.before_tile = lambda: 1 / (1 - len(matrix.asked))
    with pytest.raises(ZeroDivisionError):
        choose_output(tmp_path / "K.tsv").compute(matrix, [CpuDevice()])
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"K.tsv": "old"}
