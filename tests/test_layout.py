"""The rules for imports: they run down the layers, use packages through their interfaces, and form no circle."""

import ast
import functools
import graphlib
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
    {"learn", "genomics", "homology"},
    {"plot"},
    {"cli"},
    {"__main__", "__init__"},
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
}


def is_package(module):
    return FILES[module].name == "__init__.py"


def is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


@functools.cache
def interface(package):
    """The names that a package states, each with the module that it comes from."""
    stub, names = FILES[package].with_suffix(".pyi"), {}
    for node in ast.parse((stub if stub.exists() else FILES[package]).read_text()).body:
        if isinstance(node, ast.ImportFrom):
            module = ".".join(filter(None, [package * node.level, node.module]))
            names |= {alias.asname or alias.name: module for alias in node.names}
        else:
            for target in getattr(node, "targets", [getattr(node, "target", node)]):
                names[getattr(target, "id", getattr(target, "name", None))] = package
    return names


@functools.cache
def imports(module):
    """Whatever of ours a file imports, anywhere in it, as dotted names such as gpukern.hmm.HMM."""
    names = []
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    return [name for name in names if is_within(name, "gpukern")]


def origin(name):
    """The module that defines a dotted name."""
    if name in FILES:
        return name
    module, _, last = name.rpartition(".")
    source = interface(module).get(last, module) if is_package(module) else module
    return origin(f"{source}.{last}") if source != module and source in FILES else module


def layer_of(module):
    return [*module.split("."), "__init__"][1]


def reaches_past_an_interface(module, name):
    parts = name.split(".")
    packages = ((".".join(parts[:depth]), parts[depth]) for depth in range(1, len(parts)))
    return any(
        is_package(package) and not is_within(module, package) and member not in interface(package)
        for package, member in packages
    )


def test_imports_run_down_the_layers():
    for module in FILES:
        # The top package offers everything, so only the command line may import from it.
        layers = {layer if layer in HEIGHT.keys() - {"__init__"} else "cli" for layer in map(layer_of, imports(module))}
        upward = {layer for layer in layers - {layer_of(module)} if HEIGHT[layer] >= HEIGHT[layer_of(module)]}
        assert not upward, module


def test_packages_are_used_through_their_interfaces():
    assert [(m, name) for m in FILES for name in imports(m) if reaches_past_an_interface(m, name)] == []


def test_no_files_import_each_other_in_a_circle():
    graph = {module: set(map(origin, imports(module))) - {module} for module in FILES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(graph)  # It raises on a circle.


def test_the_rules_tell_a_breach():
    assert reaches_past_an_interface("gpukern.hmm", "gpukern.devices.device.CpuDevice")
    assert not reaches_past_an_interface("gpukern.devices.choice", "gpukern.devices.device.CpuDevice")
    assert not reaches_past_an_interface("gpukern.hmm", "gpukern.devices.simd.load")
    assert origin("gpukern.devices.simd.load") == "gpukern.devices.simd.memory"
    assert origin("gpukern.read_sequences") == "gpukern.formats.sequence_files"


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
