import ast
import subprocess
import sys
from pathlib import Path

import pytest

import gpukern

PACKAGE = Path(gpukern.__file__).parent
LAYERS = [
    {"errors", "cached"},
    {"process"},
    {"report"},
    {"checks"},
    {"devices"},
    {"sequences"},
    {"formats"},
    {"jobs"},
    {"strings", "hmm"},
    {"learn", "genomics"},
    {"plot"},
    {"cli"},
    {"__main__", "__init__"},
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        # The package itself offers everything, so only the command line may import it whole.
        yield from ([*name.split("."), "cli"][1] for name in names if name.split(".")[0] == "gpukern")


def test_imports_run_one_way():
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        upward = {part for part in imported_parts(path) if part != own and HEIGHT[part] >= HEIGHT[own]}
        assert not upward, f"{path} imports {upward}"


@pytest.mark.parametrize("name", gpukern.__all__)
def test_public_names_exist_and_are_documented(name):
    assert getattr(gpukern, name).__doc__


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "gpukern", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=PACKAGE.parent, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "matrix" in result.stdout
    assert "click" in imported
    assert not imported & {"numba", "cupy", "numpy"}
