import csv
import errno
import fcntl
import gzip
import multiprocessing
import os
import signal
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.formats import name_cells, writing
from gpukern.formats.suffixes import output_format
from gpukern.formats.text import read_text


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_failed_write_spares_the_old_file_and_leaves_nothing(tmp_path, error):
    (tmp_path / "out").write_text("old")
    with pytest.raises(error), writing(tmp_path / "out", ".tsv") as stream:
        stream.write(b"new")
        raise error
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_writing_follows_links_and_compresses_by_suffix(tmp_path):
    (tmp_path / "link.gz").symlink_to(tmp_path / "real")
    with writing(tmp_path / "link.gz", ".tsv") as stream:
        stream.write(b"new")
    assert gzip.decompress((tmp_path / "real").read_bytes()) == b"new"


@pytest.mark.parametrize(("name", "message"), [(".", "it is a folder"), ("absent/out", "No such file")])
def test_an_impossible_path_is_refused_before_the_work(tmp_path, name, message):
    with pytest.raises(gk.InputError, match=message), writing(tmp_path / name, ".tsv"):
        pytest.fail("the block ran")


@pytest.mark.parametrize(
    ("suffix", "magic"),
    [("gz", b"\x1f\x8b"), ("GZ", b"\x1f\x8b"), ("bz2", b"BZh"), ("xz", b"\xfd7z"), ("zst", b"(\xb5/")],
)
def test_a_compressed_file_reads_back(tmp_path, suffix, magic):
    path = tmp_path / f"m.json.{suffix}"
    with writing(path, ".json") as stream:
        stream.write(b"{}")
    assert path.read_bytes().startswith(magic) and read_text(path) == "{}"


@pytest.mark.parametrize(
    ("name", "formats", "chosen"),
    [
        (None, ".tsv .csv", ".tsv"),
        ("n.CSV.xz", ".tsv .csv", ".csv"),
        ("n.k5.out", ".tsv .csv", ".tsv"),
        ("n.txt", ".tsv .csv", ".tsv"),
        ("islands.tsv", ".bed", ".bed"),
        ("proteins.faa.gz", ".fa", ".fa"),
        ("model.txt.gz", ".npz .txt", ".txt"),
        ("model", ".npz", ".npz"),
    ],
)
def test_a_name_chooses_the_format(name, formats, chosen):
    assert output_format(name, *formats.split()) == chosen


@pytest.mark.parametrize(
    "words",
    ["x.npz .tsv", "x.csv.gz .bed", "x.tsv.zip .tsv", "x.tsv .json", "x.txt .npz", "x.npy.gz .npy", "x.gz .png"],
)
def test_a_name_that_would_mislead_is_refused(tmp_path, words):
    name, form = words.split()
    with pytest.raises(gk.InputError, match=form), writing(tmp_path / name, form):
        pytest.fail("the block ran")
    assert os.listdir(tmp_path) == []


def save(path, content=b"new"):
    with writing(path, ".tsv") as stream:
        stream.write(content)


@pytest.mark.parametrize("mode", ["ab", "wb"])
@pytest.mark.parametrize("folder", ["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd"])
def test_an_open_file_is_written_on_from_where_it_stands(tmp_path, folder, mode):
    if not os.path.isdir(folder):
        pytest.skip(f"there is no {folder}")
    with open(tmp_path / "log", mode, buffering=0) as log:
        log.write(b"1")
        save(f"{folder}/{log.fileno()}", b"2")
        (tmp_path / "link").symlink_to(f"{folder}/{log.fileno()}")
        save(tmp_path / "link", b"3")
        log.write(b"4")
    assert (tmp_path / "log").read_text() == "1234"


@pytest.mark.parametrize("mode", [0o664, 0o600, 0o777])
def test_a_replaced_file_keeps_its_mode(tmp_path, mode):
    save(tmp_path / "out")
    (tmp_path / "out").chmod(mode)
    save(tmp_path / "out")
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == mode


def test_a_read_only_file_is_not_replaced(tmp_path):
    save(tmp_path / "out", b"old")
    (tmp_path / "out").chmod(0o444)
    with pytest.raises(gk.InputError, match="read-only"):
        save(tmp_path / "out")
    assert (tmp_path / "out").read_text() == "old"


def refuse_locks(*_):
    raise OSError(errno.ENOLCK, "No locks available")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("flock", [fcntl.flock, refuse_locks])
def test_the_next_run_clears_what_a_kill_left(tmp_path, monkeypatch, flock):
    def die():
        with writing(tmp_path / "out", ".tsv"):
            os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(fcntl, "flock", flock)
    for _ in range(3):
        job = multiprocessing.get_context("fork").Process(target=die)
        job.start()
        job.join()
        assert len(os.listdir(tmp_path)) == 1
    save(tmp_path / "out")
    assert os.listdir(tmp_path) == ["out"]


def test_of_two_writers_the_last_to_finish_wins(tmp_path):
    path = tmp_path / ("名" * 80)
    with writing(path, ".tsv") as stream:
        stream.write(b"first")
        save(path, b"second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_without_locks_a_writer_never_publishes_the_draft_of_another(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", refuse_locks)
    first, second = writing(tmp_path / "out", ".tsv"), writing(tmp_path / "out", ".tsv")
    first.__enter__()
    with second as stream:
        with pytest.raises(gk.InputError, match="another job"):
            first.__exit__(None, None, None)
        stream.write(b"second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["second"]


@given(st.text('=+-@a1. ,\t"\n', min_size=1), st.sampled_from(",\t"))
def test_a_name_is_one_cell_and_never_a_formula(name, separator):
    ((cell, after),) = csv.reader([name_cells([name], separator)[0] + separator + "x"], delimiter=separator)
    assert (cell.removeprefix("'"), after) == (name, "x")
    if cell.lstrip().startswith(("=", "@", "+", "-")):
        float(cell)
