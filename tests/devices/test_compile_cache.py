"""The cache of compiled loops, on a small package whose loop calls a helper in another file."""

import importlib
import resource
import subprocess
import sys

import numba
import numpy as np
import pytest

from gpukern.devices import compile_cache, jit

HELPER = """
from gpukern.devices import inline
STEP = 1
@inline
def bump(x):
    return x + 10
"""
LOOP = """
from gpukern.devices import jit
from little import helper
from little.helper import STEP
@jit
def loop(x):
    return helper.bump(x) + STEP
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A function that imports the package afresh, as a new run would, after an edit to its helper."""
    (tmp_path / "little").mkdir()
    (tmp_path / "little/loop.py").write_text(LOOP)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(compile_cache, "_folders", lambda: [tmp_path / "cache"])

    def load(old="", new=""):
        (tmp_path / "little/helper.py").write_text(HELPER.replace(old, new))
        importlib.invalidate_caches()
        for name in "little", "little.loop", "little.helper":
            sys.modules.pop(name, None)
        return importlib.import_module("little.loop").loop

    return load


@pytest.mark.parametrize(("old", "new", "expected"), [("+ 10", "+ 20", 21), ("+ 10", "- 10", -9), ("= 1", "= 2", 12)])
def test_an_edit_to_a_helper_or_a_constant_takes_effect(package, old, new, expected):
    assert package()(0) == 11
    assert package(old, new)(0) == expected


def test_the_same_code_is_not_compiled_again(package):
    package()(0)
    again = package("STEP", "# A comment.\nSTEP")
    assert (again(0), sum(again.stats.cache_hits.values())) == (11, 1)


def test_two_runs_that_compile_different_signatures_share_no_file(package, tmp_path):
    first, second = package(), package()
    first(1), second(1.0)
    assert len(list((tmp_path / "cache").iterdir())) == 2
    later = package()
    assert (later(1), later(1.5), sum(later.stats.cache_hits.values())) == (12, 12.5, 2)


@pytest.mark.parametrize("kept", [0, 20, -20])
def test_a_cut_file_is_compiled_again(package, tmp_path, kept):
    package()(0)
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:kept])
    assert package()(0) == 11
    mended = package()
    assert (mended(0), sum(mended.stats.cache_hits.values())) == (11, 1)


def test_the_next_folder_is_used_if_one_cannot_be_written(package, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(compile_cache, "_folders", lambda: [tmp_path / "file/cache", tmp_path / "cache"])
    assert package()(0) == 11
    assert len(list((tmp_path / "cache").iterdir())) == 1


def test_a_full_disk_leaves_nothing_behind(package, tmp_path, monkeypatch, request):
    package()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{request.config.rootpath}")
    result = subprocess.run(
        [sys.executable, "-B", "-c", "from little.loop import loop; print(loop(0))"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        capture_output=True,
        text=True,
    )
    assert (result.stdout, result.stderr) == ("11\n", "")
    assert not list((tmp_path / "cache/gpukern").iterdir())


def test_a_users_function_without_a_module_compiles():
    scope = {}
    exec("def twice(x): return 2 * x", scope)
    assert numba.njit(scope["twice"])(np.int64(4)) == 8


def test_a_helper_is_followed_through_a_package_that_offers_it(package, tmp_path):
    (tmp_path / "little/__init__.py").write_text("from little.helper import bump")
    (tmp_path / "little/loop.py").write_text("import little" + LOOP.replace("helper.bump", "little.bump"))
    assert (package()(0), package("+ 10", "+ 20")(0)) == (11, 21)


def test_swapping_the_fields_of_a_nested_tuple_takes_effect(package, tmp_path):
    source = "from collections import namedtuple\nPair = namedtuple('Pair', '{}')\n" + LOOP.replace(
        "(x) +", "(x[0].a) +"
    )
    for fields, expected in ("a b", 12), ("b a", 13):
        (tmp_path / "little/loop.py").write_text(source.format(fields))
        assert package()((sys.modules["little.loop"].Pair(1, 2),)) == expected


def test_variants_of_a_closure_have_machine_code_of_different_names():
    def variant(step):
        return jit(lambda x: x + step)

    first, again, other = (variant(step).py_func.__qualname__ for step in (1, 1, 2))
    assert first == again != other
