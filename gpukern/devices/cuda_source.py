"""The text and the signature of each CUDA kernel in `kernels_cuda/`."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_PACKAGE = Path(__file__).parent.parent
# A checkout keeps the folder beside the package; a wheel carries it inside.
FOLDER = _PACKAGE / "kernels_cuda" if (_PACKAGE / "kernels_cuda").is_dir() else _PACKAGE.parent / "kernels_cuda"
OPTIONS = ("--std=c++17",)

DTYPES = {f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)}
DTYPES |= {"f32": np.dtype("f4"), "f64": np.dtype("f8"), "bool": np.dtype(bool)}
_C_TYPES = {dtype: name for name, dtype in DTYPES.items()}


class Parameter(NamedTuple):
    name: str
    element: str  # A key of DTYPES, or a capitalised name that takes the argument's type.
    dimensions: int  # 0 for a scalar.


@functools.cache
def parameters(name: str) -> list[Parameter]:
    """The parameters of a CUDA kernel, read from its source so that they are declared once."""
    text = re.sub(r"//.*", "", (FOLDER / f"{name}.cu").read_text(encoding="utf-8"))
    (signature,) = re.findall(rf"__global__[^;{{]*?\b{name}\(([^)]*)\)", text)
    found = re.findall(r"(?:Array<(?:const )?(\w+)(?:, (\d))?>|(\w+))\s+(\w+)\s*(?:,|$)", signature)
    return [
        Parameter(parameter, element or scalar, int(dimensions or 1) if element else 0)
        for element, dimensions, scalar, parameter in found
    ]


def source(name: str, variant: Mapping[str, Any]) -> str:
    """One variant as a single text. Headers are pasted in, because CuPy's cache does not see them change."""
    seen = set()

    def pasted(file_name: str) -> str:
        if file_name in seen:
            return ""
        seen.add(file_name)
        lines = [f'#line 1 "{file_name}"']
        for number, line in enumerate((FOLDER / file_name).read_text(encoding="utf-8").splitlines(), 1):
            if header := re.match(r'#include "(.+)"', line):
                line = f'{pasted(header[1])}\n#line {number + 1} "{file_name}"'
            lines.append("" if line == "#pragma once" else line)
        return "\n".join(lines)

    settings = [
        f"using {key} = {_C_TYPES[np.dtype(value)]};"
        if key[0].isupper()
        else f"constexpr int {key.upper()} = {int(value)};"
        for key, value in sorted(variant.items())
    ]
    return "\n".join([pasted("common.cuh"), *settings, pasted(f"{name}.cu"), ""])
