"""Keeping compiled loops on disk.

Numba's own cache misses an edit to a helper, and writes its index without a lock. Here each compiled loop is one
file, named by a hash of everything that went into it. So there is no index, and a file is never out of date.
"""

import contextlib
import functools
import hashlib
import pickle
import secrets
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys
from numba.misc.appdirs import AppDirs

_HERE = Path(__file__).parent
# No loop names what these files settle: the compiler's options, and the operators of vectors.
_UNNAMED = [(_HERE / name).read_bytes() for name in ("compiling.py", "compiler_shortcuts.py", "simd/vector.py")]
_CHECKSUM_BYTES = 32


@functools.cache
def _folders() -> list[Path]:
    """Loading searches them all. Saving takes the first that can be written."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "gpukern")]
    return [_HERE / "__pycache__", Path(AppDirs("gpukern", appauthor=False).user_cache_dir)]


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _ingredients(value: Any, packages: set[str], seen: set[FunctionType]) -> Iterator[object]:
    """What Numba compiles into a loop that uses `value`: constants, and the code of the functions in `packages`."""
    value = getattr(value, "py_func", None) or getattr(value, "_defn", value)  # Unwraps a helper or an intrinsic.
    if isinstance(value, FunctionType) and str(value.__module__).partition(".")[0] in packages and value not in seen:
        seen.add(value)
        used = [cell.cell_contents for cell in value.__closure__ or ()] + list(value.__defaults__ or ())
        for code in _code_objects(value.__code__):
            yield code.co_code, code.co_names
            used += [constant for constant in code.co_consts if not isinstance(constant, CodeType)]
            for named in (value.__globals__[name] for name in code.co_names if name in value.__globals__):
                is_ours = isinstance(named, ModuleType) and named.__name__.partition(".")[0] in packages
                used += [getattr(named, name, None) for name in code.co_names] if is_ours else [named]
        value = used
    if isinstance(value, tuple | list):
        yield len(value)
        for item in value:
            yield from _ingredients(item, packages, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
    elif callable(value):
        yield getattr(value, "__qualname__", type(value)), getattr(value, "_fields", None)
    else:
        yield getattr(value, "__name__", value)  # A library by its name, since its path may differ.


def _described(kind: Any) -> object:
    """An argument's type. Numba's name for a NamedTuple leaves out its module and the names of its fields."""
    if not isinstance(kind, numba.types.BaseTuple):
        return str(kind)
    return getattr(kind, "instance_class", None), getattr(kind, "fields", None), list(map(_described, kind))


class CompileCache(caching.NullCache):
    """The cache of one loop. A file that is damaged, or cannot be written, only costs a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._is_cacheable = function.__module__ in sys.modules  # Loading imports the module. exec() has none.
        # Numba names machine code by the function's name and a counter of this process. Variants of one closure that
        # were cached by different processes could so share a name, and the first to be loaded would stand for both.
        if constants := [cell.cell_contents for cell in function.__closure__ or ()]:
            variant = repr(list(_ingredients(constants, {"gpukern", function.__module__.partition(".")[0]}, set())))
            function.__qualname__ += f"_{hashlib.sha256(variant.encode()).hexdigest()[:12]}"

    def _file_name(self, arguments: Any, codegen: Any) -> str:
        function = self._function
        code = list(_ingredients(function, {"gpukern", function.__module__.partition(".")[0]}, set()))
        types = list(map(_described, arguments))
        tools = sys.version, np.__version__, numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK
        key = hashlib.sha256(repr((function.__module__, code, types, tools, codegen.magic_tuple())).encode())
        key.update(b"".join(_UNNAMED))
        return f"{function.__name__.strip('_')}-{key.hexdigest()[:32]}.nbc"

    def load_overload(self, arguments: Any, context: Any) -> Any:
        # Machine code needs only Numba's runtime. Readying the whole compiler would be a quarter of a small command.
        rtsys.initialize(context)
        if not self._is_cacheable:
            return None
        name = self._file_name(arguments, context.codegen())
        for folder in _folders():
            with contextlib.suppress(OSError):
                stored = (folder / name).read_bytes()
                checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, arguments: Any, compiled: Any) -> None:
        if not self._is_cacheable or compiled.library.has_dynamic_globals:  # Those are this process's addresses.
            return
        name, payload = self._file_name(arguments, compiled.codegen), serialize.dumps(compiled._reduce())
        for folder in _folders():
            draft = folder / f"{name}.{secrets.token_hex(4)}"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(folder / name)
                return
            except OSError:
                with contextlib.suppress(OSError):
                    draft.unlink()
