"""Wheels for a Linux x86-64 machine without a network: fetching them here, and installing them there."""

import email
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path

# Too large to carry, and tied to one another's versions. A GPU machine has them, or does without.
ASSUMED = {"cupy-cuda12x", "cupy-cuda13x", "jax", "jaxlib", "llvmlite", "matplotlib", "numba", "numpy", "pandas"}
ASSUMED |= {"scikit-learn", "scipy", "torch"}
PEERS = ["gkmsvm-lite"]
# pip takes a platform's name literally, so each version of glibc up to 2.31 is named.
_PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(5, 32))]
_PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def wanted(project: Path) -> list[str]:
    """What gpukern, its tests and its GPU benchmarks require."""
    declared = tomllib.loads((project / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = declared["optional-dependencies"]
    listed = [*declared["dependencies"], *extras["dask"], *extras["test"], *PEERS]
    return [requirement for requirement in listed if not requirement.startswith(declared["name"])]


def download(requirement: str, python: str, folder: Path) -> None:
    target = [f"--python-version={python}", "--implementation=cp", *(f"--platform={name}" for name in _PLATFORMS)]
    subprocess.run(
        [*_PIP, "download", "--no-deps", "--only-binary=:all:", *target, "-d", folder, requirement], check=True
    )


def needs(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        metadata = archive.read(next(n for n in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n)))
    return email.message_from_bytes(metadata).get_all("Requires-Dist", [])


def fetch(
    requirements: Iterable[str], python: str, folder: Path, download: Callable[[str, str, Path], None] = download
) -> None:
    """Replace the wheels in `folder` by these and all that they need on that version of Python.

    The needs are followed here, because pip would judge their conditions by the Python that runs it.
    """
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    machine = {"python_version": python, "python_full_version": f"{python}.0", "platform_machine": "x86_64"}
    machine |= {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux"}
    waiting, followed = deque(map(Requirement, requirements)), set()
    with tempfile.TemporaryDirectory() as fetched:
        while waiting:
            requirement = waiting.popleft()
            name = canonicalize_name(requirement.name)
            extras = {extra for extra in ("", *requirement.extras) if (name, extra) not in followed}
            if name in ASSUMED or not extras:
                continue
            if "" in extras:
                download(f"{name}{requirement.specifier}", python, Path(fetched, name))
            followed |= {(name, extra) for extra in extras}
            for need in map(Requirement, needs(next(Path(fetched, name).iterdir()))):
                if not need.marker or any(need.marker.evaluate(machine | {"extra": extra}) for extra in extras):
                    waiting.append(need)
        folder.mkdir(exist_ok=True)
        for old in folder.glob("*.whl"):
            old.unlink()
        for wheel in Path(fetched).glob("*/*.whl"):
            shutil.move(wheel, folder)


def install_command(folder: Path, target: str) -> list[str] | None:
    """None if there are no wheels."""
    wheels = sorted(map(str, folder.glob("*.whl")))
    return (
        [*_PIP, "install", "--no-index", "--no-deps", "--no-compile", "--target", target, *wheels] if wheels else None
    )
