"""The text and the signature of each CUDA kernel in `kernels_cuda/`."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices.operation import Operation

_PACKAGE = Path(__file__).parent.parent
# A checkout keeps the folder beside the package; a wheel carries it inside.
FOLDER = _PACKAGE / "kernels_cuda" if (_PACKAGE / "kernels_cuda").is_dir() else _PACKAGE.parent / "kernels_cuda"
OPTIONS = ("--std=c++17",)

DTYPES = {f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)}
DTYPES |= {"f32": np.dtype("f4"), "f64": np.dtype("f8"), "bool": np.dtype(bool)}
_C_TYPES = {dtype: name for name, dtype in DTYPES.items()}


# A parameter, or a line of a struct: `Array<const f64, 2> a, b`, `i32 n` or `Graph graph`.
_DECLARATION = re.compile(r"(?:const )?(?:Array<(?:const )?(\w+)(?:, (\d))?>|(\w+))\s+(\w+(?:,\s*\w+)*)")


class Parameter(NamedTuple):
    """A parameter of a CUDA kernel, or a field of a struct."""

    name: str
    element: str  # A key of DTYPES, a capitalised name that takes the argument's type, or the name of a struct.
    dimensions: int  # 0 for a scalar or a struct.
    fields: tuple["Parameter", ...]  # Empty unless it is a struct.
    layout: np.dtype  # Of its bytes.


def _pasted(file_name: str, seen: set[str]) -> str:
    """A file with its headers pasted in, because CuPy's cache does not see them change."""
    if file_name in seen:
        return ""
    seen.add(file_name)
    lines = [f'#line 1 "{file_name}"']
    for number, line in enumerate((FOLDER / file_name).read_text(encoding="utf-8").splitlines(), 1):
        if header := re.match(r'#include "(.+)"', line):
            line = f'{_pasted(header[1], seen)}\n#line {number + 1} "{file_name}"'
        lines.append("" if line == "#pragma once" else line)
    return "\n".join(lines)


def _struct_lines(name: str, text: str) -> list[str]:
    """The statements of a struct, without the bodies of its methods."""
    _, found, rest = text.partition(f"struct {name} {{")
    if not found:
        raise TypeError(f"{name} is neither a type of common.cuh nor a struct")
    depth, outermost = 0, []
    for piece in re.split(r"([{}])", rest):
        depth += (piece == "{") - (piece == "}")
        if depth < 0:
            break
        if depth == 0:
            outermost.append(";" if piece == "}" else piece)
    return "".join(outermost).split(";")


def _declared(lines: list[str], text: str) -> tuple[Parameter, ...]:
    """What these lines declare. Methods and static members are passed over."""
    declared = []
    for found in filter(None, (_DECLARATION.fullmatch(line.strip()) for line in lines)):
        element, dimensions = found[1] or found[3], int(found[2] or 1) if found[1] else 0
        fields: tuple[Parameter, ...] = ()
        if dimensions:  # The address, the shape and the strides, as in common.cuh.
            layout = np.dtype([("words", np.int64, 1 + 2 * dimensions)], align=True)
        elif element in DTYPES:
            layout = DTYPES[element]
        else:
            fields = _declared(_struct_lines(element, text), text)
            layout = np.dtype([(field.name, field.layout) for field in fields], align=True)
        declared += [Parameter(name.strip(), element, dimensions, fields, layout) for name in found[4].split(",")]
    return tuple(declared)


@functools.cache
def parameters(name: str) -> tuple[Parameter, ...]:
    """The parameters of a CUDA kernel, read from its source so that they are declared once."""
    text = re.sub(r"//.*|#.*", "", _pasted(f"{name}.cu", {"common.cuh"}))
    (signature,) = re.findall(rf"__global__[^;{{]*?\b{name}\(([^)]*)\)", text)
    return _declared(re.split(r",(?! \d>)", signature), text)


def _constexpr(name: str, value: Any) -> str:
    if isinstance(value, int) and not isinstance(value, bool):
        value = np.int32(value) if abs(value) < 2**31 else np.int64(value)
    value = np.asarray(value)
    literal = f"{str(value.item()).lower()}{'u' if value.dtype.kind == 'u' else ''}"
    return f"[[maybe_unused]] constexpr {_C_TYPES[value.dtype]} {name} = {literal};"


def source(operation: Operation, variant: Mapping[str, Any]) -> str:
    """One variant as a single text."""
    settings = [_constexpr(name, value) for name, value in operation.constants.items()] + [
        f"using {key} = {_C_TYPES[np.dtype(value)]};" if key[0].isupper() else _constexpr(key.upper(), int(value))
        for key, value in sorted(variant.items())
    ]
    size_checks = [
        f'static_assert(sizeof({struct.element}) == {struct.layout.itemsize}, "the launcher cannot read a field");'
        for struct in parameters(operation.name)
        if struct.fields
    ]
    seen = set[str]()
    return "\n".join([_pasted("common.cuh", seen), *settings, _pasted(f"{operation.name}.cu", seen), *size_checks, ""])
